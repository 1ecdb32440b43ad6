"""Keep a batch together through branches that lead to nothing that a check would hear of.

`tanhf`, a search or a row of a sparse matrix branches on its data, so no two clusters take the same
path. But such code is arithmetic, a thread's own stack, loads of memory that nobody writes, and
accesses that can be `overstated`. So each cluster's lanes go their own way, under a mask with a row
for each, until they meet again or come to an instruction of another kind.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import lanes_where
from tiletwin.simulator.core.paths import Path
from tiletwin.simulator.machine.masked import Crowd, is_unheard, run_masked
from tiletwin.simulator.machine.warp import Warp

_LONGEST = 400_000  # steps; a follower that takes more may be in an endless loop


def take_detour(warp: Warp, path: Path) -> int:
    """Run a path on from a guard on which the batch disagrees, and return the leader's steps.

    Return 0, with nothing done, if not even that step can run under a mask.
    """
    batch, steps = warp.machine.batch, warp.machine.kernel.steps
    assert batch is not None
    places = {path.pc: batch.staying[:, None] & path.lanes.mask}  # who is at each step
    taken, total, start = np.zeros(batch.rows, np.int64), 0, path.pc
    while batch.followers and (len(places) > 1 or not total):
        first = min(places, key=lambda pc: steps[pc].rank)
        mask, staying = places.pop(first), batch.staying
        end = _run_block(warp, first, Crowd(mask), places) if total < _LONGEST else first
        taken += mask.any(axis=1) * (end - first)
        total += end - first
        if end == first:
            places[first] = mask
            if not total:
                path.pc = start
                return 0
            if np.count_nonzero(mask[0]):
                break
            batch.peel(mask)
        if batch.staying is not staying:
            places = {pc: mask & batch.staying[:, None] for pc, mask in places.items()}
            places = {pc: mask for pc, mask in places.items() if np.count_nonzero(mask)}
    batch.extra_steps += taken - taken[0]
    batch.took_detours = True
    ends = [(lanes_where(batch.agree(mask)), pc) for pc, mask in places.items()]
    (path.lanes, path.pc), *others = [(lanes, pc) for lanes, pc in ends if lanes.bits]
    warp.paths += [Path(lanes, pc, path.stack) for lanes, pc in others]
    return int(taken[0])


def _run_block(warp: Warp, pc: int, crowd: Crowd, places: dict[int, Array]) -> int:
    """Run as much of a basic block as can be, and move the crowd on. Return where that ended."""
    steps, first = warp.machine.kernel.steps, pc
    warp.machine.reached.add(steps[first].block_end)
    while pc < steps[first].block_end and is_unheard(warp, step := steps[pc]):
        warp.path.pc = pc + 1
        running = crowd if step.guard is None else Crowd(crowd.mask & _guard_of(warp, step))
        if step.targets:
            if (jumpers := lanes_where(running.mask[0])).bits:
                warp.id.trail.add(warp.machine.history.now(), pc + 1, step.targets[0], jumpers)
            _arrive(places, step.targets[0], running.mask)
            _arrive(places, pc + 1, crowd.mask & ~running.mask)
            return pc + 1
        if not run_masked(warp, step, running):
            break
        if running is not crowd:
            spared = lanes_where(crowd.mask[0] & ~running.mask[0]).bits
            warp.id.trail.skip(warp.machine.history.now(), step, pc, spared)
        pc += 1
    if pc > first:
        _arrive(places, pc, crowd.mask)
    return pc


def _guard_of(warp: Warp, step: Step) -> Array:
    assert step.guard is not None
    guard = warp.registers[step.guard]
    return ~guard if step.guard_is_negated else guard


def _arrive(places: dict[int, Array], pc: int, mask: Array) -> None:
    if np.count_nonzero(mask):
        places[pc] = places[pc] | mask if pc in places else mask
