"""Matrix descriptors: the 64 bits that tell `wgmma` and `tcgen05.mma` where an operand lies.

An operand is K-major when neighbours along K are neighbours in memory, and MN-major when
neighbours along M (for A) or N (for B) are. Either way it is built from groups of eight lines,
each as wide as the swizzle, and the descriptor gives the two distances between those groups.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np

from tiletwin.reference.base.arguments import as_integer, check_name
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.swizzle import (
    CHUNK_BYTES,
    LINE_BYTES,
    swizzle,
    swizzle_atoms,
    swizzle_period,
)

Major: TypeAlias = Literal["k", "mn"]
Instruction: TypeAlias = Literal["wgmma", "tcgen05"]

MAJORS = ("k", "mn")
INSTRUCTION_DEPTH_BYTES = 32  # every dense instruction spans this much of K

_INSTRUCTIONS = ("wgmma", "tcgen05")
_FIELD_LIMIT = 1 << 18  # 14 bits, in units of 16 bytes
_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
_TCGEN05_MARK = 1 << 46


@dataclass(frozen=True, kw_only=True)
class MatrixDescriptor:
    """A descriptor's fields, in bytes.

    >>> hex(MatrixDescriptor(stride_byte_offset=1024, swizzle=128).encode())
    '0x4000004000000000'
    """

    start: int = 0
    leading_byte_offset: int = 0
    stride_byte_offset: int = 0
    swizzle: int = 0
    base_offset: int = 0  # the 128-byte line, modulo 8, at which the swizzle's pattern starts
    atom_bytes: int = CHUNK_BYTES  # or 32, in tcgen05's 128-byte swizzle for MN-major TF32

    def __post_init__(self) -> None:
        swizzle_period(self.swizzle)
        for name in ("start", "leading_byte_offset", "stride_byte_offset"):
            value = getattr(self, name)
            if value % CHUNK_BYTES or not 0 <= value < _FIELD_LIMIT:
                raise InvalidValueError(
                    f"{name} is {value}, but must be a multiple of 16 below {_FIELD_LIMIT}."
                )
        if not 0 <= self.base_offset < 8:
            raise InvalidValueError(f"base_offset is {self.base_offset}, but must be 0 to 7.")
        if self.atom_bytes != CHUNK_BYTES and (self.atom_bytes, self.swizzle) != (32, LINE_BYTES):
            raise InvalidValueError(
                f"atom_bytes is {self.atom_bytes}, but must be 16, or 32 with a swizzle of 128."
            )

    def encode(self, instruction: Instruction = "wgmma") -> int:
        """Pack the fields. tcgen05's form differs only by one bit that is always set."""
        check_name(instruction, "instruction", _INSTRUCTIONS)
        if self.atom_bytes != CHUNK_BYTES and instruction != "tcgen05":
            raise InvalidValueError("atom_bytes is 32, but wgmma has only 16. Encode for tcgen05.")
        return (
            self.start >> 4
            | self.leading_byte_offset >> 4 << 16
            | self.stride_byte_offset >> 4 << 32
            | (_TCGEN05_MARK if instruction == "tcgen05" else 0)
            | self.base_offset << 49
            | (_SWIZZLE_CODES[self.swizzle] << 62 if self.atom_bytes == CHUNK_BYTES else 1 << 61)
        )

    @classmethod
    def decode(cls, word: int, instruction: Instruction = "wgmma") -> Self:
        """Unpack the fields. wgmma ignores the bits between them."""
        check_name(instruction, "instruction", _INSTRUCTIONS)
        word = as_integer(word, "the descriptor") % (1 << 64)
        if instruction == "tcgen05":
            _check_tcgen05_bits(word)
        start, leading, stride = ((word >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        has_wide_atoms = instruction == "tcgen05" and word >> 61 == 1
        return cls(
            start=start,
            leading_byte_offset=leading,
            stride_byte_offset=stride,
            swizzle=LINE_BYTES if has_wide_atoms else list(_SWIZZLE_CODES)[word >> 62],
            base_offset=word >> 49 & 7,
            atom_bytes=32 if has_wide_atoms else CHUNK_BYTES,
        )

    def second_half(self, major: Major) -> Self:
        """Where the second 32 bytes of K are, for the B operand of a sparse instruction."""
        if major == "mn":  # 16 lines further on, since only 16-bit operands may be MN-major
            step = 2 * (self.stride_byte_offset if self.swizzle else self.leading_byte_offset)
        else:
            widths, within = divmod(INSTRUCTION_DEPTH_BYTES, max(self.swizzle, CHUNK_BYTES))
            step = widths * self.leading_byte_offset + within
        return replace(self, start=(self.start + step) % _FIELD_LIMIT)

    def addresses(self, rows: int, itemsize: int, major: Major = "k") -> Array:
        """The shared address of every element [rows, k] that one instruction reads.

        Rows count M for A, and N for B. With `itemsize` 1 and K-major, these are the addresses
        of the operand's bytes, whatever its type.

        >>> MatrixDescriptor(stride_byte_offset=1024, swizzle=128).addresses(16, 2)[[0, 1, 8], 0]
        array([   0,  144, 1024])
        """
        check_name(major, "major", MAJORS)
        row, k = np.ogrid[:rows, : INSTRUCTION_DEPTH_BYTES // itemsize]
        line, byte = (row, k * itemsize) if major == "k" else (k, row * itemsize)
        width = max(self.swizzle, CHUNK_BYTES)
        next_eight_lines, next_width = self.stride_byte_offset, self.leading_byte_offset
        if major == "mn" and not self.swizzle:
            next_eight_lines, next_width = next_width, next_eight_lines
        group = LINE_BYTES // self.atom_bytes  # wide atoms repeat after four lines
        down = line % group * width + line // group * next_eight_lines
        across = byte % width + byte // width * next_width
        plain: Array = self.start + down + across
        if self.atom_bytes != CHUNK_BYTES:
            return swizzle_atoms(plain, self.atom_bytes)
        return swizzle(plain, self.swizzle, self.base_offset)


def _check_tcgen05_bits(word: int) -> None:
    if word >> 46 & 7 != 1:
        problem = "bits 46-48 must be 1. This looks like a wgmma descriptor: set bit 46"
    elif word >> 52 & 1:
        problem = "bit 52 asks for an absolute leading address, which only sm_103a has"
    elif word >> 61 in (3, 5, 7):
        problem = f"swizzle mode {word >> 61} is illegal. Use 0, 2 (128 bytes), 4 (64) or 6 (32)"
    else:
        return
    raise InvalidValueError(f"the tcgen05 descriptor is {word:#018x}, but {problem}.")
