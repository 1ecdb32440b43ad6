"""Bring an operand into a layout that TMA and cp.async can read."""

import numpy as np

from tiletwin.hw.program.launches import Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.integers import cdiv

THREADS = 256
TILE_ROWS = 64
TILE_BYTES = 128


def aligned_rows(program: Program, matrix: View) -> View:
    """Return `matrix` with contiguous rows on 16-byte boundaries, copying it only if need be."""
    if matrix.is_aligned:
        return matrix
    rows, columns = matrix.shape
    size = matrix.dtype.itemsize
    copy = program.scratch(f"aligned {matrix.name}", matrix.dtype, matrix.shape)
    defines: dict[str, int | str] = {
        "ELEMENT": f"uint{8 * size}_t",
        "TRANSPOSING": abs(matrix.strides[0]) < abs(matrix.strides[1]),
        "THREADS": THREADS,
        "TILE_ROWS": TILE_ROWS,
    }
    destination = (copy.with_padding(), np.int64(copy.strides[0] // 4))
    source = (matrix, matrix.stride(0), matrix.stride(1))
    program.launches.append(
        Launch(
            source=our_source("passes/copy.cu", defines),
            entry="copy_rows",
            grid=(cdiv(rows, TILE_ROWS) * cdiv(columns * size, TILE_BYTES), 1, 1),
            block=(THREADS, 1, 1),
            args=(*destination, *source, *map(np.int32, matrix.shape)),
        )
    )
    return copy
