"""The instruction descriptor: the 32 bits that give `tcgen05.mma` its shape and its types.

Earlier tensor-core instructions spell these in their names. tcgen05 names only a kind, a family of
types, and reads the rest from a register.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    FLOAT16,
    FLOAT32,
    INT8,
    DType,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.formats import UINT8

INT32: DType = np.dtype(np.int32)

_NARROW_CODES = {E4M3: 0, E5M2: 1, E2M3: 3, E3M2: 4, E2M1: 5}
TYPE_CODES = {
    "f16": {FLOAT16: 0, BFLOAT16: 1},
    "tf32": {FLOAT32: 2},
    "f8f6f4": _NARROW_CODES,
    "i8": {UINT8: 0, INT8: 1},
    "mxf8f6f4": _NARROW_CODES,
    "mxf4": {E2M1: 1},
    "mxf4nvf4": {E2M1: 1},
}
SCALED_KINDS = ("mxf8f6f4", "mxf4", "mxf4nvf4")
PACKED_KINDS = ("mxf4", "mxf4nvf4")  # two elements a byte; the others give each a byte or more

_D_CODES = {FLOAT16: 0, FLOAT32: 1, INT32: 2}
_SCALE_CODES = {E4M3: 0, E8M0: 1}


def element_bits(dtype: DType) -> int:
    """Count an element's bits once it is packed. numpy gives FP4 and FP6 a byte each."""
    return {E2M1: 4, E2M3: 6, E3M2: 6}.get(dtype, 8 * dtype.itemsize)


def width_step(a_type: DType, cta_group: int) -> int:
    """The number of which our kernels make an MMA's N a multiple."""
    return (16 if a_type == INT8 else 8) * cta_group


def check_mma_shape(m: int, n: int, cta_group: int) -> None:
    """Refuse an M or N that no `tcgen05.mma` has. Both describe the whole pair."""
    if m not in (64 * cta_group, 128 * cta_group) or n % (8 * cta_group) or not 0 < n <= 256:
        raise InvalidValueError(
            f"the MMA's shape is {m}×{n}, but with cta_group {cta_group} M must be "
            f"{64 * cta_group} or {128 * cta_group}, and N a multiple of {8 * cta_group} up to 256."
        )


@dataclass(frozen=True, kw_only=True)
class InstructionDescriptor:
    """A descriptor's fields.

    >>> fields = InstructionDescriptor(kind="f16", m=128, n=128, a_type=BFLOAT16, b_type=BFLOAT16)
    >>> hex(fields.encode())
    '0x8200490'
    """

    kind: str
    m: int
    n: int
    a_type: DType
    b_type: DType
    d_type: DType = FLOAT32
    saturate: bool = False  # for integers
    negate_a: bool = False
    negate_b: bool = False
    a_is_mn_major: bool = False
    b_is_mn_major: bool = False
    scale_type: DType | None = None
    a_scale_id: int = 0  # the byte of a tensor-memory cell at which a row's scales start
    b_scale_id: int = 0

    def encode(self) -> int:
        codes = TYPE_CODES[self.kind]
        word = (
            self.saturate << 3
            | codes[self.a_type] << 7
            | codes[self.b_type] << 10
            | self.negate_a << 13
            | self.negate_b << 14
            | self.a_is_mn_major << 15
            | self.b_is_mn_major << 16
            | self.n // 8 << 17
            | self.m // 16 << 24
        )
        if self.scale_type is None:
            return word | _D_CODES[self.d_type] << 4
        scale_code = _SCALE_CODES[self.scale_type]
        return word | self.b_scale_id << 4 | scale_code << 23 | self.a_scale_id << 29

    @classmethod
    def decode(cls, word: int, kind: str) -> Self:
        """Unpack the fields. The block-scaled kinds reuse the bits of D's type for a scale id."""
        scaled = kind in SCALED_KINDS

        def field(low: int, width: int = 1) -> int:
            return word >> low & (1 << width) - 1

        def named(what: str, codes: dict[DType, int], code: int) -> DType:
            for dtype, known in codes.items():
                if known == code:
                    return dtype
            choices = ", ".join(f"{known} ({dtype.name})" for dtype, known in codes.items())
            raise InvalidValueError(
                f"the instruction descriptor {word:#010x} gives {what} the type code {code}, "
                f"but kind::{kind} has only {choices}."
            )

        if field(2) or (scaled and field(31)):
            asks = "a sparse A" if field(2) else "sm_103's K of 96"
            raise InvalidValueError(
                f"the instruction descriptor {word:#010x} asks for {asks}, which is not modelled."
            )
        return cls(
            kind=kind,
            m=16 * field(24, 5),
            n=8 * field(17, 6),
            a_type=named("A", TYPE_CODES[kind], field(7, 3)),
            b_type=named("B", TYPE_CODES[kind], field(10, 3)),
            d_type=FLOAT32 if scaled else named("D", _D_CODES, field(4, 2)),
            saturate=bool(field(3)),
            negate_a=bool(field(13)),
            negate_b=bool(field(14)),
            a_is_mn_major=bool(field(15)),
            b_is_mn_major=bool(field(16)),
            scale_type=named("the scales", _SCALE_CODES, field(23)) if scaled else None,
            a_scale_id=field(29, 2) if scaled else 0,
            b_scale_id=field(4, 2) if scaled else 0,
        )
