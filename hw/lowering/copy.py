"""Bring an operand into a layout that TMA and cp.async can read."""

import math
from dataclasses import replace

import numpy as np

from tiletwin.hw.program.launches import Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.integers import cdiv

THREADS = 256
TILE_ROWS = 64
TILE_BYTES = 128


def aligned_rows(program: Program, matrix: View) -> View:
    """Return a matrix, or a stack, with contiguous rows on 16 bytes, copying it only if need be."""
    return matrix if matrix.is_aligned else _copy(program, matrix)


def all_rows(program: Program, stack: View) -> View:
    """Return a stack's rows as one matrix, for a pass that treats every row alike."""
    return (stack if stack.is_matrix else _copy(program, stack)).as_matrix()


def restacked(rows: View, like: View) -> View:
    """Cut what such a pass made into as many matrices as `like` has."""
    if len(like.shape) == 2:
        return rows
    (matrices, height, _), pitch = like.shape, rows.strides[0]
    shape = (matrices, height, rows.shape[1])
    return replace(rows, shape=shape, strides=(height * pitch, *rows.strides))


def _copy(program: Program, matrix: View) -> View:
    *stack, rows, columns = matrix.shape
    size = matrix.dtype.itemsize
    copy = program.scratch(f"aligned {matrix.name}", matrix.dtype, matrix.shape)
    defines: dict[str, int | str] = {
        "ELEMENT": f"uint{8 * size}_t",
        "TRANSPOSING": abs(matrix.strides[-2]) < abs(matrix.strides[-1]),
        "THREADS": THREADS,
        "TILE_ROWS": TILE_ROWS,
    }
    destination = (copy.with_padding(), np.int64(copy.strides[-2] // 4))
    source = (matrix, matrix.matrix_stride, matrix.stride(-2), matrix.stride(-1))
    program.launches.append(
        Launch(
            source=our_source("passes/copy.cu", defines),
            entry="copy_rows",
            grid=(
                math.prod(stack) * cdiv(rows, TILE_ROWS) * cdiv(columns * size, TILE_BYTES),
                1,
                1,
            ),
            block=(THREADS, 1, 1),
            args=(*destination, *source, *map(np.int32, (rows, columns))),
        )
    )
    return copy
