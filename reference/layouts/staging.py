"""How a warp's accumulators pass through shared memory on their way out.

A warp holds strips of 16 accumulator rows. It stages a strip a chunk of columns at a time, in a
slot of its own, so the warps never wait for each other.
"""

from dataclasses import dataclass

from tiletwin.reference.base.element_types import DType

STRIP_ROWS = 16
SLOT_BYTES = 2048


@dataclass(frozen=True, kw_only=True)
class Staging:
    """The chunks of a strip that is `columns` accumulators wide."""

    columns: int
    out_type: DType
    swapped: bool = False  # accumulator rows are output columns
    gated: bool = False  # SwiGLU makes one output of two accumulators along N

    @property
    def box(self) -> tuple[int, int]:
        """The (rows, columns) of the output that one chunk covers."""
        size, halving = self.out_type.itemsize, 2 if self.gated else 1
        across = STRIP_ROWS // halving if self.swapped else STRIP_ROWS
        along = self.columns if self.swapped else self.columns // halving
        length = max(
            length
            for length in (8, 16, 32, 64)
            if along % length == 0 and across * length * size <= SLOT_BYTES
        )
        return (length, across) if self.swapped else (across, length)

    @property
    def has_whole_vectors(self) -> bool:
        """A row of a box leaves 16 bytes at a time, and a narrow row of FP8 has only 8."""
        return self.box[1] * self.out_type.itemsize >= 16

    @property
    def in_matrices(self) -> bool:
        """Whether stmatrix can write a box, which takes 16-bit squares of 16 × 16."""
        return self.out_type.itemsize == 2 and all(side % 16 == 0 for side in self.box)

    @property
    def swizzle(self) -> int:
        """Swizzling at the width of a row puts the eight rows of a store in different banks."""
        row_bytes = self.box[1] * self.out_type.itemsize
        return row_bytes if row_bytes >= 32 else 0
