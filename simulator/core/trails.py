"""What became of a loaded value, worked out afterwards from the branches that its warp took.

Following every value as it goes would slow every kernel down, and only a load in a race needs it.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING

from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes

if TYPE_CHECKING:
    from tiletwin.simulator.core.views import MachineView

EXIT = 2**32 - 1  # where a thread goes when it ends
SKIP = EXIT - 1  # where it goes when a guard spares it one step
_PASSES_ON = OPCODES | {"cvta", "mapa", "clusterlaunchcontrol"}
_CONSUMES = ("st", "atom", "red")
_MIXES_LANES = ("shfl", "vote", "redux", "match", "mma", "movmatrix")


class Fate(Enum):
    DROPPED = "But the loaded value is never used."
    FINISHED = "But the load was over by then: its value had been stored or branched on."
    USED = ""


class Trail:
    """Each jump that lanes of one warp took. A release is noted as a jump that goes nowhere."""

    __slots__ = ("_jumps",)

    def __init__(self) -> None:
        self._jumps = array("I")

    def add(self, tick: int, source: int, target: int, lanes: Lanes) -> None:
        """`lanes` go on at `target`, and not at the step `source`."""
        self._jumps.extend((tick, source, target, lanes.bits))

    def skip(self, tick: int, step: Step, pc: int, lanes: int) -> None:
        """Its guard spares some lanes a step. That matters only if it would consume a value."""
        if lanes and step.instruction.opcode in _CONSUMES:
            self._jumps.extend((tick, pc, SKIP, lanes))

    def fates(self, kernel: Kernel, pc: int, tick: int, lanes: int, deadline: int) -> set[Fate]:
        """What some lanes did with the value that the step `pc` loaded at `tick`.

        It has finished only if it was consumed before they released at the tick `deadline`.
        """
        fates = set()
        while lanes:
            company = [lanes]
            steps = self._steps_after(kernel, pc, tick, lanes & -lanes, deadline, company)
            fates.add(_fate(set(kernel.steps[pc].results), steps))
            lanes &= ~company[0]
        return fates

    def _steps_after(
        self, kernel: Kernel, pc: int, tick: int, lane: int, deadline: int, company: list[int]
    ) -> Iterator[tuple[Step | None, bool]]:
        """A lane's steps, with whether each is in time. `company` keeps those that went along."""
        jumps, in_time, pc = self._jumps, deadline >= tick, pc + 1
        first = bisect_left(range(0, len(jumps), 4), tick, key=jumps.__getitem__)
        for at in range(4 * first, len(jumps), 4):
            when, source, target, lanes = jumps[at : at + 4]
            if source != target:
                company[0] &= lanes if lanes & lane else ~lanes
            if lanes & lane:
                for step in kernel.steps[pc:source]:
                    yield step, in_time
                if target == EXIT:
                    return
                if target == SKIP:
                    pc = source + 1
                    yield replace(kernel.steps[source], registers=(), results=()), in_time
                    continue
                pc, in_time = target, in_time and not (source == target and when >= deadline)
        yield None, False  # the run ended first


def why_harmless(machine: "MachineView", tick: int, lanes: int, deadline: int) -> str:
    """Why a race with what some lanes loaded at `tick` changes nothing, or "" if it may."""
    site, warp = machine.history[tick]
    pc = machine.kernel.pcs.get(id(site.instruction))
    if pc is None or site.updates or not machine.kernel.steps[pc].results:
        return ""
    lanes = ALL_LANES.bits if site.collective else lanes
    fates = warp.trail.fates(machine.kernel, pc, tick, lanes, deadline)
    return next(fate.value for fate in reversed(Fate) if fate in fates)


def _fate(holders: set[int], steps: Iterator[tuple[Step | None, bool]]) -> Fate:
    has_spread = False  # to other lanes, which may have used it
    for step, in_time in steps:
        if step is None:
            return Fate.USED
        opcode = step.instruction.opcode
        if step.guard in holders or not holders.isdisjoint((*step.sources, *step.async_sources)):
            if opcode not in _PASSES_ON and opcode not in _MIXES_LANES:
                return Fate.FINISHED if in_time else Fate.USED
            has_spread |= opcode in _MIXES_LANES
            holders.update(step.results)
        elif step.guard is None:
            holders.difference_update(step.results)
        if not holders:
            break
    return Fate.USED if has_spread else Fate.DROPPED
