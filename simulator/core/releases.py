"""What a flag in memory hands from the threads that wrote it to a thread that reads it."""

from typing import NamedTuple

from tiletwin.simulator.core.accesses import WarpId
from tiletwin.simulator.core.clocks import (
    ANY_SIGNAL_CARRIES,
    CTA,
    FENCED,
    GPU,
    OFFERED,
    ORDERED,
    Clock,
    Scope,
    WarpClocks,
)
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.tick_trees import NO_CLUSTERS, TickTree


class StrongWrite(NamedTuple):
    warp: WarpId
    lanes: Lanes
    clocks: WarpClocks  # as they were
    tick: int
    scope: Scope
    releases: Scope


class ReleaseSequence:
    """A strong write to one flag, and the atomics that have followed it.

    Most atomics are never read back, so their clocks are gathered only when a reader comes.
    """

    def __init__(self) -> None:
        self._last: StrongWrite | None = None
        self._unread: list[StrongWrite] = []
        self._carried: dict[int, TickTree] = {}  # by row
        self._offers: dict[tuple[Scope, int], TickTree] = {}  # by scope, and which CTA or cluster
        self._releases: dict[WarpId, list[StrongWrite]] = {}

    def end(self) -> None:
        """A weak write has replaced the flag."""
        self._last = None

    def add(self, write: StrongWrite, *, is_atomic: bool) -> None:
        if not (is_atomic and self._is_observed_by(write.warp, write.scope)):
            self._unread, self._carried, self._offers = [], {}, {}
        # A release also covers the later writes of its own thread to the same flag.
        own = self._releases.get(write.warp, [])
        self._unread += [*(x for x in own if x.lanes.bits & write.lanes.bits), write]
        if write.releases:
            kept = [x for x in own if x.lanes is not write.lanes or x.releases > write.releases]
            self._releases[write.warp] = [*kept, write]
        self._last = write

    def read(self, reader: WarpId, scope: Scope) -> Clock | None:
        """What a strong read of this scope hears. It needs an acquire to be ordered by it."""
        if not self._is_observed_by(reader, scope):
            return None
        while self._unread:
            self._gather(self._unread.pop())
        offers = {
            OFFERED + within: self._offers.get((within, reader.serial_in(within)), NO_CLUSTERS)
            for within in range(CTA, GPU + 1)
        }
        return Clock.imported(self._carried | offers, reader.cluster_serial)

    def _is_observed_by(self, warp: WarpId, scope: Scope) -> bool:
        last = self._last
        return last is not None and min(last.scope, scope) >= last.warp.scope_with(warp)

    def _gather(self, write: StrongWrite) -> None:
        clock, cluster = write.clocks.release(write.lanes, write.tick), write.warp.cluster_serial
        for row in ANY_SIGNAL_CARRIES:
            tree = clock.exported(row, cluster)
            self._carried[row] = self._carried.get(row, NO_CLUSTERS).join(tree)
        for within in range(CTA, GPU + 1):
            key = within, write.warp.serial_in(within)
            tree = clock.exported(ORDERED if within <= write.releases else FENCED + within, cluster)
            self._offers[key] = self._offers.get(key, NO_CLUSTERS).join(tree)
