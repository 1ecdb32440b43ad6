"""A tensor map as TMA reads it: 128 bytes of memory. NVIDIA's layout is secret, so this is ours.

Axes are in the PTX's order, innermost first, which is the reverse of numpy's.
"""

import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tiletwin.hw.program.tensor_map import MAX_RANK, TENSOR_MAP_BYTES, check_tensor_map
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.ptx.syntax import TYPE_BITS

# In the order of `tensormap.replace`'s codes. The padded FP4 type counts sizes in values.
FP4_PADDED = "b4x16_p64"
ELEMENT_TYPES = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "tf32", "tf32"),
    *("b4x16", FP4_PADDED, "b6x16_p32"),
)

_LAYOUT = struct.Struct(f"<Q{MAX_RANK}Q{MAX_RANK - 1}Q{MAX_RANK}HBBB")


@dataclass(frozen=True, kw_only=True)
class TmaMap:
    """`sizes` and `box` always have five entries and `strides` four, of which `rank` matter.

    Any 128 bytes decode, so that a kernel can build a map field by field. `check` is for use.
    """

    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, from the second axis on
    box: tuple[int, ...]
    rank: int
    element: str  # one of ELEMENT_TYPES
    swizzle: int  # in bytes

    def encode(self) -> bytes:
        codes = self.rank, ELEMENT_TYPES.index(self.element), self.swizzle
        packed = _LAYOUT.pack(self.address, *self.sizes, *self.strides, *self.box, *codes)
        return packed.ljust(TENSOR_MAP_BYTES, b"\0")

    @staticmethod
    @lru_cache(maxsize=64)
    def decode(data: bytes) -> "TmaMap":
        address, *lists, rank, element, swizzle = _LAYOUT.unpack_from(data)
        return TmaMap(
            address=address,
            sizes=tuple(lists[:MAX_RANK]),
            strides=tuple(lists[MAX_RANK:-MAX_RANK]),
            box=tuple(lists[-MAX_RANK:]),
            rank=rank,
            element=ELEMENT_TYPES[element % len(ELEMENT_TYPES)],
            swizzle=swizzle,
        )

    @property
    def is_padded(self) -> bool:
        return self.element == FP4_PADDED

    @property
    def itemsize(self) -> int:
        return TYPE_BITS.get(self.element, 8) // 8

    @property
    def piece_bytes(self) -> int:
        """The global bytes behind each 16 bytes of shared memory."""
        return CHUNK_BYTES // 2 if self.is_padded else CHUNK_BYTES

    def inner_bytes(self, elements: int) -> int:
        return elements // 2 if self.is_padded else elements * self.itemsize

    @cached_property
    def piece_places(self) -> Array:
        """Where each piece [axis, piece] of the box is: in bytes on axis 0, and then in rows.

        A map that the driver would not have encoded is refused.
        """
        self._check()
        counts = [self.inner_bytes(self.box[0]) // self.piece_bytes, *self.box[1 : self.rank]]
        places: Array = np.indices(counts[::-1]).reshape(self.rank, -1)[::-1].copy()
        places[0] *= self.piece_bytes
        return places

    @cached_property
    def piece_offsets(self) -> Array:
        """Each piece's distance from the box's corner in global memory."""
        offsets: Array = np.array([1, *self.strides[: self.rank - 1]]) @ self.piece_places
        return offsets

    def bytes_inside(self, corner: list[int]) -> Array | None:
        """How many of each piece's bytes are inside the tensor, or None if the whole box is."""
        axes = zip(corner, self.box, self.sizes, strict=False)
        if all(0 <= start <= size - box for start, box, size in axes):
            return None
        column = self.piece_places[0] + self.inner_bytes(corner[0])
        inside: Array = np.minimum(self.inner_bytes(self.sizes[0]) - column, self.piece_bytes)
        outside = (column < 0) | (inside < 0)
        for axis in range(1, self.rank):
            index = self.piece_places[axis] + corner[axis]
            outside |= (index < 0) | (index >= self.sizes[axis])
        inside[outside] = 0
        return inside

    def _check(self) -> None:
        def in_numpy_order(sizes: tuple[int, ...]) -> list[int]:
            inner = self.inner_bytes(sizes[0]) // self.itemsize
            return [*sizes[1 : self.rank][::-1], inner] if 1 <= self.rank <= MAX_RANK else []

        check_tensor_map(
            np.dtype(f"u{self.itemsize}"),
            in_numpy_order(self.sizes),
            [*self.strides[: self.rank - 1][::-1], self.itemsize],
            self.address % CHUNK_BYTES,
            in_numpy_order(self.box),
            self.swizzle,
            self.is_padded,
        )
