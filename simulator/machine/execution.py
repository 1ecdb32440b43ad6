"""The inner loop: run one warp's instructions for a while."""

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.in_flight import touch_in_flight
from tiletwin.simulator.checks.undefined import follow_doubts
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.paths import Path
from tiletwin.simulator.machine.detours import take_detour
from tiletwin.simulator.machine.meetings import meet_elsewhere
from tiletwin.simulator.machine.warp import Warp


def run_warp(warp: Warp, budget: int) -> int:
    """Run until the warp blocks or ends, or for about `budget` steps. Return how many it took."""
    machine, taken = warp.machine, 0
    while taken < budget and not (machine.paused or machine.failed):
        path = warp.next_path()
        if path is None:
            del machine.ready[warp]
            break
        warp.path = path
        start = path.pc
        try:
            taken += _run_block(warp, path)
        except Trap as trap:
            machine.fail(trap, warp.step_of(path).where)
            return taken + path.pc - start
    return taken


def _run_block(warp: Warp, path: Path) -> int:
    """Run a path to the end of its basic block, where it may meet another."""
    if path.suspended is not None:
        _resume(warp, path)
        return 1
    steps, registers, start = warp.machine.kernel.steps, warp.registers, path.pc
    on_path, in_flight, deferred = path.lanes, warp.in_flight, warp.deferred
    doubts = warp.doubts
    has_rows = warp.machine.batch is not None and warp.machine.batch.rows > 1
    is_whole = on_path.bits == warp.live
    end = steps[start].block_end
    warp.machine.reached.add(end)
    while (pc := path.pc) < end:
        step = steps[pc]
        lanes = on_path
        if (
            (stretch := step.stretch) is not None
            and (not doubts or doubts.keys().isdisjoint(stretch.registers))
            and (not in_flight or in_flight.keys().isdisjoint(stretch.registers))
            and (not deferred or stretch.registers.isdisjoint(deferred))
        ):
            stretch.run(warp, lanes)
            path.pc = pc + stretch.length
            continue
        if step.guard is not None:
            guard = registers[step.guard]
            if guard.ndim > 1:
                if _parts_batch(warp, guard, on_path) and (taken := take_detour(warp, path)):
                    return pc - start + taken
                warp.agree(on_path.pick(guard))
                guard = guard[0]
            true = lanes_where(guard).bits
            lanes = lanes_of(on_path.bits & (~true if step.guard_is_negated else true))
            if spared := on_path.bits ^ lanes.bits:
                warp.id.trail.skip(warp.machine.history.now(), step, pc, spared)
            if not lanes.bits:
                if step.guard in doubts:
                    follow_doubts(warp, step, lanes)
                path.pc = pc + 1
                continue
        if not is_whole and step.members and step.members(warp, lanes) & warp.live & ~on_path.bits:
            path.pc = pc
            path.gathering = not meet_elsewhere(warp, step, lanes)
            return pc - start + 1
        path.pc = pc + 1
        if in_flight and not in_flight.keys().isdisjoint(step.registers):
            touch_in_flight(warp, step, lanes)
        if deferred and not step.defers and not deferred.isdisjoint(step.registers):
            warp.catch_up()
        if has_rows and not step.is_batched:
            for slot in step.sources:
                warp.uniform(slot)
        if doubts and (step.guard in doubts or not doubts.keys().isdisjoint(step.registers)):
            follow_doubts(warp, step, lanes)
        waits = step.run(warp, lanes)
        if waits is not None:
            path.suspended = waits
            if not _resume(warp, path):
                return pc - start + 1
        if pc + 1 == end:  # a branch may have moved the path back
            break
    return end - start


def _parts_batch(warp: Warp, guard: Array, lanes: Lanes) -> bool:
    batch = warp.machine.batch
    assert batch is not None
    return bool(batch.followers and ((guard != guard[0]) & lanes.mask)[batch.staying].any())


def _resume(warp: Warp, path: Path) -> bool:
    """Go on with an instruction that may block. Return whether it has finished."""
    assert path.suspended is not None
    timeline = warp.machine.timeline
    wait = next(path.suspended, None)
    if path.slept_on is not None and (wait is None or wait.signal is not path.slept_on.signal):
        slept_on, path.slept_on = path.slept_on, None
        if not warp.machine.is_polling_in_vain:
            where = warp.step_of(path).where
            timeline.span("wait", warp, where, slept_on.subject, path.slept_since, slept_on.phase)
    if wait is None:
        path.suspended = None
        return True
    if path.slept_on is None:
        path.slept_on = wait
        if not warp.machine.is_polling_in_vain:
            path.slept_since = timeline.now()
    path.wait = wait
    wait.signal.sleepers[path] = warp
    return False
