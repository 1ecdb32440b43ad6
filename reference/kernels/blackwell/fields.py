"""Read the operand types of a Blackwell config."""

from typing import Any

from tiletwin.reference.base.arguments import as_one_of
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    MULTIPLIED_TYPES,
    DType,
    as_dtype,
)
from tiletwin.reference.scaling.formats import FORMATS, UINT8
from tiletwin.reference.scaling.pairing import can_multiply

# tcgen05 reads scales of one byte.
SCALING_KINDS = tuple(name for name, format in FORMATS.items() if format.is_microscaled)


def operand_types(scaling_kind: Any, a_type: Any, b_type: Any) -> tuple[str | None, DType, DType]:
    """Return A's format and the element types of A and B, with what was left out filled in."""
    if scaling_kind is None:
        a = BFLOAT16 if a_type is None else as_dtype(a_type, "a_type", MULTIPLIED_TYPES)
        mixable = tuple(other for other in MULTIPLIED_TYPES if can_multiply(a, other))
        return None, a, a if b_type is None else as_dtype(b_type, "b_type", mixable)

    format = FORMATS[as_one_of(scaling_kind, "scaling_kind", SCALING_KINDS)]
    partners = tuple(other.element for other in FORMATS.values() if other.scale == format.scale)

    def element(given: Any, name: str, allowed: tuple[DType, ...]) -> DType:
        # uint8 is how FP4 pairs are stored, and how checkpoints store the rest.
        if given is None or as_dtype(given, name) == UINT8:
            return format.element
        return as_dtype(given, f"with scaling_kind {format.name!r}, {name}", allowed)

    a = element(a_type, "a_type", (format.element,))
    return format.name, a, element(b_type, "b_type", partners)
