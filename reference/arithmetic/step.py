"""The definition: one fused step of a tensor core, d = c + a₀·b₀ + a₁·b₁ + ...

A tensor core does not add its products one by one. It lines them all up under the largest exponent,
drops the bits that fall off the right of its adder, adds what is left exactly, and drops bits once
more to fit the accumulator. Nothing is rounded to nearest on the way to a float32.

Every value here is a float64, which holds each product and each sum exactly. So the only bits lost
are the ones that `whole_units` drops, and infinities and NaNs find their way by IEEE's rules.
"""

from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tiletwin.reference.base.element_types import FLOAT16, FLOAT32, Array, bits, narrow

NO_EXPONENT = -4096  # a zero's: so low that no factor lifts it into the running
TF32_DROPPED_BITS = 13


@dataclass(frozen=True, kw_only=True)
class Adder:
    """The four numbers in which one tensor core's step differs from another's."""

    terms: int  # L: how many terms are added to c at once
    aligned_bits: int  # F: the bits that a term keeps below the largest exponent
    result_bits: int  # G: the fraction bits of the result
    least_exponent: int  # terms are never aligned to anything lower


class Terms(NamedTuple):
    """Exact values, each with the exponent that the hardware takes it to have."""

    value: Array
    exponent: Array


def decode(x: Array) -> Terms:
    """Read each element's value and its exponent field. Subnormals share the least normal one."""
    value, limits = x.astype(np.float64), ml_dtypes.finfo(x.dtype)
    exponent = np.minimum(np.maximum(floor_log2(value), limits.minexp), limits.maxexp)
    exponent[value == 0] = NO_EXPONENT
    return Terms(value, exponent)


def decode_operand(x: Array) -> Terms:
    """Decode a factor. A float32 runs as TF32, whose low bits the hardware never reads."""
    if x.dtype == FLOAT32:
        x = (bits(x) >> TF32_DROPPED_BITS << TF32_DROPPED_BITS).view(FLOAT32)
    return decode(x)


def multiply(a: Terms, b: Terms) -> Terms:
    """Multiply exactly. Nothing is renormalised: 1.5 × 1.5 is 2.25 with exponent 0, not 1."""
    return Terms(a.value * b.value, a.exponent + b.exponent)


def largest_exponent(products: Terms, c: Terms, adder: Adder) -> Array:
    """Find E, the exponent under which the terms are lined up."""
    among_products = products.exponent.max(axis=0, initial=adder.least_exponent)
    return np.asarray(np.maximum(among_products, c.exponent))


def fused_step(products: Terms, c: Array, adder: Adder) -> Array:
    """Add `products`, which are stacked along their first axis, to the accumulator `c`."""
    addend = decode(c)
    last_place = power_of_two(largest_exponent(products, addend, adder) - adder.aligned_bits)
    units = whole_units(products.value, last_place).sum(axis=0)
    total = (units + whole_units(addend.value, last_place)) * last_place

    if c.dtype != FLOAT16:  # a float16 accumulator is rounded to nearest instead, by the cast
        last_place = power_of_two(np.maximum(floor_log2(total), -126) - adder.result_bits)
        total = whole_units(total, last_place) * last_place
    result = narrow(total, c.dtype)  # 2¹²⁸ and beyond become infinity
    result[result == 0] = 0  # never −0
    return result


def whole_units(x: Array, unit: Array) -> Array:
    """Count the whole units in x, which truncates toward zero. `unit` is a power of two."""
    units: Array = x * (1 / unit)
    return np.trunc(units, out=units)


def floor_log2(x: Array) -> Array:
    """Return the position of each float64's leading bit."""
    return ((x.view(np.int64) >> 52).astype(np.int16) & 0x7FF) - 1023


def power_of_two(exponent: Array) -> Array:
    """Build the float64 from its exponent field, which is much faster than `np.ldexp`."""
    return ((exponent + 1023).astype(np.int64) << 52).view(np.float64)
