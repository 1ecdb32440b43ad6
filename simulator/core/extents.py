"""What the checks of bounds and alignment need to know of an access, worked out once.

A numpy call on 32 addresses costs as much as a look-up of all that is known of them, and a kernel
comes back to the same few patterns of shared addresses all the time.
"""

from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS

REMEMBERED_PATTERNS = 1 << 14  # of 256 bytes each


class Extent(NamedTuple):
    low: int
    high: int
    bits: int  # those that are set in any address


def extent_of(addresses: Array) -> Extent:
    """Sum up some int64 addresses.

    >>> extent_of(np.array([8, 4, 16]))
    Extent(low=4, high=16, bits=28)
    """
    if addresses.size <= WARP_THREADS:
        return _extent(addresses.tobytes())
    flat = addresses.ravel()
    low, high = flat.item(flat.argmin()), flat.item(flat.argmax())
    return Extent(low, high, int(np.bitwise_or.reduce(flat)))


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def _extent(pattern: bytes) -> Extent:
    addresses = memoryview(pattern).cast("q").tolist()
    return Extent(min(addresses), max(addresses), reduce(or_, addresses))
