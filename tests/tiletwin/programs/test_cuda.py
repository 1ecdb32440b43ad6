"""CUDA C++ programs, through the stand-in runtime. `calls.cu` has one for each family of calls."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.tiletwin.programs.running import EXAMPLES, ROOT, run_command
from tiletwin.programs.cuda.flags import NvccFlags, sort_flags
from tiletwin.programs.cuda.program import run_program
from tiletwin.programs.cuda.tools import cuda_tool
from tiletwin.programs.session import Session
from tiletwin.reference.base.errors import TiletwinError

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs the system's C++ compiler")

CALLS = Path(__file__).with_name("calls.cu")
PRINTED = {
    "memory": "10 11 12 13\n0 7 7 0\n0 7 0 7 7\n0 11 0 13\n"
    "type 2\ntype 3\ntype 1\ntype 0\ncudaSuccess\n",
    "symbols": "17 5\n",
    "printing": "before the wait\nkernel 1\nhost function 4\n",
    "graphs": "0 0\n44 44\n",
    "launches": "0 1 0 1\n1 1 1 1\n9 9\n9.0 232448 5\n",
    "tensor_maps": "0\n" + "0 0 0 0 1 2 3 4\n" * 2,
    "gemms": "59 275 1 77 365 1 1 1\n20 38 22 42 92 110 102 122\n154 603 72 241 774 67 88 109\n",
    "refusals": "cudaErrorInvalidValue\n" * 3
    + "cudaSuccess\ncudaErrorMemoryAllocation\ncudaErrorInvalidDevice\n"
    + "cudaErrorStreamCaptureUnsupported\ncudaErrorStreamCaptureInvalidated\n",
    "sticky": "cudaSuccess\ncudaErrorAssert\ncudaErrorAssert\n",
    "loop": "5\n1 1 1 1\n",
}


def run(*args, files=(CALLS,), flags=("-w",), **options):
    session = Session(**options)
    return session, run_program(session, files, sort_flags(flags), args)


def ways(session):
    return {row.name: dict(row.ways) for row in session.rows.values()}


@pytest.mark.parametrize("mode", PRINTED)
def test_a_program_prints_what_an_h100_does(mode, capfd):
    session, code = run(mode)
    printed = capfd.readouterr()
    assert (printed.out, code) == (PRINTED[mode], 0)
    failure = "void insist(int): block: [0,0,0], thread: [0,0,0] Assertion `value == 1` failed."
    assert (failure in printed.err) == (mode == "sticky")
    assert [finding.kind for finding in session.errors] == ["assertion"] * (mode == "sticky")


@pytest.mark.hopper
def test_an_h100_does_print_that(tmp_path):
    build = [
        shutil.which("nvcc"),
        "-w",
        "-arch=sm_90a",
        "-lcublas",
        CALLS,
        "-o",
        tmp_path / "calls",
    ]
    subprocess.run(build, check=True)
    for mode, expected in PRINTED.items():
        assert subprocess.check_output([tmp_path / "calls", mode], text=True) == expected, mode


@pytest.mark.parametrize(
    ("fault", "kind", "quoted", "status"),
    [
        ("out-of-bounds", "out-of-bounds", "void fill", "IllegalAddress"),
        ("use-after-free", "use-after-free", "void fill", "IllegalAddress"),
        ("host-pointer", "host-pointer", "void fill", "IllegalAddress"),
        ("deadlock", "deadlock", "bar.sync", "LaunchTimeout"),
        ("uninitialized", "uninitialized", "void add", None),
        ("long-copy", "out-of-bounds", "cudaMemcpy(host", None),
        ("early-read", "host-race", "early-read", None),
        ("early-write", "host-race", "early-write", None),
        ("double-free", "double-free", "cudaFree(x), cudaFree(x)", None),
        ("invalid-free", "invalid-free", "cudaFreeHost(x)", None),
        ("stream-race", "stream-race", "cudaMemsetAsync", None),
    ],
)
def test_a_fault_is_an_error_at_the_users_line(fault, kind, quoted, status, capfd):
    session, _ = run("fault", fault)
    assert {finding.kind for finding in session.errors} == {kind}
    assert quoted in session.errors[0].where.text
    assert capfd.readouterr().out == (f"cudaError{status}\n" if status else "cudaSuccess\n")


def test_a_refused_launch_that_nobody_asks_about_is_an_error():
    (finding,) = run("fault", "refused")[0].findings
    assert finding.severity == "error" and "fill<<<1, 2048>>>" in finding.where.text


def test_an_unknown_call_stops_the_run_with_its_name(capfd):
    with pytest.raises(TiletwinError, match=r"calls.cu:\d+: the program calls cudaIpcCloseMemH"):
        run("fault", "unknown")
    assert capfd.readouterr().out == "so far\n"


def test_a_crash_is_reported_as_a_shell_would():
    session, code = run("fault", "crash")
    assert code == 128 + signal.SIGSEGV and "may not follow a pointer" in session.remarks[0]


def test_only_launches_on_unchanged_inputs_are_repeated():
    once = {"checked": 1, "repeated": 4}  # set_one's arguments differ only where it does not look
    assert ways(run("loop")[0]) == {"fill": once, "set_one": once, "add": {"checked": 5}}


def test_a_dependent_launch_is_checked_again_once_it_follows_a_writer():
    session, _ = run("fault", "early-start")
    assert ways(session)["follow"] == {"checked": 2}
    assert ["previous kernel" in finding.message for finding in session.findings] == [True]
    assert session.findings[0].severity == "error"


def test_a_program_that_reads_the_clock_is_told_which_kernels_have_no_time(monkeypatch):
    session, _ = run("clocks")
    assert [row.seconds > 0 for row in session.rows.values()] == [True, True]
    monkeypatch.setattr("tiletwin.simulator.timing.tracing.MAX_VISITS", 1)  # a call is a second
    session, _ = run("clocks")
    assert "no time could be predicted for allocate" in session.remarks[-1]


def test_a_pattern_leaves_the_other_kernels_unchecked():
    session, _ = run("fault", "uninitialized", kernels=["fi*"])
    assert ways(session) == {"add": {"unchecked": 1}} and not session.findings


def test_a_sample_runs_the_corners_and_says_that_outputs_are_incomplete(capfd):
    session, _ = run("loop", sample=True)
    printed = capfd.readouterr()
    assert printed.out == "5\n1 1 0 0\n" and "OUTPUTS ARE INCOMPLETE" in printed.err
    assert ways(session)["fill"] == {"checked in part": 1, "repeated": 4}


def test_the_exit_code_is_the_programs_unless_there_is_an_error(tmp_path):
    assert run("exit", "7")[1] == 7
    report = tmp_path / "findings.json"
    result = run_command("-w", "--json", report, CALLS, "fault", "double-free")
    assert result.returncode == 1 and "1 error in 0 launches" in result.stderr
    (finding,) = json.loads(report.read_text())["findings"]
    assert finding["kind"] == "double-free" and "cudaFree(x), cudaFree(x)" in finding["text"]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_an_interrupt_leaves_no_process_or_file(number, tmp_path):
    command = [sys.executable, "-m", "tiletwin", "run", "-w", CALLS, "fault", "sleep"]
    settings = os.environ | {"TMPDIR": str(tmp_path)}
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job ignores SIGINT
    with subprocess.Popen(
        command, cwd=ROOT, env=settings, stdout=subprocess.PIPE, preexec_fn=heed
    ) as process:
        program = int(process.stdout.readline())
        process.send_signal(number)
        process.communicate()  # closing the pipe first would end it with SIGPIPE
    assert process.returncode == 130 and not list(tmp_path.iterdir())
    assert not Path(f"/proc/{program}").exists()


def test_a_build_is_reused_until_a_header_changes(tmp_path, monkeypatch, capfd):
    folder = tmp_path / "José y headers"
    folder.mkdir()
    header, main, other = folder / "value.h", tmp_path / "main.cpp", tmp_path / "other.cpp"
    main.write_text('#include "value.h"\nint other();\nint main() { return VALUE + other(); }')
    other.write_text("int other() { return EXTRA; }")
    options = {"files": [main, other], "flags": ["-I", str(folder), "-DEXTRA=10", "-lcublas"]}
    for value in 1, 2:
        header.write_text(f"#define VALUE {value}\n")
        assert run(**options)[1] == 10 + value
    with pytest.raises(TiletwinError, match=r"there is no main\(\).*tiletwin check"):
        run(**options | {"files": [other]})
    header.write_text("#define VALUE 1\n")
    monkeypatch.setattr("tiletwin.programs.cuda.build._prerequisites", None)  # so it cannot compile
    assert run(**options)[1] == 11


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-rdc=true", CALLS], "leaves no PTX"),
        (["missing.cu"], "there is no file missing.cu"),
        ([ROOT / "LICENSE"], "neither a source file"),
        (["--json", CALLS, CALLS], "would overwrite an input"),
        (["--gpus", "a100", EXAMPLES / "train_step.py"], "there is no file a100"),
        (["-DN=1", EXAMPLES / "train_step.py"], "not compiled by nvcc"),
    ],
)
def test_bad_input_is_refused_with_its_cause(words, message, monkeypatch, capsys):
    from tiletwin.cli import main

    monkeypatch.setattr(sys, "argv", ["tiletwin", "run", *map(str, words)])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_program_built_elsewhere_needs_a_shared_runtime_and_ptx(tmp_path, capfd):
    source, program = tmp_path / "hello.cu", tmp_path / "hello"
    source.write_text(
        '#include <cstdio>\n__global__ void k() { printf("hello\\n"); }\n'
        "int main() { k<<<1, 1>>>(); return cudaDeviceSynchronize(); }"
    )
    shared = ["-cudart", "none", "-l:libcudart.so.13"]  # the wheel has no libcudart.so

    def build_and_run(*flags):
        subprocess.run([cuda_tool("nvcc"), source, "-o", program, *flags], check=True)
        return run_program(Session(), [program], NvccFlags(), [])

    assert build_and_run("-arch=sm_80", *shared) == 0 and capfd.readouterr().out == "hello\n"
    for flags in ["-arch=sm_80"], ["-gencode=arch=compute_90,code=sm_90", *shared]:
        with pytest.raises(TiletwinError, match=r"-cudart shared .*code=compute_90a"):
            build_and_run(*flags)


@pytest.mark.slow
def test_an_instruction_that_the_gpu_lacks_is_refused_at_its_line(tmp_path):
    source = tmp_path / "fence.cu"
    source.write_text(
        '__global__ void k() { asm("fence.proxy.async;"); }\nint main() { k<<<1, 1>>>(); }'
    )
    with pytest.raises(TiletwinError, match=r"fence.cu:1"):
        run(files=[source], gpu="a100")


@pytest.mark.slow
def test_the_quick_start_of_curand_gives_nvidias_numbers(capfd):
    session, _ = run(files=[CALLS.with_name("curand.cu")])
    assert capfd.readouterr().out == "2048\n" and not session.errors


def test_a_run_says_where_another_seed_or_other_data_could_change_its_report(tmp_path):
    (main := tmp_path / "main.cu").write_text("""
    __global__ void ticket(int* x) { x[1 + atomicAdd(x, 1)] = 7; }
    __global__ void plain(int* x) { x[threadIdx.x] = 0; }
    int main() {
      int* x; float time; cudaEvent_t event;
      cudaMalloc(&x, 256), cudaEventCreate(&event);
      plain<<<1, 64>>>(x), ticket<<<2, 4>>>(x);
      cudaEventRecord(event), cudaEventSynchronize(event);
      return cudaEventElapsedTime(&time, event, event);
    }""")
    session, code = run(files=[main])
    said = " ".join(session.remarks)
    assert (code, session.errors) == (0, [])
    assert "ticket was checked under one seed" in said
    assert "the time of ticket is less sure" in said
    assert "plain" not in said
