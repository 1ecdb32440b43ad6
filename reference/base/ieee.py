"""The one float32 operation that numpy lacks: a multiply-add with a single rounding."""

import numpy as np
from numpy.typing import ArrayLike

from tiletwin.reference.base.element_types import FLOAT32, Array, narrow


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Return a·b + c in float32, as `fma.rn.f32` does: rounded once, with one NaN.

    >>> x = np.float32(1 + 2**-12)
    >>> float(fma(x, x, -(x * x))) == 2**-24
    True
    """
    with np.errstate(invalid="ignore"):
        x, y, addend = (np.asarray(v, FLOAT32).astype(np.float64) for v in (a, b, c))
        return narrow(sum_to_odd(x * y, addend), FLOAT32)  # the product is exact in float64


def sum_to_odd(x: Array, y: Array) -> Array:
    """Add float64s so that rounding the sum to a narrower type rounds the exact sum.

    Rounding twice can land on the wrong side of a tie. So an inexact sum goes to whichever of its
    two neighbours has an odd last bit, which is never a tie for the second rounding.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        total = np.asarray(x + y)
        y_seen = total - x  # Knuth's two-sum gives the exact error of that add
        error = (x - (total - y_seen)) + (y - y_seen)
        move = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
        np.nextafter(total, np.copysign(np.inf, error), out=total, where=move)
    return total
