"""The rules of an mbarrier's phases, checked by what is ordered and not by what happened.

A parity cannot tell phase n from phase n + 2. So a waiter must be sure that the phase before its
own has ended, or it may pass too early; and the phase after its own must not be able to end before
it has looked, or it may sleep through its turn.
"""

from tiletwin.reference.layouts.fragments import WARP_THREADS, WARPGROUP_THREADS
from tiletwin.simulator.core.accesses import Access, Site
from tiletwin.simulator.core.clocks import CLUSTER, OFFERED, ORDERED, PROXY_SHARED, Clock
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.findings import Related
from tiletwin.simulator.core.lanes import ALL_LANES, numbered
from tiletwin.simulator.core.views import BarrierView, CtaView, Phase, WarpView

_PARITY_ADVICE = (
    "Wait for every phase in turn, and flip the parity each time that this barrier completes one. "
    "A ring's parity, which flips once a lap, needs a barrier for each stage."
)


def init_advice(remote: bool) -> str:
    if remote:
        return "fence.mbarrier_init.release.cluster and a cluster barrier."
    return "__syncthreads()."


class Phases(Check):
    def use_barrier(self, barrier: BarrierView, access: Access) -> None:
        users = barrier.cta.state(_Users).seen
        if (key := (barrier.init.tick, access.warp, access.site)) not in users:
            users.add(key)
            _check_initialised(barrier, access)

    def arrive(self, barrier: BarrierView, access: Access) -> None:
        _check_arrival(barrier, access)

    def deliver(self, barrier: BarrierView, access: Access) -> None:
        _check_delivery(barrier, access)

    def pass_wait(self, barrier: BarrierView, access: Access) -> None:
        _check_wait(barrier, access, access.known)

    def end_phase(self, barrier: BarrierView, access: Access) -> None:
        _check_waiters_kept_up(barrier, access)


class _Users:
    """Whose order after each initialisation of a CTA's barriers has been checked."""

    def __init__(self, cta: CtaView) -> None:
        self.seen: set[tuple[int, WarpView, Site]] = set()


def _check_initialised(barrier: BarrierView, access: Access) -> None:
    init, warp = barrier.init, access.warp
    clock = access.clock or warp.clocks.release(access.lanes or ALL_LANES)
    assert not isinstance(init.agents, int)
    agent = init.agents.item(0)
    if barrier.init_is_fenced and clock.knows(agent, init.tick):
        return
    remote = access.warp.cta is not barrier.cta
    use = f"this {access.site.name} by {access.warp}"
    related = [("the initialisation", init.site.where)]
    findings = barrier.cta.machine.findings

    if not clock.knows(agent, init.tick):
        findings.add(
            "mbarrier",
            "warning" if access.warp is init.warp else "error",
            access.site.where,
            f"nothing orders {use} after the initialisation of {barrier}.",
            related=related,
            fix=f"After mbarrier.init, run {init_advice(remote)}",
        )
    elif barrier.init_is_fenced:
        return
    elif remote and not any(clock.knows(agent, init.tick, x) for x in (ORDERED, OFFERED + CLUSTER)):
        findings.add(
            "mbarrier",
            "note",  # CUTLASS counts on a relaxed cluster barrier alone
            access.site.where,
            f"the initialisation of {barrier} was not released to the cluster before {use}.",
            related=related,
            fix=f"After mbarrier.init, run {init_advice(remote)}",
        )
    elif access.site.async_proxy and not clock.knows(agent, init.tick, PROXY_SHARED):
        findings.add(
            "mbarrier",
            "note",  # Triton has no such fence
            access.site.where,
            f"no fence shows the initialisation of {barrier} to the async proxy before {use}.",
            related=related,
            fix="After the init, run fence.mbarrier_init.release.cluster or fence.proxy.async.",
        )


def _check_wait(barrier: BarrierView, access: Access, known: Clock) -> None:
    """Check a wait that has just passed. `known` is what its warp knew beforehand."""
    phase, earlier = barrier.previous, barrier.before_previous
    last_time = phase.waiters.get(access.warp)
    phase.waiters[access.warp] = access
    if barrier.pending == 0:
        _report_stale_wait(barrier, access, again=last_time is not None)
    if _has_ended(barrier, phase, access.warp, known):
        return
    if not _has_ended(barrier, earlier, access.warp, known):
        too_early = f"phase {phase.number - 2}" if phase.number > 1 else "the fresh barrier"
        barrier.cta.machine.findings.add(
            "phase",
            "error",
            access.site.where,
            f"this wait by {access.warp} passed on phase {phase.number} of {barrier}, but nothing "
            f"orders it after the end of phase {earlier.number}. It could as well have passed on "
            f"{too_early}, which has the same parity.",
            related=arrivals_of(earlier),
            fix=_PARITY_ADVICE,
        )


def _report_stale_wait(barrier: BarrierView, access: Access, *, again: bool) -> None:
    """The wait passed although the next phase lacks only its bytes, which may land at any time."""
    number = barrier.previous.number
    old = f"phase {number} of {barrier}" if number >= 0 else f"the fresh {barrier}"
    barrier.cta.machine.findings.add(
        "phase",
        "error",
        access.site.where,
        f"this wait by {access.warp} passed on {old}"
        f"{', which it had already passed in an earlier iteration,' if again else ''} while the "
        f"copies of phase {number + 1} were still in flight. Had they landed first, it would hang.",
        related=arrivals_of(barrier.phase),
        fix=_PARITY_ADVICE,
    )


def _check_delivery(barrier: BarrierView, access: Access) -> None:
    """Check that a copy's bytes could not have been counted in the phase before."""
    previous = barrier.previous
    if not previous.expected or _has_ended(barrier, previous, access.warp, access.known):
        return
    expected = [(f"{size} bytes expected", site.where) for site, size in previous.expected.items()]
    barrier.cta.machine.findings.add(
        "phase",
        "error",
        access.site.where,
        f"phase {previous.number} of {barrier} expects {sum(previous.expected.values())} bytes, "
        f"and ends once they have landed. This {access.site.name} by {access.warp} may be issued "
        "before then and brings more, so a waiter can pass while its tile is still in flight.",
        related=expected,
        fix="Make expect_tx the total of the bytes of all the phase's copies, and issue those of "
        "the next phase only once this one has been waited for.",
        explains=() if barrier.phase.expected else ("race", "lifetime"),
    )


def _check_arrival(barrier: BarrierView, access: Access) -> None:
    """Check that an arrival could not have been counted in the phase before."""
    previous = barrier.previous
    is_ordered = _has_ended(barrier, previous, access.warp, access.known)
    if is_ordered and previous.number >= 0 and not previous.waiters:
        barrier.cta.machine.findings.add(
            "phase",
            "warning",
            access.site.where,
            f"this {access.site.name} by {access.warp} counts toward phase {barrier.phase.number} "
            f"of {barrier}, but no wait has passed on phase {previous.number}.",
            fix="PTX wants at least one successful wait on each phase before the next one begins.",
        )
    if is_ordered:
        return
    barrier.cta.machine.findings.add(
        "phase",
        "error",
        access.site.where,
        f"this {access.site.name} by {access.warp} counted toward phase {barrier.phase.number} of "
        f"{barrier}, but nothing orders it after the end of phase {previous.number}, so it could "
        f"have ended that one early. The barrier's count is {barrier.count}.",
        related=arrivals_of(previous),
        fix="Make the count equal the arrivals of one round, and let nobody arrive again before "
        "the round is over. In a ring, give each stage its own barrier.",
    )


def _check_waiters_kept_up(barrier: BarrierView, ending: Access) -> None:
    """A phase is ending. Check that whoever waited for the one before was sure to see it."""
    clock, previous = barrier.phase.clock, barrier.previous
    for warp, wait in previous.waiters.items():
        if warp is ending.warp or _follows_warp(clock, warp, wait.tick):
            continue
        # A warpgroup issues each wgmma together, so one that has finished speaks for all its warps.
        if clock.knows(wgmma_agent(warp), wait.tick):
            continue
        missed = (
            f"seen phase {previous.number} end. The barrier would then have advanced two phases, "
            "which parity cannot show"
        )
        fix = (
            "Hold back the next phase's arrivals until every waiter has passed: use one barrier "
            "for each stage, and count every consumer."
        )
        if previous.number < 0:
            missed = "passed on the fresh barrier, with parity 1. It would then be too late"
            fix = f"To wait for the first phase, use parity 0. {fix}"
        barrier.cta.machine.findings.add(
            "phase",
            "error",
            wait.site.where,
            f"{barrier} can end phase {barrier.phase.number} before this wait by {warp} has "
            f"{missed}, and the wait would hang. Its count is {barrier.count}.",
            related=arrivals_of(barrier.phase),
            fix=fix,
        )


def wgmma_agent(warp: WarpView) -> int:
    warpgroup = warp.index * WARP_THREADS // WARPGROUP_THREADS
    return warp.cta.cluster.agent(("wgmma", warp.cta.rank, warpgroup))


def arrivals_of(phase: Phase) -> list[Related]:
    """Quote each line that arrived in a phase, with who ran it."""
    by_site: dict[object, list[tuple[Access, int]]] = {}
    for access, count in phase.arrivals:
        by_site.setdefault((access.site.where, access.warp.cta), []).append((access, count))
    related = []
    for arrivals in by_site.values():
        first, total = arrivals[0][0], sum(count for _, count in arrivals)
        warps = numbered("warp", (access.warp.index for access, _ in arrivals))
        label = f"{total} arrival{'s' * (total != 1)} in phase {phase.number}"
        related.append((f"{label}, by {warps} of {first.warp.cta}", first.site.where))
    return related


def _has_ended(barrier: BarrierView, phase: Phase, warp: WarpView, known: Clock) -> bool:
    """Whether a warp that knows `known` can be sure that `phase` is over."""
    if phase.number < 0 or known.knows(barrier.agent, phase.end_tick):
        return True
    return not phase.delivered and all(
        access.warp is warp or _follows_warp(known, access.warp, access.tick)
        for access, _ in phase.arrivals
    )


def _follows_warp(clock: Clock, warp: WarpView, tick: int) -> bool:
    return clock.knows_any(warp.id.first_agent, WARP_THREADS, tick)
