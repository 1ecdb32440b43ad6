"""The map of addresses. The top bits of a generic address choose a region, which has one owner.

An allocation starts halfway through its region, so a stray address lands near the array that it
was meant for, and the finding can name it. The process hands out each region in turn, so a pointer
that has outlived its memory points at nothing.
"""

from collections.abc import Hashable, Iterator
from itertools import count

REGION_BITS = 36
SHARED_REGION, LOCAL_REGION, PARAMETER_REGION, GRID_REGION = 1, 2, 3, 4

_SPACING = 256  # an allocation of the device's also owns this many regions around it
MAX_ALLOCATION_BYTES = 1 << 40

HOST_ADDRESSES = range(1 << 40, 1 << 48)
# Linux leaves these alone, so a program can map memory at the very address that its kernels use.
MAPPED_REGIONS = range(0x1100_0000_0000 >> REGION_BITS, 0x5500_0000_0000 >> REGION_BITS)
MAX_MAPPED_BYTES = 1 << REGION_BITS - 1
# These lie above every address of the host's, which faults on them as it does on a GPU's.
DEVICE_REGIONS = range(
    (HOST_ADDRESSES.stop >> REGION_BITS) + _SPACING, 1 << 62 - REGION_BITS, _SPACING
)


def _in_turn(regions: range) -> Iterator[int]:
    return (regions[turn % len(regions)] for turn in count())


_TURNS = {regions: _in_turn(regions) for regions in (MAPPED_REGIONS, DEVICE_REGIONS)}
_VARIABLE_REGIONS = count(DEVICE_REGIONS.stop, _SPACING)
_VARIABLES: dict[Hashable, int] = {}


def allocation_address(region: int) -> int:
    return (2 * region + 1) << REGION_BITS - 1


def home_region(address: int) -> int:
    """The region in which the allocation that owns an address would start."""
    region = address >> REGION_BITS
    if address < HOST_ADDRESSES.stop:
        return region
    return (region + _SPACING // 2) // _SPACING * _SPACING


def next_region(regions: range) -> int:
    return next(_TURNS[regions])


def variable_region(key: Hashable, is_mapped: bool = False) -> int:
    """A module's variable keeps one address on every device, since its kernels are linked once."""
    if key not in _VARIABLES:
        _VARIABLES[key] = next_region(MAPPED_REGIONS) if is_mapped else next(_VARIABLE_REGIONS)
    return _VARIABLES[key]
