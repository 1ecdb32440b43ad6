"""Decide whether two accesses to the same bytes are ordered, and say what is missing if not."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access, Site, WarpId
from tiletwin.simulator.core.clocks import ACQUIRED, CLUSTER, CTA, GPU, HAPPENED, Clock, Scope
from tiletwin.simulator.core.findings import Severity

if TYPE_CHECKING:
    from tiletwin.simulator.checks.shadow import Shadow

_SCOPE_NAMES = {CTA: "cta", CLUSTER: "cluster", GPU: "gpu"}
_SYNCWARP = "Put __syncwarp() between them: the lanes of a warp need not run in step."
_PROXY_FENCE = (
    "Put fence.proxy.async after the threads' access, before the barrier or arrival that hands the "
    "bytes over."
)


class Overlap(NamedTuple):
    """Where the access in hand meets one earlier access."""

    tick: int  # the earlier access's
    agents: Array  # who made it, for each cell in common
    pieces: Array  # which piece of the access in hand each of those cells is in
    offsets: Array  # of all the pieces
    earlier_wrote: bool
    writing: bool


class _Party(NamedTuple):
    site: Site
    who: str
    writes: bool

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"


class _Verdict(NamedTuple):
    severity: Severity
    reason: str
    fix: str
    cells: Array  # which of the overlap's cells it holds for


def judge(
    shadow: "Shadow",
    overlap: Overlap,
    access: Access,
    clock: Clock,
    unchanged: Callable[[], Array] | None,
) -> None:
    """Report the overlap, unless `clock` orders it as strongly as the two accesses need."""
    machine = access.warp.machine
    site, warp = machine.history[overlap.tick]
    scope = scope_between(warp, access.warp.id)
    if min(site.atomic_scope, access.site.atomic_scope) >= scope:
        return
    table = clock.table(warp.cluster_serial, int(overlap.agents.max()) + 1)
    missing = table[:, overlap.agents] < overlap.tick  # [row of the clock, cell]
    if access.clock is None and scope == CTA:
        assert not isinstance(access.agents, int)
        missing &= overlap.agents != access.agents[overlap.pieces]

    if missing[HAPPENED].any():
        verdict = _unordered(overlap, site, warp, access, clock, missing[HAPPENED], unchanged)
    else:
        verdict = _weakly_ordered(shadow, overlap, site, access, scope, missing)
    if verdict is not None:
        _report(shadow, overlap, site, warp, access, verdict)


def scope_between(one: WarpId, other: WarpId) -> Scope:
    """The narrowest scope that holds both warps."""
    if one.cta_serial == other.cta_serial:
        return CTA
    return CLUSTER if one.cluster_serial == other.cluster_serial else GPU


def _unordered(
    overlap: Overlap,
    site: Site,
    warp: WarpId,
    access: Access,
    clock: Clock,
    cells: Array,
    unchanged: Callable[[], Array] | None,
) -> _Verdict | None:
    by_threads = not (site.asynchronous or access.site.asynchronous)
    if unchanged is not None and unchanged()[overlap.pieces[cells]].all():
        # Compilers let several threads store one value, where that saves a branch.
        if site.where == access.site.where and not site.async_proxy:
            return None
        if by_threads:
            reason = "They wrote the same value this time."
            return _Verdict("warning", reason, "Let only one of them write.", cells)

    if by_threads and warp == access.warp.id:
        in_step = site.collective or access.site.collective
        reason = "They are different lanes of one warp, and nothing orders them."
        return _Verdict("warning" if in_step else "error", reason, _SYNCWARP, cells)

    if access.clock is None:
        clock = access.warp.clocks.known()
    agents = np.unique(overlap.agents[cells]).tolist()
    if all(_knows_warp_of(clock, warp, agent, overlap.tick, site) for agent in agents):
        reason = "They are ordered only through another lane of the same warp."
        fix = "Put __syncwarp() between the warp's accesses and the one lane that signals or waits."
        return _Verdict("warning", reason, fix, cells)

    if site.atomic_scope and access.site.atomic_scope:
        scope = _SCOPE_NAMES[scope_between(warp, access.warp.id)]
        reason = "Both are atomic, but their scope does not hold both threads."
        return _Verdict("error", reason, f"Give both the scope .{scope}.", cells)
    advice = sorted({party.advice for party in (site, access.site) if party.advice})
    return _Verdict(
        "error", "Nothing orders the two.", " ".join(advice) or _barrier(warp, access), cells
    )


def _knows_warp_of(clock: Clock, warp: WarpId, agent: int, tick: int, site: Site) -> bool:
    if site.async_proxy:
        return clock.knows(warp.cluster_serial, agent, tick)
    # Agents that stand for a warp's lanes come in aligned runs of 32.
    return clock.knows_any(warp.cluster_serial, agent - agent % WARP_THREADS, WARP_THREADS, tick)


def _barrier(warp: WarpId, access: Access) -> str:
    scope = scope_between(warp, access.warp.id)
    if scope == CTA:
        return "Put a barrier between them that both warps take part in, such as __syncthreads()."
    if scope == CLUSTER:
        return "Put a cluster barrier between them, or an mbarrier with cluster scope."
    return (
        "Give each CTA its own bytes, or hand them over with a flag: a release after the first "
        "access, and an acquire before the second."
    )


def _weakly_ordered(
    shadow: "Shadow", overlap: Overlap, earlier: Site, access: Access, scope: Scope, missing: Array
) -> _Verdict | None:
    """One access ran before the other. See whether its effect is sure to have arrived, too."""
    if earlier.async_proxy:
        return None  # its completion, which has been observed, includes a proxy fence
    later, name, proxy_row = access.site, _SCOPE_NAMES[scope], shadow.proxy_row
    if overlap.earlier_wrote and missing[scope].any():
        reason = (
            f"The handover between them is relaxed, or its scope is narrower than .{name}, so the "
            "write may not be visible yet."
        )
        fix = f"Signal with .release.{name}, or put fence.acq_rel.{name} before the signal."
        return _Verdict("error", reason, fix, missing[scope])
    if later.async_proxy and missing[proxy_row].any():
        # With no fence, Triton feeds the tensor cores from cp.async, and lets TMA's first fill of
        # a stage overwrite what threads kept there while setting up. Both work.
        last_write = shadow.last_write(int(overlap.offsets[overlap.pieces[0]]))
        is_refill = last_write and access.warp.machine.history[last_write][0].async_proxy
        is_liberty = earlier.asynchronous or (overlap.writing and not is_refill)
        severity: Severity = "warning" if is_liberty else "error"
        reason = (
            f"The threads are ordered but the proxies are not: the {later.name} goes through the "
            f"async proxy, and can overtake the {earlier.name}."
        )
        return _Verdict(severity, reason, _PROXY_FENCE, missing[proxy_row])
    plain_read = not (overlap.writing or later.atomic_scope or later.async_proxy)
    if overlap.earlier_wrote and plain_read and scope > CTA and missing[ACQUIRED].any():
        reason = f"The write was released, but the reader's side has no acquire of scope .{name}."
        fix = f"Wait with .acquire.{name}, or put fence.acq_rel.{name} after the wait."
        return _Verdict("warning", reason, fix, missing[ACQUIRED])
    return None


def _report(
    shadow: "Shadow", overlap: Overlap, site: Site, warp: WarpId, access: Access, verdict: _Verdict
) -> None:
    cell = int(verdict.cells.argmax())
    piece = int(overlap.pieces[cell])
    earlier = _Party(site, warp.thread_name(int(overlap.agents[cell])), overlap.earlier_wrote)
    later = _Party(access.site, access.who(piece), overlap.writing)
    # Which of the two ran first depends on the seed, so the finding is put at the writer.
    other, writer = sorted([earlier, later], key=lambda p: (p.writes, p.site.where.line))
    access.warp.machine.findings.add(
        "race",
        verdict.severity,
        writer.site.where,
        f"this {writer.site.name} by {writer.who} writes "
        f"{shadow.describe(int(overlap.offsets[piece]))}, which the {other.site.name} by "
        f"{other.who} {'also ' if other.writes else ''}{other.verb}. {verdict.reason}",
        related=[(f"the {other.site.name}", other.site.where)],
        fix=verdict.fix,
    )
