"""Who has used each byte of global memory, and what it held before the launch.

Clusters that keep to their own bytes cannot race with each other, in whatever order they run. The
ledger proves that of a launch, or gives up and restores memory. It explains nothing: the plain
path does, when it runs the launch again.
"""

import mmap
from itertools import groupby

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.machine.batch import Batch, Reduction, Touch
from tiletwin.simulator.machine.global_memory import Allocation

# What a byte has been used for. Any number of clusters may read it, or reduce into it.
_READ, _REDUCED, _WRITTEN = 1, 2, 4
_WIDEST_CELL = 16
_PAGE_BITS = 16
_SMALL_BYTES = 64 << 20  # numpy's own memory is quicker, but may come in huge pages
_DENSE = 8  # where one piece in so many is written, counting the marks is quicker than sorting


class Clash(Exception):
    """Clusters may have met in global memory. A suspicion is for want of a full log."""

    def __init__(self, *, is_suspicion: bool = False) -> None:
        self.is_suspicion = is_suspicion


def _lazy_zeros(size: int) -> Array:
    """At least `size` bytes, of which only the pages that are touched take any memory."""
    size = round_up(size + 1, mmap.PAGESIZE)
    if size < _SMALL_BYTES:
        return np.zeros(size, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size), np.uint8)


class _Backup:
    """The first contents of an allocation, kept for the pages that are written."""

    def __init__(self, allocation: Allocation) -> None:
        self._planes = [
            (now, _lazy_zeros(len(now))[: len(now)].view(now.dtype), start)
            for now, start in allocation.planes
        ]
        self._saved = np.zeros((len(allocation.data) >> _PAGE_BITS) + 1, bool)

    def save(self, offsets: Array) -> None:
        low, high, _ = extent_of(offsets)
        span = slice(low >> _PAGE_BITS, (high >> _PAGE_BITS) + 1)
        if self._saved[span].all():
            return
        touched = np.zeros_like(self._saved)
        touched[offsets >> _PAGE_BITS] = True
        for page in np.flatnonzero(touched & ~self._saved).tolist():
            for now, first, start in self._planes:
                first[_page(page, start)] = now[_page(page, start)]
        self._saved |= touched

    def restore(self, offsets: Array, size: int) -> None:
        for now, first, start in self._planes:
            index = (offsets[..., None] + (np.arange(size) - start)).ravel()
            index = index[(index >= 0) & (index < len(now))]
            now[index] = first[index]

    def restore_all(self) -> None:
        for page in np.flatnonzero(self._saved).tolist():
            for now, first, start in self._planes:
                changed = now[_page(page, start)] != first[_page(page, start)]
                np.copyto(now[_page(page, start)], first[_page(page, start)], where=changed)


def _page(number: int, start: int) -> slice:
    """A page of an allocation, in an array that begins at its byte `start`."""
    return slice(*(max((page << _PAGE_BITS) - start, 0) for page in (number, number + 1)))


class _Cells:
    """One batch's plain accesses to one allocation, as offsets [cluster, cell] of one size."""

    def __init__(self, touches: list[Touch], batch: Batch) -> None:
        self.size = min(_WIDEST_CELL, *(touch.size for touch in touches))
        rows = batch.rows if batch.followers else 1
        parts = [_cut(touch.offsets, touch.size, self.size, rows) for touch in touches]
        cells = np.concatenate(parts, axis=1)
        writes = np.repeat([touch.writes for touch in touches], [x.shape[1] for x in parts])
        _, firsts, which = np.unique(cells[0], return_index=True, return_inverse=True)
        is_written = np.zeros(len(firsts), bool)
        is_written[which[writes]] = True
        self.written = cells.take(firsts[is_written], axis=1)
        self.read = cells.compress(~is_written[which], axis=1)
        if not batch.followers or not self.written.size:
            return

        # Whether a cluster races with itself depends on which of its accesses meet in a cell that
        # it writes. A follower's must meet wherever the leader's do, and nowhere else.
        if np.count_nonzero(cells - cells[0] != cells[:, :1] - cells[0, 0]):  # not just shifted
            again = np.flatnonzero(is_written[which] & (firsts[which] != np.arange(len(which))))
            batch.peel(cells.take(again, axis=1) != cells.take(firsts[which[again]], axis=1))
            marked = np.sort(np.hstack([2 * self.written, 2 * self.read + 1]), axis=1)
            batch.peel(marked[:, 1:] >> 1 << 1 == marked[:, :-1])


def _cut(offsets: Array, size: int, cell: int, rows: int) -> Array:
    """Cut pieces of `size` into cells, and give them exactly `rows` rows."""
    offsets = (
        np.broadcast_to(offsets, (rows, len(offsets))) if offsets.ndim == 1 else offsets[:rows]
    )
    if size == cell:
        return offsets
    return (offsets[..., None] + np.arange(0, size, cell)).reshape(rows, -1)


class Ledger:
    """`watched` has the allocations that are known to be written, whose reads are all entered."""

    def __init__(self, watched: set[Allocation]) -> None:
        self.watched = watched
        self._unlogged: set[Allocation] = set()  # those that were read before they were watched
        self._uses: dict[Allocation, Array] = {}
        self._backups: dict[Allocation, _Backup] = {}

    def open_batch(self, firsts: Array, may_overstate: bool) -> Batch:
        return Batch(firsts, self.watched, self._save, may_overstate)

    def settle(self, batch: Batch) -> None:
        """Enter what the leader and its last followers did, and undo what the others did."""
        self._unlogged |= batch.unlogged | (batch.touches.keys() - self.watched)
        if not self._unlogged.isdisjoint(self.watched):
            raise Clash(is_suspicion=True)
        used = {a: _Cells(log, batch) for a, log in batch.touches.items() if a in self.watched}
        kept = batch.staying if 0 < batch.followers < batch.rows - 1 else slice(batch.followers + 1)
        for allocation, cells in used.items():
            self._claim_alone(allocation, cells.written[kept].ravel(), cells.size)
            self._claim(allocation, cells.read[kept], cells.size, _READ)
        for allocation, reductions in batch.reductions.items():
            self._reduce(allocation, reductions, batch, kept)
        for allocation in used if batch.followers < batch.rows - 1 else ():
            self._undo(allocation, batch)

    def restore(self) -> None:
        """Put memory back as it was before the launch."""
        for backup in self._backups.values():
            backup.restore_all()

    def _save(self, allocation: Allocation, offsets: Array) -> None:
        if allocation not in self._backups:
            self._backups[allocation] = _Backup(allocation)
        self._backups[allocation].save(offsets)

    def _claim(self, allocation: Allocation, offsets: Array, size: int, use: int) -> None:
        """Mark pieces with a use, or with 0 only make sure that they have none."""
        word = min(size, 8)
        uses = self._uses_of(allocation).view(f"u{word}")
        mark = uses.dtype.type(int.from_bytes(bytes([use]) * word))
        index = _cut(offsets.ravel(), size, word, 1) >> word.bit_length() - 1
        found = uses.take(index)
        if np.count_nonzero(found if use == _WRITTEN else found & ~mark):
            raise Clash
        uses[index] = mark

    def _claim_alone(self, allocation: Allocation, offsets: Array, size: int) -> None:
        """Mark pieces as written, no two of which may be the same."""
        if not offsets.size:
            return
        low, high = int(offsets.min()), int(offsets.max()) + size
        if high - low > _DENSE * size * len(offsets):
            self._claim(allocation, offsets, size, _WRITTEN)
            ordered = np.sort(offsets)
            are_distinct = not np.count_nonzero(ordered[1:] == ordered[:-1])
        else:
            before = np.count_nonzero(self._uses_of(allocation)[low:high])
            self._claim(allocation, offsets, size, _WRITTEN)
            gained = np.count_nonzero(self._uses_of(allocation)[low:high]) - before
            are_distinct = bool(gained == size * len(offsets))
        if not are_distinct:
            raise Clash

    def _uses_of(self, allocation: Allocation) -> Array:
        if allocation not in self._uses:
            self._uses[allocation] = _lazy_zeros(len(allocation.data))
        return self._uses[allocation]

    def _reduce(
        self, allocation: Allocation, log: list[Reduction], batch: Batch, kept: Array | slice
    ) -> None:
        """The leader has made its own. The followers make theirs now, one after the other."""
        rows = batch.rows if batch.followers else 1
        for (apply, size), run in groupby(log, lambda x: (x.apply, x.operands.shape[-1])):
            alike = list(run)
            offsets = np.hstack([_cut(x.offsets, size, size, rows) for x in alike])[kept]
            self._claim(allocation, offsets, size, _REDUCED)
            if batch.followers:
                shapes = [(rows, *x.operands.shape[-2:]) for x in alike]
                operands = np.hstack(
                    list(map(np.broadcast_to, [x.operands for x in alike], shapes))
                )
                apply(allocation, offsets[1:].ravel(), operands[kept][1:].reshape(-1, size))

    def _undo(self, allocation: Allocation, batch: Batch) -> None:
        for offsets, size, writes, staying in batch.touches[allocation]:
            if writes and offsets.ndim > 1:
                undone = offsets[staying & ~batch.staying]
                self._claim(allocation, undone, size, 0)
                self._backups[allocation].restore(undone, size)
