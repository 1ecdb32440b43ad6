"""Remove each wait, fence and barrier from a kernel in turn, and see whether the simulator notices.

A call is any function of no arguments that runs kernels in the simulator. The instructions are
removed after decoding, which needs no new compile and lets the compiler change nothing else.
"""

from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from tiletwin.simulator import KernelError, SourceLine
from tiletwin.simulator.calls import launch, preparation

SYNCHRONISING = (
    *("bar.", "barrier.", "fence.", "membar.", "griddepcontrol.wait", "ld.acquire", "st.release"),
    *("mbarrier.try_wait", "mbarrier.test_wait", "mbarrier.arrive", "cp.async.mbarrier.arrive"),
    *(
        "cp.async.commit_group",
        "cp.async.wait_",
        "cp.async.bulk.commit_group",
        "cp.async.bulk.wait_",
    ),
    *("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group"),
    *("tcgen05.fence", "tcgen05.commit", "tcgen05.wait"),
)


class Mutant(NamedTuple):
    """One statement, as it was inlined at one place."""

    where: SourceLine

    def __str__(self):
        return " < ".join(f"{line} {line.text[:48]}" for line in self.where.chain())

    def mentions(self, text):
        return any(text in line.text for line in self.where.chain())


def _synchronises(step):
    return step.instruction.name.startswith(SYNCHRONISING)


def _removed(step):
    """A wait that is removed passes at once."""
    name = step.instruction.name
    answers = step.results if "_wait" in name or name.startswith("ld.acquire") else ()
    passed = np.ones(32, bool if "_wait" in name else np.uint32)

    def run(warp, lanes):
        for slot in answers:
            warp.write(slot, passed, lanes)

    return replace(step, run=run, members=None)


@contextmanager
def _watching(change):
    """Pass every kernel's steps through `change`, and collect each launch's `Run`."""
    load, make_run, runs = preparation.load_kernel, launch.Run, []

    def load_changed(*args):
        kernel = load(*args)
        return replace(kernel, steps=[change(step) for step in kernel.steps])

    def record(*args, **keywords):
        runs.append(make_run(*args, **keywords))
        return runs[-1]

    with (
        patch.object(preparation, "load_kernel", load_changed),
        patch.object(launch, "Run", record),
    ):
        yield runs


def _complaints(runs):
    return {
        (finding.kind, finding.severity, finding.lines): finding
        for run in runs
        for finding in run.findings
        if finding.kind not in ("unspecified", "bank-conflict")
    }


def mutants_of(call):
    """Return the statements that `call` runs, and its own warnings. It must have no error."""
    reached = {}

    def count(step):
        def run(warp, lanes):
            reached[Mutant(step.where)] = None
            return step.run(warp, lanes)

        return replace(step, run=run) if _synchronises(step) else step

    with _watching(count) as runs:
        call()
    for run in runs:
        run.raise_on_error()
    return list(reached), _complaints(runs)


def findings_without(mutant, call, usual=()):
    """Return the findings, other than the `usual` ones, that one removal causes."""

    def remove(step):
        return _removed(step) if _synchronises(step) and step.where == mutant.where else step

    with _watching(remove) as runs, suppress(KernelError):
        call()
    return [finding for key, finding in _complaints(runs).items() if key not in usual]


def sweep(calls):
    """Return each statement of the calls, with what its removal caused in the first that noticed.

    Variants of a kernel share their lines, and a line needs to matter to only one of them.
    """
    results = {}
    for call in calls:
        mutants, usual = mutants_of(call)
        for mutant in mutants:
            if not results.get(mutant):
                results[mutant] = findings_without(mutant, call, usual)
    return results


def survivors(calls):
    """Return the statements whose removal nothing reports."""
    return [mutant for mutant, findings in sweep(calls).items() if not findings]
