"""Which bytes of an allocation a launch or a copy touched, and from which lines."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import GPU
from tiletwin.simulator.core.findings import SourceLine

_SPARSE = 64  # pieces are listed until they are this fraction of the allocation, and then flagged


@dataclass(frozen=True, eq=False)
class Spans:
    """A set of bytes, as sorted runs [start, end) that do not meet.

    >>> spans = Spans.of(np.array([8, 0, 4, 32]), 4)
    >>> spans.starts.tolist(), spans.ends.tolist(), spans.first_shared(Spans.of(np.array([6]), 1))
    ([0, 32], [12, 36], 6)
    """

    starts: Array
    ends: Array

    @classmethod
    def of(cls, starts: Array, size: int) -> "Spans":
        starts = np.sort(starts, axis=None)
        return cls._merged(starts, starts + size)

    @classmethod
    def union(cls, parts: Iterable["Spans"]) -> "Spans":
        starts, ends = zip(*((part.starts, part.ends) for part in parts), strict=True)
        return cls._merged(np.sort(np.concatenate(starts)), np.sort(np.concatenate(ends)))

    @classmethod
    def _merged(cls, starts: Array, ends: Array) -> "Spans":
        # With both sorted, a gap is where the first n runs have all ended before the next starts.
        gaps = starts[1:] > ends[:-1]
        return cls(starts[np.append(True, gaps)], ends[np.append(gaps, True)])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spans)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.ends, other.ends)
        )

    def holds(self, address: int) -> bool:
        return bool(np.any((self.starts <= address) & (address < self.ends)))

    def first_shared(self, other: "Spans") -> int | None:
        """The lowest byte that is in both sets, if there is one."""
        after = np.searchsorted(other.ends, self.starts, side="right")
        nearest = other.starts.take(after, mode="clip")
        meets = (after < len(other.starts)) & (nearest < self.ends)
        return int(np.maximum(nearest, self.starts)[meets][0]) if meets.any() else None

    def select(self, data: Array, address: int) -> tuple[Array, Array | slice]:
        """A stretch of the bytes `data`, which start at `address`, and the index of these in it."""
        low, high = int(self.starts[0]), int(self.ends[-1])
        stretch = data[low - address : high - address]
        if len(self.starts) == 1:
            return stretch, slice(None)
        lengths = np.diff(np.column_stack([self.starts, self.ends]).ravel())
        return stretch, (np.arange(len(lengths)) % 2 == 0).repeat(lengths)


class TouchedSpans(NamedTuple):
    """What one line did to one allocation. The spans are addresses."""

    where: SourceLine
    name: str  # such as "store" or "copy"
    writes: bool
    is_atomic: bool  # across the whole GPU
    spans: Spans


class _Pieces:
    """Some of an allocation's `count` aligned pieces of one size, by number."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._listed: list[Array] = []
        self._room = count // _SPARSE + 1024
        self._flags: Array | None = None

    def add(self, numbers: Array) -> None:
        if self._flags is not None:
            self._flags[numbers] = True
            return
        self._listed.append(numbers)
        self._room -= numbers.size + _SPARSE
        if self._room < 0:
            self._flags = np.zeros(self._count, bool)
            self.add(np.concatenate(self._listed, axis=None))
            self._listed.clear()

    def spans(self, address: int, size: int) -> Spans:
        if self._flags is None:
            return Spans.of(address + size * np.concatenate(self._listed, axis=None), size)
        edges = address + size * np.flatnonzero(np.diff(self._flags, prepend=False, append=False))
        return Spans(edges[::2], edges[1::2])


class Footprint:
    """Gathers one launch's accesses to the `size` bytes at `address`."""

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        self._by_line: dict[tuple[SourceLine, str, bool, bool, int], _Pieces] = {}
        self._by_site: dict[tuple[Site, bool, int], _Pieces] = {}  # an unrolled line has many

    def add(self, site: Site, offsets: Array, size: int, writes: bool) -> None:
        if not offsets.size:
            return
        pieces = self._by_site.get((site, writes, size))
        if pieces is None:
            line = site.where, site.name, writes, site.atomic_scope >= GPU, size
            pieces = self._by_line.setdefault(line, _Pieces(self._size // size + 1))
            self._by_site[site, writes, size] = pieces
        pieces.add(offsets >> size.bit_length() - 1)

    def touches(self) -> list[TouchedSpans]:
        return [
            TouchedSpans(where, name, writes, is_atomic, pieces.spans(self._address, size))
            for (where, name, writes, is_atomic, size), pieces in self._by_line.items()
        ]
