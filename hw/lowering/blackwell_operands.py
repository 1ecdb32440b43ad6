"""Bring an operand, and its scales, into the forms that Blackwell's kernel loads."""

from dataclasses import replace

import numpy as np

from tiletwin.hw.lowering.copy import aligned_rows
from tiletwin.hw.program.launches import VECTOR_BYTES, Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import E4M3
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.blackwell.config import ATOM_BYTES, ATOM_ROWS, ATOM_SCALES
from tiletwin.reference.kernels.blackwell.descriptors import PACKED_KINDS, element_bits
from tiletwin.reference.scaling.formats import UINT8, BlockFormat

PACKING_THREADS = 128


def packed_elements(program: Program, data: View, format: BlockFormat, k: int, kind: str) -> View:
    """Return the bytes that an MMA of `kind` reads, repacking them only if they are not that."""
    bits = element_bits(format.element)
    if bits == 8 or (kind in PACKED_KINDS and k % 2 == 0):
        return aligned_rows(program, data)
    rows, per_chunk = data.shape[0], 32 if kind in PACKED_KINDS else 16
    chunks = cdiv(k, per_chunk)
    packed = program.scratch(f"packed {data.name}", UINT8, (rows, chunks * VECTOR_BYTES))
    defines = {"ELEMENT_BITS": bits, "CHUNK_ELEMENTS": per_chunk}
    program.launches.append(
        Launch(
            source=our_source("blackwell/pack_elements.cu", defines | {"THREADS": PACKING_THREADS}),
            entry="pack_elements",
            grid=(cdiv(rows * chunks, PACKING_THREADS), 1, 1),
            block=(PACKING_THREADS, 1, 1),
            args=(packed, data, data.stride(0), data.stride(1), np.int32(rows), np.int32(k)),
        )
    )
    return packed


def scale_atoms(
    program: Program, scales: View, format: BlockFormat, tile_rows: int, stacked: bool
) -> View:
    """Return the scales as [bands of 128 rows, atoms along K, words], with new bands for each tile.

    With `stacked`, the two halves of the rows are interleaved on the way.
    """
    rows, columns = scales.shape
    bands = cdiv(rows, tile_rows) * cdiv(tile_rows, ATOM_ROWS)
    shape = (bands, cdiv(columns, ATOM_SCALES), ATOM_BYTES // 4)
    atoms = program.scratch(f"tiled {scales.name}", np.dtype(np.uint32), shape)
    sizes = (rows, columns, tile_rows, rows // 2 if stacked else 0)
    mask = np.uint32(0x7F if format.scale == E4M3 else 0xFF)
    program.launches.append(
        Launch(
            source=our_source("blackwell/tile_scales.cu", {"THREADS": ATOM_ROWS}),
            entry="tile_scales",
            grid=(shape[0] * shape[1], 1, 1),
            block=(ATOM_ROWS, 1, 1),
            args=(atoms, scales, scales.stride(0), scales.stride(1), *map(np.int32, sizes), mask),
        )
    )
    return atoms


def row_axes(matrix: View, stacked: bool) -> View:
    """Give [rows, K] a third axis: [1, rows, K], or [H, 2, K] to interleave two stacked halves."""
    (rows, k), (pitch, size) = matrix.shape, matrix.strides
    if stacked:
        return replace(matrix, shape=(rows // 2, 2, k), strides=(pitch, rows // 2 * pitch, size))
    return replace(matrix, shape=(1, rows, k), strides=(rows * pitch, pitch, size))
