"""The causality order of the PTX memory model, as vector clocks.

Every access to memory takes the next tick of one counter, and is made by an agent: a thread, or a
stream of asynchronous work, such as one warpgroup's wgmma. A thread's clock holds, for each agent,
the latest tick that is ordered before the thread's next instruction. Synchronising joins clocks.
An access whose tick is later than the clock says is unordered, however long ago it really ran.

An order is built in steps, a release and then an acquire, so a clock has a row for each stage:

    HAPPENED         some signal came after it, however weak
    ORDERED          it comes before in causality order, and so cannot race
    PROXY_SHARED, PROXY_GLOBAL    a proxy fence came after it, so TMA and tensor cores follow it
    SHARED_ONLY      a fence that is restricted to shared memory came after it
    FENCED + scope   a release fence came after it, so the next strong write will offer it
    OFFERED + scope  a strong read found it released, so the next acquire will order it

The manual wants a fence and its flag in one thread. Kernels often put a barrier between the two,
which is safe on a GPU, so barriers hand the last two kinds of row on as well.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes
from tiletwin.simulator.core.tick_trees import NO_CLUSTERS, TickTree

Scope: TypeAlias = int
RELAXED, CTA, CLUSTER, GPU = range(4)  # a relaxed operation releases and acquires in no scope
SCOPES = {"cta": CTA, "cluster": CLUSTER, "gpu": GPU, "sys": GPU}

HAPPENED, ORDERED, PROXY_SHARED, PROXY_GLOBAL, SHARED_ONLY = range(5)
FENCED, OFFERED = 4, 7  # add a scope to either
_BLANK, ROWS = 11, 12  # the last row stays empty
ANY_SIGNAL_CARRIES = (HAPPENED, PROXY_SHARED, PROXY_GLOBAL, SHARED_ONLY)

_WIDTH_STEP = 128  # tables grow in steps, so that two of them seldom differ in width
_NO_OTHERS = (NO_CLUSTERS,) * ROWS


class Clock:
    """A table [row, agent] of its own cluster's ticks, and a tree of the others' for each row.

    What it knows never changes, so clocks are shared freely.
    """

    __slots__ = ("_table", "others")

    def __init__(self, table: Array, others: tuple[TickTree, ...] = _NO_OTHERS) -> None:
        self._table = table
        self.others = others

    def table(self, agents: int = 0) -> Array:
        """The table, with room for `agents` agents at least."""
        table = self._table
        if table.shape[1] >= agents:
            return table
        wider = np.zeros((ROWS, round_up(agents, _WIDTH_STEP)), np.int32)
        wider[:, : table.shape[1]] = table
        if self is not NOTHING:
            self._table = wider
        return wider

    def knows(self, agent: int, tick: int, row: int = HAPPENED) -> bool:
        table = self._table
        known: int = table.item(row, agent) if agent < table.shape[1] else 0
        return known >= tick

    def knows_any(self, first_agent: int, count: int, tick: int) -> bool:
        """Whether any of some neighbouring agents, such as a warp's lanes, is known at `tick`."""
        ticks = self._table[HAPPENED, first_agent : first_agent + count].tolist()
        return bool(max(ticks, default=0) >= tick)

    def join(self, other: "Clock") -> "Clock":
        """What follows both clocks."""
        if other is self or other is NOTHING:
            return self
        if self is NOTHING:
            return other
        ours, theirs, others = self._table, other._table, self.others
        if ours.shape != theirs.shape:
            ours = self.table(theirs.shape[1])
            theirs = other.table(ours.shape[1])
        if other.others is not others and other.others is not _NO_OTHERS:
            others = tuple(map(TickTree.join, others, other.others))
        return Clock(np.maximum(ours, theirs), others)

    def meet(self, other: "Clock") -> "Clock":
        """What both know of their cluster: all that work in shared memory by both can rely on."""
        ours = self.table(other._table.shape[1])
        return Clock(np.minimum(ours, other.table(ours.shape[1])))

    def after(self, agents: int | Array, tick: int, last_row: int = PROXY_GLOBAL) -> "Clock":
        """This clock, now also following the finished work of some agents up to `tick`."""
        last = agents if isinstance(agents, int) else agents.item(-1)
        table, rows = self.table(last + 1).copy(), slice(last_row + 1)
        table[rows, agents] = np.maximum(table[rows, agents], tick)
        return Clock(table, self.others)

    def copied(self, sources: Sequence[int], targets: Sequence[int]) -> "Clock":
        """This clock, with what the rows `sources` hold added to each of the rows `targets`."""
        table, others = self._table.copy(), list(self.others)
        for source in sources:
            for target in targets:
                np.maximum(table[target], table[source], out=table[target])
                others[target] = others[target].join(others[source])
        return Clock(table, self.others if self.others is _NO_OTHERS else tuple(others))

    def acquired(self, scope: Scope) -> "Clock":
        """This clock after an acquire, which orders what was offered within its scope."""
        offered = self._table[OFFERED + CTA : OFFERED + scope + 1]
        if self.others is _NO_OTHERS and not np.count_nonzero(offered):
            return self
        return self.copied(range(OFFERED + CTA, OFFERED + scope + 1), [ORDERED])

    def sent(self, scope: Scope, *, leaves_cta: bool) -> "Clock":
        """What an arrival on a barrier hands on, if it releases within `scope`."""
        if not leaves_cta:
            return self if scope else self._with_rows({ORDERED: FENCED + CTA})
        offer = ORDERED if scope >= CLUSTER else FENCED + CLUSTER
        stay_behind = (ORDERED, FENCED + CTA, OFFERED + CTA, OFFERED + GPU)
        return self._with_rows(dict.fromkeys(stay_behind, _BLANK) | {OFFERED + CLUSTER: offer})

    def unordered(self) -> "Clock":
        """What a signal that orders nothing hands on."""
        return self._with_rows({r: _BLANK for r in range(ROWS) if r not in ANY_SIGNAL_CARRIES})

    def _with_rows(self, sources: dict[int, int]) -> "Clock":
        rows, others = [sources.get(row, row) for row in range(ROWS)], self.others
        if others is not _NO_OTHERS:
            others = tuple(others[row] for row in rows)
        return Clock(self._table.take(rows, axis=0), others)

    def exported(self, row: int, cluster: int) -> TickTree:
        """A row of a clock of `cluster`, in the form in which any cluster can read it."""
        return self.others[row].join(TickTree.of(cluster, self._table[row]))

    @staticmethod
    def imported(rows: dict[int, TickTree], cluster: int) -> "Clock":
        """The reverse of `exported`."""
        own = {row: tree[cluster] for row, tree in rows.items()}
        table = np.zeros((ROWS, max([_WIDTH_STEP, *map(len, own.values())])), np.int32)
        for row, ticks in own.items():
            table[row, : len(ticks)] = ticks
        return Clock(table, tuple(rows.get(row, NO_CLUSTERS) for row in range(ROWS)))


NOTHING = Clock(np.zeros((ROWS, 0), np.int32))


class WarpClocks:
    """The clocks of one warp's 32 threads.

    Lanes that have heard the same share a clock. What a lane knows of itself and of its own
    cp.async is kept apart, in `own`, since its neighbours learn that only when it releases.
    `mark` gives the present tick, at which some lanes release.
    """

    __slots__ = ("first_agent", "groups", "mark", "own")

    def __init__(self, first_agent: int, mark: Callable[[Lanes], int]) -> None:
        self.first_agent = first_agent
        self.mark = mark
        self.groups: list[tuple[int, Clock]] = [(ALL_LANES.bits, NOTHING)]  # (lane bits, clock)
        self.own: dict[int, Array] = {}  # tables [row, lane], by the agent of lane 0

    def snapshot(self) -> "WarpClocks":
        """A copy that stays as it is now. Nothing here is changed in place, so it is cheap."""
        copy = WarpClocks(self.first_agent, self.mark)
        copy.groups, copy.own = self.groups, self.own
        return copy

    def known(self, lanes: Lanes = ALL_LANES) -> Clock:
        """What any of `lanes` has learnt from other threads."""
        if len(self.groups) == 1:
            return self.groups[0][1]
        clock = NOTHING
        for bits, group in self.groups:
            if bits & lanes.bits:
                clock = clock.join(group)
        return clock

    def release(self, lanes: Lanes, tick: int | None = None) -> Clock:
        """All that `lanes` know, with their own past up to `tick` or now."""
        known, first = self.known(lanes), self.first_agent
        table = known.table(max([first, *self.own]) + WARP_THREADS).copy()
        chosen = _as_index(lanes)
        for agent, own in self.own.items():
            part = table[:, agent : agent + WARP_THREADS]
            part[:, chosen] = np.maximum(part[:, chosen], own[:, chosen])
        table[: ORDERED + 1, first : first + WARP_THREADS][:, chosen] = tick or self.mark(lanes)
        return Clock(table, known.others)

    def acquire(self, lanes: Lanes, scope: Scope, heard: Clock = NOTHING) -> None:
        """Let `lanes` learn `heard`, and then acquire within `scope`."""
        self._update(lanes, lambda own: own.join(heard).acquired(scope))

    def synchronize(self, lanes: Lanes, clock: Clock) -> None:
        """Leave a barrier, whose `clock` already holds all that `lanes` knew."""
        others = [(bits & ~lanes.bits, own) for bits, own in self.groups if bits & ~lanes.bits]
        self.groups = [*others, (lanes.bits, clock)]

    def observe(self, lanes: Lanes, agent: int, tick: int) -> None:
        """Order what `lanes` do next after the asynchronous work of `agent` up to `tick`."""
        self._update(lanes, lambda own: own.after(agent, tick))

    def observe_own(self, lanes: Lanes, first_agent: int, tick: int) -> None:
        """The same, where each lane has an agent of its own and follows that one alone."""
        own = self.own.get(first_agent)
        own = np.zeros((ROWS, WARP_THREADS), np.int32) if own is None else own.copy()
        own[: ORDERED + 1, _as_index(lanes)] = tick
        self.own = self.own | {first_agent: own}

    def fence(self, lanes: Lanes, source: int, targets: Sequence[int]) -> None:
        """Copy the row `source` into `targets`, with the past of `lanes` themselves."""
        self.observe_own(lanes, self.first_agent, self.mark(lanes))
        self.own = {agent: own.copy() for agent, own in self.own.items()}
        chosen = _as_index(lanes)
        for own in self.own.values():
            for target in targets:
                own[target, chosen] = own[source, chosen]
        self._update(lanes, lambda own: own.copied([source], targets))

    def _update(self, lanes: Lanes, change: Callable[[Clock], Clock]) -> None:
        groups = []
        for bits, own in self.groups:
            if bits & lanes.bits and (changed := change(own)) is not own:
                groups.append((bits & lanes.bits, changed))
                bits &= ~lanes.bits
            if bits:
                groups.append((bits, own))
        self.groups = groups


def _as_index(lanes: Lanes) -> slice | Array:
    """Lanes are mostly neighbours, and numpy is faster with a slice."""
    are_neighbours = lanes.bits >> lanes.first == 2**lanes.count - 1
    return slice(lanes.first, lanes.first + lanes.count) if are_neighbours else lanes.index
