"""Happens-before, as vector clocks.

Every access to memory takes the next tick of one counter, and is made by an agent: a thread, or a
stream of asynchronous work, such as one warpgroup's wgmma. A thread's clock holds, for each agent,
the latest tick that is ordered before the thread's next instruction. Synchronising joins clocks.
An access whose tick is later than the clock says is unordered, however long ago it really ran.

"Ordered" has several strengths in PTX, so a clock has a row for each:

    HAPPENED             it ran earlier. That is enough to overwrite what it read.
    CTA, CLUSTER, GPU    a release or fence of that scope came after it, so its writes are visible.
    ACQUIRED             an acquire wider than a CTA came after it.
    PROXY_SHARED, PROXY_GLOBAL    a proxy fence came after it, so TMA and tensor cores follow it.

A fence copies HAPPENED into its own row, and any later synchronisation hands all the rows on.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes

HAPPENED, CTA, CLUSTER, GPU, ACQUIRED, PROXY_SHARED, PROXY_GLOBAL = range(7)
ROWS = 7

# A scope is the row that it publishes to. A relaxed operation publishes nothing.
Scope: TypeAlias = int
RELAXED = HAPPENED
SCOPES = {"cta": CTA, "cluster": CLUSTER, "gpu": GPU, "sys": GPU}

_WIDTH_STEP = 128  # tables grow in steps, so that two of them seldom differ in width


class Clock:
    """A table [row, agent] of ticks for each cluster that it has heard of. It never changes."""

    __slots__ = ("_tables",)

    def __init__(self, tables: dict[int, Array]) -> None:
        self._tables = tables

    def table(self, cluster: int, agents: int) -> Array:
        """One cluster's table, with room for `agents` agents at least."""
        table = self._tables.get(cluster)
        if table is not None and table.shape[1] >= agents:
            return table
        wider = np.zeros((ROWS, round_up(agents, _WIDTH_STEP)), np.int32)
        if table is not None:
            wider[:, : table.shape[1]] = table
            self._tables[cluster] = wider
        return wider

    def knows(self, cluster: int, agent: int, tick: int, row: int = HAPPENED) -> bool:
        table = self._tables.get(cluster)
        known: int = 0 if table is None or agent >= table.shape[1] else table.item(row, agent)
        return known >= tick

    def knows_any(self, cluster: int, first_agent: int, count: int, tick: int) -> bool:
        """Whether any of some neighbouring agents, such as a warp's lanes, is known at `tick`."""
        end = first_agent + count
        return bool(max(self.table(cluster, end)[HAPPENED, first_agent:end].tolist()) >= tick)

    def join(self, other: "Clock") -> "Clock":
        """What follows both clocks."""
        if other is self or not other._tables:
            return self
        if not self._tables:
            return other
        tables = other._tables | self._tables
        for cluster, theirs in other._tables.items():
            if (ours := tables[cluster]) is not theirs:
                if ours.shape != theirs.shape:
                    ours = self.table(cluster, theirs.shape[1])
                    theirs = other.table(cluster, ours.shape[1])
                tables[cluster] = np.maximum(ours, theirs)
        return Clock(tables)

    def meet(self, other: "Clock") -> "Clock":
        """What both clocks know, which is all that an operation made by both can rely on."""
        tables = {}
        for cluster in self._tables.keys() & other._tables.keys():
            ours = self.table(cluster, other._tables[cluster].shape[1])
            tables[cluster] = np.minimum(ours, other.table(cluster, ours.shape[1]))
        return Clock(tables)

    def after(self, cluster: int, agents: int | Array, tick: int, rows: int = ROWS) -> "Clock":
        """This clock, now also following some agents' work up to `tick`, in its first `rows`."""
        table = self.table(cluster, _last(agents) + 1).copy()
        if isinstance(agents, int) and max(table[:rows, agents].tolist()) <= tick:
            table[:rows, agents] = tick
        else:
            index = _as_index(agents)
            table[:rows, index] = np.maximum(table[:rows, index], tick)
        return Clock(self._tables | {cluster: table})

    def released(self, cluster: int, agents: slice | Array, tick: int, scope: Scope) -> "Clock":
        """What threads with this clock hand on at `tick`, with their own past, within `scope`."""
        own = self.table(cluster, agents.stop if isinstance(agents, slice) else _last(agents) + 1)
        tables = {}
        for serial, table in (self._tables | {cluster: own}).items():
            table = tables[serial] = table.copy()
            if serial == cluster:
                table[HAPPENED, agents] = tick
            table[CTA : scope + 1] = table[HAPPENED]
        return Clock(tables)

    def fenced(self, rows: Sequence[int]) -> "Clock":
        """This clock, with everything that has happened copied into `rows`."""
        tables = {cluster: table.copy() for cluster, table in self._tables.items()}
        for table in tables.values():
            for row in rows:
                np.maximum(table[row], table[HAPPENED], out=table[row])
        return Clock(tables)

    def without(self, row: int) -> "Clock":
        tables = {cluster: table.copy() for cluster, table in self._tables.items()}
        for table in tables.values():
            table[row] = 0
        return Clock(tables)


NOTHING = Clock({})


def _last(agents: int | Array) -> int:
    last: int = agents if isinstance(agents, int) else agents.item(-1)
    return last


def _as_index(agents: int | Array) -> slice | Array:
    """Agents come in rising order and are mostly neighbours, and numpy is faster with a slice."""
    first = agents if isinstance(agents, int) else agents.item(0)
    if isinstance(agents, int) or agents.item(-1) - first < len(agents):
        return slice(first, _last(agents) + 1)
    return agents


class WarpClocks:
    """The clocks of one warp's 32 threads. Lanes with the same history share one."""

    def __init__(self, cluster: int, first_agent: int, now: Callable[[], int]) -> None:
        self.cluster = cluster
        self.first_agent = first_agent
        self.now = now
        self.groups: list[tuple[int, Clock]] = [(ALL_LANES.bits, NOTHING)]  # (lane bits, clock)
        self.has_fenced = False  # after a memory fence, even a relaxed write hands the past on

    def known(self, lanes: Lanes = ALL_LANES) -> Clock:
        """What any of `lanes` has learnt from other threads."""
        if len(self.groups) == 1:
            return self.groups[0][1]
        clock = NOTHING
        for bits, group in self.groups:
            if bits & lanes.bits:
                clock = clock.join(group)
        return clock

    def release(self, lanes: Lanes, scope: Scope = CTA, *, leaves_cta: bool = False) -> Clock:
        """Hand on the past of `lanes`, with their writes made visible within `scope`."""
        clock = self.known(lanes).released(self.cluster, self._agents(lanes), self.now(), scope)
        # An acquire refreshes only its own CTA's view of memory.
        return clock.without(ACQUIRED) if leaves_cta else clock

    def acquire(self, lanes: Lanes, clock: Clock, scope: Scope = CTA) -> None:
        """Order what `lanes` do next after `clock`."""
        if scope > CTA:
            self._update(lanes, lambda own: own.join(clock).fenced([ACQUIRED]))
        else:
            self._update(lanes, lambda own: own.join(clock))

    def synchronize(self, lanes: Lanes, clock: Clock) -> None:
        """Leave a barrier, whose `clock` already holds all that `lanes` knew."""
        others = [(bits & ~lanes.bits, own) for bits, own in self.groups if bits & ~lanes.bits]
        self.groups = [*others, (lanes.bits, clock)]

    def observe(self, lanes: Lanes, agents: int | Array, tick: int, rows: int = ROWS) -> None:
        """Order what `lanes` do next after the asynchronous work of `agents` up to `tick`."""
        self._update(lanes, lambda own: own.after(self.cluster, agents, tick, rows))

    def fence(self, lanes: Lanes, rows: Sequence[int]) -> None:
        """Copy everything before now into `rows`, the accesses of `lanes` themselves included."""
        agents = self._agents(lanes)
        # A lane's own past joins the fenced rows alone: its neighbours have not heard of it.
        table = NOTHING.table(self.cluster, self.first_agent + ALL_LANES.count)
        for row in rows:
            table[row, agents] = self.now()
        own_past = Clock({self.cluster: table})
        self._update(lanes, lambda own: own.fenced(rows).join(own_past))

    def _agents(self, lanes: Lanes) -> slice | Array:
        first = self.first_agent + lanes.first
        are_neighbours = lanes.bits >> lanes.first == 2**lanes.count - 1
        return (
            slice(first, first + lanes.count) if are_neighbours else self.first_agent + lanes.index
        )

    def _update(self, lanes: Lanes, change: Callable[[Clock], Clock]) -> None:
        groups = []
        for bits, own in self.groups:
            if bits & ~lanes.bits:
                groups.append((bits & ~lanes.bits, own))
            if bits & lanes.bits:
                groups.append((bits & lanes.bits, change(own)))
        self.groups = groups
