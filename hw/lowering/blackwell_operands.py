"""Bring an operand, and its scales, into the forms that Blackwell's kernel loads."""

import math
from dataclasses import replace

import numpy as np

from tiletwin.hw.lowering.copy import aligned_rows, all_rows, restacked
from tiletwin.hw.lowering.groups import group_defines, groups_argument
from tiletwin.hw.lowering.output import Output
from tiletwin.hw.program.launches import VECTOR_BYTES, Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import E4M3
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.blackwell.config import (
    ATOM_BYTES,
    ATOM_ROWS,
    ATOM_SCALES,
    Tcgen05Config,
)
from tiletwin.reference.kernels.blackwell.descriptors import PACKED_KINDS, element_bits
from tiletwin.reference.scaling.formats import FORMATS, UINT8, BlockFormat

PACKING_THREADS = 128
STACKED_ORDERS = ("gate_up", "up_gate")


def packed_elements(program: Program, data: View, format: BlockFormat, k: int, kind: str) -> View:
    """Return the bytes that an MMA of `kind` reads, repacking them only if they are not that."""
    bits = element_bits(format.element)
    if bits == 8 or (kind in PACKED_KINDS and k % 2 == 0):
        return aligned_rows(program, data)
    stack, data = data, all_rows(program, data)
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
    return restacked(packed, stack)


def scale_atoms(
    program: Program, output: Output, config: Tcgen05Config, is_weights: bool, tile_rows: int
) -> View:
    """Return an operand's scales as [matrices, bands of 128 rows, atoms along K, words].

    Each tile has bands of its own. Stacked gates and ups are interleaved on the way.
    """
    problem, views = output.problem, output.views
    scales = views.b.scales if is_weights else views.a.scales
    format = FORMATS[str(problem.b_format if is_weights else problem.a_format)]
    assert scales
    matrices, rows, columns = scales.as_stack().shape
    if is_weights:  # each matrix is tiled from its first row, as one group would be
        slab_rows, ends = tile_rows, None
        problem = replace(problem, batch_shape=(rows,), grouping=None)
    else:
        slab_rows, ends = config.slab_rows, views.ends
    bands = problem.most_slabs(slab_rows) * slab_rows // tile_rows * cdiv(tile_rows, ATOM_ROWS)
    shape = (matrices, bands, cdiv(columns, ATOM_SCALES), ATOM_BYTES // 4)
    atoms = program.scratch(f"tiled {scales.name}", np.dtype(np.uint32), shape)
    stacked_rows = rows // 2 if is_weights and problem.order in STACKED_ORDERS else 0
    defines = {"THREADS": ATOM_ROWS, "TILE_ROWS": tile_rows, "SLAB_ROWS": slab_rows}
    program.launches.append(
        Launch(
            source=our_source("blackwell/tile_scales.cu", group_defines(problem, ends) | defines),
            entry="tile_scales",
            grid=(math.prod(shape[:-1]), 1, 1),
            block=(ATOM_ROWS, 1, 1),
            args=(
                *(atoms, scales, scales.matrix_stride, scales.stride(-2), scales.stride(-1)),
                groups_argument(problem, ends),
                *map(np.int32, (bands, columns, stacked_rows)),
                np.uint32(0x7F if format.scale == E4M3 else 0xFF),
            ),
        )
    )
    return atoms


def row_axes(operand: View, stacked: bool) -> View:
    """Return [matrices, 1, rows, K], or [matrices, H, 2, K] to interleave two stacked halves."""
    stack = operand.as_stack()
    (matrices, rows, k), (step, pitch, size) = stack.shape, stack.strides
    shape, strides = (1, rows), (rows * pitch, pitch)
    if stacked:
        shape, strides = (rows // 2, 2), (pitch, rows // 2 * pitch)
    return replace(stack, shape=(matrices, *shape, k), strides=(step, *strides, size))
