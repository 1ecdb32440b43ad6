"""Float formats, and rounding to them in any of PTX's modes.

float64 holds every value of the narrower formats, and every product of two of them. So a result is
worked out there and rounded once. float64's own results are worked out as fractions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

from tiletwin.reference.base.element_types import PTX_NAMES, Array, DType, bits

# Rounding to a whole number. Any other rounding is one of these, in units of the last place.
TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}


@dataclass(frozen=True)
class FloatFormat:
    """A float type, as operations on its raw bits."""

    dtype: DType
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float
    sign: int  # the mask of the sign bit
    unused_bits: int  # TF32 leaves the low bits of a float32 zero

    @classmethod
    def of(cls, dtype: DType, unused_bits: int = 0) -> "FloatFormat":
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
        fraction_bits = info.nmant - unused_bits
        largest = (2 - 2.0**-fraction_bits) * 2.0**127 if unused_bits else float(info.max)
        return cls(dtype, fraction_bits, info.minexp, largest, 1 << info.bits - 1, unused_bits)

    @property
    def nan(self) -> int:
        """The one NaN that a GPU makes. A format that has none reads it as its largest value."""
        return self.sign - (1 << self.unused_bits)

    def values(self, raw: Array) -> Array:
        return raw.view(self.dtype).astype(np.float64)

    def encode(self, x: Array) -> Array:
        """Return the bits of values that this format holds. Only float64 keeps a NaN's payload."""
        raw = bits(x.astype(self.dtype))
        if self.dtype != np.float64:
            raw[x != x] = self.nan
        return raw

    def flush(self, raw: Array) -> Array:
        """Turn subnormal numbers into zeros of the same sign, as `.ftz` does."""
        return np.where(raw & self.sign - 1 < 1 << self.fraction_bits, raw & self.sign, raw)

    def round(self, x: Array, mode: str) -> Array:
        """Round float64 values to those of this format, or to infinity past its range."""
        exponent = np.maximum(np.frexp(x)[1] - 1, self.least_exponent)
        unit = np.ldexp(1.0, exponent - self.fraction_bits)
        rounded: Array = TO_WHOLE[mode](x / unit) * unit
        overflows = np.abs(rounded) > self.largest
        if not overflows.any():
            return rounded
        stays_finite = np.isfinite(x) & {"rz": True, "rm": x > 0, "rp": x < 0}.get(mode, False)
        limit = np.copysign(np.where(stays_finite, self.largest, np.inf), x)
        return np.where(overflows, limit, rounded)

    def round_and_flush(self, x: Array, mode: str) -> Array:
        """Round as if exponents had no lower bound, and then flush whatever is subnormal."""
        is_tiny = np.abs(self.round(2 * x, mode)) < 2.0 ** (self.least_exponent + 1)
        return np.where(is_tiny, np.copysign(0, x), self.round(x, mode))


FORMATS = {name: FloatFormat.of(dtype) for dtype, name in PTX_NAMES.items()} | {
    "tf32": FloatFormat.of(np.dtype(np.float32), unused_bits=13),
    "f32": FloatFormat.of(np.dtype(np.float32)),
    "f64": FloatFormat.of(np.dtype(np.float64)),
}


def format_of(type: str) -> FloatFormat:
    return FORMATS[type.removesuffix("x2")]


def saturate(x: Array) -> Array:
    """Clamp to [+0, 1] as `.sat` does, which makes a zero of NaN."""
    return np.where(x > 0, np.minimum(x, 1), 0)


def relu(x: Array) -> Array:
    return np.where(x <= 0, 0, x)


def round_fraction(exact: Fraction, mode: str) -> float:
    """Round to float64.

    >>> round_fraction(Fraction(1, 3), "rp") - round_fraction(Fraction(1, 3), "rm") == 2**-54
    True
    """
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if mode == "rz":
        mode = "rm" if exact > 0 else "rp"
    if mode == "rm" and nearest > exact:
        return math.nextafter(nearest, -math.inf)
    if mode == "rp" and nearest < exact:
        return math.nextafter(nearest, math.inf)
    return nearest


def fraction_root(x: Fraction) -> Fraction:
    """Return the square root of a float64, or a number so close that it rounds the same way."""
    scale = 2**600
    square = int(x * scale**2)
    below = math.isqrt(square)
    return Fraction(2 * below + (below * below != square), 2 * scale)
