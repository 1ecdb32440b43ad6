"""The datapath that all special functions share: a table of quadratics, in fixed point.

An argument's top bits pick a segment, and its low 17 bits are the x in c₀ + c₁·x + c₂·x². The sum
is cut, not rounded, to a float32. Oberman and Siu describe the design, and envytools found the
squarer's shortcut on older GPUs. `scripts/record_sfu.py` fits the tables to a GPU's results.
"""

import functools
from importlib import resources

import numpy as np

from tiletwin.reference.base.element_types import FLOAT32, Array
from tiletwin.reference.base.errors import TiletwinError

TABLE_FILE = "sfu_tables.npz"
TABLE_VERSION = 2
SEGMENT_BITS = 17
SUM_BITS = 41  # a sum counts units of 2⁻⁴¹


def interpolate(name: str, position: Array) -> Array:
    """Return a table's sum at `position`, which is a segment's number followed by x."""
    position = position.astype(np.intp)
    segment, x = position >> SEGMENT_BITS, position & (1 << SEGMENT_BITS) - 1
    constant, linear, quadratic = read_table(name)
    total: Array = constant.take(segment) + linear.take(segment) * x
    total += quadratic.take(segment) * squares().take(x)
    return total


def truncated(total: Array) -> Array:
    """Keep a sum's leading 24 bits, and return them as the bits of a float32, in an int32."""
    exact = (total * 2.0**-SUM_BITS).view(np.int64)
    return (exact & -1 << 29).view(np.float64).astype(FLOAT32).view(np.int32)


@functools.cache
def squares() -> Array:
    """About x² / 2¹⁹ for every x. The squarer cuts each partial product short before it adds."""
    x = np.arange(1 << SEGMENT_BITS, dtype=np.int32)
    rows = [(x >> bit & 1) * (x >> SEGMENT_BITS + 1 - bit) for bit in range(SEGMENT_BITS)]
    return np.asarray(np.sum(rows, axis=0) >> 1, np.int16)


@functools.cache
def read_table(name: str) -> tuple[Array, ...]:
    """Each segment's c₀, c₁ and c₂."""
    path = resources.files(__package__) / TABLE_FILE
    with path.open("rb") as file, np.load(file) as tables:
        if tables["version"] != TABLE_VERSION:
            raise TiletwinError(
                f"{path} has version {tables['version']}, but this release reads version "
                f"{TABLE_VERSION}. Reinstall tiletwin."
            )
        return tuple(np.ascontiguousarray(tables[name].T))
