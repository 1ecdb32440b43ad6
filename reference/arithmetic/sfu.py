"""The special function unit: `ex2.approx.ftz`, `rcp.approx.ftz` and `tanh.approx`, bit for bit.

ex2 and rcp reduce their argument to [1, 2), look the answer up, and adjust the exponent. On
that range each is within one ulp of the correctly rounded value, so a table of −1, 0 or +1 for each
of the 2²³ floats there pins down all 2³² inputs. `scripts/record_sfu.py` records the tables.

They come from an H100. For every other GPU these models are unconfirmed.
"""

import functools
from importlib import resources

import numpy as np
from numpy.typing import ArrayLike

from tiletwin.reference.base.element_types import FLOAT32, Array
from tiletwin.reference.base.errors import TiletwinError

TABLE_FILE = "sfu_tables.npz"
TABLE_VERSION = 1
FRACTION_BITS = 23
FRACTIONS = 1 << FRACTION_BITS
BINADE_OF_ONE = 127
TANH_BINADES = range(119, 130)  # the exponent fields of 2⁻⁸ ≤ |x| < 8

# Results are built as the bits of a float32, where adding 1 << 23 doubles the value.
_SIGN, _FRACTION = -(1 << 31), FRACTIONS - 1
_LEAST_NORMAL, _INFINITY, _NAN = 0x00800000, 0x7F800000, 0x7FFFFFFF


def ex2(x: ArrayLike) -> Array:
    """Return 2ˣ as `ex2.approx.ftz.f32` does.

    x becomes a fixed-point number. Its integer part is the result's exponent, and its 23 fraction
    bits index the table. A negative x has its fraction complemented, so it is one less.

    >>> ex2([3, -127, 128]).tolist()
    [8.0, 0.0, inf]
    """
    value = np.asarray(x, FLOAT32).ravel()
    with np.errstate(invalid="ignore"):
        fixed = (np.clip(value, -128, 128) * FRACTIONS).astype(np.int32)
    fixed -= (fixed < 0) & (fixed & _FRACTION != 0)
    result = _look_up("ex2", fixed & _FRACTION) + ((fixed >> FRACTION_BITS) - 1 << FRACTION_BITS)
    result[result < _LEAST_NORMAL] = 0
    return _with_nans(result, value).reshape(np.shape(x))


def rcp(x: ArrayLike) -> Array:
    """Return 1/x as `rcp.approx.ftz.f32` does: the table at x's fraction, with a new exponent.

    >>> rcp([4, -0.0, 2.0**127]).tolist()
    [0.25, -inf, 0.0]
    """
    value = np.asarray(x, FLOAT32).ravel()
    binades, fractions = _fields(value)
    result = _look_up("rcp", fractions) + (BINADE_OF_ONE - binades << FRACTION_BITS)
    result[result < _LEAST_NORMAL] = 0
    result[binades == 0] = _INFINITY  # `.ftz` reads a subnormal as zero
    return _with_nans(result | value.view(np.int32) & _SIGN, value).reshape(np.shape(x))


def tanh(x: ArrayLike) -> Array:
    """Return tanh x as `tanh.approx.f32` does: x below 2⁻⁸, ±1 from 8 on, and between them a table.

    tanh has no identity that reduces its argument, so each binade has a table of its own. These are
    short, because the hardware ignores the last few bits of x.

    >>> tanh([2**-10, -8]).tolist()
    [0.0009765625, -1.0]
    """
    value = np.asarray(x, FLOAT32).ravel()
    binades, fractions = _fields(value)
    result = np.where(binades < TANH_BINADES.start, value, 1).view(np.int32)
    for binade in TANH_BINADES:
        if (inside := binades == binade).any():
            table = _tanh_table(binade)
            result[inside] = table[fractions[inside] // (FRACTIONS // len(table))]
    return _with_nans(result | value.view(np.int32) & _SIGN, value).reshape(np.shape(x))


def correctly_rounded(name: str, fraction: Array) -> Array:
    """Return the true "ex2" or "rcp" of 1 + fraction / 2²³, rounded to float32."""
    x = 1 + fraction * 2.0**-FRACTION_BITS
    return np.asarray(np.exp2(x) if name == "ex2" else 1 / x, FLOAT32)


def _fields(x: Array) -> tuple[Array, Array]:
    """Split float32s into their exponent and fraction fields."""
    return x.view(np.int32) >> FRACTION_BITS & 0xFF, x.view(np.int32) & _FRACTION


def _look_up(name: str, fraction: Array) -> Array:
    """Return the bits of the hardware's result at 1 + fraction / 2²³."""
    rounded = correctly_rounded(name, fraction).view(np.int32)
    return np.asarray(rounded + _corrections(name).take(fraction))


def _with_nans(result: Array, x: Array) -> Array:
    result[np.isnan(x)] = _NAN
    return result.view(FLOAT32)


@functools.cache
def _tanh_table(binade: int) -> Array:
    """The file holds the step from each result's bits to the next's, since those compress well."""
    return np.cumsum(_read_table(f"tanh_{binade}"), dtype=np.int32)


@functools.cache
def _corrections(name: str) -> Array:
    return _read_table(name)


def _read_table(name: str) -> Array:
    path = resources.files("tiletwin.reference.arithmetic") / TABLE_FILE
    with path.open("rb") as file, np.load(file) as tables:
        if tables["version"] != TABLE_VERSION:
            raise TiletwinError(
                f"{path} has version {tables['version']}, but this release reads version "
                f"{TABLE_VERSION}. Reinstall tiletwin."
            )
        return np.asarray(tables[name])
