"""The ladder's grader tells right from wrong, and its pages lead on from one to the next."""

import json
import subprocess
import sys

import pytest

from tiletwin import hw
from tiletwin.reference import InvalidValueError
from tiletwin.testing import assert_same_bits
from tutorials.course import edit
from tutorials.ladder import grade
from tutorials.ladder.launches import Kernel, Problem
from tutorials.ladder.steps import LADDER, STEPS


def each(steps):
    return pytest.mark.parametrize("step", steps, ids=lambda step: step.name)


def changed(number, old, new):
    return grade(number, edit(STEPS[number - 1].solution.read_text(encoding="utf-8"), old, new))


@pytest.mark.slow
@each(STEPS)
def test_the_solution_passes_and_the_starter_does_not(step):
    assert grade(step.number, step.solution).failed == []
    assert set(grade(step.number).failed) & {"Findings", "Bits"}


@pytest.mark.slow
@each(STEPS[1:])
def test_the_last_steps_solution_does_not_pass(step):
    assert grade(step.number, STEPS[step.number - 2].solution).failed


def test_a_missing_barrier_is_a_race_at_the_learners_line():
    result = changed(3, "__syncthreads();  // everyone", "// everyone")
    assert "Findings" in result.failed
    assert "error: race" in str(result)
    assert "__syncthreads()" in str(result).split("fix: ")[1].partition("\n")[0]
    assert "a_tile[y][x] = a[row * k + k0 + x];" in str(result)


def test_a_waiver_does_not_mend_a_fault():
    line = "= b[(k0 + y) * n + column];\n    __syncthreads();"
    source = edit(STEPS[2].solution.read_text(encoding="utf-8"), line, line.partition("\n")[0])
    waived = "".join(f"{x}  // tiletwin: waive race\n" for x in source.splitlines())
    assert "Findings" in grade(3, waived).failed


def test_a_forgotten_edge_is_found():
    assert "out-of-bounds" in str(changed(1, " || column >= n", ""))


def test_wrong_bits_come_with_their_cause():
    result = changed(1, "int i = 0; i < k;", "int i = 0; i < k - 2;")
    assert result.failed == ["Bits"]
    assert "elements differ" in str(result)


def test_slips_that_compile_do_not_pass():
    assert changed(1, "float sum", "int sum").failed == ["Bits"]
    assert "comma operator" in str(changed(1, "a[row * k + i]", "a[row, i]"))


@pytest.mark.slow
def test_a_block_must_outlive_its_stores():
    assert "Findings" in changed(12, "tma_store_wait_read<0>();", "").failed


def test_a_file_that_does_not_compile_or_lacks_a_constant_says_so():
    assert changed(1, "sum = 0;", "sum = 0").failed == ["Compile"]
    assert "must define SHARED_BYTES" in str(grade(7, STEPS[5].solution))


def test_an_unknown_step_is_refused():
    with pytest.raises(InvalidValueError, match="from 1 to 14"):
        grade(15)


def test_the_command_exits_with_1_until_the_kernel_passes():
    command = [sys.executable, "-m", "tutorials.ladder", "1"]
    done = subprocess.run(command, cwd=LADDER.parents[1], capture_output=True, text=True)
    assert (done.returncode, "either no thread stored them" in done.stdout) == (1, True)


@each(STEPS)
def test_a_page_has_a_diagram_and_hints_and_its_solution_is_short(step):
    page = (LADDER / step.name / "README.md").read_text(encoding="utf-8")
    assert step.title.startswith(f"Step {step.number}: ")
    assert "```text" in page
    assert "<summary>Hint 2" in page
    lines = step.solution.read_text(encoding="utf-8").splitlines()
    assert sum(not x.lstrip().startswith("//") for x in filter(None, lines)) <= 100


def test_every_step_that_an_h100_can_run_was_timed_there():
    seconds = json.loads((LADDER / "h100.json").read_text(encoding="utf-8"))["seconds"]
    assert list(seconds) == [*(step.name for step in STEPS if step.gpu == "h100"), "cuBLAS"]


@pytest.mark.hopper
@each([step for step in STEPS if step.gpu == "h100"])
def test_a_solution_has_the_references_bits_on_the_gpu(step):
    problem = Problem.random(step, (512, 512, 640))
    arrays = problem.arrays()
    hw.launch(**Kernel.read(step, step.solution).launch(problem.shape, arrays, sms=2))
    assert_same_bits(arrays["c"], problem.expected())
