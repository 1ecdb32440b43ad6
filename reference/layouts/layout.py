"""Layouts: a shape and a stride that map coordinates to places in memory.

Each axis is a mode. A mode may be a tuple of smaller modes, the first of which varies fastest, so
one coordinate can walk within a block and then from block to block.
"""

import math
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tiletwin.reference.base.display import html_grid
from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.swizzle import swizzle, swizzle_period

Mode: TypeAlias = int | tuple["Mode", ...]


@dataclass(frozen=True)
class Layout:
    """Where each element of a tile lives. Strides count elements, and addresses count bytes.

    Here 2×2 blocks lie side by side:

    >>> Layout((2, (2, 2)), (2, (1, 4))).addresses()
    array([[0, 1, 4, 5],
           [2, 3, 6, 7]])
    """

    shape: tuple[Mode, ...]
    stride: tuple[Mode, ...]
    itemsize: int = 1
    swizzle: int = 0  # in bytes; it acts last, on the whole address

    def __post_init__(self) -> None:
        swizzle_period(self.swizzle)
        check_itemsize(self.itemsize)
        if not (isinstance(self.shape, tuple) and _congruent(self.shape, self.stride)):
            raise InvalidValueError(
                f"shape is {self.shape!r} and stride is {self.stride!r}, but they must be tuples "
                "nested alike, of sizes from 1 and strides from 0, such as (8, 64) and (64, 1)."
            )

    @classmethod
    def row_major(cls, *sizes: int, itemsize: int = 1, swizzle: int = 0) -> Self:
        """The dense layout whose last axis is contiguous. Its `.T` is column-major."""
        stride = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        return cls(sizes, stride, itemsize, swizzle)

    @property
    def T(self) -> Self:
        """The same memory with the axes reversed."""
        return replace(self, shape=self.shape[::-1], stride=self.stride[::-1])

    @property
    def sizes(self) -> tuple[int, ...]:
        """The length of each axis, with its nesting multiplied out."""
        return tuple(math.prod(_leaves(mode)) for mode in self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the tile spans, gaps included. A swizzle needs its last row whole."""
        pairs = zip(_leaves(self.shape), _leaves(self.stride), strict=True)
        elements = 1 + sum((size - 1) * stride for size, stride in pairs)
        return round_up(elements * self.itemsize, self.swizzle or 1)

    def _repr_html_(self) -> str | None:
        if len(self.shape) != 2:
            return None  # Jupyter then shows the text
        corner = self.address(*np.ogrid[: min(self.sizes[0], 8), : min(self.sizes[1], 16)])
        return html_grid(f"{self}: byte addresses, from the top left", corner)

    def address(self, *coordinates: ArrayLike, start: int = 0) -> Array:
        """Locate elements, given an index or an array of them for each axis.

        >>> Layout.row_major(8, 64, itemsize=2, swizzle=128).address([0, 1, 2], 0)
        array([  0, 144, 288])
        """
        if len(coordinates) != len(self.shape):
            raise InvalidValueError(
                f"{len(coordinates)} coordinates were given, but {self} needs {len(self.shape)}."
            )
        index: Array = np.zeros((), np.int64)
        for axis, coordinate in enumerate(coordinates):
            rest = _checked_coordinate(coordinate, axis, self.sizes[axis])
            sizes, strides = _leaves(self.shape[axis]), _leaves(self.stride[axis])
            for size, stride in zip(sizes, strides, strict=True):
                rest, digit = np.divmod(rest, size)
                index = index + digit * stride
        return np.asarray(swizzle(start + index * self.itemsize, self.swizzle))

    def addresses(self, start: int = 0) -> Array:
        """Locate every element of a tile that begins at the shared address `start`."""
        return self.address(*np.indices(self.sizes, sparse=True), start=start)

    def to_bytes(self, tile: Array, start: int = 0) -> Array:
        """Return the memory from `start` on, once it holds `tile`. Gaps are zero."""
        if tile.shape != self.sizes or tile.itemsize != self.itemsize:
            raise InvalidValueError(
                f"the tile is {tile.dtype} of shape {tile.shape}, but the layout holds "
                f"{self.itemsize}-byte elements in shape {self.sizes}."
            )
        memory = np.zeros(self.nbytes, np.uint8)
        memory.view(tile.dtype)[self._elements(start)] = tile
        return memory

    def from_bytes(self, memory: Array, dtype: DType, start: int = 0) -> Array:
        """Read the tile back out of the uint8 memory from `start` on."""
        if memory.nbytes < self.nbytes or np.dtype(dtype).itemsize != self.itemsize:
            raise InvalidValueError(
                f"{memory.nbytes} bytes of {np.dtype(dtype)} were given, but the layout spans "
                f"{self.nbytes} bytes of {self.itemsize}-byte elements."
            )
        tile: Array = memory[: self.nbytes].view(dtype)[self._elements(start)]
        return tile

    def __str__(self) -> str:
        text = f"{self.shape}:{self.stride}".replace(" ", "")
        return f"{text} with a {self.swizzle}-byte swizzle" if self.swizzle else text

    def _elements(self, start: int) -> Array:
        alignment = self.swizzle or self.itemsize
        if start % alignment:
            raise InvalidValueError(f"start is {start}, but must be a multiple of {alignment}.")
        return np.asarray((self.addresses(start) - start) // self.itemsize)


def check_itemsize(itemsize: int) -> None:
    if itemsize not in (1, 2, 4, 8, 16):
        raise InvalidValueError(f"itemsize is {itemsize!r}, but must be 1, 2, 4, 8 or 16.")


def _leaves(mode: Mode) -> list[int]:
    if isinstance(mode, tuple):
        return [leaf for part in mode for leaf in _leaves(part)]
    return [mode]


def _congruent(shape: Mode, stride: Mode) -> bool:
    if isinstance(shape, tuple) and isinstance(stride, tuple):
        return len(shape) == len(stride) and all(map(_congruent, shape, stride))
    integer = int | np.integer
    return isinstance(shape, integer) and isinstance(stride, integer) and shape > 0 and stride >= 0


def _checked_coordinate(coordinate: ArrayLike, axis: int, size: int) -> Array:
    given = np.asarray(coordinate)
    if given.dtype.kind not in "iu" or ((given < 0) | (given >= size)).any():
        raise InvalidValueError(
            f"the coordinate on axis {axis} is {given}, but must be whole, 0 to {size - 1}."
        )
    return given.astype(np.int64)
