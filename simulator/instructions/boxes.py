"""The two ends of a bulk copy: a span of bytes, or a box of a tensor and its swizzled tile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tiletwin.hw.program.tensor_map import ELEMENT_BITS, TENSOR_MAP_BYTES, TmaMap
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.layouts.narrow import pack_chunks
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES, swizzle_period
from tiletwin.simulator.alu import lanewise
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.tiles import Tile
from tiletwin.simulator.instructions.box_pieces import Pieces, pieces_of, shared_offsets
from tiletwin.simulator.machine.addressing import find_allocation
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import GARBAGE, Memory
from tiletwin.simulator.machine.regions import REGION_BITS
from tiletwin.simulator.machine.warp import Warp, WarpAccess

_MAP_ALIGNMENT = 64
_to_tf32 = lanewise("cvt.rn.tf32.f32")
_NAN_FILL = 0x7FF7  # repeated, it is a NaN in every float type


@dataclass(frozen=True)
class Span:
    """The far end of a copy that has no tensor map. It reads and writes as a `Box` does."""

    memory: Memory
    offsets: Array

    @property
    def size(self) -> int:
        return len(leading(self.offsets)) * CHUNK_BYTES

    def read(self, access: WarpAccess) -> Array:
        return self.memory.read(self.offsets, CHUNK_BYTES, access)

    load = read

    def write(self, data: Array, access: WarpAccess) -> None:
        self.memory.write(self.offsets, data, access)


@dataclass(slots=True)
class Box:
    """The part of a tensor that one TMA instruction moves, in pieces of 16 shared bytes."""

    pieces: Pieces
    name: str
    allocation: Allocation
    offsets: Array  # [..., piece], in the allocation
    inside: Array | None  # see `Pieces.bytes_inside`
    map_address: int
    flipped: Array | None = None  # the pieces whose halves change places
    is_strip: bool = False  # it is four rows of a taller tile, and so may start within the period

    @classmethod
    def at(cls, warp: Warp, map_address: int, corner: list[int], site: Site) -> "Box":
        pieces = _read_map(warp, map_address, site)
        map = pieces.map
        if len(corner) != len(map.sizes):
            raise Trap(
                "tma", f"the copy has {len(corner)} coordinates, but its map {len(map.sizes)} axes."
            )
        start = map.bytes_of(corner[0])
        if map.bytes_of(8 * corner[0]) % (8 * CHUNK_BYTES):
            raise Trap(
                "misaligned",
                f"the box starts at column {corner[0]}, which is byte {start} of a row, and TMA "
                f"needs a multiple of {CHUNK_BYTES}.",
                "Start the box on an aligned column, and skip the rest in shared memory.",
            )
        allocation = find_allocation(warp, map.address)
        rows = sum(index * stride for index, stride in zip(corner[1:], map.strides, strict=True))
        offsets = pieces.offsets + _wrapped(map.address - allocation.address + rows + start)
        name = warp.machine.tensor_maps.get(map_address, allocation.windows[0].name)
        return cls(pieces, name, allocation, offsets, pieces.bytes_inside(corner), map_address)

    @classmethod
    def of_rows(cls, rows: list["Box"]) -> "Box":
        """What `gather4` and `scatter4` move: boxes of one row, each under the last."""
        first = rows[0]
        if first.map.box[1] != 1:
            raise Trap(
                "tma",
                f"this copy moves four rows, but the box of {first.name} has {first.map.box[1]}.",
                "Give the map a box of one row.",
            )
        offsets = np.concatenate(np.broadcast_arrays(*(row.offsets for row in rows)), axis=-1)
        inside = np.hstack([row._bytes_inside() for row in rows])
        return replace(first, offsets=offsets, inside=inside, is_strip=True)

    @property
    def map(self) -> TmaMap:
        return self.pieces.map

    def spread(self, warp: Warp, corner: list[Array]) -> None:
        """Give each follower its own box, if that hangs over the edges as this one does."""
        map, shifts = self.map, np.zeros(1, np.int64)
        for axis, starts in enumerate(corner):
            if starts.ndim == 1:
                continue
            box, size = map.box[axis], map.sizes[axis]
            warp.agree(np.clip(starts, -box, 0))
            warp.agree(np.clip(starts + box - size, 0, box))
            steps = starts - starts[0]
            if axis == 0:
                warp.agree(steps * map.bytes_of(8) % (8 * CHUNK_BYTES))
            shifts = shifts + (
                steps * map.strides[axis - 1] if axis else steps * map.bytes_of(8) // 8
            )
        if shifts.ndim > 1:
            self.offsets = self.offsets + shifts

    @property
    def count(self) -> int:
        count: int = self.offsets.shape[-1]
        return count

    @property
    def size(self) -> int:
        """What the copy credits to a barrier: the whole box, without any padding."""
        return self.count * self.pieces.size

    def place(self, warp: Warp, start: int, site: Site) -> tuple[Tile, Array]:
        """Lay the box in shared memory, and return the offset of each piece there."""
        width, atom_bytes, pitch = self.map.swizzle, self.map.atom_bytes, self.pieces.pitch
        period = swizzle_period(width) * CHUNK_BYTES // atom_bytes
        if start % LINE_BYTES:
            raise Trap(
                "misaligned",
                f"this {site.name} uses {warp.cta.shared.describe(start)}, whose address is "
                f"{start % LINE_BYTES} past a multiple of {LINE_BYTES}, and TMA needs it on one.",
                f"Align the tile to {period} bytes.",
            )
        offsets = shared_offsets(self.pieces, start, self.count)
        if "flip" in self.map.atom:
            self.flipped = offsets // LINE_BYTES % 2 == 1
        size = self.count // self.pieces.per_row * pitch
        period = min(period, size) if self.is_strip else period
        tile = Tile(start, size, pitch, width, atom_bytes, period, self.name, site)
        warp.machine.checks.place_tile(warp.cta.shared, tile)
        return tile, offsets

    def load(self, access: WarpAccess) -> Array:
        """The pieces as they land in shared memory."""
        data = self.read(access)
        if "tf32" in self.map.element and not access.masks_of:
            words = data.view(np.uint32)
            is_fill = np.arange(0, CHUNK_BYTES, 4) >= self._bytes_inside()[:, None]
            data = np.where(is_fill, words, _to_tf32(words)).view(np.uint8)
        if self.flipped is not None:
            data = np.where(self.flipped[:, None], np.roll(data, CHUNK_BYTES // 2, axis=-1), data)
        return data

    def read(self, access: WarpAccess) -> Array:
        """The pieces [..., piece, 16], with the map's fill for whatever is outside the tensor."""
        size, unit = self.pieces.size, self.pieces.unit
        if self.inside is None and size == CHUNK_BYTES:
            return self.allocation.read(self.offsets, size, access)
        data = np.zeros((*self.offsets.shape, CHUNK_BYTES), np.uint8)
        if self.map.nan_fill and not access.masks_of:
            data.view(np.uint16)[...] = _NAN_FILL
        data[..., size:] = 0 if access.masks_of else GARBAGE
        whole, piece, byte = self._whole_and_cut()
        if whole.any():
            data[..., whole, :size] = self.allocation.read(self.offsets[..., whole], size, access)
        if len(piece):
            units = self.allocation.read(self.offsets[..., piece] + byte, unit, access)
            data[..., piece[:, None], byte[:, None] + np.arange(unit)] = units
        return data

    def write(self, data: Array, access: WarpAccess) -> None:
        for offsets, part in self.parts(data):
            self.allocation.write(offsets, part, access)
            if part.shape[-1] < self.pieces.size and not self.map.is_padded:
                self._report_overrun(access)

    def parts(self, data: Array) -> Iterator[tuple[Array, Array]]:
        """Where a store puts its bytes: in whole pieces, and in units where a row ends."""
        size, unit = self.pieces.size, self.pieces.unit
        if self.inside is None and size == CHUNK_BYTES:
            yield self.offsets, data
            return
        if self.map.is_padded:  # a store takes FP6 values from a byte each, and packs them
            data = pack_chunks(data, ELEMENT_BITS[self.map.element])
        whole, piece, byte = self._whole_and_cut()
        if whole.any():
            yield self.offsets[..., whole], data[..., whole, :size]
        if len(piece):
            units = data[..., piece[:, None], byte[:, None] + np.arange(unit)]
            yield self.offsets[..., piece] + byte, units

    def check_direction(self, *, stores: bool) -> None:
        element, atom = self.map.element, self.map.atom
        if stores:
            is_legal = element != "b4x16_p64" and "flip" not in atom
        else:
            is_legal = (element, atom) != ("b6x16_p32", "64B")
        if not is_legal:
            raise Trap(
                "tma",
                f"{self.name} has elements of .{element} and atoms of {atom}, which TMA can only "
                f"{'load' if stores else 'store'}.",
            )

    def _bytes_inside(self) -> Array:
        return np.full(self.count, self.pieces.size) if self.inside is None else self.inside

    def _whole_and_cut(self) -> tuple[Array, Array, Array]:
        """Which pieces move whole, and the units of the others, as (piece, byte in it)."""
        inside = self._bytes_inside()
        whole = (inside == self.pieces.size) & (self.pieces.size.bit_count() == 1)
        cut = np.flatnonzero(inside * ~whole)
        starts = np.arange(0, CHUNK_BYTES, self.pieces.unit)
        piece, unit = np.nonzero(starts < inside[cut, None])
        return whole, cut[piece], starts[unit]

    def _report_overrun(self, access: WarpAccess) -> None:
        bits = ELEMENT_BITS[self.map.element]
        columns, per_piece = self.map.sizes[0], 8 * CHUNK_BYTES // bits
        last = columns // per_piece * per_piece + per_piece - 1
        access.warp.machine.findings.add(
            "out-of-bounds",
            "error",
            access.site.where,
            f"TMA clips a store in units of {CHUNK_BYTES} bytes. With {columns} columns of "
            f"{bits / 8:g} bytes in {self.name}, a GPU also writes columns {columns} to "
            f"{last}, outside the view.",
            fix="Make the rows a multiple of 16 bytes, or store the last columns from threads.",
        )


def _wrapped(offset: int) -> int:
    """Only a box far outside its tensor gets so far, and none of its pieces is touched."""
    return (offset + 2**62) % 2**63 - 2**62


def span_offsets(start: int, size: int, site: Site) -> Array:
    """The pieces of a copy that has no tensor map."""
    if start % CHUNK_BYTES or size % CHUNK_BYTES or not 0 <= size < 1 << 24:
        raise Trap(
            "misaligned",
            f"this {site.name} moves {size} bytes at an address that is {start % CHUNK_BYTES} mod "
            f"{CHUNK_BYTES}, but the size and both addresses must be multiples of {CHUNK_BYTES}, "
            "and the size must fit shared memory.",
        )
    return np.arange(start, start + size, CHUNK_BYTES)


def agreed_map_address(warp: Warp, addresses: Array) -> int:
    """The leader's. A follower may have a map of its own in global memory, with the same bytes."""
    address: int = addresses.item(0)
    batch, allocation = warp.machine.batch, warp.machine.allocations.get(address >> REGION_BITS)
    if batch is None or allocation is None or address in warp.machine.tensor_maps:
        return int(warp.agree(addresses)[0])
    offsets = addresses - allocation.address + np.arange(0, TENSOR_MAP_BYTES, CHUNK_BYTES)
    warp.agree(addresses % _MAP_ALIGNMENT)
    if allocation.allows(leading(offsets), CHUNK_BYTES, writes=False).all():
        offsets = batch.admit(allocation, offsets, CHUNK_BYTES, writes=False)
        warp.agree(allocation.peek(offsets, CHUNK_BYTES), 2)
    return address


def _read_map(warp: Warp, address: int, site: Site) -> Pieces:
    fix = "Pass a TensorMap, to a parameter declared `const __grid_constant__`."
    try:
        allocation = find_allocation(warp, address)
    except Trap:
        raise Trap("tma", "the tensor map is not in parameter or global memory.", fix) from None
    offset = address - allocation.address
    is_known = address in warp.machine.tensor_maps
    if address % _MAP_ALIGNMENT or not (
        is_known or allocation.holds(np.array([offset]), TENSOR_MAP_BYTES)[0]
    ):
        raise Trap("tma", f"{address:#x} is not the 64-byte-aligned address of a tensor map.", fix)
    if allocation.footprint is not None:
        offsets = offset + np.arange(0, TENSOR_MAP_BYTES, CHUNK_BYTES)
        allocation.footprint.add(site, offsets, CHUNK_BYTES, writes=False)
    try:
        pieces = pieces_of(allocation.data[offset : offset + TENSOR_MAP_BYTES].tobytes())
        pieces.map.check_gpu(warp.machine.gpu)
    except TiletwinError as error:
        raise Trap("tma", f"the tensor map of this {site.name} cannot be used: {error}") from None
    return pieces
