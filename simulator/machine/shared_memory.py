"""One CTA's shared memory, with the names that findings give to its bytes."""

from typing import TYPE_CHECKING

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.shared_memory import BARRIER_BYTES
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.doubts import Masks
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.tiles import Tile
from tiletwin.simulator.core.views import SharedView
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.memory import GARBAGE, SHIFTS, Memory, as_pieces, piece_type

if TYPE_CHECKING:
    from tiletwin.simulator.machine.cta import Cta
    from tiletwin.simulator.machine.mbarrier import MBarrier
    from tiletwin.simulator.machine.warp import WarpAccess


class SharedMemory(Memory, SharedView):
    masks: Masks

    def __init__(self, cta: "Cta") -> None:
        self.cta: Cta = cta
        self.layout = cta.machine.shared_layout
        size = round_up(self.layout.end, 128)
        super().__init__(np.full(size, GARBAGE, np.uint8))
        self.space, self.name, self.masks = "shared", "shared memory", Masks(size)
        self.masks.bits[: self.layout.start] = 0
        self._rows: Array | None = None  # the bytes of each cluster of a batch, once they differ
        self._lowest = self.layout.lowest
        self.barriers: dict[int, MBarrier] = {}
        self.tiles: dict[int, Tile] = {}  # by start
        self.origins: Array | None = None  # the global address that cp.async copied to each chunk
        self._tile_cache: dict[int, Tile | None] = {}
        self._holds_barrier = np.zeros(size // BARRIER_BYTES, bool)
        self._first_barrier, self._barriers_end = size, 0
        if self.layout.uses_reserved:  # cooperative groups count on finding it zeroed
            self.data[self.layout.lowest : self.layout.start] = 0

    def clear_for_barrier(self, offset: int, access: "WarpAccess") -> None:
        """Writing its bytes finds a race with their last use, or with a second initialisation."""
        self.write(np.array([offset]), np.zeros((1, BARRIER_BYTES), np.uint8), access)

    def add_barrier(self, barrier: "MBarrier") -> None:
        self.barriers[barrier.offset] = barrier
        self._holds_barrier[barrier.offset // BARRIER_BYTES] = True
        self._first_barrier = min(self._first_barrier, barrier.offset)
        self._barriers_end = max(self._barriers_end, barrier.offset + BARRIER_BYTES)

    def add_tile(self, tile: Tile) -> None:
        if self.tiles.get(tile.start) != tile:
            for old in list(self.tiles.values()):
                if old.start < tile.start + tile.size and tile.start < old.start + old.size:
                    del self.tiles[old.start]
            self.tiles[tile.start] = tile
            self._tile_cache.clear()

    def note_origins(self, offsets: Array, origins: Array) -> None:
        if self.origins is None:
            self.origins = np.zeros(len(self.data) // CHUNK_BYTES, np.int64)
        if origins.ndim > self.origins.ndim:
            self.origins = self.origins[None].repeat(len(origins), axis=0)
        self.origins[..., offsets // CHUNK_BYTES] = origins

    def tile_at(self, offset: int) -> Tile | None:
        if offset not in self._tile_cache:
            tiles = (t for t in self.tiles.values() if 0 <= offset - t.start < t.size)
            self._tile_cache[offset] = next(tiles, None)
        return self._tile_cache[offset]

    def describe(self, offset: int) -> str:
        name = self.layout.describe(offset)
        if (tile := self.tile_at(offset)) and not self.layout.buffer_at(offset):
            name += f" ({self._tile_name(tile.start)})"
        return name + self.owner

    def _tile_name(self, start: int) -> str:
        """PTX has no stages, so number the places to which each tensor map's boxes have gone."""
        source = self.tiles[start].source
        starts = sorted(tile.start for tile in self.tiles.values() if tile.source == source)
        return f"{source} stage {starts.index(start)}"

    def stage_name(self, offset: int) -> str:
        """The shortest name for the stage or the variable that holds a byte."""
        if not self.layout.buffer_at(offset) and (tile := self.tile_at(offset)):
            return self._tile_name(tile.start)
        return self.layout.locate(offset)[0]

    @property
    def owner(self) -> str:
        """Says whose memory this is, where a cluster leaves room for doubt."""
        return f" in {self.cta}" if len(self.cta.cluster.ctas) > 1 else ""

    def check_bounds(self, offsets: Array, size: int, access: Access) -> None:
        (low, high, _), lowest, end = extent_of(offsets), self._lowest, self.layout.end
        if low < lowest or high > end - size:
            first = self.layout.start
            piece = int(((offsets < lowest) | (offsets > end - size)).argmax())
            raise Trap(
                "out-of-bounds",
                f"this {access.site.name} by {access.who(piece)} touches {size} bytes at byte "
                f"{offsets[piece] - first} of shared memory, but the CTA has {end - first} bytes "
                f"({self.layout.dynamic_bytes} of them dynamic).",
                "Check the index, or launch with more shared_bytes.",
            )

    def admit(self, offsets: Array, size: int, access: "WarpAccess", *, writes: bool) -> Array:
        offsets = access.warp.agree(offsets)
        self.check_bounds(offsets, size, access)
        return offsets

    def undefined(self, offsets: Array, size: int) -> Array | None:
        low, high, _ = extent_of(offsets)
        if not np.count_nonzero(self.masks.bits[low : high + size]):
            return None
        masks = self.masks.bits.view(piece_type(size)).take(offsets >> SHIFTS[size])
        masks = masks.view(np.uint8)
        return masks.reshape(-1, size) if np.count_nonzero(masks) else None

    def define(self, offsets: Array, size: int) -> None:
        pieces = self.masks.bits.view(piece_type(size))
        pieces[offsets >> SHIFTS[size]] = np.zeros((), pieces.dtype)

    def peek(self, offsets: Array, size: int) -> Array:
        if self._rows is None:
            return super().peek(offsets, size)
        pieces: Array = self._rows.view(piece_type(size)).take(offsets >> SHIFTS[size], axis=1)
        return pieces.view(np.uint8).reshape(*pieces.shape, size)

    def put(self, offsets: Array, data: Array, access: "WarpAccess") -> None:
        batch, size = access.warp.machine.batch, data.shape[-1]
        if self.barriers:
            self._clobber_barriers(offsets, size, access)
        if data.ndim > 2 and batch is not None and batch.followers:
            self.rows(len(data))
        if self._rows is None:
            self.poke(offsets, leading(data, 2))
        else:
            self._rows.view(piece_type(size))[:, offsets >> SHIFTS[size]] = as_pieces(data)

    def rows(self, count: int) -> Array:
        """The bytes [cluster, byte] of each cluster of a batch."""
        if self._rows is None:
            self._rows = self.data[None].repeat(count, axis=0)
            self.data, self._views = self._rows[0], {}
        return self._rows

    def forget_followers(self) -> None:
        if self._rows is not None:
            self.data, self._rows, self._views = self.data.copy(), None, {}

    def _clobber_barriers(self, offsets: Array, size: int, access: Access) -> None:
        first, last, _ = extent_of(offsets)
        if last + size <= self._first_barrier or first >= self._barriers_end:
            return
        words = max(size // BARRIER_BYTES, 1)
        pieces = offsets // (words * BARRIER_BYTES)
        hit = self._holds_barrier.reshape(-1, words).take(pieces, axis=0)
        if np.count_nonzero(hit):
            for piece, word in np.argwhere(hit).tolist():
                index = int(pieces[piece]) * words + word
                self._holds_barrier[index] = False
                self.barriers[index * BARRIER_BYTES].overwritten_by = access.site
