"""Operand tiles: how a block of A or B lies in shared memory, and how to describe it to wgmma."""

from dataclasses import replace

import numpy as np

from tiletwin.reference.base.arguments import check_name
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.descriptors import (
    INSTRUCTION_DEPTH_BYTES,
    MAJORS,
    Major,
    MatrixDescriptor,
)
from tiletwin.reference.layouts.layout import Layout, check_itemsize
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, widest_swizzle


def operand_tile(
    rows: int, depth: int, itemsize: int, major: Major = "k", swizzle: int | None = None
) -> Layout:
    """Lay out a tile [rows, depth], where rows count M or N and depth counts K.

    A swizzle spans at most 128 bytes, so the contiguous axis is cut into panels as wide as the
    swizzle (by default the widest that fits). Each panel is dense, and is one TMA box.

    >>> print(operand_tile(128, 128, 2))
    (128,(64,2)):(64,(1,8192)) with a 128-byte swizzle
    """
    check_name(major, "major", MAJORS)
    check_itemsize(itemsize)
    lines, length = (rows, depth) if major == "k" else (depth, rows)
    if swizzle is None:
        swizzle = widest_swizzle(length * itemsize)
    width = max(swizzle, CHUNK_BYTES) // itemsize
    if length % width:
        raise InvalidValueError(
            f"the tile's contiguous axis has {length} elements, but must have a multiple of "
            f"{width} under a swizzle of {swizzle} bytes."
        )
    shape, stride = (lines, (width, length // width)), (width, (1, lines * width))
    stored = Layout(shape, stride, itemsize, swizzle)
    return stored if major == "k" else stored.T


def cut_tile(matrix: Array, corner: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Cut a tile out as TMA and cp.async do, with zeros wherever it hangs over an edge.

    >>> cut_tile(np.ones((3, 3), int), (2, -1), (2, 3))
    array([[0, 1, 1],
           [0, 0, 0]])
    """
    source, target = [], []
    for start, size, limit in zip(corner, shape, matrix.shape, strict=True):
        first = max(start, 0)
        end = max(min(start + size, limit), first)
        source.append(slice(first, end))
        target.append(slice(first - start, end - start))
    tile = np.zeros(shape, matrix.dtype)
    tile[tuple(target)] = matrix[tuple(source)]
    return tile


def descriptor_for(
    layout: Layout, major: Major = "k", *, start: int = 0, row: int = 0, k: int = 0
) -> MatrixDescriptor:
    """Work out the descriptor that reads a tile [rows, depth] from (`row`, `k`) on.

    `start` is the tile's shared address. A layout that no descriptor can walk is refused.

    >>> descriptor_for(operand_tile(128, 64, 2), start=1024, k=16).start
    1056
    """
    check_name(major, "major", MAJORS)
    depth = INSTRUCTION_DEPTH_BYTES // layout.itemsize
    plain = replace(layout, swizzle=0).addresses(start)
    if plain.ndim != 2 or not (0 <= row < len(plain) and 0 <= k <= plain.shape[1] - depth):
        raise InvalidValueError(
            f"the tile has shape {plain.shape}, but must be [rows, depth], with row {row} and "
            f"the {depth} elements from k = {k} inside it."
        )
    window = plain[row:, k : k + depth]
    lines = window if major == "k" else window.T
    offsets = lines - lines[0, 0]
    width = max(layout.swizzle, CHUNK_BYTES) // layout.itemsize
    next_eight_lines = int(offsets[8, 0]) if offsets.shape[0] > 8 else 0
    next_width = int(offsets[0, width]) if offsets.shape[1] > width else 0
    if major == "mn" and not layout.swizzle:
        next_eight_lines, next_width = next_width, next_eight_lines
    descriptor = MatrixDescriptor(
        start=int(lines[0, 0]),
        leading_byte_offset=next_width,
        stride_byte_offset=next_eight_lines,
        swizzle=layout.swizzle,
    )
    wanted = layout.addresses(start)[row:, k : k + depth]
    if not np.array_equal(descriptor.addresses(len(wanted), layout.itemsize, major), wanted):
        raise InvalidValueError(
            f"no {major.upper()}-major descriptor walks {layout}: lines must be contiguous and "
            f"{width * layout.itemsize} bytes apart, in evenly spaced groups of eight. "
            "operand_tile gives such a layout."
        )
    return descriptor
