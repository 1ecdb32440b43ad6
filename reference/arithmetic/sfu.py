"""The special function unit, bit for bit: the `.approx.ftz` instructions, and `tanh.approx`.

Each function reduces its argument to a position in a small table, has the interpolator work out
the value there, and adjusts the exponent. Subnormal arguments and results count as zeros.

The tables come from an H100. For every other GPU these models are unconfirmed.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tiletwin.reference.arithmetic.interpolator import (
    SEGMENT_BITS,
    SUM_BITS,
    interpolate,
    truncated,
)
from tiletwin.reference.base.element_types import FLOAT32, Array, bits

FRACTION_BITS = 23
FRACTIONS = 1 << FRACTION_BITS
BINADE_OF_ONE = 127
TURNS_PER_RADIAN = np.float32(0.15915494)
# How many segments each exponent field has, from that of 2⁻⁸ to that of 4.
TANH_SEGMENTS = dict(enumerate((1, 1, 1, 2, 2, 4, 4, 4, 8, 16, 8), 119))

# Results are built as the bits of a float32, where adding 1 << 23 doubles the value.
_SIGN, _FRACTION = -(1 << 31), FRACTIONS - 1
_LEAST_NORMAL, _ONE, _INFINITY, _NAN = 0x00800000, 0x3F800000, 0x7F800000, 0x7FFFFFFF
_TANH_COUNTS = np.array(list(TANH_SEGMENTS.values()))
_TANH_FIRSTS = np.cumsum(_TANH_COUNTS) - _TANH_COUNTS

Function: TypeAlias = Callable[[ArrayLike], Array]


def _on_float32(function: Callable[[Array], Array]) -> Function:
    """Give a function from flat float32s to bits any shape of argument, and the GPU's one NaN."""

    @functools.wraps(function)
    def wrapped(x: ArrayLike) -> Array:
        value = np.asarray(x, FLOAT32).ravel()
        with np.errstate(invalid="ignore"):
            result = function(value)
        result[np.isnan(value)] = _NAN
        return result.view(FLOAT32).reshape(np.shape(x))

    return wrapped


@_on_float32
def ex2(x: Array) -> Array:
    """Return 2ˣ.

    x becomes a fixed-point number. Its integer part is the result's exponent, and its 23 fraction
    bits are the position. A negative x has its fraction complemented, so it is one less.

    >>> ex2([3, -127, 128]).tolist()
    [8.0, 0.0, inf]
    """
    fixed = (np.clip(x, -128, 128) * FRACTIONS).astype(np.int32)
    fixed -= (fixed < 0) & (fixed & _FRACTION != 0)
    result: Array = truncated(interpolate("ex2", fixed & _FRACTION)) + (fixed & ~_FRACTION)
    result[result < _LEAST_NORMAL] = 0
    return result


@_on_float32
def rcp(x: Array) -> Array:
    """Return 1/x: the table at x's fraction, with the exponent negated.

    >>> rcp([4, -0.0, 2.0**127]).tolist()
    [0.25, -inf, 0.0]
    """
    sign, binade, fraction = _fields(x)
    result = truncated(interpolate("rcp", 2 * fraction)) + (BINADE_OF_ONE - binade << FRACTION_BITS)
    result[result < _LEAST_NORMAL] = 0
    result[binade == 0] = _INFINITY
    return np.asarray(result | sign)


@_on_float32
def sqrt(x: Array) -> Array:
    """Return √x. The table covers [1, 4), so it takes the exponent's last bit with the fraction.

    >>> sqrt([16, -0.0, -1]).tolist()
    [4.0, -0.0, nan]
    """
    position, half_exponent = _in_two_binades(x)
    result = truncated(interpolate("sqrt", position)) + half_exponent
    return _at_the_ends(x, result, at_zero=x.view(np.int32) & _SIGN, at_infinity=_INFINITY)


@_on_float32
def rsqrt(x: Array) -> Array:
    """Return 1/√x, by the same reduction as `sqrt`.

    >>> rsqrt([16, -0.0]).tolist()
    [0.25, -inf]
    """
    position, half_exponent = _in_two_binades(x)
    result = np.where(position == 0, _ONE, truncated(interpolate("rsqrt", position)))
    at_zero = x.view(np.int32) & _SIGN | _INFINITY
    return _at_the_ends(x, result - half_exponent, at_zero=at_zero, at_infinity=0)


@_on_float32
def lg2(x: Array) -> Array:
    """Return log₂ x: the exponent plus the table at the fraction, added in fixed point.

    So the error is absolute, and large beside a result near 0.

    >>> lg2([8, 1, 0]).tolist()
    [3.0, 0.0, -inf]
    """
    _, binade, fraction = _fields(x)
    total = interpolate("lg2", fraction) + (binade.astype(np.int64) - BINADE_OF_ONE << SUM_BITS)
    total[x == 1] = 0
    magnitude = np.where(total < 0, ~total, total) >> 5 << 5  # the adder keeps 36 fraction bits
    result = truncated(magnitude) | np.where(total < 0, np.int32(_SIGN), 0)
    return _at_the_ends(x, result, at_zero=_SIGN | _INFINITY, at_infinity=_INFINITY)


@_on_float32
def sin(x: Array) -> Array:
    """Return sin x. An angle keeps 25 bits of a turn, so the sine of a very small one is 0.

    >>> sin([1e-7, np.inf]).tolist()
    [0.0, nan]
    """
    return _sine(x, quarters_ahead=0, sign=x.view(np.int32) & _SIGN)


@_on_float32
def cos(x: Array) -> Array:
    """Return cos x, which is the sine a quarter of a turn further on."""
    return _sine(x, quarters_ahead=1, sign=0)


@_on_float32
def tanh(x: Array) -> Array:
    """Return tanh x: x itself below 2⁻⁸, ±1 from 8 on, and between them a table.

    No identity reduces the argument, so each binade has segments of its own.

    >>> tanh([2**-10, -8]).tolist()
    [0.0009765625, -1.0]
    """
    sign, binade, fraction = _fields(x)
    index = binade - min(TANH_SEGMENTS)
    first, count = _TANH_FIRSTS.take(index, mode="clip"), _TANH_COUNTS.take(index, mode="clip")
    position = (first << SEGMENT_BITS) + (fraction * count >> FRACTION_BITS - SEGMENT_BITS)
    result = np.where(index < len(TANH_SEGMENTS), truncated(interpolate("tanh", position)), _ONE)
    return np.where(index < 0, x.view(np.int32), result | sign)


def in_16_bits(function: Function, x: Array) -> Array:
    """`ex2` or `tanh` of float16 or bfloat16 numbers: the float32 result, cut toward zero."""
    with np.errstate(over="ignore", invalid="ignore"):
        wide = function(x.astype(FLOAT32))
        nearest = wide.astype(x.dtype)
        result = bits(nearest) - ((np.abs(nearest) > np.abs(wide)) & (np.abs(wide) < _limit(x)))
    result[np.isnan(wide)] = 0x7FFF
    return np.asarray(result.view(x.dtype))


def _limit(x: Array) -> float:
    """The least number whose exponent is too large for x's type."""
    return 2.0**16 if x.dtype == np.float16 else np.inf


def in_upper_word(function: Function, x: Array) -> Array:
    """`rcp` or `rsqrt` of float64s, as the seed of an iteration: only the upper 32 bits count."""
    x = (bits(x) >> 32 << 32).view(np.float64)
    x = np.where(np.abs(x) < 2.0**-1022, np.copysign(0, x), x)
    # Taking out a power of four brings any number into float32's range.
    scale = np.frexp(x)[1] >> 1 << 1
    with np.errstate(invalid="ignore"):
        seed = function(np.ldexp(x, -scale)).astype(np.float64)
        result = np.ldexp(seed, -scale if function is rcp else -scale >> 1)
    result = np.where(np.abs(result) < 2.0**-1022, np.copysign(0, result), result)
    upper = np.where(np.isnan(result), np.uint64(_NAN), bits(result) >> 32)
    return np.asarray((upper << 32).view(np.float64))


def _fields(x: Array) -> tuple[Array, Array, Array]:
    """Split float32s into their sign, in its place, and their exponent and fraction fields."""
    raw = x.view(np.int32)
    return raw & _SIGN, raw >> FRACTION_BITS & 0xFF, raw & _FRACTION


def _in_two_binades(x: Array) -> tuple[Array, Array]:
    """The position of x / 4ⁿ in [1, 4), and n as a float32's exponent field."""
    from_one = (x.view(np.int32) & ~_SIGN) - _ONE
    return from_one & 2 * FRACTIONS - 1, from_one >> FRACTION_BITS + 1 << FRACTION_BITS


def _at_the_ends(x: Array, result: Array, *, at_zero: Array | int, at_infinity: int) -> Array:
    """Finish a function that takes no negative argument."""
    result[x == np.inf] = at_infinity
    result[x < 0] = _NAN
    return np.where(np.abs(x) < 2.0**-126, at_zero, result)


def in_fixed_turns(x: Array) -> Array:
    """|x| in 25 bits of a turn. An ordinary multiply, rounded toward zero, comes first."""
    exact = np.abs(x).astype(np.float64) * TURNS_PER_RADIAN
    turns = (exact.view(np.int64) & -1 << 29).view(np.float64)
    return np.asarray((turns - np.floor(turns)) * (4 * FRACTIONS)).astype(np.int32)


def _sine(x: Array, *, quarters_ahead: int, sign: Array | int) -> Array:
    """The table holds a quarter of a turn, and the odd quarters read it backwards."""
    fixed = in_fixed_turns(x)
    quarter = (fixed >> FRACTION_BITS) + quarters_ahead
    position = (fixed ^ -(quarter & 1)) & _FRACTION
    result: Array = truncated(interpolate("sin", position)) | (quarter >> 1 << 31) ^ sign
    result[np.isinf(x)] = _NAN
    return result
