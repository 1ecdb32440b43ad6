"""Which of the earlier accesses in a shadow an access is not known to follow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.clocks import GPU, ORDERED, Clock
from tiletwin.simulator.core.lanes import lanes_of
from tiletwin.simulator.core.shadow import AGENT_BITS, AGENT_MASK, CLUSTER_MASK, TICK_SHIFT, Flag


class Conflict(NamedTuple):
    """Where the access in hand meets one earlier access, which it may not follow."""

    tick: int  # the earlier access's
    wrote: bool  # whether that one wrote
    meetings: list[tuple[int, int]]  # an agent of the earlier access, and a piece of this one
    view: "Knowledge"


class Knowledge:
    """What some lanes of an access know. `proxy_row` is a row that they need beside ORDERED."""

    __slots__ = ("_cluster", "_past", "access", "bits", "clock", "proxy_row")

    def __init__(self, access: Access, clock: Clock, bits: int | None, proxy_row: int) -> None:
        self.access = access
        self.clock = clock
        self.bits = bits  # None for the whole access
        self.proxy_row = proxy_row if access.site.async_proxy else ORDERED
        self._cluster = access.warp.id.cluster_serial
        self._past = None if access.clock else access.past or access.warp.clocks

    @staticmethod
    def all_of(access: Access, proxy_row: int) -> list["Knowledge"]:
        if access.clock is not None:
            return [Knowledge(access, access.clock, None, proxy_row)]
        groups = (access.past or access.warp.clocks).groups
        if len(groups) == 1:
            return [Knowledge(access, groups[0][1], None, proxy_row)]
        lanes = access.lanes.bits if access.lanes else -1
        return [
            Knowledge(access, clock, bits if lanes & ~bits else None, proxy_row)
            for bits, clock in groups
            if bits & lanes
        ]

    def latest(self, row: int, cluster: int, agent: int) -> int:
        """The latest tick of an agent that a row of the clock holds."""
        clock = self.clock
        ticks = clock.table()[row] if cluster == self._cluster else clock.others[row][cluster]
        return int(ticks.item(agent)) if agent < len(ticks) else 0

    def is_own(self, cluster: int, agent: int, tick: int, piece: int) -> bool:
        """Whether a piece's own thread did something before, or has waited for it."""
        past, agents = self._past, self.access.agents
        if past is None or isinstance(agents, int) or cluster != self._cluster:
            return False
        lane = agents.item(piece) % WARP_THREADS
        if agent - lane == past.first_agent:
            return tick <= self.access.tick
        own = past.own.get(agent - lane)
        return own is not None and own.item(ORDERED, lane) >= tick

    def among(
        self, stamps: Array, lanes: Array | None, pieces: Array | None, *, wrote: bool
    ) -> Iterator[Conflict]:
        """Sift weak accesses: stamps [piece, cell], or a list of them with lanes and pieces."""
        access = self.access
        table = self.clock.table(access.warp.cta.cluster.agent_count)
        known = table[ORDERED]
        if self.proxy_row != ORDERED:
            known = np.minimum(known, table[self.proxy_row])
        # Agents of other clusters fall off the end of the table, and are all suspect for now.
        agents = (stamps ^ self._cluster << AGENT_BITS) & (1 << TICK_SHIFT) - 1
        floor = known.take(agents, mode="clip")
        if lanes is not None and np.count_nonzero(lanes):
            slowest = known.reshape(-1, WARP_THREADS).min(axis=1)
            floor = np.where(lanes, slowest.take(agents // WARP_THREADS, mode="clip"), floor)
        floor[agents > AGENT_MASK] = 0
        suspect = stamps >> TICK_SHIFT > floor
        if not np.count_nonzero(suspect):
            return
        if not isinstance(access.agents, int):
            mine = access.agents[:, None] if pieces is None else access.agents[pieces]
            if not access.site.asynchronous:
                suspect &= agents != mine if lanes is None else (agents != mine) | (lanes != 0)
            if self.bits is not None:
                suspect &= lanes_of(self.bits).mask[mine % WARP_THREADS]
            if not np.count_nonzero(suspect):
                return
        where = suspect.nonzero()[0]
        stamps = stamps[suspect]
        if isinstance(access.agents, int):  # all its pieces know the same, so one speaks for them
            firsts = np.sort(np.unique(stamps, return_index=True)[1])
            stamps, where = stamps[firsts], where[firsts]
        pieces = where if pieces is None else pieces[where]
        crowds = [0] * len(where) if lanes is None else lanes[where].tolist()
        suspects = list(zip(stamps.tolist(), crowds, pieces.tolist(), strict=True))
        yield from self._confirmed(suspects, wrote)

    def _confirmed(self, suspects: list[tuple[int, int, int]], wrote: bool) -> Iterator[Conflict]:
        by_tick: dict[int, list[tuple[int, int]]] = {}
        only_proxy: set[int] = set()  # one agent can speak for a tick that lacks only a fence
        for stamp, lanes, piece in dict.fromkeys(suspects if wrote else _ends(suspects)):
            tick, cluster = stamp >> TICK_SHIFT, stamp >> AGENT_BITS & CLUSTER_MASK
            for agent in _agents(stamp, lanes):
                if self.latest(ORDERED, cluster, agent) >= tick:
                    if tick in only_proxy or self.latest(self.proxy_row, cluster, agent) >= tick:
                        continue
                    only_proxy.add(tick)
                elif self.is_own(cluster, agent, tick, piece):
                    continue
                by_tick.setdefault(tick, []).append((agent, piece))
        return (Conflict(tick, wrote, meetings, self) for tick, meetings in by_tick.items())

    def among_strong(self, flags: list[tuple[int, Flag]], *, writes: bool) -> Iterator[Conflict]:
        """Sift the strong accesses to some flags, each given with a piece that overlaps it."""
        agents, settled = self.access.agents, set()
        for piece, flag in flags:
            lane = 0 if isinstance(agents, int) else agents.item(piece) % WARP_THREADS
            if id(flag) not in settled and (self.bits is None or self.bits >> lane & 1):
                is_personal, conflicts = self._sift(flag, piece, writes)
                if not is_personal:
                    settled.add(id(flag))
                yield from conflicts

    def _sift(self, flag: Flag, piece: int, writes: bool) -> tuple[bool, list[Conflict]]:
        """Go back until a race is found. Also say whether another lane might find otherwise."""
        me, machine = self.access.warp.id, self.access.warp.machine
        scope, is_personal, is_observed = self.access.site.atomic_scope, False, False
        are_scopes_wide = min(scope, flag.narrowest) >= max(flag.spread, me.scope_with(flag.first))
        may_be_data = machine.kernel.is_ambiguous(self.access.site) and (
            flag.has_ambiguous_write or (writes and flag.has_ambiguous_read)
        )
        if are_scopes_wide and not may_be_data:
            return False, []
        for stamp, lanes, wrote in reversed(flag.accesses):
            tick, cluster = stamp >> TICK_SHIFT, stamp >> AGENT_BITS & CLUSTER_MASK
            site, warp = machine.history[tick]
            is_data = may_be_data and machine.kernel.is_ambiguous(site)
            is_strong = min(scope, site.atomic_scope) >= me.scope_with(warp) and not is_data
            for agent in _agents(stamp, lanes)[::-1]:
                follows = self.latest(ORDERED, cluster, agent) >= tick
                if not follows and warp is me:
                    is_personal, follows = True, self.is_own(cluster, agent, tick, piece)
                is_fenced = self.proxy_row == ORDERED or (
                    self.latest(self.proxy_row, cluster, agent) >= tick
                )
                is_ordered = (follows or (wrote and is_observed)) and is_fenced
                if (wrote or writes) and not (is_strong or is_ordered):
                    if is_data and not writes and me.scope_with(warp) == GPU:
                        flag.has_ambiguous_write = False  # or every CTA would search all the reads
                    return is_personal, [Conflict(tick, wrote, [(agent, piece)], self)]
                # Whatever follows a strong read also follows the writes that it observed.
                is_observed |= follows and site.observes
                if is_observed and (are_scopes_wide or not writes) and self.proxy_row == ORDERED:
                    return is_personal, []
        return is_personal, []


def _ends(suspects: list[tuple[int, int, int]]) -> Iterator[tuple[int, int, int]]:
    """Where many lanes overwrite what one crowd read, the first and the last speak for all."""
    ends: dict[tuple[int, int], tuple[int, int]] = {}
    for stamp, lanes, piece in suspects:
        ends[stamp, lanes] = ends.get((stamp, lanes), (piece,))[0], piece
    return ((*key, piece) for key, pieces in ends.items() for piece in pieces)


def _agents(stamp: int, lanes: int) -> list[int]:
    agent = stamp & AGENT_MASK
    if not lanes:
        return [agent]
    agents: list[int] = (lanes_of(lanes).index + (agent & -WARP_THREADS)).tolist()
    return agents
