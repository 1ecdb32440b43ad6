"""Tiles of shared memory: as TMA writes them, and as a tensor core reads them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.descriptors import Major, MatrixDescriptor
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.accesses import Site


class Tile(NamedTuple):
    """A box as TMA laid it down."""

    start: int
    size: int
    row_bytes: int
    swizzle: int
    atom_bytes: int
    period: int  # of the swizzle, on which it should start
    source: str  # the tensor map's name
    site: Site


class OperandTile(NamedTuple):
    """What one tensor-core instruction reads through a descriptor."""

    descriptor: MatrixDescriptor
    rows: int
    itemsize: int
    major: Major
    name: str  # "A" or "B"

    @property
    def chunks(self) -> Array:
        """The addresses [line, chunk], where a line runs along the contiguous axis."""
        return _chunks(*self[:4])


@lru_cache(maxsize=1024)
def _chunks(descriptor: MatrixDescriptor, rows: int, itemsize: int, major: Major) -> Array:
    addresses = descriptor.addresses(rows, itemsize, major)
    lines = addresses if major == "k" else addresses.T
    return np.ascontiguousarray(lines[:, :: CHUNK_BYTES // itemsize])
