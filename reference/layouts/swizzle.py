"""The swizzle: the XOR that spreads a tile's columns over the banks of shared memory.

Shared memory serves 128 bytes at a time, so eight rows that are 128 bytes apart all start in one
bank. A swizzle permutes the 16-byte chunks within each 128-byte line, differently for each line.
"""

from typing import TypeVar

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError

CHUNK_BYTES = 16  # the unit that a swizzle moves, and one row of an 8×8 matrix
LINE_BYTES = 128  # one word from each of the 32 banks
SWIZZLES = (0, 32, 64, 128)

Address = TypeVar("Address", int, Array)


def swizzle(address: Address, width: int, base_offset: int = 0) -> Address:
    """Return where the byte at `address` really lives, under a swizzle `width` bytes wide.

    The line's number is XORed into the chunk's number, so doing it twice undoes it. TMA and the
    tensor cores apply this to the whole shared address, not to the offset in a tile. A
    descriptor's `base_offset` is the line at which the pattern starts.

    >>> [swizzle(row * 128, 128) for row in range(3)]
    [0, 144, 288]
    """
    chunks = swizzle_period(width) // LINE_BYTES
    line = address >> 7
    if base_offset:
        line = line + (8 - base_offset)  # a subtraction modulo 8 that suits unsigned arrays too
    moved: Address = address ^ ((line & (chunks - 1)) << 4)
    return moved


def swizzle_atoms(address: Address, atom_bytes: int) -> Address:
    """Blackwell's 128-byte swizzles that keep 32 or 64 bytes together, where `swizzle` keeps 16.

    >>> [swizzle_atoms(row * 128, 32) for row in range(5)]
    [0, 160, 320, 480, 512]
    """
    moved: Address = address ^ ((address >> 7) % (LINE_BYTES // atom_bytes) * atom_bytes)
    return moved


def swizzle_period(width: int) -> int:
    """Count the bytes after which the pattern repeats: eight rows. A tile should start on one.

    >>> [swizzle_period(width) for width in SWIZZLES]
    [128, 256, 512, 1024]
    """
    if width not in SWIZZLES:
        raise InvalidValueError(f"swizzle is {width!r}, but must be 0 (none), 32, 64 or 128 bytes.")
    return 8 * max(width, CHUNK_BYTES)


def widest_swizzle(row_bytes: int) -> int:
    """Choose the widest swizzle that divides a row, since a wider one makes longer copies.

    >>> [widest_swizzle(row_bytes) for row_bytes in (16, 96, 192, 256)]
    [0, 32, 64, 128]
    """
    return max(width for width in SWIZZLES if width == 0 or row_bytes % width == 0)
