"""Which operands can be multiplied together, and as what types they reach the tensor cores."""

from typing import NoReturn

from tiletwin.reference.base.arrays import AnyArray, dtype_of
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    FLOAT16,
    FP8_TYPES,
    OPERAND_TYPES,
    DType,
)
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.scaling.formats import BlockFormat
from tiletwin.reference.scaling.quantized import Quantized

MAX_INT8_DEPTH = 2**17 - 1  # beyond this K, a sum of products of −128 would overflow int32


def can_multiply(a_type: DType, b_type: DType) -> bool:
    """Tensor cores take two operands of one type, or any two kinds of FP8."""
    return a_type == b_type or (a_type in FP8_TYPES and b_type in FP8_TYPES)


def multiplied_types(
    a: AnyArray | Quantized, b: AnyArray | Quantized, names: tuple[str, str]
) -> tuple[DType, DType]:
    """Return the types in which `a` and `b` are multiplied, or refuse the pair."""
    left, right = (
        x.block_format if isinstance(x, Quantized) else dtype_of(x, name, OPERAND_TYPES)
        for x, name in zip((a, b), names, strict=True)
    )
    formats = [kind for kind in (left, right) if isinstance(kind, BlockFormat)]

    def refuse(rule: str) -> NoReturn:
        raise InvalidTypeError(
            f"{names[0]} is {left.name} and {names[1]} is {right.name}, but {rule}."
        )

    if sum(format.is_blockwise for format in formats) == 1:
        refuse(
            "blockwise FP8 pairs only with itself. "
            f"Quantize {names[0]} to fp8_1x128 and {names[1]} to fp8_128x128"
        )
    types = _meeting(left, right), _meeting(right, left)
    if can_multiply(*types):
        return types
    if not formats:
        refuse("tensor cores take one type, or two kinds of FP8. Convert one of them")
    if any(format.is_microscaled for format in formats):
        refuse("MX and NVFP4 pair with each other and with bfloat16. Convert to bfloat16")
    format = formats[-1]
    partners = "FP8" if format.element in FP8_TYPES else "int4" if format.is_int4 else "itself"
    refuse(f"{format.name} pairs with {partners}, bfloat16 and float16. Convert the other operand")


def _meeting(own: BlockFormat | DType, other: BlockFormat | DType) -> DType:
    """The type of one operand, given its partner. A 16-bit partner has it widened to match."""
    if not isinstance(own, BlockFormat):
        return own
    if own.is_microscaled:
        return BFLOAT16
    if not isinstance(other, BlockFormat) and other in (BFLOAT16, FLOAT16):
        return other
    return BFLOAT16 if own.is_int4 else own.element
