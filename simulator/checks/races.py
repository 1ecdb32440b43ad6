"""Two accesses to the same bytes, one of them a write, need an order. Say what is missing.

`core.shadow` remembers the accesses, and `core.conflicts` finds the pairs that lack an order. Each
of those is a race by the PTX manual. Here it gets the severity that it has on a real GPU.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.coincidences import Coincidences
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.clocks import (
    CLUSTER,
    CTA,
    GPU,
    HAPPENED,
    OFFERED,
    ORDERED,
    PROXY_GLOBAL,
    PROXY_SHARED,
    SHARED_ONLY,
)
from tiletwin.simulator.core.conflicts import Conflict, Knowledge
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.findings import Severity
from tiletwin.simulator.core.shadow import TICK_SHIFT, PagedShadow, Shadow, pattern_of
from tiletwin.simulator.core.shared_layout import FIRST_OFFSET
from tiletwin.simulator.core.tensor_accesses import COPY, MMA
from tiletwin.simulator.core.trails import why_harmless
from tiletwin.simulator.core.views import ClusterView, CtaView, MachineView, MemoryView

_SCOPE_NAMES = {CTA: "cta", CLUSTER: "cluster", GPU: "gpu"}
_PROXY_ROWS = {"shared": PROXY_SHARED, "global": PROXY_GLOBAL}
_SYNCWARP = "Put __syncwarp() between them: the lanes of a warp need not run in step."
_PROXY_FENCE = (
    "Put fence.proxy.async after the threads' access, before the barrier or arrival that hands the "
    "bytes over."
)
_BARRIERS = {
    CTA: "Put a barrier between them that both warps take part in, such as __syncthreads().",
    CLUSTER: "Put a cluster barrier between them, or an mbarrier with cluster scope.",
    GPU: "Give each CTA its own bytes, use an atomic, or hand them over with a flag: a release "
    "after the first access, and an acquire before the second.",
}


class Races(Check):
    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self._shadows: dict[MemoryView, Shadow] = {}

    def shadow_of(self, memory: MemoryView) -> Shadow:
        shadow = self._shadows.get(memory)
        if shadow is None:
            kind = Shadow if memory.space == "shared" else PagedShadow
            shadow = self._shadows[memory] = kind(memory.size)
        return shadow

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        site = access.site
        if site.updates or not memory.is_writeable:  # an atomic is judged when it writes
            return
        shadow = self._shadows.get(memory) or self.shadow_of(memory)
        if shadow.has_writes or shadow.flags:
            conflicts = _conflicts(shadow, memory, offsets, size, access, writes=False)
            for conflict in conflicts:
                _Race(shadow, memory, offsets, conflict, None).report()
            if site.non_coherent and not conflicts:
                self._check_never_written(shadow, memory, offsets, size, access)
        if site.atomic_scope:
            shadow.add_strong(offsets, size, access, writes=False)
        else:
            shadow.add_read(offsets, size, access)

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        shadow, size = self._shadows.get(memory) or self.shadow_of(memory), data.shape[-1]
        is_data = not access.site.atomic_scope or self.machine.kernel.is_ambiguous(access.site)
        if access.lanes and access.lanes.count > 1 and is_data:
            self._check_lanes_agree(memory, offsets, data, access)
        conflicts = _conflicts(shadow, memory, offsets, size, access, writes=True)
        for conflict in conflicts:
            _Race(shadow, memory, offsets, conflict, unchanged).report()
        if access.site.atomic_scope:
            shadow.add_strong(offsets, size, access, writes=True)
            if not all(conflict.wrote for conflict in conflicts):  # once is enough for each read
                shadow.drop_reads(offsets, size)
            return
        shadow.add_write(offsets, size, access)

    def all_met(self, cta: CtaView) -> None:
        is_alone = len(cta.cluster.ctas) == 1 and not self.machine.kernel.is_asynchronous
        if is_alone and (shadow := self._shadows.get(cta.shared)):
            shadow.forget()

    def end_cluster(self, cluster: ClusterView) -> None:
        for cta in cluster.ctas:
            self._shadows.pop(cta.shared, None)

    def _check_lanes_agree(
        self, memory: MemoryView, offsets: Array, data: Array, access: Access
    ) -> None:
        if not pattern_of(offsets, access.agents)[1].is_crowded:
            return
        last = {place: piece for piece, place in enumerate(offsets.tolist())}
        winners = [last[place] for place in offsets.tolist()]
        lost = (data[..., winners, :] != data).any(axis=-1)
        if access.warp.agree(lost.any(axis=-1), 0):
            loser = int(lost.reshape(-1, len(winners))[0].argmax())
            self.machine.findings.add(
                "race",
                "error",
                access.site.where,
                f"in this {access.site.name}, {access.who(loser)} and {access.who(winners[loser])} "
                f"write different values to {memory.describe(offsets.item(loser))}.",
                fix="Give each thread its own address, or use an atomic.",
                breadth=GPU + 1,
            )
        elif self.machine.state(Coincidences).is_chance(access.site, me := access.warp.id, me):
            first = next(piece for piece, winner in enumerate(winners) if piece != winner)
            self.machine.findings.add(
                "race",
                "warning",
                access.site.where,
                f"in this {access.site.name}, {access.who(first)} and {access.who(winners[first])} "
                f"both write {memory.describe(offsets.item(first))}. {_SAME_VALUE.reason}",
                fix=_SAME_VALUE.fix,
            )

    def _check_never_written(
        self, shadow: Shadow, memory: MemoryView, offsets: Array, size: int, access: Access
    ) -> None:
        stamps = shadow.writes(offsets, size).max(axis=1)
        for piece, flag in shadow.flags_in(offsets, size):
            stamps[piece] = next((x for x, _, wrote in flag.accesses if wrote), stamps[piece])
        if np.count_nonzero(stamps):
            piece = int(stamps.argmax())
            lane = int(np.broadcast_to(access.agents, len(offsets))[piece]) % WARP_THREADS
            site, warp = self.machine.history[stamps.item(piece) >> TICK_SHIFT]
            self.machine.findings.add(
                "race",
                "error",
                access.site.where,
                f"this load by {access.who(piece)} reads {memory.describe(offsets.item(piece))} "
                f"through the read-only cache (ld.global.nc), but {warp} wrote it in this launch. "
                "No barrier refreshes that cache, so the value may be stale.",
                related=[(f"the {site.name}", site.where)],
                fix="Use a plain load: drop __ldg, or the __restrict__ of a pointer that aliases.",
                excuse=partial(why_harmless, self.machine, access.tick, 1 << lane, 0),
            )


def _conflicts(
    shadow: Shadow, memory: MemoryView, offsets: Array, size: int, access: Access, *, writes: bool
) -> list[Conflict]:
    stamps = shadow.writes(offsets, size) if shadow.has_writes else None
    if stamps is not None and not np.count_nonzero(stamps):
        stamps = None
    reads = shadow.reads(offsets, size) if writes else None
    flags = shadow.flags_in(offsets, size) if shadow.flags else None
    found: list[Conflict] = []
    if stamps is None and reads is None and not flags:
        return found
    for view in Knowledge.all_of(access, _PROXY_ROWS[memory.space]):
        if stamps is not None:
            found += view.among(stamps, None, None, wrote=True)
        if reads is not None:
            found += view.among(*reads, wrote=False)
        if flags:
            found += view.among_strong(flags, writes=writes)
    return found


class _Verdict(NamedTuple):
    severity: Severity
    reason: str
    fix: str
    may_have_finished: bool = False  # a load that was over before the handover would be safe


_SAME_VALUE = _Verdict(
    "warning",
    "They wrote the same value this time.",
    "Let only one of them write, or give each its own address.",
)


class _Race:
    """One conflict. `unchanged` is None unless the later access writes."""

    def __init__(
        self,
        shadow: Shadow,
        memory: MemoryView,
        offsets: Array,
        conflict: Conflict,
        unchanged: Callable[[], Array] | None,
    ) -> None:
        self._shadow, self._memory, self._offsets = shadow, memory, offsets
        self._tick, self._wrote, self._meetings, self._view = conflict
        self._unchanged = unchanged
        self._access = self._view.access
        self._machine = self._access.warp.machine
        self._site, self._warp = self._machine.history[self._tick]
        self._scope = self._warp.scope_with(self._access.warp.id)

    def report(self) -> None:
        if unheard := self._lacking(HAPPENED):
            self._meetings, verdict = unheard, self._unordered(unheard)
        else:
            verdict = self._weakly_ordered()
        if verdict is None:
            return
        (agent, piece), access = self._meetings[0], self._access
        if self._is_in_library_scratch(piece):
            reason = "Cooperative groups order their own scratch space by shuffles, which works."
            verdict = _Verdict("note", reason, "")
        earlier = self._site, self._warp.thread_name(agent), self._wrote
        later = access.site, access.who(piece), self._unchanged is not None
        # Which of the two ran first depends on the seed, so the finding is put at the writer.
        (other, reader, both), (site, writer, _) = sorted(
            [earlier, later], key=lambda party: (party[2], party[0].where.line)
        )
        self._machine.findings.add(
            "race",
            verdict.severity,
            site.where,
            f"this {site.name} by {writer} writes "
            f"{self._memory.describe(self._offsets.item(piece))}, which the {other.name} by "
            f"{reader} {'also writes' if both else 'reads'}. {verdict.reason}",
            related=[(f"the {other.name}", other.where)],
            fix=verdict.fix,
            excuse=None if both or other.asynchronous else self._excuse(verdict),
            explains=["uninitialized"],  # a read that overtakes its write sees unwritten bytes
            breadth=0 if self._warp is access.warp.id else self._scope,
        )

    def _is_in_library_scratch(self, piece: int) -> bool:
        """Whether it is in the shared memory that CUDA reserves, and a warp in step is enough."""
        return (
            self._memory.space == "shared"
            and self._offsets.item(piece) < FIRST_OFFSET
            and (self._warp is self._access.warp.id or self._knows_warp_of(self._meetings[0][0]))
        )

    def _excuse(self, verdict: _Verdict) -> Callable[[], str]:
        """A race does no harm if its load turns out to be dropped, or to have been over."""
        access, deadline = self._access, 0
        if self._wrote:
            assert not isinstance(access.agents, int)
            tick, agents = access.tick, [access.agents.item(piece) for _, piece in self._meetings]
        else:
            tick, agents = self._tick, [agent for agent, _ in self._meetings]
            if verdict.may_have_finished:
                deadline = min(self._latest(HAPPENED, agent) for agent in agents)
        lanes = sum({1 << agent % WARP_THREADS for agent in agents})
        return partial(why_harmless, self._machine, tick, lanes, deadline)

    def _latest(self, row: int, agent: int) -> int:
        return self._view.latest(row, self._warp.cluster_serial, agent)

    def _lacking(self, *rows: int) -> list[tuple[int, int]]:
        """The meetings that none of some rows of the clock covers."""
        return [
            (agent, piece)
            for agent, piece in self._meetings
            if all(self._latest(row, agent) < self._tick for row in rows)
        ]

    def _unordered(self, meetings: list[tuple[int, int]]) -> _Verdict | None:
        earlier, later = self._site, self._access.site
        by_threads = not (earlier.asynchronous or later.asynchronous)
        is_whole = isinstance(self._access.agents, int)  # its meetings name one piece for all
        pieces = slice(None) if is_whole else [piece for _, piece in meetings]
        if self._wrote and self._unchanged and self._unchanged()[pieces].all():
            # Compilers let several threads store one value, where that saves a branch.
            if earlier.where == later.where and not (earlier.async_proxy or earlier.updates):
                coincidences = self._machine.state(Coincidences)
                is_chance = coincidences.is_chance(later, self._warp, self._access.warp.id)
                return _SAME_VALUE if is_chance else None
            is_repeated = earlier is later and earlier.async_proxy and not earlier.updates
            is_own_warp = self._warp is self._access.warp.id
            if is_repeated and is_own_warp and meetings[0][0] != self._access.agents:
                reason = "They are one copy, issued by several lanes, as CUTLASS does."
                return _Verdict("note", reason, "Let one elected lane issue it.")
            if by_threads and not (earlier.updates or later.updates):
                return _SAME_VALUE
        if self._warp is self._access.warp.id and (by_threads or self._is_awaited_copy(meetings)):
            reason = "They are different lanes of one warp, and nothing orders them."
            if earlier.collective or later.collective or (earlier.volatile and later.volatile):
                is_read_by_all = earlier.collective and not self._wrote
                return _Verdict("note" if is_read_by_all else "warning", reason, _SYNCWARP)
            return _Verdict("error", reason, _SYNCWARP)
        if all(self._knows_warp_of(agent) for agent in {agent for agent, _ in meetings}):
            return _Verdict(
                "note" if earlier.collective and not self._wrote else "warning",
                "They are ordered only through another lane of the same warp.",
                "Put __syncwarp() between the warp's accesses and the lane that signals.",
            )
        if 0 < min(earlier.atomic_scope, later.atomic_scope) < self._scope:
            reason = "Both are atomic, but their scope does not hold both threads."
            return _Verdict("error", reason, f"Give both the scope .{_SCOPE_NAMES[self._scope]}.")
        reason = "Nothing orders the two."
        if earlier.volatile or later.volatile:
            reason += " Being volatile orders nothing, and makes no update atomic."
        advice = " ".join(sorted({party.advice for party in (earlier, later)} - {""}))
        return _Verdict("error", reason, advice or _BARRIERS[self._scope])

    def _is_awaited_copy(self, meetings: list[tuple[int, int]]) -> bool:
        """Whether the earlier access is a cp.async that its own lanes have waited for."""
        own = self._access.warp.clocks.own
        return not self._access.site.asynchronous and all(
            (first := agent & -WARP_THREADS) in own
            and own[first].item(ORDERED, agent - first) >= self._tick
            for agent, _ in meetings
        )

    def _knows_warp_of(self, agent: int) -> bool:
        """Whether any lane of the later warp follows any lane of the earlier one."""
        access, site = self._access, self._site
        view = Knowledge(access, access.known, None, ORDERED)
        first = agent & -WARP_THREADS  # agents that stand for a warp's lanes come in aligned runs
        is_by_lanes = not site.asynchronous or site.name == "cp.async"
        agents = range(first, first + WARP_THREADS) if is_by_lanes else [agent]
        return any(view.latest(ORDERED, self._warp.cluster_serial, x) >= self._tick for x in agents)

    def _weakly_ordered(self) -> _Verdict | None:
        """One access ran before the other. See whether its effect is sure to have arrived, too."""
        earlier, later, name = self._site, self._access.site, _SCOPE_NAMES[self._scope]
        enough = (ORDERED, SHARED_ONLY) if self._memory.space == "shared" else (ORDERED,)
        unreleased = self._lacking(*enough, OFFERED + CTA, OFFERED + CLUSTER, OFFERED + GPU)
        weak = f"The handover between them is relaxed, or its scope is narrower than .{name}"
        release = f"Signal with .release.{name}, or put fence.acq_rel.{name} before the signal."
        if unreleased and self._wrote and not earlier.async_proxy:
            self._meetings = unreleased
            return _Verdict("error", f"{weak}, so the write may not be visible yet.", release)
        if later.async_proxy and not earlier.async_proxy and self._lacking(self._view.proxy_row):
            return self._across_proxies()
        if unreleased and later.name == "try_cancel":
            return None  # a cluster's ring of responses is freed by plain arrivals
        if unreleased and earlier.async_proxy:
            if later.async_proxy and not self._wrote and earlier.name in ("wgmma", MMA, COPY):
                return None  # as in any ring of stages that a cluster shares
            return _Verdict("note", f"{weak}, but the {earlier.name} is known to be over.", release)
        if unreleased:
            # Any arrival waits for its thread's loads. A relaxed write to a flag does not.
            signal, _ = self._machine.history[self._latest(HAPPENED, unreleased[0][0])]
            if signal.atomic_scope and not signal.releases:
                return _Verdict("error", f"{weak}, so it can overtake the load.", release, True)
            return _Verdict("note", f"{weak}. That is enough for a read on a GPU.", release)
        if not self._lacking(*enough):
            return None
        # Only a plain load of global memory can be served by a stale line of the SM's own cache.
        may_be_stale = self._memory.space == "global" and self._scope > CTA and later.is_cached
        return _Verdict(
            "warning" if self._wrote and may_be_stale else "note",
            f"The first was released, but the second's side has no acquire of scope .{name}.",
            f"Wait with .acquire.{name}, or put fence.acq_rel.{name} after the wait.",
        )

    def _across_proxies(self) -> _Verdict:
        """Triton feeds wgmma from cp.async with no fence, and lets a stage's first fill overwrite
        what threads kept there. Both work."""
        earlier, later = self._site, self._access.site
        last_write = self._shadow.last_write(self._offsets.item(self._meetings[0][1]))
        is_refill = last_write and self._machine.history[last_write][0].async_proxy
        is_liberty = earlier.asynchronous or (self._unchanged is not None and not is_refill)
        reason = (
            f"The threads are ordered but the proxies are not: the {later.name} goes through the "
            f"async proxy, and can overtake the {earlier.name}."
        )
        if is_liberty:
            return _Verdict("note", f"{reason} Working kernels do the same.", _PROXY_FENCE)
        return _Verdict("error", reason, _PROXY_FENCE, may_have_finished=True)
