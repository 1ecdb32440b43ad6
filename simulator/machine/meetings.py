"""Lanes in two arms of a branch may each run their own shuffle or vote, and still exchange values.

From sm_70 on, such an instruction waits for the lanes of its mask to run any one that has the same
qualifiers and the same mask.
"""

import numpy as np

from tiletwin.simulator.checks.undefined import follow_doubts
from tiletwin.simulator.core.doubts import set_doubt
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.machine.warp import Warp


def meet_elsewhere(warp: Warp, step: Step, lanes: Lanes) -> bool:
    """Run `step` together with those that the rest of its mask stands at, if all of it has come."""
    if step.meeting is None or step.members is None:
        return False
    twin, members = step.meeting.twin, step.members(warp, lanes)
    others = [
        (path, other)
        for path in warp.paths
        if path.gathering
        and (other := warp.step_of(path)).meeting
        and other.meeting.twin is twin
        and other.guard is None
        and other.members
        and other.members(warp, path.lanes) == members
    ]
    parties = [(lanes, step), *((path.lanes, other) for path, other in others)]
    present = lanes_of(sum(party.bits for party, _ in parties))
    if members & warp.live & ~present.bits:
        return False

    warp.catch_up()
    for party, own in parties:
        assert own.meeting is not None
        for source, spare in zip(own.meeting.inputs, twin.sources, strict=True):
            _copy(warp, source, spare, party)
        if own.meeting.negates:
            first = twin.sources[0]
            warp.write(first, np.logical_not(warp.registers[first]), party)
    warp.path.pc += 1
    if warp.doubts:
        follow_doubts(warp, twin, present)
    twin.run(warp, present)
    for party, own in parties:
        for spare, result in zip(twin.results, own.results, strict=True):
            _copy(warp, spare, result, party)
    for path, _ in others:
        path.pc, path.gathering = path.pc + 1, False
    return True


def _copy(warp: Warp, source: int, target: int, lanes: Lanes) -> None:
    warp.write(target, warp.uniform(source), lanes)
    set_doubt(warp, target, lanes, warp.doubts.get(source))
