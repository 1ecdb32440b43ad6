"""The fragments beyond plain mma.sync: 8-bit transposes, block scales, sparsity and quad pairs."""

from functools import cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS, Fragment, tile_cores


@cache
def byte_matrix_fragment(shape: str, count: int) -> Fragment:
    """The registers of `ldmatrix` and `stmatrix` with 8-bit elements, which Blackwell has.

    As with 16 bits, a row is 16 bytes of shared memory, and lane `r` gives row `r`'s address.

    >>> transposed = byte_matrix_fragment("m16n16", 1)
    >>> transposed.row[1].tolist(), transposed.column[1].tolist()
    ([4, 5, 6, 7, 4, 5, 6, 7], [0, 0, 0, 0, 8, 8, 8, 8])
    """
    if shape == "m8n16":
        one = tile_cores(down=1, across=1, per_lane=4)
    else:  # the transpose of an A operand, or of an accumulator
        cores = tile_cores(down=2, across=1, per_lane=4 if shape == "m16n16" else 2)
        one = Fragment(cores.column, cores.row)
    rows = np.hstack([one.row + one.shape[0] * i for i in range(count)])
    return Fragment(rows, np.tile(one.column, count))


def scale_lanes(rows: int, thread_id: int) -> Array:
    """The lane whose register holds each row's block scales: 16 rows of A, or 8 of B.

    >>> scale_lanes(16, 1)[[0, 1, 8]].tolist(), scale_lanes(8, 3)[:2].tolist()
    ([2, 6, 3], [3, 7])
    """
    row = np.arange(rows)
    lanes: Array = 4 * (row % 8) + rows // 8 * thread_id + row // 8
    return lanes


@cache
def metadata_places(unit_bytes: int, stored_bytes: int, selector: int) -> tuple[Array, Array]:
    """Where a sparse A keeps the 2-bit position of each stored unit [row, unit]: (lane, bit).

    A unit is 2 bytes, or 1 for elements of 8 bits or fewer. Two of every four are stored, and the
    16 rows take one, two or all four lanes of each quad, which `selector` chooses among.
    """
    units = stored_bytes // unit_bytes
    row, unit = np.indices((16, units))
    if unit_bytes == 2:  # a register has 8 units of one row, and of the row 8 further down
        within, bit = unit // 8, 16 * (row // 8) + 2 * (unit % 8)
    else:  # a register has 16 units of one row
        within, bit = 2 * (unit // 16) + row // 8, 2 * (unit % 16)
    return 4 * (row % 8) + units // 8 * selector + within, bit.astype(np.uint32)


@cache
def quad_pair_fragment(role: str) -> Fragment:
    """Volta's `m8n8k4`, in which quads q and q + 4 work out a product of their own.

    The four matrices of 8 rows are stacked. `role` is "k" or "mn" for the axis along which a lane's
    values of A or B run, or the accumulator's type, "f16" or "f32".
    """
    lane, value = np.indices((WARP_THREADS, 4 if role in ("k", "mn") else 8))
    top = 8 * (lane // 4 % 4) + 4 * (lane // 16)
    if role == "mn":
        return Fragment(top + value, lane % 4)
    if role == "f32":
        return Fragment(top + (lane & 1) + (value & 2), (value & 5) + (lane & 2))
    return Fragment(top + lane % 4, value)
