"""Files as people save and arrange them mean what they mean to nvcc."""

import numpy as np
import pytest

from tests.hw.compiler.test_cache import PASTE
from tiletwin import hw, simulator
from tiletwin.reference import InvalidTypeError, InvalidValueError

STORE = 'extern "C" __global__ void k(int* x) { x[0] = A; x[1] = B; }\n'


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / next(iter(files))

    return write


def stored(kernel, **options):
    x = np.zeros(2, np.int32)
    simulator.launch(hw.read_source(kernel, **options), "k", grid=1, block=1, args=[x])
    return x.tolist()


def test_a_quoted_name_means_the_includers_neighbour(write):
    files = {"k.cu": '#include "a/op.h"\n#include "b/op.h"\n' + STORE, "config.h": "#error no"}
    for folder, line in (("a", "#define A 32"), ("b", "#define B 64")):
        files[f"{folder}/op.h"] = '#include "config.h"'
        files[f"{folder}/config.h"] = f"#pragma once\n{line}"
    assert stored(write(files)) == [32, 64]


def test_a_file_is_one_file_by_any_path(write, tmp_path):
    kernel = write(
        {
            "src/k.cu": '#include "c.h"\n#include "a/u.h"\n#include "link/v.h"\n' + STORE,
            "src/c.h": "#pragma once\nconstexpr int A = 3;",
            "src/a/u.h": '#include "../c.h"\n#include "../../src/c.h"',
            "far/lib/v.h": '#include "../../src/c.h"\n#include "../w.h"',
            "far/w.h": "constexpr int B = 4;",
        }
    )
    (tmp_path / "src/link").symlink_to(tmp_path / "far/lib")
    assert stored(kernel) == [3, 4]


def test_include_folders_are_searched_in_order_and_after_the_neighbours(write, tmp_path):
    kernel = write(
        {
            "src/k.cu": '#include "v.h"\n#include <v.h>\n' + STORE,
            "src/v.h": "#define A 1",
            "first/v.h": "#define B 2",
            "second/v.h": "#define B 3",
        }
    )
    folders = [tmp_path / "first", tmp_path / "second"]
    assert stored(kernel, include_dirs=folders) == [1, 2]
    assert stored(kernel, include_dirs=folders[::-1]) == [1, 3]


def test_a_header_of_ones_own_does_not_hide_the_systems(write):
    own = "#include <stdint.h>\nconstexpr int A = 5, B = sizeof(uint16_t);"
    assert stored(write({"k.cu": '#include "stdint.h"\n' + STORE, "stdint.h": own})) == [5, 2]


def test_a_definition_can_name_a_header(write):
    kernel = write({"k.cu": "#include SIZES\n" + STORE, "cfg/big.h": "constexpr int A = 8;"})
    assert stored(kernel, defines={"SIZES": '"cfg/big.h"', "B": 9}) == [8, 9]


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("#include STRING(SIZE/v.h)", "big/v.h"),
        ("#include STRING(PASTE(sm, __CUDA_ARCH__).h)", "sm900.h"),
        ('#if 0\n#define H "no.h"\n#else\n#define H "a b+.h"\n#endif\n#include H', "a b+.h"),
        ("#define H(x, ...) <x##__VA_ARGS__.h>\n#include H(v, 2)", "include/v2.h"),
        ("#define H(x, ...) <x##__VA_ARGS__.h>\n#include H(v)", "include/v.h"),
        ("#define v v\n#define APPLY STRING\n#include APPLY (v.h)", "v.h"),
        ("#if __has_include(STRING(SIZE.h))\n#define A 8\n#endif", "big.h"),
    ],
)
def test_macros_can_build_a_headers_name(write, tmp_path, lines, name):
    kernel = write({"k.cu": f"{PASTE}{lines}\n{STORE}", name: "#define A 8", "include/other": ""})
    options = {"defines": {"SIZE": "big", "B": 9}, "include_dirs": tmp_path / "include"}
    assert stored(kernel, **options) == [8, 9]


def test_include_next_goes_on_to_the_later_folders(write, tmp_path):
    files = {"k.cu": "#include <v.h>\n" + STORE, "a/v.h": '#include_next "v.h"\n#define A 1'}
    kernel = write(files | {"b/v.h": "#define B 2"})
    assert stored(kernel, include_dirs=[tmp_path / "a", tmp_path / "b"]) == [1, 2]


def test_the_hosts_c_library_does_not_hide_the_stand_ins():
    text = "#include <stdint.h>\nconstexpr int A = sizeof(uint16_t), B = 0;" + STORE
    headers = (("/usr/include/stdint.h", "#error for the host"),)
    source = hw.Source(name="k.cu", text=text, headers=headers, include_dirs=("/usr/include",))
    assert stored(source) == [2, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_findings_quote_a_file_however_it_was_saved(write, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    kernel = write(
        {
            "José/ké.cu": saved('// Größÿ\n#include "u.h"\n__global__ void k(int* x) { put(x); }'),
            "José/u.h": saved("#pragma once\nvoid put(int* x) {\n  x[9] = 1;  // zu groß\n}"),
        }
    )
    (error,) = simulator.launch(kernel, "k", grid=1, block=1, args=[np.zeros(2, np.int32)]).errors
    printed = str(error).encode().decode()
    assert "u.h:3" in printed and "ké.cu:3" in printed and "x[9] = 1;" in printed


def test_the_bytes_of_a_string_reach_the_compiler(write):
    text = '#define A sizeof("é")\n#define B (unsigned char)"é"[0]\n' + STORE
    assert stored(write({"k.cu": text.encode("latin-1")})) == [2, 0xE9]


def test_ptx_is_known_by_its_suffix_in_any_case(write):
    ptx = hw.compile_ptx(hw.read_source(STORE, defines={"A": 6, "B": 7}), "sm_90a")
    assert stored(write({"K.PTX": ptx})) == [6, 7]


def test_what_is_not_text_is_refused_only_where_it_is_used(write):
    with pytest.raises(InvalidValueError, match=r"line 2 has '\\ud800'"):
        hw.read_source("\n// \ud800\n" + STORE)
    with pytest.raises(InvalidValueError, match="Save it as UTF-8"):
        hw.read_source(write({"wide.cu": STORE.encode("utf-16")}))
    kernel = write(
        {"k.cu": '#if A\n#include "w.h"\n#endif\n' + STORE, "w.h": "ab".encode("utf-16")}
    )
    assert stored(kernel, defines={"A": 0, "B": 1}) == [0, 1]
    with pytest.raises(hw.CompileError, match="Save it as UTF-8"):
        stored(kernel, defines={"A": 1, "B": 1})


def test_a_bad_include_folder_is_refused(tmp_path):
    with pytest.raises(InvalidValueError, match="absent does not exist"):
        hw.read_source(STORE, include_dirs=[tmp_path / "absent"])
    with pytest.raises(InvalidTypeError, match="include_dirs has 3"):
        hw.read_source(STORE, include_dirs=3)


def test_text_can_include_a_file_called_kernel(write, monkeypatch):
    monkeypatch.chdir(write({"kernel.cu": STORE}).parent)
    assert stored('#define A 1\n#define B 2\n#include "kernel.cu"') == [1, 2]


def test_going_up_from_a_link_leaves_its_target(write, tmp_path):
    files = {"k.cu": '#include "v.h"\n#include "link/../v.h"\n' + STORE, "v.h": "#define A 1"}
    kernel = write(files | {"far/v.h": "#define B 2", "far/lib/unused.h": ""})
    (tmp_path / "link").symlink_to(tmp_path / "far/lib")
    assert stored(kernel) == [1, 2]


def test_has_include_does_not_look_beside_the_main_file(write):
    asks = '#if __has_include("b.h")\n#define A 1\n#else\n#define A 2\n#endif'
    files = {"k.cu": '#include "lib/a.h"\n#include "b.h"\n' + STORE, "b.h": "#define B 3"}
    assert stored(write(files | {"lib/a.h": asks})) == [2, 3]


def test_an_include_may_follow_a_long_comment_or_a_page_break(write):
    text = '/* one\n   two */ #include "a.h"\n\f#include "b.h"\n' + STORE
    assert stored(write({"k.cu": text, "a.h": "#define A 1", "b.h": "#define B 2"})) == [1, 2]
