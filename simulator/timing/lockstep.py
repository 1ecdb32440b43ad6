"""What a trace keeps of the wgmmas that it leaves out: none ends before four warps have issued it.

Kernels rely on that when one thread releases a stage for its whole warpgroup.
"""

from collections import Counter
from functools import partial

from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Obstacle, Signal, Wait, Waits
from tiletwin.simulator.instructions.warpgroup import WARPS
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Constant
from tiletwin.simulator.timing.assembler import is_any


class _Commits:
    def __init__(self, cta: Cta) -> None:
        self.by_warp: Counter[int] = Counter()
        self.grown = Signal()


def stand_in_for(step: Step) -> Action | None:
    """What to run in place of a step that is left out, if anything."""
    instruction = step.instruction
    if step.guard is not None:
        return None
    if is_any(instruction, ("wgmma.commit_group",)):
        return _commit
    if is_any(instruction, ("wgmma.wait_group",)):
        (pending,) = instruction.operands
        assert isinstance(pending, Constant)
        return partial(_wait, int(pending.value))
    return None


def _commit(warp: Warp, lanes: Lanes) -> None:
    commits = warp.cta.state(_Commits)
    commits.by_warp[warp.index] += 1
    commits.grown.notify()


def _wait(pending: int, warp: Warp, lanes: Lanes) -> Waits:
    commits, first = warp.cta.state(_Commits), warp.index // WARPS * WARPS
    awaited = commits.by_warp[warp.index] - pending
    while any(commits.by_warp[index] < awaited for index in range(first, first + WARPS)):
        yield Wait(commits.grown, "wgmma", lambda: Obstacle("the rest of its warpgroup's wgmma"))
