"""`grade`: does a kernel use its step's idea, is it free of faults, is it right, is it fast?"""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiletwin import hw, simulator
from tiletwin.bench import kernel_seconds
from tiletwin.reference import InvalidValueError, TiletwinError, find_gpu
from tiletwin.testing import assert_same_bits

from .launches import Kernel, Problem, blank_arrays
from .measuring import gpu_call, require_gpu, to_gpu
from .steps import STEPS, Shape, Step, find_step

MOST_FINDINGS = 3
_COUNTED_NOTES = ("compiler", "lifetime")  # harmless in a library, but a slip in a step
_COMPILE_ADVICE = (
    "The mistake may be at the end of the line before the one that is named. In C++, // starts a "
    "comment, and / divides."
)
_BITS_ADVICE = (
    "Check each index against its array's number of columns, that every step along K is added "
    "once, and that the sums are floats which start at zero."
)


class Check(NamedTuple):
    name: str
    passed: bool | None  # None for what only informs, or was not tried
    text: str

    def __str__(self) -> str:
        mark = {True: "ok", False: "FAIL", None: "-"}[self.passed]
        first, _, rest = self.text.partition("\n")
        return f"{mark:<5}{self.name:<10}{first}\n{textwrap.indent(rest, ' ' * 5)}".rstrip()


@dataclass(frozen=True, repr=False)
class Grade:
    """Print it, or leave it as the last line of a notebook's cell."""

    step: Step
    checks: tuple[Check, ...]

    @property
    def failed(self) -> list[str]:
        return [check.name for check in self.checks if check.passed is False]

    @property
    def passed(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        if not self.passed:
            verdict = f"Not yet. There are hints in tutorials/ladder/{self.step.name}/README.md."
        elif self.step is STEPS[-1]:
            verdict = "Passed. That was the last step."
        else:
            verdict = f"Passed. Next is tutorials/ladder/{STEPS[self.step.number].name}/README.md."
        return "\n".join([self.step.title, "", *map(str, self.checks), "", verdict])


def grade(step: int | str, kernel: str | Path | None = None) -> Grade:
    """Grade CUDA C++, given as text or a path. By default it is the step's own kernel.cu."""
    found = find_step(step)
    source = hw.read_source(found.starter if kernel is None else kernel)
    if source.is_ptx:
        raise InvalidValueError(f"{source.name} is PTX, but a step's kernel must be CUDA C++.")
    try:
        attempt = Kernel.read(found, source)
        checks = [*_instructions(attempt), *_simulated(attempt)]
        if any(check.passed is False for check in checks if check.name in ("Findings", "Bits")):
            checks.append(Check("Speed", None, "Not predicted until the kernel is right."))
        else:
            checks += [_speed(attempt), _measured(attempt)]
    except hw.UnavailableError:
        raise  # with no compiler, nothing is known about the kernel
    except hw.CompileError as error:
        checks = [Check("Compile", False, f"{error}\n{_COMPILE_ADVICE}")]
    except TiletwinError as error:
        text = f"The kernel cannot be launched as the step's page describes.\n{error}"
        checks = [Check("Launch", False, text)]
    return Grade(found, tuple(checks))


@lru_cache(maxsize=4)  # a notebook asks for the same par again and again
def predict(kernel: Kernel, shape: Shape) -> simulator.Profile:
    gpu = find_gpu(kernel.step.gpu)
    launch = kernel.launch(shape, blank_arrays(kernel.step, shape), gpu.sm_count)
    return simulator.profile(**launch, gpu=gpu)


def _instructions(kernel: Kernel) -> Iterator[Check]:
    """The later steps gain only a little each, so speed alone would not show their ideas."""
    needs = kernel.step.needs
    ptx = re.sub("//.*", "", hw.compile_ptx(kernel.source, find_gpu(kernel.step.gpu).arch))
    if missing := [name for name, pattern in needs.items() if not re.search(pattern, ptx)]:
        yield Check("Idea", False, f"The kernel does not yet use {', '.join(missing)}.")
    elif needs:
        yield Check("Idea", True, f"The kernel uses {', '.join(needs)}.")


def _simulated(kernel: Kernel) -> list[Check]:
    """A deep product, with every check on, goes round any ring. A wide one has many tiles."""
    step, (deep, wide) = kernel.step, kernel.small_shapes()
    for shape, sms in ((deep, 2), (wide, 10)):
        problem = Problem.random(step, shape)
        arrays = problem.arrays()
        launch = kernel.launch(shape, arrays, sms)
        checked = shape is deep or not step.is_persistent  # whose wide product is too large
        run = simulator.launch(**launch, gpu=step.gpu, checks=checked)
        if shape is deep or _faults(step, run):
            findings = _findings(step, run)
        if run.fault:
            return [findings, Check("Bits", None, "Not compared, as the kernel did not finish.")]
        if mismatch := _mismatch(problem, arrays["c"]):
            return [findings, Check("Bits", False, f"Wrong at {_spelled(shape)}.\n{mismatch}")]
    text = f"Every bit is right at {_spelled(deep)} and at {_spelled(wide)}."
    return [findings, Check("Bits", True, text)]


def _faults(step: Step, run: simulator.Run) -> list[simulator.Finding]:
    """A waiver in the source does not mend a fault, so those count too."""
    found = [*run.findings, *run.waived]
    found = [x for x in found if x.severity != "note" or x.kind in _COUNTED_NOTES]
    return [x for x in found if not (step.may_conflict and x.kind == "bank-conflict")]


def _findings(step: Step, run: simulator.Run) -> Check:
    if faults := _faults(step, run):
        shown = "\n\n".join(map(str, faults[:MOST_FINDINGS]))
        return Check("Findings", False, f"{len(faults)} to mend. Start at the top.\n{shown}")
    if any(x.kind == "bank-conflict" and x.severity != "note" for x in run.findings):
        return Check("Findings", True, "Nothing to mend but bank conflicts, which are step 6.")
    return Check("Findings", True, "Nothing to mend.")


def _mismatch(problem: Problem, c: np.ndarray) -> str:
    if unwritten := int(np.isnan(c).sum()):
        row, column = np.argwhere(np.isnan(c))[0]
        return (
            f"{unwritten} of C's {c.size} elements are NaN, first at row {row}, column {column}.\n"
            "C starts as NaNs, so either no thread stored them, or they come from unset values."
        )
    try:
        assert_same_bits(c, problem.expected(), (problem.a, problem.b), **problem.options)
    except AssertionError as difference:
        # The causes that it has ruled out are those of library kernels, and would only puzzle.
        return re.sub("None of the usual causes.*", _BITS_ADVICE, str(difference), flags=re.DOTALL)
    return ""


def _speed(kernel: Kernel) -> Check:
    """Par comes from the solution just now, so it holds for any compiler and timing model."""
    step, shape = kernel.step, kernel.step.par_shape
    profile = predict(kernel, shape)
    par = predict(Kernel.read(step, step.solution), shape).seconds * step.slack
    text = f"{_rate(shape, profile.seconds)} at {_spelled(shape)}. Par is {_rate(shape, par)}."
    passed = profile.seconds <= par
    _, _, reasons = profile.report(lines=2 if passed else 5).partition("\n\n")
    return Check("Speed", passed, f"{text}\n{reasons}")


def _measured(kernel: Kernel) -> Check:
    step, shape = kernel.step, kernel.step.par_shape
    try:
        gpu = require_gpu(step)
        call = gpu_call(kernel, shape, to_gpu(Problem.random(step, shape).arrays()))
        seconds = kernel_seconds({"matmul": call})["matmul"]
    except TiletwinError as reason:
        return Check("Measured", None, f"Not run on a GPU: {str(reason).split('. ')[0]}")
    return Check("Measured", None, f"{_rate(shape, seconds)} on this {gpu.name}.")


def _rate(shape: Shape, seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs ({2 * math.prod(shape) / seconds / 1e12:.1f} TFLOP/s)"


def _spelled(shape: Shape) -> str:
    return "m={}, n={}, k={}".format(*shape)
