"""Tell a long loop from an endless one, by whether its counter is closing in on its bound.

A warp's place in its work is the list of the loops that it is in, outermost first, each with the
gap between its counter and its bound. Real work makes that list smaller, in dictionary order.
"""

from typing import TypeAlias

import numpy as np

from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.views import CtaView, WarpView

FARTHEST = 10**9  # steps, which would take hours: such a counter has missed its bound

_Place: TypeAlias = list[tuple[int, int]]  # for each loop: minus its rank, and its gap


class Headway:
    """Compares where a CTA's warps are with where they were."""

    def __init__(self, cta: CtaView) -> None:
        self._cta = cta
        self._places: dict[int, tuple[_Place, int]] = {}  # with the steps that each had taken

    def is_made(self) -> bool:
        """Whether some warp has come nearer to its end since the last call, and none gone back."""
        places = {w.index: (_place_of(w), w.steps) for w in self._cta.warps if w.live}
        before, self._places = self._places, places
        moves = []
        for index, (place, steps) in places.items():
            old_place, old_steps = before.get(index, ([], 0))
            moves.append(_move(old_place, place, steps - old_steps))
        return -1 not in moves and (1 in moves or len(places) < len(before))


def _move(before: _Place, now: _Place, steps: int) -> int:
    """1 for a warp that has come nearer in these steps, -1 for one that has not, 0 if it waits."""
    for (old_loop, old_gap), (loop, gap) in zip(before, now, strict=False):
        if loop != old_loop:
            return 1 if loop < old_loop else -1
        if gap != old_gap:
            return 1 if gap * steps < (old_gap - gap) * FARTHEST else -1
    return int(len(now) > len(before))


def _place_of(warp: WarpView) -> _Place:
    kernel = warp.machine.kernel
    path = min(warp.paths, key=lambda path: warp.step_of(path).rank)
    here = warp.step_of(path) if path.suspended else kernel.steps[path.pc]
    place = []
    for step in [*(kernel.steps[frame.return_pc - 1] for frame in path.stack), here]:
        for first, latch in reversed(kernel.loops_around(step)):
            gaps = [_gap(warp, test) for test in _counter_tests(kernel, first.rank, latch.rank)]
            place.append((-latch.rank, min(gaps, default=0)))
        if step is not here:
            place.append((-step.rank, 0))
    return place


def _gap(warp: WarpView, test: Step) -> int:
    """How far apart the two integers of a comparison are, in the lane where that is farthest."""
    assert test.operands is not None
    a, b = (warp.registers[slot].reshape(-1, 32)[0] for slot in test.operands[:2])
    gaps = np.minimum(a - b, b - a).tolist()
    return int(max(gap for lane, gap in enumerate(gaps) if warp.live >> lane & 1))


def _counter_tests(kernel: Kernel, first: int, last: int) -> list[Step]:
    """The comparisons that decide a loop's exit, of integers that only adds move on."""
    body = [step for step in kernel.steps if first <= step.rank <= last]
    writers: dict[int, list[Step]] = {}
    for step in body:
        for slot in step.results:
            writers.setdefault(slot, []).append(step)

    def behind(slots: list[int]) -> list[Step]:
        found, seen = [], set(slots)
        while slots:
            for step in writers.get(slots.pop(), ()):
                found.append(step)
                slots += set(step.sources) - seen
                seen.update(step.sources)
        return found

    exits = [
        step.guard
        for pc, step in enumerate(kernel.steps)
        if step.guard is not None
        and first <= step.rank <= last
        and (step.rank == last or any(kernel.steps[x].rank > last for x in (*step.targets, pc + 1)))
    ]
    return [
        test
        for test in behind(exits)
        if test.instruction.opcode == "setp"
        and test.instruction.modifiers[-1][0] in "sub"
        and (counting := behind(list(test.sources)))
        and all(step.instruction.opcode in ("add", "sub", "mov", "cvt") for step in counting)
    ]
