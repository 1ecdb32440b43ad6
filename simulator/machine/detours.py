"""Keep a batch together through branches that lead only to arithmetic.

`tanhf`, a clamp or a Mandelbrot loop branches on its data, so no two clusters take the same path.
No check hears of arithmetic, though. So each cluster's lanes go their own way, under a mask with a
row for each, until they meet again or come to an instruction of another kind.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import lanes_of, lanes_where
from tiletwin.simulator.core.paths import Path
from tiletwin.simulator.machine.warp import Warp

_LONGEST = 200_000  # steps; a follower that takes more may be in an endless loop


def is_unheard(warp: Warp, step: Step) -> bool:
    """Whether a step does nothing but branch, or arithmetic on registers that no check follows."""
    if step.operands is None and step.instruction.opcode != "bra":
        return False
    slots = (*step.registers, step.guard)
    return not any(
        slot in x for x in (warp.doubts, warp.in_flight, warp.deferred) for slot in slots
    )


def take_detour(warp: Warp, path: Path) -> int:
    """Run a path on from a guard on which the batch disagrees. Return the leader's steps."""
    batch, steps = warp.machine.batch, warp.machine.kernel.steps
    assert batch is not None
    places = {path.pc: batch.staying[:, None] & path.lanes.mask}  # who is at each step
    taken = np.zeros(batch.rows, np.int64)
    for turn in range(_LONGEST):
        pc = min(places, key=lambda pc: steps[pc].rank)
        if (turn and len(places) == 1) or not batch.followers:
            break
        if is_unheard(warp, steps[pc]):
            mask = places.pop(pc)
            taken += mask.any(axis=1)
            for target, movers in _run_masked(warp, steps[pc], pc, mask):
                if target != pc + 1 and (jumpers := lanes_where(movers[0])).bits:
                    warp.id.trail.add(warp.machine.history.now(), pc + 1, target, jumpers)
                if np.count_nonzero(movers):
                    places[target] = places[target] | movers if target in places else movers
        elif np.count_nonzero(places[pc][0]):
            break
        else:
            batch.peel(places[pc])
            places = {x: mask & batch.staying[:, None] for x, mask in places.items()}
            places = {x: mask for x, mask in places.items() if np.count_nonzero(mask)}
    batch.extra_steps += taken - taken[0]
    batch.took_detours = True
    ends = [(lanes_where(batch.agree(mask)), pc) for pc, mask in places.items()]
    (path.lanes, path.pc), *others = [(lanes, pc) for lanes, pc in ends if lanes.bits]
    warp.paths += [Path(lanes, pc, path.stack) for lanes, pc in others]
    return int(taken[0])


def _run_masked(warp: Warp, step: Step, pc: int, mask: Array) -> list[tuple[int, Array]]:
    """Run a step where `mask` is true, and return who goes on to which step."""
    registers, running = warp.registers, mask
    if step.guard is not None:
        running = mask & (registers[step.guard] != step.guard_is_negated)
    if step.targets:
        return [(step.targets[0], running), (pc + 1, mask & ~running)]
    before = [registers[slot] for slot in step.results]
    step.run(warp, lanes_of(warp.live))
    for slot, old in zip(step.results, before, strict=True):
        registers[slot] = np.where(running, registers[slot], old)
    return [(pc + 1, mask)]
