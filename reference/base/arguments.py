"""The one kit for checking plain arguments. `what` names each in an error.

The `as_` functions read a value, and return it as a Python one. The `require` functions are for
the rules that tie a config's fields together, and name the nearest value that would do.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError

Shape: TypeAlias = tuple[int, int, int]
Choice = TypeVar("Choice")


def as_flag(value: Any, what: str) -> bool:
    """Read True or False. Python would take the text "false" for True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise InvalidTypeError(f"{what} is {value!r}, but must be True or False.")
    return bool(value)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def as_integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} is {value!r}, but must be an integer.") from None


def as_triple(value: Any, what: str) -> Shape:
    try:
        m, n, k = map(operator.index, value)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{what} is {value!r}, but must be three integers.") from None
    return m, n, k


def as_pair_and(value: Any, what: str, last: int, why: str) -> Shape:
    """Read three positive sizes, of which the last is known and may be left out."""
    try:
        sizes = tuple(map(operator.index, value))
    except TypeError:
        raise InvalidTypeError(f"{what} is {value!r}, but must be a tuple of integers.") from None
    if len(sizes) < 2 or min(sizes) < 1 or sizes[2:] not in ((), (last,)):
        raise InvalidValueError(
            f"{what} is {sizes}, but must be two positive sizes and then {last}, since the third "
            f"{why}. The third may be left out."
        )
    return sizes[0], sizes[1], last


def as_one_of(value: Any, what: str, choices: Sequence[Choice]) -> Choice:
    """Return the choice that equals `value`, so that numpy's 2 becomes Python's."""
    value = value.lower() if isinstance(value, str) else value
    if value in choices:
        return choices[choices.index(value)]
    if isinstance(choices, range):
        rule = f"a whole number from {choices[0]} to {choices[-1]}"
    else:
        rule = " or ".join(map(repr, choices))
    raise InvalidValueError(f"{what} is {value!r}, but must be {rule}.")


def check_name(value: Any, what: str, names: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in names:
        raise InvalidValueError(f"{what} is {value!r}, but must be one of {', '.join(names)}.")


def check_count(value: Any, what: str) -> None:
    """Refuse anything but a positive whole number."""
    if not is_integer(value) or value < 1:
        raise InvalidValueError(f"{what} is {value!r}, but must be a whole number, 1 or more.")


def check_at_least(value: float, what: str, least: int) -> None:
    if not least <= value < math.inf:
        raise InvalidValueError(f"{what} is {value!r}, but must be finite and {least} or more.")


def require(holds: bool, field: str, value: object, rule: str, nearest: object) -> None:
    """Refuse `value` unless the rule holds."""
    if not holds:
        raise InvalidValueError(
            f"{field} is {value}, but {rule}. The nearest valid value is {nearest}."
        )


def require_one_of(field: str, value: int, valid: Iterable[int], rule: str) -> None:
    """Refuse a number that is not among the valid ones."""
    nearest = _nearest(value, valid)
    require(value == nearest, field, value, rule, nearest)


def require_axis(field: str, shape: Shape, axis: int, valid: Iterable[int], rule: str) -> None:
    """Refuse a shape whose size along one axis is not among the valid ones."""
    nearest = (*shape[:axis], _nearest(shape[axis], valid), *shape[axis + 1 :])
    require(shape == nearest, field, shape, rule, nearest)


def _nearest(value: int, valid: Iterable[int]) -> int:
    return min(valid, key=lambda candidate: abs(candidate - value))
