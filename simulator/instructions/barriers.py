"""The barriers at which threads meet: in a warp, in a CTA and in a cluster."""

from collections.abc import Generator, Sequence

import numpy as np

from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.deadlock import name_warps
from tiletwin.simulator.core.clocks import CLUSTER, NOTHING, RELAXED, Clock
from tiletwin.simulator.core.findings import SourceLine, Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.waits import Obstacle, Signal, Wait, Waits
from tiletwin.simulator.instructions.control import lanes_by_value
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.warp_level import check_members
from tiletwin.simulator.machine.cta import Cluster, Cta
from tiletwin.simulator.machine.warp import Action, Warp

NAMED_BARRIERS = 16


class Round:
    """One use of a barrier. It waits for `threads` of `warps`, or with None for all that live."""

    def __init__(self, name: str, warps: Sequence[Warp], threads: int | None, where: SourceLine):
        self.name = name
        self.warps = warps
        self.threads = threads
        self.where = where
        self.clock = NOTHING
        self.gathering: dict[Warp, int] = {}  # lane bits, of warps that have come only in part
        self.arrived: list[Warp] = []  # the hardware counts whole warps
        self.ayes = self.voters = 0  # for bar.red
        self.waiters = 0  # threads
        self.is_over = False
        self.signal = Signal()

    def arrive(self, warp: Warp, lanes: Lanes, clock: Clock) -> None:
        warp.machine.changes += 1
        self.clock = self.clock.join(clock)
        self.gathering[warp] = self.gathering.get(warp, 0) | lanes.bits
        self.recount(warp)

    def recount(self, warp: Warp) -> None:
        """See whether an arrival or an exit in `warp` has ended the round."""
        if warp in self.gathering and not warp.live & ~self.gathering[warp]:
            del self.gathering[warp]
            self.arrived.append(warp)
        if self.threads is None:
            self.is_over = len(self.arrived) >= sum(w.live != 0 for w in self.warps) and all(
                other in self.arrived for other in self.warps if other.live
            )
        else:
            self.is_over = len(self.arrived) * WARP_THREADS >= self.threads
        if self.is_over:
            self.signal.notify()

    def wait(self) -> Waits:
        while not self.is_over:
            yield Wait(self.signal, self.name, self.explain)

    def explain(self) -> Obstacle:
        came = len(self.arrived) * WARP_THREADS + sum(map(int.bit_count, self.gathering.values()))
        wanted = self.threads or WARP_THREADS * sum(warp.live != 0 for warp in self.warps)
        fix = "Make the count equal the number of threads that come to this barrier."
        if self.threads is None:
            fix = "Every thread must reach it. Within one role, use a named barrier with a count."
        absent = [warp for warp in self.warps if warp not in self.arrived]
        return Obstacle(self.name, f"Only {came} of {wanted} threads have come.", fix, (), absent)


class _NamedBarriers:
    def __init__(self, cta: Cta) -> None:
        self._cta = cta
        self._rounds: dict[int, Round] = {}
        cta.thread_exit_hooks.append(self._recount)

    def join(self, number: int, threads: int | None, where: SourceLine) -> Round:
        if number >= NAMED_BARRIERS or (threads is not None and (threads % 32 or not threads)):
            raise Trap(
                "barrier",
                f"this is barrier {number} with a count of {threads}, but the number must be below "
                f"{NAMED_BARRIERS} and the count a positive multiple of 32.",
            )
        current = self._rounds.get(number)
        if current is None or current.is_over:
            current = Round(f"barrier {number}", self._cta.warps, threads, where)
            self._rounds[number] = current
        everyone = len(self._cta.warps) * WARP_THREADS
        if (current.threads or everyone) != (threads or everyone):
            self._cta.machine.findings.add(
                "barrier",
                "error",
                where,
                f"this use of barrier {number} counts {threads or everyone} threads, while another "
                f"that counts {current.threads or everyone} is under way.",
                related=[("the other use", current.where)],
                fix="Give each group of threads its own barrier number. __syncthreads() uses 0.",
            )
        return current

    def _recount(self, warp: Warp) -> None:
        for current in self._rounds.values():
            if not current.is_over:
                current.recount(warp)


def _check_attendance(current: Round, warp: Warp, where: SourceLine) -> None:
    """The hardware lets __syncthreads() pass in two cases that CUDA does not allow."""
    fix = "Let every thread reach the same __syncthreads(), or use a named barrier with a count."
    findings = warp.machine.findings
    if where != current.where:
        message = f"{warp} meets other warps at a different __syncthreads()."
        first, second = sorted([where, current.where], key=lambda line: line.line)
        findings.add("barrier", "warning", first, message, related=[("the other", second)], fix=fix)
    if len(current.arrived) < len(current.warps) and warp is current.arrived[0]:
        gone = name_warps(other for other in current.warps if other not in current.arrived)
        message = (
            f"only {len(current.arrived) * WARP_THREADS} of {len(current.warps) * WARP_THREADS} "
            f"threads reach this barrier. It passes only because {gone} exited."
        )
        findings.add("barrier", "warning", where, message, fix=fix)


@instruction("bar", "barrier")
def named_barrier(d: Decoder) -> Action:
    d.take("cta")
    mode = d.require("sync", "arrive", "red")
    is_aligned = d.take("aligned") is not None or d.name == "bar"
    operands = list(d.operands(3, 4) if mode == "red" else d.operands(1, 2))
    if mode == "red":
        reduction = d.require("popc", "and", "or")
        result = d.result(operands.pop(0), d.require("u32" if reduction == "popc" else "pred"))
        ballot = d.predicate(operands.pop())
    number, *count = d.source_list(operands, "u32")
    where = d.where

    def run(warp: Warp, lanes: Lanes) -> Waits:
        threads = warp.scalar(count[0], lanes) if count else None
        current = warp.cta.state(_NamedBarriers).join(warp.scalar(number, lanes), threads, where)
        if mode == "red":
            current.voters += lanes.count
            current.ayes += (lanes_where(ballot(warp)).bits & lanes.bits).bit_count()
        warp.machine.checks.join_round(warp, current, False)
        current.arrive(warp, lanes, warp.clocks.release(lanes))
        if mode == "arrive":
            return
        current.waiters += lanes.count
        if current.waiters == warp.cta.threads:
            warp.machine.checks.all_met(warp.cta)
        yield from current.wait()
        warp.clocks.synchronize(lanes, current.clock)
        if is_aligned and threads is None:
            _check_attendance(current, warp, where)
        if mode == "red":
            outcomes = {
                "popc": np.uint32(current.ayes),
                "and": current.ayes == current.voters,
                "or": current.ayes > 0,
            }
            warp.write(result, np.full(WARP_THREADS, outcomes[reduction]), lanes)

    return run


class _ClusterBarrier:
    def __init__(self, cluster: Cluster) -> None:
        self.current: Round | None = None
        self.last_joined: dict[tuple[Warp, int], Round] = {}  # by warp and lane
        for cta in cluster.ctas:
            cta.thread_exit_hooks.append(self._recount)

    def _recount(self, warp: Warp) -> None:
        if self.current is not None and not self.current.is_over:
            self.current.recount(warp)


@instruction("barrier.cluster")
def cluster_barrier(d: Decoder) -> Action:
    d.needs_capability(90)
    d.operands(0)
    arrives = d.require("arrive", "wait") == "arrive"
    scope = RELAXED if d.take("relaxed", "release", "acquire") == "relaxed" else CLUSTER
    d.take("aligned")
    where = d.where

    def arrive(warp: Warp, lanes: Lanes) -> None:
        cluster = warp.cta.cluster
        barrier = cluster.state(_ClusterBarrier)
        if barrier.current is None or barrier.current.is_over:
            barrier.current = Round("the cluster barrier", cluster.warps, None, where)
        for lane in lanes.index.tolist():
            if (warp, lane) in barrier.last_joined:
                raise Trap("barrier", f"{warp} arrives at the cluster barrier twice with no wait.")
            barrier.last_joined[warp, lane] = barrier.current
        clock = warp.clocks.release(lanes).sent(scope, leaves_cta=True)
        warp.machine.checks.join_round(warp, barrier.current, True)
        barrier.current.arrive(warp, lanes, clock)

    def wait(warp: Warp, lanes: Lanes) -> Waits:
        joined = warp.cta.cluster.state(_ClusterBarrier).last_joined
        rounds = [joined.pop((warp, lane), None) for lane in lanes.index.tolist()]
        if rounds[0] is None or None in rounds:
            raise Trap(
                "deadlock",
                f"{warp} waits at the cluster barrier forever, as it has not arrived there.",
                "Run barrier.cluster.arrive first.",
            )
        yield from rounds[0].wait()
        warp.clocks.acquire(lanes, CLUSTER, rounds[0].clock)

    return arrive if arrives else wait


class _WarpMeeting:
    """Diverged lanes on their way to bar.warp.sync, which need not be at the same line."""

    def __init__(self) -> None:
        self.bits = 0
        self.clock = NOTHING
        self.signal = Signal()


class _WarpMeetings:
    def __init__(self, warp: Warp) -> None:
        self.by_mask: dict[int, _WarpMeeting] = {}
        warp.cta.thread_exit_hooks.append(self._wake)

    def _wake(self, warp: Warp) -> None:
        for meeting in self.by_mask.values():
            meeting.signal.notify()


@instruction("bar.warp.sync")
def sync_warp(d: Decoder) -> Action:
    mask = d.source(d.operands(1)[0], "b32")

    def run(warp: Warp, lanes: Lanes) -> Waits:
        check_members(warp, lanes, warp.registers[mask])
        for members, present in lanes_by_value(warp.registers[mask], lanes):
            clock = warp.clocks.release(present)
            if members & warp.live & ~present.bits:
                clock = yield from _meet(warp, members, present, clock)
            warp.clocks.synchronize(present, clock)

    return run


def _meet(warp: Warp, members: int, present: Lanes, clock: Clock) -> Generator[Wait, None, Clock]:
    meetings = warp.state(_WarpMeetings).by_mask
    meeting = meetings.setdefault(members, _WarpMeeting())
    meeting.bits |= present.bits
    meeting.clock = meeting.clock.join(clock)

    def explain() -> Obstacle:
        absent = lanes_of(members & warp.live & ~meeting.bits)
        fix = "Let every lane in the mask reach a __syncwarp()."
        return Obstacle(f"{absent}, at a __syncwarp()", fix=fix, suppliers=[warp])

    while members & warp.live & ~meeting.bits:
        yield Wait(meeting.signal, "__syncwarp", explain)
    if meetings.get(members) is meeting:
        del meetings[members]
    meeting.signal.notify()
    return meeting.clock
