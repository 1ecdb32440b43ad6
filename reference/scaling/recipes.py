"""How each recipe turns a block's largest magnitude, `amax`, into a scale.

All arithmetic is float32, in the order that the recipe's library uses. The order matters: bfloat16
values often land on a tie between two FP4 elements, where the last bit of a factor decides.
"""

from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tiletwin.reference.base.element_types import (
    E4M3,
    E8M0,
    FLOAT32,
    FP8_TYPES,
    INT8,
    UINT4,
    Array,
    DType,
    bits,
    narrow,
)
from tiletwin.reference.scaling.formats import INT4_MIDPOINT, BlockFormat

ONE = np.float32(1)
E2M1_MAX = np.float32(6)
E4M3_MAX = np.float32(448)
FLOAT32_MAX = np.finfo(np.float32).max
FLOAT32_LEAST = np.finfo(np.float32).smallest_subnormal
BLOCK_LEAST_AMAX = np.float32(1e-4)  # DeepSeek-V3's
ROW_LEAST_AMAX = np.float32(1e-12)  # a whole row or tensor of gradients may lie far below that

_FRACTION_BITS = 23
_FRACTION_MASK = (1 << _FRACTION_BITS) - 1


class TensorScale(NamedTuple):
    """NVFP4's scale of the whole tensor, both ways up. Inverting can move the last bit."""

    decode: np.float32  # about the tensor's amax / 2688
    encode: np.float32  # about 2688 / the tensor's amax


class Scaling(NamedTuple):
    """Each block's stored scale, and the factor that brings its values into the elements' range."""

    scales: Array
    factors: Array
    divides: bool
    zero_points: Array | None = None  # int4, as codes


def saturate(x: Array, dtype: DType) -> Array:
    """Round to the nearest element, ties to even, as PTX's `cvt.rn.satfinite` does.

    A value past the largest element becomes that element. NaN becomes the code of all ones without
    the sign: NaN in FP8, and the largest element in FP6 and FP4, which have none.

    >>> saturate(np.float32([464, 1e9, -np.inf, np.nan]), E4M3).tobytes().hex()
    '7e7efe7f'
    """
    info = ml_dtypes.finfo(dtype)
    with np.errstate(invalid="ignore"):
        elements: Array = np.clip(x, -np.float32(info.max), np.float32(info.max)).astype(dtype)
    bits(elements)[np.isnan(x)] = nan_code(dtype)
    return elements


def saturate_by_table(x: Array, dtype: DType) -> Array:
    """Give the bits of `saturate`, several times faster, by looking them up.

    An element has at most three fraction bits. So the high half of a float32 decides its rounding,
    once its last bit also says whether anything lay in the low half.
    """
    index: Array = bits(x) >> 16 | (bits(x) & 0xFFFF != 0)
    return _saturated_halves(dtype).take(index).view(dtype)


@cache
def _saturated_halves(dtype: DType) -> Array:
    return bits(saturate((np.arange(1 << 16, dtype=np.uint32) << 16).view(FLOAT32), dtype))


def round_result(x: Array, dtype: DType) -> Array:
    """Round float32 to one of the `RESULT_TYPES`, as a matmul stores it."""
    return saturate_by_table(x, dtype) if dtype in FP8_TYPES else narrow(x, dtype)


def round_to_elements(scaled: Array, format: BlockFormat) -> Array:
    """Round to the nearest element, ties to even, and saturate. An integer for NaN is zero."""
    if format.element not in (INT8, UINT4):
        return saturate_by_table(scaled, format.element)
    integers = np.rint(np.clip(np.nan_to_num(scaled), *format.element_range)).astype(INT8)
    return np.asarray((integers + INT4_MIDPOINT).view(UINT4) if format.is_int4 else integers)


def nan_code(dtype: DType) -> int:
    """The code that `saturate` gives to NaN."""
    return (1 << int(ml_dtypes.finfo(dtype).bits) - 1) - 1


@np.errstate(all="ignore")
def tensor_scale_for(amax: np.float32, recipe: str) -> TensorScale:
    """Choose the scale that gives the tensor's largest block the largest E4M3 scale."""
    if recipe in ("torchao", "modelopt"):
        decode = amax / (E2M1_MAX * E4M3_MAX)
        return given_tensor_scale(decode if decode > 0 else ONE, divides=False)
    encode = (E2M1_MAX * E4M3_MAX) / amax
    if np.isinf(encode):
        encode = FLOAT32_MAX if recipe == "transformer_engine" and amax > 0 else ONE
    return given_tensor_scale(encode, divides=True)


@np.errstate(all="ignore")
def given_tensor_scale(value: np.float32, divides: bool) -> TensorScale:
    """Complete a tensor scale from the one number that a checkpoint stores."""
    inverse = min(ONE / value, FLOAT32_MAX)
    return TensorScale(inverse, value) if divides else TensorScale(value, inverse)


@np.errstate(all="ignore")
def choose_scaling(amax: Array, format: BlockFormat, recipe: str, tensor: TensorScale) -> Scaling:
    """Scale each block. One that holds NaN or infinity gets a NaN scale, in every format."""
    if format.scale == E8M0:
        scaling = _mx_scaling(amax, format.element, recipe)
    elif format.scale == E4M3:
        scaling = _nvfp4_scaling(amax, recipe, tensor)
    else:
        scaling = _float32_scaling(amax, format, recipe)
    spoiled = ~np.isfinite(amax)
    bits(scaling.scales)[spoiled] = nan_scale(format)
    scaling.factors[spoiled] = np.nan
    return scaling


@np.errstate(all="ignore")
def int4_scaling(above: Array, below: Array, recipe: str, dtype: DType) -> Scaling:
    """Spread the 15 steps over each block's reach above and below zero, as compressed-tensors does.

    The values are scaled by what is really stored, which has the type `dtype`.
    """
    amax = np.maximum(above, below)
    if recipe == "symmetric":
        wanted = amax / np.float32(7.5)
    else:
        wanted = np.minimum(above + below, FLOAT32_MAX) / np.float32(15)
    scales = narrow(np.where(np.isfinite(amax), wanted, np.nan), dtype)
    scales[bits(scales) == 0] = ml_dtypes.finfo(dtype).eps
    factors = scales.astype(FLOAT32)
    if recipe == "symmetric":
        return Scaling(scales, factors, divides=True)
    signed = np.rint(np.minimum(np.nan_to_num(below / factors - INT4_MIDPOINT), 7))
    return Scaling(scales, factors, True, (signed + INT4_MIDPOINT).astype(np.uint8))


def nan_scale(format: BlockFormat) -> int:
    """The bits of the scale of a block that holds NaN or infinity."""
    return 0xFF if format.scale == E8M0 else nan_code(format.scale)


def _mx_scaling(amax: Array, element: DType, recipe: str) -> Scaling:
    """Choose a power of two. It is done on the bits, since log2 is inexact beside a boundary."""
    info = ml_dtypes.finfo(element)
    if recipe == "round_up":
        quotient = amax * (ONE / np.float32(info.max))
        biased = np.where(quotient > 2.0**-127, _exponent_field(quotient, _FRACTION_MASK), 0)
    else:
        half_an_ulp = 1 << _FRACTION_BITS - info.nmant - 1
        carry = {"floor": 0, "even": half_an_ulp, "ceil": _FRACTION_MASK}[recipe]
        largest_exponent = info.maxexp - 1
        biased = np.maximum(_exponent_field(amax, carry) - largest_exponent, 0)
    return Scaling(biased.astype(np.uint8).view(E8M0), np.ldexp(ONE, 127 - biased), divides=False)


def _nvfp4_scaling(amax: Array, recipe: str, tensor: TensorScale) -> Scaling:
    """Round the scale to E4M3 first, then scale the values by what was really stored."""
    decode, encode = tensor
    if recipe == "torchao":
        scales = saturate(np.maximum(amax / E2M1_MAX / decode, 2.0**-6), E4M3)
        return Scaling(scales, np.minimum(encode / scales.astype(FLOAT32), FLOAT32_MAX), False)
    if recipe == "modelopt":
        wanted = amax / (E2M1_MAX * decode)
        scales = saturate(np.where(wanted == 0, ONE, np.maximum(wanted, 2.0**-9)), E4M3)
        return Scaling(scales, np.maximum(scales.astype(FLOAT32) * decode, FLOAT32_LEAST), True)
    if recipe == "transformer_engine":
        scales = saturate(amax * (encode * (ONE / E2M1_MAX)), E4M3)
        factors = ONE / (scales.astype(FLOAT32) * decode)
        return Scaling(scales, np.minimum(factors, FLOAT32_MAX), False)
    scales = saturate(encode * (amax / E2M1_MAX), E4M3)
    scales[bits(scales) == 0] = 0.125
    return Scaling(scales, scales.astype(FLOAT32) / encode, True)


def _float32_scaling(amax: Array, format: BlockFormat, recipe: str) -> Scaling:
    """The largest value becomes the largest element."""
    least = ROW_LEAST_AMAX if format.scales_whole_rows else BLOCK_LEAST_AMAX
    scales = np.maximum(amax, least) / np.float32(format.element_range[1])
    if recipe == "power_of_two":
        scales = np.ldexp(ONE, _exponent_field(scales, _FRACTION_MASK) - 127)
    return Scaling(scales, scales.copy(), divides=True)


def _exponent_field(magnitude: Array, carry: int) -> Array:
    """Read float32's biased exponent after adding `carry` to the fraction, which may bump it."""
    return np.asarray((bits(magnitude) + carry) >> _FRACTION_BITS, np.int32)
