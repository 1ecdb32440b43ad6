"""Read the fields of a Blackwell config, and refuse what no kernel could use."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from tiletwin.reference.base.element_types import BFLOAT16, OPERAND_TYPES, DType, as_dtype
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.problem import can_multiply
from tiletwin.reference.scaling.formats import FORMATS, UINT8

Choice = TypeVar("Choice")

# tcgen05 reads scales of one byte. The FP8 formats with float32 scales are Hopper's.
SCALING_KINDS = tuple(name for name, format in FORMATS.items() if format.scale.itemsize == 1)


def one_of(value: Any, name: str, choices: Sequence[Choice]) -> Choice:
    """Return the choice that equals `value`, so that numpy's 2 becomes Python's."""
    value = value.lower() if isinstance(value, str) else value
    if value in choices:
        return choices[choices.index(value)]
    if isinstance(choices, range):
        rule = f"a whole number from {choices[0]} to {choices[-1]}"
    else:
        rule = " or ".join(map(repr, choices))
    raise InvalidValueError(f"{name} is {value!r}, but must be {rule}.")


def triple(value: Any, name: str, last: int, why: str) -> tuple[int, int, int]:
    """Read three positive sizes, of which the last is known and may be left out."""
    try:
        sizes = tuple(map(operator.index, value))
    except TypeError:
        raise InvalidTypeError(f"{name} is {value!r}, but must be a tuple of integers.") from None
    if len(sizes) < 2 or min(sizes) < 1 or sizes[2:] not in ((), (last,)):
        raise InvalidValueError(
            f"{name} is {sizes}, but must be two positive sizes and then {last}, since the third "
            f"{why}. The third may be left out."
        )
    return sizes[0], sizes[1], last


def operand_types(scaling_kind: Any, a_type: Any, b_type: Any) -> tuple[str | None, DType, DType]:
    """Return A's format and the element types of A and B, with what was left out filled in."""
    if scaling_kind is None:
        a = BFLOAT16 if a_type is None else as_dtype(a_type, "a_type", OPERAND_TYPES)
        mixable = tuple(other for other in OPERAND_TYPES if can_multiply(a, other))
        return None, a, a if b_type is None else as_dtype(b_type, "b_type", mixable)

    format = FORMATS[one_of(scaling_kind, "scaling_kind", SCALING_KINDS)]
    partners = tuple(other.element for other in FORMATS.values() if other.scale == format.scale)

    def element(given: Any, name: str, allowed: tuple[DType, ...]) -> DType:
        # uint8 is how FP4 pairs are stored, and how checkpoints store the rest.
        if given is None or as_dtype(given, name) == UINT8:
            return format.element
        return as_dtype(given, f"with scaling_kind {format.name!r}, {name}", allowed)

    a = element(a_type, "a_type", (format.element,))
    return format.name, a, element(b_type, "b_type", partners)
