"""Fragments: which thread holds which element of a matrix that lives in registers.

Every fragment is tiled from one pattern, the core matrix. It has 8 rows, and takes one register
from each of a warp's 32 lanes: lane `l` holds the `l % 4`-th quarter of row `l // 4`. ldmatrix
delivers that same pattern, which is why its results feed mma.sync with no shuffle.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tiletwin.reference.base.display import html_grid
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.occupancy import WARP_THREADS as WARP_THREADS

WARPGROUP_THREADS = 128
REGISTER_BITS = 32


@dataclass(frozen=True, eq=False)
class Fragment:
    """A matrix dealt out to threads. Value `v` of thread `t` is `matrix[row[t, v], column[t, v]]`.

    A thread's values are in register order, and from the low bits up within a register, so
    viewing its registers as the element type gives exactly this order.
    """

    row: Array
    column: Array

    def __post_init__(self) -> None:
        self.row.flags.writeable = self.column.flags.writeable = False  # fragments are cached

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The matrix's rows and columns."""
        return int(self.row.max()) + 1, int(self.column.max()) + 1

    @cached_property
    def thread(self) -> Array:
        """The thread that holds each element of the matrix."""
        return np.asarray(self._holder // self.row.shape[1])

    @cached_property
    def value(self) -> Array:
        """Which of its thread's values each element of the matrix is."""
        return np.asarray(self._holder % self.row.shape[1])

    def _repr_html_(self) -> str:
        title = f"A fragment of {self.shape}: the thread of each element, from the top left"
        return html_grid(title, self.thread[:16, :16])

    def to_registers(self, matrix: Array) -> Array:
        """Deal `matrix[..., rows, columns]` out as `[..., threads, values]`."""
        return _pick(matrix, self.shape, self._element, "matrix")

    def to_matrix(self, registers: Array) -> Array:
        """Collect `registers[..., threads, values]` into `[..., rows, columns]`."""
        return _pick(registers, self.row.shape, self._holder, "registers")

    @cached_property
    def _element(self) -> Array:
        element: Array = self.row * self.shape[1] + self.column
        return element

    @cached_property
    def _holder(self) -> Array:
        return np.argsort(self._element, axis=None).reshape(self.shape)


@cache
def ldmatrix_fragment(count: int = 4, trans: bool = False) -> Fragment:
    """The registers of `ldmatrix` and `stmatrix` with `.m8n8.x{count}.b16`.

    The matrix has 8·count rows of eight 16-bit elements, and lane `r` gives the address of row `r`.

    >>> ldmatrix_fragment(2).row[5].tolist(), ldmatrix_fragment(2).column[5].tolist()
    ([1, 1, 9, 9], [2, 3, 2, 3])
    """
    if count not in (1, 2, 4):
        raise InvalidValueError(f"count is {count!r}, but ldmatrix moves 1, 2 or 4 matrices.")
    core = tile_cores(down=1, across=1, per_lane=2)
    row, column = (core.column, core.row) if trans else (core.row, core.column)
    return Fragment(np.hstack([row + 8 * i for i in range(count)]), np.tile(column, count))


@cache
def mma_a_fragment(k: int = 16, element_bits: int = 16) -> Fragment:
    """The A operand [16, k] of `mma.sync.m16n8k{k}`. TF32 elements have 32 bits.

    >>> mma_a_fragment(8, 32).row[0].tolist(), mma_a_fragment(8, 32).column[0].tolist()
    ([0, 8, 0, 8], [0, 0, 4, 4])
    """
    return _operand(16, k, element_bits)


@cache
def mma_b_fragment(k: int = 16, element_bits: int = 16) -> Fragment:
    """The B operand of `mma.sync.m16n8k{k}`, as [8, k]: a row for each n."""
    return _operand(8, k, element_bits)


@cache
def mma_accumulator_fragment() -> Fragment:
    """The C and D operands [16, 8] of every `mma.sync.m16n8`, whatever their type."""
    return tile_cores(down=2, across=1, per_lane=2)


@cache
def wgmma_a_fragment(element_bits: int = 16) -> Fragment:
    """The A operand of `wgmma` in registers: 64 rows, 32 bytes deep."""
    return _stack_warps(mma_a_fragment(256 // max(element_bits, 1), element_bits))


@cache
def wgmma_accumulator_fragment(n: int) -> Fragment:
    """The accumulator [64, n] of `wgmma`: mma.sync's, repeated along N, with 16 rows a warp."""
    if n not in range(8, 257, 8):
        raise InvalidValueError(f"n is {n!r}, but wgmma needs a multiple of 8 from 8 to 256.")
    return _stack_warps(tile_cores(down=2, across=n // 8, per_lane=2))


def _operand(rows: int, k: int, element_bits: int) -> Fragment:
    if element_bits not in (4, 8, 16, 32) or k * element_bits not in (128, 256):
        raise InvalidValueError(
            f"k is {k!r} and element_bits is {element_bits!r}, but an operand is 16 or 32 bytes "
            "deep, in elements of 4, 8, 16 or 32 bits. Try k=16 with element_bits=16."
        )
    per_lane = REGISTER_BITS // element_bits
    return tile_cores(down=rows // 8, across=k // (4 * per_lane), per_lane=per_lane)


def tile_cores(*, down: int, across: int, per_lane: int) -> Fragment:
    """Tile core matrices, downwards first. A lane holds `per_lane` neighbours of each."""
    lane, value = np.indices((WARP_THREADS, down * across * per_lane))
    core, neighbour = np.divmod(value, per_lane)
    row = 8 * (core % down) + lane // 4
    column = per_lane * (4 * (core // down) + lane % 4) + neighbour
    return Fragment(row, column)


def _stack_warps(warp: Fragment) -> Fragment:
    warps = WARPGROUP_THREADS // WARP_THREADS
    row = np.vstack([warp.row + 16 * i for i in range(warps)])
    return Fragment(row, np.vstack([warp.column] * warps))


def _pick(x: Array, shape: tuple[int, ...], index: Array, what: str) -> Array:
    if x.shape[-2:] != shape:
        raise InvalidValueError(f"the shape of {what} is {x.shape}, but must end in {shape}.")
    picked: Array = x.reshape(*x.shape[:-2], index.size).take(index, axis=-1)
    return picked
