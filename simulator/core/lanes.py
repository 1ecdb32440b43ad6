"""Sets of a warp's lanes, held both as an integer's bits and as numpy indices."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS

LANE_IDS = np.arange(WARP_THREADS)


class Lanes:
    """Some of the 32 lanes. Get one from `lanes_of` or `lanes_where`, which cache them.

    >>> lanes_of(0b1100).index.tolist(), str(lanes_of(0b1101))
    ([2, 3], 'lanes 0, 2-3')
    """

    __slots__ = ("bits", "count", "first", "index", "mask")

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.mask: Array = (bits >> LANE_IDS & 1).astype(bool)
        self.index: Array = np.flatnonzero(self.mask)
        self.count = bits.bit_count()
        self.first = (bits & -bits).bit_length() - 1

    def pick(self, values: Array) -> Array:
        """Keep these lanes' entries of an array whose last axis has one for each of the 32."""
        return values if self.count == WARP_THREADS else values.take(self.index, axis=-1)

    def each(self) -> list["Lanes"]:
        """One set for each lane, for instructions that threads run one by one."""
        return [self] if self.count == 1 else [lanes_of(1 << i) for i in self.index.tolist()]

    def __str__(self) -> str:
        return numbered("lane", self.index.tolist())


@lru_cache(maxsize=4096)
def lanes_of(bits: int) -> Lanes:
    return Lanes(bits)


def lanes_where(predicate: Array) -> Lanes:
    """The lanes in which a predicate is true."""
    return _lanes_from_bytes(predicate.tobytes())


@lru_cache(maxsize=4096)
def _lanes_from_bytes(flags: bytes) -> Lanes:
    return lanes_of(sum(1 << lane for lane, flag in enumerate(flags) if flag))


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Name some numbered things briefly.

    >>> numbered("warp", [4, 5, 6, 7, 9]), numbered("warp", [3])
    ('warps 4-7, 9', 'warp 3')
    """
    ordered = sorted(set(numbers))
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    spans = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"{noun}{'s' if len(ordered) != 1 else ''} {spans}"


ALL_LANES = lanes_of(2**WARP_THREADS - 1)
