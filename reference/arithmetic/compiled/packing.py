# mypy: allow-untyped-decorators
"""Lay a block of an operand out for the kernel, with each element's exponent beside its value."""

import functools

import numba
import numpy as np
from numba import types

from tiletwin.reference.arithmetic.compiled.kernel import SPECIAL_EXPONENT, Packed, Recipe
from tiletwin.reference.arithmetic.compiled.lanes import WIDTH
from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.step import (
    NO_EXPONENT,
    TF32_DROPPED_BITS,
    Terms,
    decode_operand,
)
from tiletwin.reference.arithmetic.table import RUN
from tiletwin.reference.base.element_types import FLOAT16, FLOAT32, Array, DType, bits
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.cpu.packing import aligned_empty

# Where each k of an FP8 mma.sync goes when the low pairs come first, and the high pairs after.
_PLACE_VIA_FLOAT16 = np.argsort(np.argsort(np.arange(32) & 2, kind="stable"))
_STRETCH = 64  # of K, taken from every row before the next, so that both sides stay in the L1


def pack(x: Factors, recipe: Recipe, *, in_panels: bool) -> Packed:
    """Pack A, or with `in_panels` B, in the order that `Packed` describes. Zeros fill the edges."""
    rows = round_up(len(x.elements), WIDTH) if in_panels else len(x.elements)
    k = round_up(x.elements.shape[1], recipe.depth * (2 if recipe.via_float16 else 1))

    def offsets(columns: int, depth: int) -> tuple[Array, Array]:
        """An element's place is the sum of one offset for its row and one for its column."""
        row, column = np.arange(rows), np.arange(columns)
        if in_panels:
            return row // WIDTH * WIDTH * columns + row % WIDTH, column * WIDTH
        return row * depth, column // depth * depth * rows + column % depth

    def decoded(matrix: Array) -> Terms:
        of_row, of_k = offsets(k, recipe.depth)
        if recipe.via_float16:
            of_k = of_k.reshape(-1, 32)[:, _PLACE_VIA_FLOAT16].ravel()
        packed = Terms(aligned_empty(rows * k, FLOAT32), aligned_empty(rows * k, np.int16))
        if matrix.shape != (rows, k):
            packed.value[:], packed.exponent[:] = 0, NO_EXPONENT
        table = _every_code(matrix.dtype, recipe.via_float16)
        _look_up(bits(matrix), _dropped_bits(matrix.dtype), *table, of_row, of_k, *packed)
        return packed

    def arranged(scales: Array, blocks: int) -> Array:
        of_row, of_block = offsets(blocks, 1)
        packed = np.zeros(rows * blocks, FLOAT32)
        packed[of_row[: len(scales), None] + of_block[: scales.shape[1]]] = scales
        return packed

    (values, exponents), scales = decoded(x.elements), np.empty(0, FLOAT32)
    if recipe.steps_per_promotion:
        blocks = cdiv(k, recipe.steps_per_promotion * recipe.depth)
        scales = np.ones(rows * blocks, FLOAT32) if x.scales is None else arranged(x.scales, blocks)
    elif x.scales is not None:
        covering = x.scales[:, : k // x.block].repeat(x.block, axis=1)
        scale = decoded(covering)
        if recipe.in_runs:
            exponents[:] = np.where(values == 0, NO_EXPONENT, scale.exponent)
            scales = arranged(covering[:, ::RUN], k // RUN)
        else:
            values *= scale.value
            exponents += scale.exponent
            exponents[~np.isfinite(values)] = SPECIAL_EXPONENT
    if not in_panels:  # each exponent twice
        exponents = (exponents.view(np.uint16) * np.uint32(0x10001)).view(np.int16)
    return Packed(values, exponents, scales)


def _dropped_bits(dtype: DType) -> int:
    return TF32_DROPPED_BITS if dtype == FLOAT32 else 0


@functools.cache
def _every_code(dtype: DType, via_float16: bool) -> Terms:
    """Ask the definition for the value and the exponent of every code of a type."""
    dropped = _dropped_bits(dtype)
    codes = np.arange(1 << 8 * dtype.itemsize - dropped, dtype=f"u{dtype.itemsize}")
    elements = (codes << dropped).view(dtype)
    with np.errstate(invalid="ignore"):
        values, exponents = decode_operand(elements.astype(FLOAT16) if via_float16 else elements)
        exponents[~np.isfinite(values)] = SPECIAL_EXPONENT
        return Terms(values.astype(FLOAT32), exponents)


_TERMS, _OFFSETS = (types.float32[::1], types.int16[::1]), (types.intp[::1],) * 2
_SIGNATURES = [
    (
        types.Array(code, 2, "A", readonly=True, aligned=False),
        types.intp,
        *_TERMS,
        *_OFFSETS,
        *_TERMS,
    )
    for code in (types.uint8, types.uint16, types.uint32)
]


@numba.njit(_SIGNATURES, nogil=True, cache=True)
def _look_up(
    codes: Array,
    dropped_bits: int,
    value_of: Array,
    exponent_of: Array,
    of_row: Array,
    of_k: Array,
    values: Array,
    exponents: Array,
) -> None:
    # Unsigned indices spare numba its test for negative ones.
    rows, depth = codes.shape
    for start in range(0, depth, _STRETCH):
        for row in range(rows):
            for k in range(np.uintp(start), np.uintp(min(start + _STRETCH, depth))):
                code = np.uintp(codes[row, k] >> dropped_bits)
                place = np.uintp(of_row[row] + of_k[k])
                values[place], exponents[place] = value_of[code], exponent_of[code]
