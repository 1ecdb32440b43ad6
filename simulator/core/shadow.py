"""Shadow memory: for every byte, the accesses that a later one could race with.

Those are the last weak write, every weak read since, and every strong access since. An access is
kept as a stamp: its tick, cluster and agent in one integer. Where several lanes of a warp touch the
same bytes, one stamp stands for them all, with their bits beside it.

A cell starts 16 bytes wide, which suits TMA and the tensor cores, and splits when a narrower access
comes. An access is a set of pieces, each `size` bytes long and aligned to that.
"""

from array import array
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access, WarpId
from tiletwin.simulator.core.clocks import CTA, GPU, Scope
from tiletwin.simulator.core.extents import REMEMBERED_PATTERNS

AGENT_BITS, CTA_BITS, TICK_BITS = 15, 18, 30
AGENT_MASK, CLUSTER_MASK = 2**AGENT_BITS - 1, 2**CTA_BITS - 1
TICK_SHIFT = AGENT_BITS + CTA_BITS
_WIDEST_CELL, _WIDEST_PIECE = 16, 128
_PAGE_BITS = 10


class AccessPattern(NamedTuple):
    """An access with each place named once, by its distance from the first piece."""

    distances: Array
    agents: Array
    lanes: Array  # the bits of all who are there, or 0 if the agent is alone
    is_crowded: bool


def pattern_of(offsets: Array, agents: int | Array) -> tuple[int, AccessPattern]:
    """Kernels repeat a few patterns of addresses, so these are worked out once."""
    who = agents if isinstance(agents, int) else agents.tobytes()
    if len(offsets) <= WARP_THREADS:
        return _placed_pattern(offsets.tobytes(), who)
    first = offsets.item(0)
    return first, _pattern((offsets - first).tobytes(), who)


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def _placed_pattern(packed: bytes, who: int | bytes) -> tuple[int, AccessPattern]:
    offsets = np.frombuffer(packed, np.int64)
    first = offsets.item(0)
    return first, _pattern((offsets - first).tobytes(), who)


@lru_cache(maxsize=4096)
def _pattern(packed: bytes, who: int | bytes) -> AccessPattern:
    distances = np.frombuffer(packed, np.int64)
    agents = np.full(len(distances), who) if isinstance(who, int) else np.frombuffer(who, np.int64)
    if isinstance(who, int) or len(set(distances.tolist())) == len(distances):
        return AccessPattern(distances, agents, np.zeros(len(distances), np.uint32), False)
    places, first, place = np.unique(distances, return_index=True, return_inverse=True)
    lanes = np.zeros(len(places), np.uint32)
    np.bitwise_or.at(lanes, place, (1 << agents % WARP_THREADS).astype(np.uint32))
    return AccessPattern(places, agents[first], np.where(lanes & lanes - 1, lanes, 0), True)


@dataclass(slots=True)
class Flag:
    """The strong accesses to one place, oldest first, as (stamp, lanes, whether it wrote)."""

    size: int
    first: WarpId
    spread: Scope = CTA  # the narrowest scope that holds all who came
    narrowest: Scope = GPU  # of the accesses' own scopes
    has_ambiguous_write: bool = False  # see `Kernel.is_ambiguous`
    has_ambiguous_read: bool = False
    accesses: list[tuple[int, int, bool]] = field(default_factory=list)


class Shadow:
    """The shadow of a small memory."""

    def __init__(self, size: int) -> None:
        self.cell_bytes = _WIDEST_CELL
        cells = round_up(size, _WIDEST_PIECE) // _WIDEST_CELL
        self._writes: Array = np.zeros(cells, np.int64)
        self._heads: Array = np.zeros(cells, np.int32)  # each cell's newest read, in `_reads`
        self._flagged: Array = np.zeros(cells, bool)
        self.has_writes = False
        self.flags: dict[int, dict[int, Flag]] = {}  # by size, and then by offset
        self._reads = _ReadLists()
        # Most reads are never followed by a write, so they wait here until one comes.
        self._log = array("q")  # the first offset, the size and the stamp of each
        self._patterns: list[AccessPattern] = []

    def forget(self) -> None:
        """Drop every access, since all that are to come will follow them."""
        if self.has_writes:
            self._writes.fill(0)
        if self._reads.count > 1:
            self._heads.fill(0)
        if self.flags:
            self._flagged.fill(False)
        self.has_writes, self.flags, self._reads.count = False, {}, 1
        self._log, self._patterns = array("q"), []

    def writes(self, offsets: Array, size: int) -> Array:
        """The stamps [piece, cell] of the last weak writes, with 0 for none."""
        pieces, width = self._locate(offsets, size)
        return self._writes.reshape(-1, width).take(pieces, axis=0)

    def last_write(self, offset: int) -> int:
        """The tick of the last weak write to a byte, or 0."""
        tick: int = self.writes(np.array([offset]), self.cell_bytes).item(0) >> TICK_SHIFT
        return tick

    def reads(self, offsets: Array, size: int) -> tuple[Array, Array, Array] | None:
        """The stamp and the lanes of every weak read of some pieces, and which piece it read."""
        if self._patterns:
            self._file_reads()
        if self._reads.count == 1:
            return None
        pieces, width = self._locate(offsets, size)
        heads = self._heads.reshape(-1, width).take(pieces, axis=0).ravel()
        if not np.count_nonzero(heads):
            return None
        nodes, cells = self._reads.follow(heads)
        return self._reads.stamps[nodes], self._reads.lanes[nodes], cells // width

    def flags_in(self, offsets: Array, size: int) -> list[tuple[int, Flag]]:
        """Each flag that some piece overlaps, with that piece."""
        pieces, width = self._locate(offsets, size)
        flagged = self._flagged.reshape(-1, width).take(pieces, axis=0)
        return [
            (piece, flags[at])
            for piece in dict.fromkeys(flagged.nonzero()[0].tolist())
            for step, flags in self.flags.items()
            for at in range(offsets.item(piece) & -step, offsets.item(piece) + size, step)
            if at in flags
        ]

    def add_read(self, offsets: Array, size: int, access: Access) -> None:
        first, pattern = pattern_of(offsets, access.agents)
        self._log.extend((first, size, _prefix(access)))
        self._patterns.append(pattern)

    def add_write(self, offsets: Array, size: int, access: Access) -> None:
        pieces, width = self._locate(offsets, size)
        agents = access.agents if isinstance(access.agents, int) else access.agents[:, None]
        self._writes.reshape(-1, width)[pieces] = agents + _prefix(access)
        self.has_writes = True
        # Whatever follows this write also follows all that came before it.
        if self._reads.count > 1:
            self._heads.reshape(-1, width)[pieces] = 0
        for _, flag in self.flags_in(offsets, size) if self.flags else ():
            if flag.size <= size:
                flag.accesses.clear()

    def drop_reads(self, offsets: Array, size: int) -> None:
        pieces, width = self._locate(offsets, size)
        self._heads.reshape(-1, width)[pieces] = 0

    def add_strong(self, offsets: Array, size: int, access: Access, *, writes: bool) -> None:
        pieces, width = self._locate(offsets, size)
        self._flagged.reshape(-1, width)[pieces] = True
        first, (distances, agents, crowds, _) = pattern_of(offsets, access.agents)
        flags, me, scope = self.flags.setdefault(size, {}), access.warp.id, access.site.atomic_scope
        stamps = (agents + _prefix(access)).tolist()
        is_ambiguous = access.warp.machine.kernel.is_ambiguous(access.site)
        for at, stamp, lanes in zip(distances.tolist(), stamps, crowds.tolist(), strict=True):
            flag = flags.get(first + at) or flags.setdefault(first + at, Flag(size, me))
            flag.spread = max(flag.spread, me.scope_with(flag.first))
            flag.narrowest = min(flag.narrowest, scope)
            flag.accesses.append((stamp, lanes, writes))
            if is_ambiguous:
                flag.has_ambiguous_write |= writes
                flag.has_ambiguous_read |= not writes

    def _file_reads(self) -> None:
        log, patterns = self._log, self._patterns
        self._log, self._patterns = array("q"), []
        for first, size, prefix, (distances, agents, lanes, _) in zip(
            log[::3], log[1::3], log[2::3], patterns, strict=True
        ):
            pieces, width = self._locate(distances + first, size)
            self._reads.make_room(len(pieces) * width, self._heads)
            heads = self._heads.reshape(-1, width)
            heads[pieces] = self._reads.push(heads.take(pieces, axis=0), agents + prefix, lanes)

    def _locate(self, offsets: Array, size: int) -> tuple[Array, int]:
        """Cut the shadow into pieces of `size`. Return which these are, and the cells in each."""
        if size < self.cell_bytes:
            split, self.cell_bytes = self.cell_bytes // size, size
            self._writes, self._heads, self._flagged = (
                cells.repeat(split) for cells in (self._writes, self._heads, self._flagged)
            )
        return self._place(offsets) >> size.bit_length() - 1, size // self.cell_bytes

    def _place(self, offsets: Array) -> Array:
        return offsets


class PagedShadow(Shadow):
    """The shadow of a global array, which may be huge: only the pages touched take any room."""

    def __init__(self, size: int) -> None:
        super().__init__(1 << _PAGE_BITS)
        self._frames = np.zeros((size >> _PAGE_BITS) + 1, np.int32)  # 0 for a page not yet touched
        self._frames_used = 1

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
        needed = (self._frames_used << _PAGE_BITS) // self.cell_bytes
        if needed > len(self._writes):
            self._writes, self._heads, self._flagged = (
                _grown(cells, 2 * needed) for cells in (self._writes, self._heads, self._flagged)
            )


class _ReadLists:
    """Linked lists of reads, newest first, in three arrays. Node 0 ends every list."""

    def __init__(self) -> None:
        self.stamps: Array = np.zeros(1, np.int64)
        self.lanes: Array = np.zeros(1, np.uint32)
        self._links: Array = np.zeros(1, np.int32)
        self.count = 1

    def push(self, heads: Array, stamps: Array, lanes: Array) -> Array:
        """Put a read of each piece before the lists [piece, cell], and return their new heads."""
        start, width = self.count, heads.shape[1]
        self.count += heads.size
        new = slice(start, self.count)
        self._links[new] = heads.ravel()
        self.stamps[new] = stamps if width == 1 else stamps.repeat(width)
        self.lanes[new] = lanes if width == 1 else lanes.repeat(width)
        return np.arange(start, self.count).reshape(heads.shape)

    def follow(self, heads: Array) -> tuple[Array, Array]:
        """Every node of some lists, with the index of its list."""
        lists = heads.nonzero()[0]
        found = [(heads[lists], lists)]
        while np.count_nonzero(nodes := self._links[found[-1][0]]):
            goes_on = nodes.nonzero()[0]
            found.append((nodes[goes_on], found[-1][1][goes_on]))
        if len(found) == 1:
            return found[0]
        return np.concatenate([x for x, _ in found]), np.concatenate([x for _, x in found])

    def make_room(self, extra: int, heads: Array) -> None:
        """When the arrays are full, keep only the nodes that `heads` reach, and renumber those."""
        if self.count + extra <= len(self.stamps):
            return
        kept = np.zeros(self.count, bool)
        kept[0] = kept[self.follow(heads)[0]] = True
        numbers = (kept.cumsum() - 1).astype(np.int32)
        heads[:] = numbers[heads]
        old, self.count = kept.nonzero()[0], int(numbers[-1]) + 1
        room = 4 * (self.count + extra) + len(heads)
        self.stamps, self.lanes = _grown(self.stamps[old], room), _grown(self.lanes[old], room)
        self._links = _grown(numbers[self._links[old]], room)


def _grown(values: Array, length: int) -> Array:
    longer = np.zeros(length, values.dtype)
    longer[: len(values)] = values
    return longer


def _prefix(access: Access) -> int:
    return access.tick << TICK_SHIFT | access.warp.id.cluster_serial << AGENT_BITS
