"""The 128×4 tiled layout in which Blackwell's tensor cores want MX and NVFP4 scales.

A tile holds the scales of 128 rows and 4 blocks in 512 bytes. It is stored as 32 lines of 16 bytes:
line r holds rows r, r + 32, r + 64 and r + 96, since one lane of a warp serves those four rows.
"""

import math
from typing import TypeVar

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, dtype_of, like, takes_arrays, to_numpy
from tiletwin.reference.base.element_types import E4M3, E8M0, FLOAT32, Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.formats import UINT8

TILE_ROWS = 128
TILE_COLUMNS = 4
TILE_BYTES = TILE_ROWS * TILE_COLUMNS

_SCALE_TYPES = (UINT8, E8M0, E4M3)
_Index = TypeVar("_Index", int, Array)


def tiled_offset(row: _Index, column: _Index, columns: int) -> _Index:
    """Return where the scale at (row, column) of a matrix with `columns` columns is stored.

    >>> [tiled_offset(row, column, 5) for row, column in [(1, 0), (32, 0), (0, 4), (129, 4)]]
    [16, 4, 512, 1552]
    """
    tile = row // TILE_ROWS * cdiv(columns, TILE_COLUMNS) + column // TILE_COLUMNS
    line, quarter = row % 32, row % TILE_ROWS // 32
    offset: _Index = tile * TILE_BYTES + line * 16 + quarter * TILE_COLUMNS + column % TILE_COLUMNS
    return offset


def tiled_size(rows: int, columns: int) -> int:
    """Count the bytes of a matrix of scales once it is padded to whole tiles."""
    return cdiv(rows, TILE_ROWS) * cdiv(columns, TILE_COLUMNS) * TILE_BYTES


@takes_arrays
def tile_scales(scales: AnyArray) -> AnyArray:
    """Lay `scales[..., rows, columns]` out in tiles, as `[..., bytes]`.

    The padding is zero bytes: a stale byte there may be a NaN, which would reach real rows.

    >>> tile_scales(np.ones((130, 5), np.uint8)).shape
    (2048,)
    """
    if dtype_of(scales, "scales") == FLOAT32:
        raise InvalidTypeError(
            "scales are float32, but only MX and NVFP4 scales are tiled: uint8, float8_e8m0fnu or "
            "float8_e4m3fn. Blockwise FP8 takes its scales plain."
        )
    dtype = dtype_of(scales, "scales", _SCALE_TYPES)
    if scales.ndim < 2:
        raise InvalidValueError(
            f"scales have shape {tuple(scales.shape)}, but must be [..., rows, columns]. "
            "Add an axis."
        )
    *batch, rows, columns = scales.shape
    tiled = np.zeros((*batch, tiled_size(rows, columns)), UINT8)
    tiled[..., _offsets(rows, columns)] = to_numpy(scales).view(UINT8)
    return like(tiled.view(dtype), scales)


@takes_arrays
def untile_scales(tiled: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """Return the plain row-major scales of `shape`, `(..., rows, columns)`, from tiled bytes.

    Libraries give the tiled bytes various shapes, so only their number is checked.
    """
    dtype_of(tiled, "tiled", _SCALE_TYPES)
    if np.ndim(shape) != 1 or len(shape) < 2 or min(shape) < 0:
        raise InvalidValueError(
            f"shape is {shape!r}, but must be the plain scales' (..., rows, columns)."
        )
    *batch, rows, columns = shape
    expected = (*batch, tiled_size(rows, columns))
    if math.prod(tiled.shape) != math.prod(expected):
        raise InvalidValueError(
            f"tiled has {math.prod(tiled.shape)} bytes, but scales of shape {tuple(shape)} fill "
            f"{math.prod(expected)} once padded to 128×4 tiles. Check the shape."
        )
    return like(to_numpy(tiled).reshape(expected)[..., _offsets(rows, columns)], tiled)


def _offsets(rows: int, columns: int) -> Array:
    return tiled_offset(np.arange(rows)[:, None], np.arange(columns), columns)
