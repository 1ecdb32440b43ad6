"""Read plain arguments: flags, integers, shapes and names. `what` names each in an error."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError


def as_flag(value: Any, what: str) -> bool:
    """Read True or False. Python would take the text "false" for True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise InvalidTypeError(f"{what} is {value!r}, but must be True or False.")
    return bool(value)


def as_integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} is {value!r}, but must be an integer.") from None


def as_triple(value: Any, what: str) -> tuple[int, int, int]:
    try:
        m, n, k = map(operator.index, value)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{what} is {value!r}, but must be three integers.") from None
    return m, n, k


def check_name(value: Any, what: str, names: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in names:
        raise InvalidValueError(f"{what} is {value!r}, but must be one of {', '.join(names)}.")
