"""The innermost step of a CPU matmul: a protocol, and a numpy model of each kind of kernel.

Floats take one fused multiply-add for each k, in order, starting from what C holds. So a tile of K
may end anywhere without changing a bit. Integer sums wrap at 32 bits, and have no order to keep.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.ieee import fma
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.cpu.config import BYTE_TYPES, INT32, InnerKernelID


@runtime_checkable
class InnerMatmulKernel(Protocol):
    """What `TiledMatmul` asks of a microkernel. Any object with these two members will do."""

    @property
    def kernel_id(self) -> InnerKernelID:
        """Says how the kernel wants B to be packed."""

    def inner_matmul(self, c: Array, a: Array, b_tile: Array, *, accumulate: bool) -> None:
        """Store a[rows, depth] times a packed tile of B in c[rows, width].

        `c` is float32 or int32, and ends at the matrix's edge even if the tile has more columns.
        With `accumulate`, the sums start from `c`. Without it they start from zero.
        """


class _PanelKernel:
    """The part that the models share: load a block of C, update it, and store it."""

    kernel_id: ClassVar[InnerKernelID]

    def inner_matmul(self, c: Array, a: Array, b_tile: Array, *, accumulate: bool) -> None:
        if self.kernel_id.interleave > 1 and a.dtype not in BYTE_TYPES:
            raise InvalidTypeError(
                f"a is {a.dtype.name}, but the {self.kernel_id.name} kernel multiplies 8-bit "
                "integers. Use the DEFAULT kernel."
            )
        (rows, cols), (panels, _, group) = c.shape, b_tile.shape
        # A CPU takes the panels in turn. They share no sum, so numpy can take them all at once.
        totals = np.zeros((rows, panels * group // self.kernel_id.interleave), c.dtype)
        if accumulate:
            totals[:, :cols] = c
        totals = totals.reshape(rows, panels, -1)
        totals = self.update(totals, a.astype(c.dtype), b_tile.astype(c.dtype))
        c[...] = totals.reshape(rows, -1)[:, :cols]

    def update(self, totals: Array, a: Array, b_tile: Array) -> Array:
        """Return totals[row, panel, column] with the whole depth of the tile added."""
        raise NotImplementedError


@dataclass(frozen=True)
class DefaultKernel(_PanelKernel):
    """For each k, broadcast one value from each row of A, and multiply it by a row of the panel."""

    kernel_id = InnerKernelID.DEFAULT

    def update(self, totals: Array, a: Array, b_tile: Array) -> Array:
        for k in range(a.shape[1]):
            totals = _multiply_add(a[:, k, None, None], b_tile[:, k], totals)
        return totals


@dataclass(frozen=True)
class NeonKernel(_PanelKernel):
    """Load four steps of A as one vector, since NEON can multiply by any one lane of it."""

    kernel_id = InnerKernelID.NEON

    def update(self, totals: Array, a: Array, b_tile: Array) -> Array:
        for k in range(0, a.shape[1], 4):
            vectors = a[:, k : k + 4]
            for lane in range(vectors.shape[1]):
                totals = _multiply_add(vectors[:, lane, None, None], b_tile[:, k + lane], totals)
        return totals


@dataclass(frozen=True)
class VnniKernel(_PanelKernel):
    """Add four byte products to each int32 lane at once, as `vpdpbusd` and `sdot` do.

    `saturated_vnni` models the shortcut of a CPU without VNNI, which adds pairs of products in
    int16 first. Those saturate unless A stays within 0 to 127, so a larger A is refused.
    """

    saturated_vnni: bool = False
    kernel_id = InnerKernelID.VNNI

    def update(self, totals: Array, a: Array, b_tile: Array) -> Array:
        if self.saturated_vnni and (a.min() < 0 or a.max() > 127):
            raise InvalidValueError(
                f"a holds values from {a.min()} to {a.max()}, but saturated_vnni needs 0 to 127. "
                "Leave saturated_vnni off."
            )
        (rows, panels, width), groups = totals.shape, b_tile.shape[1]
        a_quads = _padded(a, rows, 4 * groups).reshape(rows, groups, 1, 1, 4)
        b_quads = b_tile.reshape(panels, groups, width, 4)
        for group in range(groups):
            totals = totals + (a_quads[:, group] * b_quads[:, group]).sum(axis=-1, dtype=INT32)
        return totals


@dataclass(frozen=True)
class I8mmKernel(_PanelKernel):
    """Multiply a 2 × 8 block of A by an 8 × 2 block of B into each vector, as `smmla` does."""

    kernel_id = InnerKernelID.I8MM

    @staticmethod
    def pack_a(a: Array) -> Array:
        """Cut A into [row pair, group of K, 2, 8], so that each block is one 16-byte load."""
        pairs, groups = cdiv(a.shape[0], 2), cdiv(a.shape[1], 8)
        blocks = _padded(a, 2 * pairs, 8 * groups).reshape(pairs, 2, groups, 8)
        return np.ascontiguousarray(blocks.transpose(0, 2, 1, 3))

    def update(self, totals: Array, a: Array, b_tile: Array) -> Array:
        (rows, panels, width), groups = totals.shape, b_tile.shape[1]
        a_blocks, b_columns = self.pack_a(a), b_tile.reshape(panels, groups, width, 8)
        for group in range(groups):
            blocks = np.einsum("qik,pnk->qipn", a_blocks[:, group], b_columns[:, group])
            totals = totals + blocks.reshape(round_up(rows, 2), panels, width)[:rows]
        return totals


MODELS: dict[InnerKernelID, InnerMatmulKernel] = {
    model.kernel_id: model for model in (DefaultKernel(), VnniKernel(), NeonKernel(), I8mmKernel())
}


def _multiply_add(a: Array, b: Array, totals: Array) -> Array:
    return totals + a * b if totals.dtype == INT32 else fma(a, b, totals)


def _padded(a: Array, rows: int, cols: int) -> Array:
    return np.pad(a, [(0, rows - a.shape[0]), (0, cols - a.shape[1])])
