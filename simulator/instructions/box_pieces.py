"""How TMA cuts a box into pieces, each of which fills 16 bytes of shared memory."""

from functools import lru_cache

import numpy as np

from tiletwin.hw.program.tensor_map import ELEMENT_BITS, TmaMap
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, swizzle, swizzle_atoms


class Pieces:
    """The pieces of any box of one map, row by row. A padded piece is 16 values."""

    def __init__(self, map: TmaMap) -> None:
        if map.interleave:
            raise InvalidValueError("the simulator does not model interleaved layouts.")
        self.map = map
        self.size = map.bytes_of(16) if map.is_padded else CHUNK_BYTES  # in global memory
        # What a row's end may cut a piece into. Twelve bytes always travel as three words.
        self.unit = 4 if map.is_padded else max(ELEMENT_BITS[map.element] // 8, 1)
        self.per_row = map.bytes_of(map.box[0]) // self.size
        # A row that is narrower than its swizzle still takes the swizzle's width.
        self.pitch = max(self.per_row * CHUNK_BYTES, map.swizzle)
        # TMA ignores the element stride of the innermost axis.
        outer = zip(map.box[1:], map.element_strides[1:], strict=True)
        counts = [self.per_row, *(cdiv(n, step) for n, step in outer)]
        steps = np.array([self.size, *map.element_strides[1:]])
        # [axis, piece] from the box's corner: in bytes on axis 0, and in elements on the others.
        self.places: Array = (
            np.indices(counts[::-1]).reshape(len(counts), -1)[::-1] * steps[:, None]
        )
        self.offsets: Array = np.array([1, *map.strides]) @ self.places

    def bytes_inside(self, corner: list[int]) -> Array | None:
        """How many of each piece's bytes are inside the tensor, or None if the whole box is."""
        map = self.map
        axes = zip(corner, map.box, map.sizes, strict=True)
        if all(0 <= start <= size - box for start, box, size in axes):
            return None
        column = self.places[0] + map.bytes_of(corner[0])
        inside: Array = np.minimum(map.bytes_of(map.sizes[0]) - column, self.size)
        outside = (column < 0) | (inside < 0)
        for axis in range(1, len(corner)):
            index = self.places[axis] + corner[axis]
            outside |= (index < 0) | (index >= map.sizes[axis])
        inside[outside] = 0
        return inside


@lru_cache(maxsize=64)
def pieces_of(map_bytes: bytes) -> Pieces:
    return Pieces(TmaMap.decode(map_bytes))


@lru_cache(maxsize=256)
def shared_offsets(pieces: Pieces, start: int, count: int) -> Array:
    """Where the first `count` pieces of a tile at `start` lie in shared memory."""
    row, piece = np.divmod(np.arange(count), pieces.per_row)
    plain: Array = start + row * pieces.pitch + piece * CHUNK_BYTES
    map = pieces.map
    if map.atom_bytes == CHUNK_BYTES:
        return swizzle(plain, map.swizzle)
    return swizzle_atoms(plain, map.atom_bytes)
