"""Shadow memory: the last write and the latest reads of every cell, to find races by.

A cell starts 16 bytes wide, which suits TMA and the tensor cores, and splits when a narrower
access comes. Each holds stamps: a tick, a CTA and an agent, packed into one integer. The test here
is quick and errs towards suspicion. `races.judge` has the last word on what it turns up.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.checks.races import Overlap, judge
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.clocks import CTA, HAPPENED, Clock
from tiletwin.simulator.core.lanes import lanes_of

AGENT_BITS, CTA_BITS, TICK_BITS = 15, 18, 30
_AGENT_MASK, _CTA_MASK = 2**AGENT_BITS - 1, 2**CTA_BITS - 1
_TICK_SHIFT = AGENT_BITS + CTA_BITS
_WARP_MASK = (2**_TICK_SHIFT - 1) & ~31

_WIDEST_CELL, _WIDEST_PIECE = 16, 128
_PAGE_BITS = 10


class Shadow:
    """The shadow of a small memory, with a row of reads for every warp or stream that reads it.

    `describe` names a byte in a finding. `proxy_row` is the row of a clock that an async-proxy
    access needs. An access is a set of pieces, each `size` bytes long and aligned to that.
    """

    def __init__(self, size: int, describe: Callable[[int], str], proxy_row: int) -> None:
        self.describe = describe
        self.proxy_row = proxy_row
        self.cell_bytes = _WIDEST_CELL
        self.writes: Array = np.zeros(round_up(size, _WIDEST_PIECE) // _WIDEST_CELL, np.int64)
        self.reads: Array = np.zeros((0, len(self.writes)), np.int64)
        self._readers = 0  # the rows of `reads` that are in use
        self._reader_rows: dict[int, int] = {}

    def read(self, offsets: Array, size: int, access: Access) -> Array | None:
        """Check and record a read. Return which bytes [piece, size] are written; None if all."""
        pieces, width = self._locate(offsets, size)
        writes = self.writes.reshape(-1, width).take(pieces, axis=0)
        if self._follows_all(writes, access):
            self._record_read(pieces, width, access)
            return None
        written = np.count_nonzero(writes)
        if written:
            self._check(writes, offsets, access, earlier_wrote=True, writing=False)
        self._record_read(pieces, width, access)
        return None if written == writes.size else (writes != 0).repeat(self.cell_bytes, axis=1)

    def write(
        self,
        offsets: Array,
        size: int,
        access: Access,
        unchanged: Callable[[], Array] | None = None,
    ) -> None:
        """Check and record a write. `unchanged` tells which pieces already held their value."""
        pieces, width = self._locate(offsets, size)
        all_writes = self.writes.reshape(-1, width)
        writes = all_writes.take(pieces, axis=0)
        if np.count_nonzero(writes) and not self._follows_all(writes, access):
            self._check(
                writes, offsets, access, earlier_wrote=True, writing=True, unchanged=unchanged
            )
        if self._readers:
            all_reads = self.reads[: self._readers].reshape(self._readers, -1, width)
            if np.count_nonzero(reads := all_reads.take(pieces, axis=1)):
                self._check(reads, offsets, access, earlier_wrote=False, writing=True)
                all_reads[:, pieces] = 0  # whatever follows this write also follows those reads
        all_writes[pieces] = _stamps(access)

    def write_if_untouched(self, offset: int, size: int, access: Access) -> bool:
        """A short cut for one thread's write to a cell that nothing has read or written."""
        self._split_to(size)
        cell = offset // size
        if self._readers or self.cell_bytes != size or self.writes.item(cell):
            return False
        assert not isinstance(access.agents, int)
        self.writes[cell] = _prefix(access) + access.agents.item(0)
        return True

    def forget(self) -> None:
        """Drop every stamp of a memory that is gone."""
        self.writes = self.reads = np.zeros(0, np.int64)

    def last_write(self, offset: int) -> int:
        """The tick of the last write to a byte, or 0."""
        pieces, _ = self._locate(np.array([offset]), self.cell_bytes)
        return int(self.writes[pieces[0]]) >> _TICK_SHIFT

    def _record_read(self, pieces: Array, width: int, access: Access) -> None:
        reader = access.agents if isinstance(access.agents, int) else access.warp.id.first_agent
        if reader not in self._reader_rows:
            self._reader_rows[reader] = self._readers
            self._readers += 1
            if self._readers > len(self.reads):
                reads = np.zeros((max(4, 2 * len(self.reads)), len(self.writes)), np.int64)
                reads[: len(self.reads)] = self.reads
                self.reads = reads
        self.reads[self._reader_rows[reader]].reshape(-1, width)[pieces] = _stamps(access)

    def _locate(self, offsets: Array, size: int) -> tuple[Array, int]:
        """Cut the shadow into pieces of `size`. Return which these are, and the cells in each."""
        if size < self.cell_bytes:
            self._split_to(size)
        return self._place(offsets) >> size.bit_length() - 1, size // self.cell_bytes

    def _split_to(self, size: int) -> None:
        if size < self.cell_bytes:
            split = self.cell_bytes // size
            reads = np.zeros((len(self.reads), len(self.writes) * split), np.int64)
            reads[: self._readers] = self.reads[: self._readers].repeat(split, axis=1)
            self.writes, self.reads, self.cell_bytes = self.writes.repeat(split), reads, size

    def _place(self, offsets: Array) -> Array:
        return offsets

    def _check(
        self,
        stamps: Array,
        offsets: Array,
        access: Access,
        *,
        earlier_wrote: bool,
        writing: bool,
        unchanged: Callable[[], Array] | None = None,
    ) -> None:
        """Compare the stamps [..., piece, cell] of earlier accesses with what `access` knows."""
        me = access.warp.id
        ticks, agents = stamps >> _TICK_SHIFT, stamps & _AGENT_MASK
        foreign = (stamps >> AGENT_BITS & _CTA_MASK != me.cta_serial) & (stamps != 0)
        for clock, pieces in _clocks_of(access):
            table = clock.table(me.cluster_serial, access.warp.cta.cluster.agent_count)
            known = table[CTA if earlier_wrote else HAPPENED]
            if access.site.async_proxy:
                known = np.minimum(np.minimum(known, table[self.proxy_row]), table[HAPPENED])
            suspect = ticks > known.take(agents, mode="clip")
            if earlier_wrote and not access.site.async_proxy:
                suspect |= ticks > table[HAPPENED].take(agents, mode="clip")
            if access.clock is None:
                suspect &= agents != _column(access.agents)  # a thread follows itself
            suspect |= foreign
            if pieces is not None:
                suspect &= pieces[:, None]
            if not np.count_nonzero(suspect):
                continue
            found_ticks, found_agents = ticks[suspect], agents[suspect]
            found_pieces = suspect.nonzero()[-2]
            for tick in set(found_ticks.tolist()):
                same = found_ticks == tick
                overlap = Overlap(
                    tick, found_agents[same], found_pieces[same], offsets, earlier_wrote, writing
                )
                judge(self, overlap, access, clock, unchanged)

    def _follows_all(self, stamps: Array, access: Access) -> bool:
        """A short cut for the commonest case: one asynchronous copy wrote all the cells."""
        stamp = stamps.item(0)
        if not stamp == stamps.item(-1) != 0:
            return False
        site, warp = access.warp.machine.history[stamp >> _TICK_SHIFT]
        raw = stamps.tobytes()
        if not site.async_proxy or raw != raw[: stamps.itemsize] * stamps.size:
            return False
        write = warp.cluster_serial, stamp & _AGENT_MASK, stamp >> _TICK_SHIFT
        if access.clock is not None:
            return access.clock.knows(*write)
        return all(clock.knows(*write) for clock, _ in _clocks_of(access))


class PagedShadow(Shadow):
    """The shadow of a global array, which may be huge: only the pages touched take any room.

    Its readers are too many for a row each, so a cell keeps the last two warps that read it.
    """

    def __init__(self, size: int, describe: Callable[[int], str], proxy_row: int) -> None:
        super().__init__(1 << _PAGE_BITS, describe, proxy_row)
        self.reads = np.zeros((2, len(self.writes)), np.int64)
        self._frames = np.zeros((size >> _PAGE_BITS) + 1, np.int32)  # 0 for a page not yet touched
        self._frames_used = 1

    def _record_read(self, pieces: Array, width: int, access: Access) -> None:
        self._readers = 2
        latest, previous = self.reads.reshape(2, -1, width)
        old, new = latest.take(pieces, axis=0), _stamps(access)
        if np.count_nonzero(old):
            by_another = (old ^ new) & _WARP_MASK
            previous[pieces] = np.where(by_another, old, previous.take(pieces, axis=0))
        latest[pieces] = new

    def _place(self, offsets: Array) -> Array:
        pages = offsets >> _PAGE_BITS
        frames = self._frames[pages]
        if np.count_nonzero(frames) < len(frames):
            self._allocate(np.unique(pages[frames == 0]))
            frames = self._frames[pages]
        placed: Array = frames.astype(np.int64) << _PAGE_BITS | offsets & (2**_PAGE_BITS - 1)
        return placed

    def _allocate(self, pages: Array) -> None:
        self._frames[pages] = self._frames_used + np.arange(len(pages))
        self._frames_used += len(pages)
        held, needed = len(self.writes), (self._frames_used << _PAGE_BITS) // self.cell_bytes
        if needed > held:
            writes, reads = np.zeros(2 * needed, np.int64), np.zeros((2, 2 * needed), np.int64)
            writes[:held], reads[:, :held] = self.writes, self.reads
            self.writes, self.reads = writes, reads


def _column(agents: int | Array) -> int | Array:
    return agents if isinstance(agents, int) else agents[:, None]


def _prefix(access: Access) -> int:
    return access.tick << _TICK_SHIFT | access.warp.id.cta_serial << AGENT_BITS


def _stamps(access: Access) -> int | Array:
    return _column(access.agents) + _prefix(access)


def _clocks_of(access: Access) -> Iterator[tuple[Clock, Array | None]]:
    """Each clock behind an access, with the pieces that it covers (None for all)."""
    if access.clock is not None:
        yield access.clock, None
        return
    assert access.lanes is not None
    for bits, clock in access.warp.clocks.groups:
        if access.lanes.bits & ~bits == 0:
            yield clock, None
        elif access.lanes.bits & bits:
            yield clock, access.lanes.pick(lanes_of(bits).mask)
