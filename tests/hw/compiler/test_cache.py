"""NVRTC with no GPU, and the disk cache in front of it."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tiletwin import hw
from tiletwin.hw import compiler
from tiletwin.hw.compiler import compiling
from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.compiler.nvrtc import Nvrtc
from tiletwin.hw.program.source import MAX_SOURCE_BYTES, read_source
from tiletwin.reference import InvalidValueError

TEXT = 'extern "C" __global__ void fill(int* x) { *x = VALUE; }\n'
PASTE = """#define QUOTE(x) #x
#define STRING(x) QUOTE(x)
#define JOIN(a, b) a ## b
#define PASTE(a, b) JOIN(a, b)
"""
SOURCE = replace(read_source(TEXT), defines=(("VALUE", "12345"),))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETWIN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """The sources that reach NVRTC."""
    seen, run = [], Nvrtc.compile
    monkeypatch.setattr(Nvrtc, "compile", lambda *args: seen.append(args[1]) or run(*args))
    return seen


def ptx(source=SOURCE, arch="sm_90a"):
    compiling._compile.cache_clear()  # as in a new process
    return compiler.compile_ptx(source, arch)


def test_the_simulator_runs_the_ptx_that_is_assembled():
    binary = compiler.assemble(SOURCE, "sm_90a")
    assert binary.ptx == ptx()
    assert binary.cubin.startswith(b"\x7fELF")
    assert binary.registers > 0


def test_the_key_is_the_source_the_options_and_the_version(compiles, monkeypatch):
    assert "12345" in ptx()
    ptx()
    assert len(compiles) == 1
    assert "777" in ptx(replace(SOURCE, defines=(("VALUE", "777"),)))
    assert "sm_80" in ptx(arch="sm_80")
    monkeypatch.setattr(compiler.find_compiler(), "name", "NVRTC 99.0")
    ptx()
    assert len(compiles) == 4


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "include",
    [
        '#include "value.cuh"',
        "#include <value.cuh>",
        '/* a */ #  include /* b */ \\\n "value.cuh"',
        '#define HEADER "value.cuh"\n#include HEADER',
        "#define QUOTE(x) #x\n#define HEADER(x) QUOTE(x.cuh)\n#include HEADER(value)",
        f"{PASTE}#include STRING(PASTE(val, ue).cuh)",
        f"{PASTE}#include STRING(FOLDER/PASTE(val, ue).cuh)",
        '#define HEADER /* in full */ \\\n "FOLDER/value.cuh"\n#include HEADER',
    ],
)
def test_editing_an_included_header_compiles_again(tmp_path, monkeypatch, include, as_text):
    monkeypatch.chdir(tmp_path)
    text = f"{include.replace('FOLDER', tmp_path.as_posix())}\n{TEXT}"
    (tmp_path / "kernel.cu").write_text(text)
    for value in ("4321", "8765"):
        (tmp_path / "value.cuh").write_text(f"#define VALUE {value}\n")
        assert value in ptx(read_source(text if as_text else "kernel.cu", include_dirs=tmp_path))


@pytest.mark.parametrize(
    ("macros", "name"),
    [
        ("", "__CUDACC_VER_MAJOR__"),
        (
            "".join(f"#define M{i} {x}\n" for i in range(20) for x in "ab"),
            "/".join(f"M{i}" for i in range(20)),
        ),
    ],
    ids=["the compiler's macro", "a million choices"],
)
def test_an_absolute_name_that_cannot_be_followed_is_refused(macros, name):
    with pytest.raises(InvalidValueError, match="Make it relative"):
        read_source(f"{PASTE}{macros}#include STRING(/tiles/{name}.h)\n{TEXT}")


def test_a_header_that_appears_compiles_again(tmp_path):
    optional = '#if __has_include("v.h")\n#include "v.h"\n#else\n#define VALUE 4321\n#endif\n'
    (tmp_path / "kernel.cu").write_text(optional + TEXT)
    assert "4321" in ptx(read_source(tmp_path / "kernel.cu"))
    (tmp_path / "v.h").write_text("#define VALUE 8765")
    assert "8765" in ptx(read_source(tmp_path / "kernel.cu"))


def test_the_compiler_opens_no_file_that_the_source_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "v.h").write_text("#define VALUE 8765")
    with pytest.raises(hw.CompileError, match="open source file"):
        ptx(hw.Source(name="k.cu", text='#include "v.h"\n' + TEXT))


def test_no_damage_to_an_entry_gives_a_wrong_result(cache):
    files = {"ptx": b"abc" * 20, "log": b""}
    cached("key", lambda: files)
    (entry,) = cache.rglob("*.zip")
    good = entry.read_bytes()
    for index in range(len(good)):
        for damaged in (good[:index], good[:index] + bytes([good[index] ^ 1]) + good[index + 1 :]):
            entry.write_bytes(damaged)
            assert cached("key", lambda: files) == files
    assert cached("key", dict) == files  # the entry is whole again


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file, where a folder should be")
    assert "12345" in ptx()


def test_processes_can_race_for_one_entry(cache):
    program = """
from tiletwin.hw.compiler.cache import cached
for key in range(30):
    files = {"data": bytes([key]) * 100_000}
    assert cached(key, lambda: files) == files
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    racers = [subprocess.Popen([sys.executable, "-c", program], env=environment) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert [path.suffix for path in cache.glob("*/*")] == [".zip"] * 30


def test_a_compile_error_quotes_its_line():
    with pytest.raises(hw.CompileError, match=r"kernel.cu\(2\): error.*VALUE"):
        ptx(read_source("\n" + TEXT))


def test_a_missing_or_huge_source_is_refused(tmp_path):
    with pytest.raises(InvalidValueError, match=r"cannot read .*absent.cu"):
        read_source(tmp_path / "absent.cu")
    with pytest.raises(InvalidValueError, match=f"the limit is {MAX_SOURCE_BYTES}"):
        read_source("{" * (MAX_SOURCE_BYTES + 1))
