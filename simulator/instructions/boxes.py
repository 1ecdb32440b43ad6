"""The two ends of a bulk copy: a span of bytes, or a box of a tensor and its swizzled tile."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tiletwin.hw.program.tensor_map import TENSOR_MAP_BYTES
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES, swizzle, swizzle_period
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.machine.addressing import find_allocation
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import GARBAGE
from tiletwin.simulator.machine.regions import REGION_BITS
from tiletwin.simulator.machine.shared_memory import Tile
from tiletwin.simulator.machine.tensor_map import TmaMap
from tiletwin.simulator.machine.warp import Warp, WarpAccess

_MAP_ALIGNMENT = 64


@dataclass(slots=True)
class Box:
    """The part of a tensor that one TMA instruction moves, in pieces of 16 shared bytes."""

    map: TmaMap
    name: str
    allocation: Allocation
    offsets: Array  # [..., piece], in the allocation
    inside: Array | None  # see `TmaMap.bytes_inside`

    @classmethod
    def at(cls, warp: Warp, map_address: int, corner: list[int], site: Site) -> "Box":
        map = _read_map(warp, map_address, site)
        if len(corner) != map.rank:
            raise Trap(
                "tma", f"the copy has {len(corner)} coordinates, but its map {map.rank} axes."
            )
        start = map.inner_bytes(corner[0])
        if start % CHUNK_BYTES:
            raise Trap(
                "misaligned",
                f"the box starts at column {corner[0]}, which is byte {start} of a row, and TMA "
                f"needs a multiple of {CHUNK_BYTES}.",
                "Start the box on an aligned column, and skip the rest in shared memory.",
            )
        allocation = find_allocation(warp, map.address)
        rows = sum(index * stride for index, stride in zip(corner[1:], map.strides, strict=False))
        offsets = map.piece_offsets + _wrapped(map.address - allocation.address + rows + start)
        name = warp.machine.tensor_maps.get(map_address, allocation.windows[0].name)
        return cls(map, name, allocation, offsets, map.bytes_inside(corner))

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
                warp.agree(steps % (CHUNK_BYTES * 2 // map.inner_bytes(2)))
            shifts = shifts + (
                steps * map.strides[axis - 1] if axis else steps * map.inner_bytes(2) // 2
            )
        if shifts.ndim > 1:
            self.offsets = self.offsets + shifts

    @property
    def pieces(self) -> int:
        count: int = self.offsets.shape[-1]
        return count

    @property
    def size(self) -> int:
        """What the copy credits to a barrier: the whole box, without any padding."""
        return self.pieces * self.map.piece_bytes

    def tile(self, warp: Warp, start: int, site: Site) -> Tile:
        """The box's place in shared memory."""
        width, period = self.map.swizzle, swizzle_period(self.map.swizzle)
        if start % LINE_BYTES:
            raise Trap(
                "misaligned",
                f"this {site.name} uses {warp.cta.shared.describe(start)}, whose address is "
                f"{start % LINE_BYTES} past a multiple of {LINE_BYTES}, and TMA needs it on one.",
                f"Align the tile to {period} bytes.",
            )
        if start % period:
            warp.machine.findings.add(
                "layout",
                "warning",  # a reader that also swizzles the whole address gets it right
                site.where,
                f"the tile at {warp.cta.shared.describe(start)} has a {width}-byte swizzle, but "
                f"its address is {start % period} mod {period}. TMA swizzles the address, so code "
                "that swizzles the offset in the tile gets the wrong elements.",
                fix=f"Align the tile to {period} bytes.",
            )
        row_bytes = self.map.inner_bytes(self.map.box[0]) * CHUNK_BYTES // self.map.piece_bytes
        return Tile(start, self.pieces * CHUNK_BYTES, row_bytes, width, self.name, site)

    def read(self, access: WarpAccess) -> Array:
        """The pieces [..., piece, 16], with zeros for whatever is outside the tensor."""
        size = self.map.piece_bytes
        if self.inside is None and size == CHUNK_BYTES:
            return self.allocation.read(self.offsets, size, access)
        whole = self._bytes_inside() == size
        data = np.zeros((*self.offsets.shape, CHUNK_BYTES), np.uint8)
        data[..., size:] = GARBAGE
        if whole.any():
            data[..., whole, :size] = self.allocation.read(self.offsets[..., whole], size, access)
        piece, byte = self._ragged_elements()
        if len(piece):
            itemsize = self.map.itemsize
            elements = self.allocation.read(self.offsets[..., piece] + byte, itemsize, access)
            data[..., piece[:, None], byte[:, None] + np.arange(itemsize)] = elements
        return data

    def write(self, data: Array, access: WarpAccess) -> None:
        size = self.map.piece_bytes
        if self.inside is None:
            self.allocation.write(self.offsets, data[..., :size], access)
            return
        whole = self.inside == size
        if whole.any():
            self.allocation.write(self.offsets[..., whole], data[..., whole, :size], access)
        piece, byte = self._ragged_elements()
        if len(piece):
            elements = data[..., piece[:, None], byte[:, None] + np.arange(self.map.itemsize)]
            self.allocation.write(self.offsets[..., piece] + byte, elements, access)
            self._report_overrun(access)

    def _bytes_inside(self) -> Array:
        whole_box = np.full(self.pieces, self.map.piece_bytes)
        return whole_box if self.inside is None else self.inside

    def _ragged_elements(self) -> tuple[Array, Array]:
        """The elements of pieces that the end of a row cuts short, as (piece, byte in it)."""
        inside = self._bytes_inside()
        cut = np.flatnonzero(inside % self.map.piece_bytes)
        starts = np.arange(0, CHUNK_BYTES, self.map.itemsize)
        piece, element = np.nonzero(starts < inside[cut, None])
        return cut[piece], starts[element]

    def _report_overrun(self, access: WarpAccess) -> None:
        columns, per_piece = self.map.sizes[0], CHUNK_BYTES // self.map.itemsize
        last = columns // per_piece * per_piece + per_piece - 1
        access.warp.machine.findings.add(
            "out-of-bounds",
            "error",
            access.site.where,
            f"TMA clips a store in units of {CHUNK_BYTES} bytes. With {columns} columns of "
            f"{self.map.itemsize} bytes in {self.name}, a GPU also writes columns {columns} to "
            f"{last}, outside the view.",
            fix="Make the rows a multiple of 16 bytes, or store the last columns from threads.",
        )


def _wrapped(offset: int) -> int:
    """Only a box far outside its tensor gets so far, and none of its pieces is touched."""
    return (offset + 2**62) % 2**63 - 2**62


@lru_cache(maxsize=256)
def tile_offsets(tile: Tile) -> Array:
    """Where each piece of a box lies in shared memory."""
    return swizzle(np.arange(tile.start, tile.start + tile.size, CHUNK_BYTES), tile.swizzle)


def span_offsets(start: int, size: int, site: Site) -> Array:
    """The pieces of a copy that has no tensor map."""
    if start % CHUNK_BYTES or size % CHUNK_BYTES or not 0 < size < 1 << 24:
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


def _read_map(warp: Warp, address: int, site: Site) -> TmaMap:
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
    map = TmaMap.decode(allocation.data[offset : offset + TENSOR_MAP_BYTES].tobytes())
    if map.element in ("b4x16", "b6x16_p32"):
        raise Trap("tma", f"the simulator does not model tensor maps of type .{map.element}.")
    try:
        _ = map.piece_places
    except TiletwinError as error:
        raise Trap("tma", f"the tensor map of this {site.name} is not valid: {error}") from None
    return map
