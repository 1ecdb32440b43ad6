"""Seeded operands that are hard on an adder, in families that each aim at one of its rules."""

from typing import Any

import ml_dtypes
import numpy as np

from tiletwin.reference.arithmetic.table import ELEMENT_TYPES
from tiletwin.reference.base.element_types import (
    E8M0,
    INT8,
    UINT4,
    Array,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.formats import FORMATS, find_format
from tiletwin.reference.scaling.quantized import Quantized, pack_codes

FAMILIES = (
    "integers",  # sums are exact in any order, so a failure is one of indexing
    "normal",
    "zeros",  # half are zeros of either sign, which have no exponent
    "positive",  # near the top of one binade: the sums are large, and truncation always loses
    "cancel",  # near ±1: the leading bits cancel, and the truncated ones show
    "wide",  # far-apart exponents: small terms fall off the adder
    "subnormal",
    "tiny",  # products underflow
    "huge",  # sums overflow
    "special",  # a few NaNs and infinities among normal values
    "bits",  # any bit pattern
)


def hostile(shape: tuple[int, ...], dtype: Any, family: str = "wide", seed: int = 0) -> Array:
    """Return a numpy array of one of the `FAMILIES`, the same for the same arguments.

    Only "special" and "bits" hold NaNs and infinities.

    >>> x = hostile((64, 64), "float16", "subnormal")
    >>> bool(np.abs(x).max() < 2**-13)
    True
    """
    dtype = as_dtype(dtype, "dtype", ELEMENT_TYPES)
    if family not in FAMILIES:
        raise InvalidValueError(f"family is {family!r}, but must be one of {', '.join(FAMILIES)}.")
    rng, limits = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    if family == "bits":
        codes: Array = rng.integers(1 << limits.bits, size=shape, dtype=f"u{dtype.itemsize}")
        return np.asarray(codes.view(dtype))

    values = np.clip(
        _finite_values(rng, shape, dtype, family), -float(limits.max), float(limits.max)
    )
    if family == "special" and values.size and limits.bits >= 8:
        # So few that most outputs stay finite, and go on testing something.
        chosen = rng.integers(values.size, size=rng.integers(1, 4))
        values.flat[chosen] = rng.choice([np.nan, np.inf, -np.inf], len(chosen))
    return np.asarray(values.astype(dtype))


def hostile_quantized(
    shape: tuple[int, ...], format: str, family: str = "wide", seed: int = 0
) -> Quantized:
    """Return a `Quantized` whose elements and scales are drawn directly, as no quantizer would."""
    block_format = find_format(format)
    block_format.check_axes(tuple(shape), "the tensor")
    rng = np.random.default_rng([seed, 1])
    scales_shape, scale_type = block_format.scales_shape(shape), block_format.scale
    zero_points = None
    if block_format.is_int4:
        elements = rng.integers(16, size=shape, dtype=np.uint8).view(UINT4)
        scale_type = block_format.scale_types[rng.integers(3)]
        if rng.integers(2):
            zero_points = rng.integers(17, size=scales_shape, dtype=np.uint8)
    elif block_format.element == INT8:
        low, high = {"integers": (-3, 4), "positive": (124, 128)}.get(family, (-128, 128))
        elements = rng.integers(low, high, shape, INT8)
    else:
        elements = hostile(shape, block_format.element, family, seed)
    scaled = block_format.has_tensor_scale and family != "integers"
    return Quantized(
        format=block_format.name,
        data=pack_codes(elements),
        scales=_scales(rng, scales_shape, scale_type, family),
        zero_points=zero_points,
        shape=shape,
        tensor_scale=rng.uniform(0.1, 10) if scaled else None,
        tensor_scale_divides=scaled and bool(rng.integers(2)),
    )


def names_a_format(kind: object) -> bool:
    """Tell a block-scaled format's name from an element type."""
    return isinstance(kind, str) and kind.lower() in FORMATS


def _finite_values(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, family: str
) -> Array:
    limits = ml_dtypes.finfo(dtype)
    signs: Array = rng.choice([-1.0, 1.0], shape)
    last_places: Array = rng.integers(4, size=shape) * 2.0 ** -min(max(limits.nmant, 2), 10)

    def with_exponents(low: int, high: int) -> Array:
        return signs * rng.uniform(1, 2, shape) * 2.0 ** rng.integers(low, high + 1, shape)

    # A product reaches the end of float32's range where its factors are halfway there.
    match family:
        case "integers":
            return rng.integers(-3, 4, shape).astype(np.float64)
        case "zeros":
            return rng.normal(size=shape) * rng.integers(2, size=shape)
        case "positive":
            return np.asarray(2 - 2.0 ** -min(limits.nmant, 10) - last_places)
        case "cancel":
            return np.asarray(signs * (1 + last_places))
        case "wide":
            return with_exponents(max(limits.minexp, -16), min(limits.maxexp - 1, 12))
        case "subnormal":
            return signs * rng.uniform(0, 1.25 * 2.0**limits.minexp, shape)
        case "tiny":
            low = max(limits.minexp - limits.nmant, -74)
            return with_exponents(low, low + min(12, limits.nmant + 4))
        case "huge":
            high = min(limits.maxexp - 1, 63)
            return with_exponents(high - 3, high)
    return rng.normal(size=shape)


def _scales(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, family: str) -> Array:
    if family == "bits" and dtype.itemsize == 1:
        codes = rng.integers(256 if dtype == E8M0 else 128, size=shape, dtype=np.uint8)
        return codes.view(dtype)
    limits = ml_dtypes.finfo(dtype)
    low, high = {
        "integers": (-1, 1),
        "wide": (-12, 12),
        "subnormal": (-127, 0),
        "tiny": (-70, -55),
        "huge": (50, 62),
        "bits": (-70, 70),
    }.get(family, (-3, 3))
    lowest = limits.minexp - limits.nmant
    exponents = rng.integers(low, high + 1, shape).clip(lowest, limits.maxexp - 2)
    is_power = family == "integers" or dtype == E8M0
    scales = np.ldexp(1.0 if is_power else rng.uniform(1, 2, shape), exponents)
    if family == "special" and scales.size and rng.integers(2):
        scales.flat[rng.integers(scales.size)] = np.nan
    return np.asarray(scales.astype(dtype))
