import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.tiletwin.cli.checking import run_check
from tiletwin.hw.compiler import compile_ptx
from tiletwin.hw.program.source import read_source
from tiletwin.reference import InvalidValueError, TiletwinError

SHOW = """\
__global__ void show(float* x, int i, float scale, void* spare) {
  printf("[bold]%g %d\\n", x[i] * scale * TIMES, spare == nullptr);
  x[i] = 0;
}
"""
REST = "--arg int=2 --arg float=0.5 --arg null"
FLAGS = f"--block 1 -D TIMES=3 --arg x.npy {REST}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("show.cu").write_text(SHOW)
    np.save("x.npy", np.float32([1, 2, 4]))


def check(command):
    return run_check(*shlex.split(command))


def test_flags_reach_the_kernel_and_its_input_file_is_left_alone():
    result = check(f"show.cu {FLAGS}")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "[bold]6 1")
    assert np.load("x.npy").tolist() == [1, 2, 4]


def test_an_error_is_printed_as_a_compiler_would_and_fails_the_command():
    Path("my kernels").mkdir()
    Path("my kernels/show.cu").write_text(SHOW)
    result = check(f"'my kernels/show.cu' --block 1 -D TIMES --arg f32:2 {REST}")
    assert result.exit_code == 1
    assert result.stdout.startswith("my kernels/show.cu:2: error: out-of-bounds: ")


def test_an_empty_array_may_not_be_read():
    assert (
        "error: uninitialized"
        in check(f"show.cu --block 1 -D TIMES --arg f32:3:empty {REST}").stdout
    )


def test_a_launch_file_gives_what_the_flags_do_not():
    Path("launch.py").write_text(
        "import numpy as np\nblock = 4096\n"
        "args = [np.float32([7]), np.int32(0), np.float32(2), np.zeros(1)]\n"
    )
    assert check("show.cu --launch launch.py --block 1 -D TIMES").stdout.startswith("[bold]14 0\n")


def test_ptx_is_checked_too_and_a_trace_is_saved():
    Path("show.ptx").write_text(compile_ptx(read_source("#define TIMES 1\n" + SHOW), "sm_90a"))
    result = check(f"show.ptx --block 1 --arg x.npy {REST} --trace order.json")
    assert result.stdout.startswith("[bold]2 1\n")
    assert "order, not cycles" in result.stdout
    assert "traceEvents" in json.loads(Path("order.json").read_text())


def test_a_file_saved_on_windows_with_accents_keeps_its_line_numbers():
    Path("show.cu").write_text("// größe 数\n" + SHOW, encoding="utf-8-sig", newline="\r\n")
    assert check(f"show.cu --block 1 -D TIMES --arg f32:2 {REST}").stdout.startswith("show.cu:3: ")


def test_one_of_several_kernels_must_be_named():
    Path("two.cu").write_text('__global__ void a() {}\n__global__ void b() { printf("b"); }')
    with pytest.raises(TiletwinError, match=r"kernels a, b\. Choose one with --entry"):
        check("two.cu --block 1")
    assert check("two.cu --block 1 --entry b").stdout.startswith("b\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("missing.cu --block 1", "cannot read missing.cu"),
        ("show.cu --block 1", r"show.cu\(2\): error: .*TIMES"),
        ("show.cu", "--block 128"),
        ("show.cu --block many", "--block is 'many'"),
        ("show.cu --block 1 -D 1=2", "not NAME or NAME=VALUE"),
        ("show.cu --block 1 -D TIMES --arg null", "4"),
        ("show.cu --launch nowhere.py", "nowhere.py does not exist"),
        ("show.cu --launch broken.py", "broken.py:2: NameError"),
        ("show.cu --arg 7", "none of: a scalar"),
        ("show.cu --arg int8=300", "no value of int8"),
        ("show.cu --arg object:3", "Use a type such as"),
        ("show.cu --arg floaty:3", "not an element type"),
        ("show.cu --arg f32:-3", "must be sizes"),
        ("show.cu --arg f32:99999x99999", "Add :zeros"),
        ("show.cu --arg f32:999999999999x999999999999:zeros", "Make it smaller"),
        ("show.cu --arg f32:3:ones", "has 'ones'"),
        ("show.cu --arg f32:8x8:swizzle=32", "no box"),
        ("show.cu --arg f32:8x8:box=8x8:swizzle=3", "0, 32, 64 or 128"),
        ("show.cu --arg y.npy", "cannot read y.npy"),
        ("show.cu --arg pickled.npy", "pickled.npy is not a whole"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(command, message):
    Path("broken.py").write_text("block = 1\ngrid = undefined\n")
    np.save("pickled.npy", np.array([None]))
    with pytest.raises(TiletwinError, match=message):
        check(command)


def test_instances_of_one_template_are_offered_by_their_symbols():
    instances = "".join(f"template __global__ void k<{n}>();" for n in (1, 2))
    Path("k.cu").write_text(f"template <int N> __global__ void k() {{}}\n{instances}")
    with pytest.raises(TiletwinError, match="_Z1kILi1EEvv, _Z1kILi2EEvv"):
        check("k.cu --block 1")
    assert check("k.cu --block 1 --entry _Z1kILi2EEvv").exit_code == 0


def test_a_launch_file_that_exits_does_not_pass_for_a_clean_kernel():
    Path("launch.py").write_text("block = 1\nraise SystemExit(0)")
    with pytest.raises(TiletwinError, match=r"launch\.py:2: SystemExit"):
        check("show.cu --launch launch.py")


SECOND = 'extern "C" __global__ void k(int* x) { printf("second %d\\n", x[1]); }'


@pytest.mark.parametrize("store", [np.asfortranarray, lambda x: x.astype(">i4")])
def test_a_saved_array_reaches_the_kernel_in_cs_order(store):
    Path("k.cu").write_text(SECOND)
    np.save("x.npy", store(np.arange(6, dtype=np.int32).reshape(2, 3)))
    assert "second 1\n" in run_check("k.cu", "--block", 1, "--arg", "x.npy").output


def test_a_tensor_of_a_safetensors_file_is_an_argument():
    Path("k.cu").write_text(SECOND)
    save_file({"a.b": np.int32([1, 2]), "c": np.int32([3, 4])}, "x.safetensors")
    assert "second 2\n" in run_check("k.cu", "--block", 1, "--arg", "x.safetensors:a.b").output
    with pytest.raises(InvalidValueError, match=r"holds a.b, c. Name one"):
        run_check("k.cu", "--block", 1, "--arg", "x.safetensors")


def test_headers_are_found_in_include_folders_and_named_by_their_paths():
    Path("src").mkdir()
    Path("lib").mkdir()
    Path("src/k.cu").write_text("#include <put.h>\n__global__ void k(int* x) { put(x); }")
    Path("lib/put.h").write_text("void put(int* x) { x[AT(2)] = 1; }")
    result = run_check("src/k.cu", "-Ilib", "-DAT(i)=i*i", "--block", 1, "--arg", "int32:4")
    assert "lib/put.h:1" in result.output and "src/k.cu:2" in result.output


@pytest.mark.parametrize("target", ["k.cu", "v.json", "x.npy", "link.json", "unseen.npy"])
def test_a_trace_never_replaces_an_input(target):
    Path("k.cu").write_text('#include "v.json"\n' + SECOND)
    Path("v.json").write_text("// a header, whatever its name")
    Path("link.json").hardlink_to("k.cu")
    for name in ("x.npy", "unseen.npy"):
        np.save(name, np.int32([1, 2]))
    before = Path(target).read_bytes()
    with pytest.raises(InvalidValueError, match="would overwrite"):
        run_check("k.cu", "--block", 1, "--arg", "x.npy", "--trace", target)
    assert Path(target).read_bytes() == before


def test_a_trace_replaces_an_earlier_trace_but_no_other_json():
    Path("k.cu").write_text("__global__ void k() {}")
    Path("sizes.json").write_text("[1, 2]")  # which a launch file might read
    for _ in range(2):
        run_check("k.cu", "--block", 1, "--trace", "trace.json")
    with pytest.raises(InvalidValueError, match="would overwrite"):
        run_check("k.cu", "--block", 1, "--trace", "sizes.json")
    assert Path("sizes.json").read_text() == "[1, 2]"


def test_a_waived_finding_is_counted_and_does_not_fail_the_command():
    Path("race.cu").write_text("__global__ void k(int* x) { x[0] = threadIdx.x; }")
    result = check("race.cu --block 2 --arg int32:1 --waive race:1")
    assert (result.exit_code, result.stdout.startswith("No findings, 1 waived")) == (0, True)
