"""What makes a `MatmulConfig` valid. A refusal names the field, the rule and the nearest fix."""

from collections.abc import Iterable

from tiletwin.reference.base.errors import InvalidValueError

Shape = tuple[int, int, int]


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
