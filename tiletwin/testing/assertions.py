"""`assert_same_bits`: equality with no tolerance, and a useful report when it fails."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import Array, bits
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.testing.causes import Call, explain, explain_by_factor
from tiletwin.testing.differences import describe


def assert_same_bits(
    actual: AnyArray | Quantized,
    expected: AnyArray | Quantized,
    operands: Sequence[Any] | None = None,
    **options: Any,
) -> None:
    """Raise AssertionError unless both have one shape, one type and the same bits.

    They may be numpy, torch or CuPy arrays, or two `Quantized`. The report says how many elements
    differ, by how many ulps, and where. Give the `operands` and the options that made `expected`,
    as for `reference.matmul` or (with `order`) `reference.swiglu`, and it also tries the usual
    mistakes, and names those that reproduce `actual`.

    >>> assert_same_bits(np.float32([1, -0.0]), np.float32([1, 0]))
    Traceback (most recent call last):
    AssertionError: 1 of 2 elements differ (50.00%)
    Size: 1 in the sign of a zero.
      [1] is -0.0 (0x80000000), not 0.0 (0x00000000)
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if operands is None and options:
        raise InvalidValueError(
            f"{', '.join(options)} describes a matmul, but there are no operands. "
            "Pass operands=(a, b) too. There is no tolerance to set."
        )
    call = None if operands is None else Call.checked(operands, options)
    if isinstance(actual, Quantized) and isinstance(expected, Quantized):
        lines = _compare_quantized(actual, expected)
    else:
        actual, expected = to_numpy(actual, "actual"), to_numpy(expected, "expected")
        lines = _compare(actual, expected)
        if lines and (actual.shape, actual.dtype) == (expected.shape, expected.dtype):
            lines += (
                explain(call, actual, expected) if call else explain_by_factor(actual, expected)
            )
    if lines:
        raise AssertionError("\n".join(lines))


def _compare(actual: Array, expected: Array) -> list[str]:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return [
            f"actual is {actual.dtype.name} {actual.shape}, "
            f"but expected is {expected.dtype.name} {expected.shape}"
        ]
    return [] if np.array_equal(bits(actual), bits(expected)) else describe(actual, expected)


def _compare_quantized(actual: Quantized, expected: Quantized) -> list[str]:
    """Scales come first, since a wrong scale makes its elements wrong too."""
    for field in ("format", "shape", "tensor_scale_divides"):
        if getattr(actual, field) != getattr(expected, field):
            return [f"{field} is {getattr(actual, field)}, not {getattr(expected, field)}"]

    def parts(q: Quantized) -> dict[str, Array]:
        return {
            "tensor_scale": q.tensor_scales().squeeze(),
            "scales": to_numpy(q.scales).view(q.scale_type),
            "zero points": np.zeros(0) if q.zero_points is None else to_numpy(q.zero_points),
            "elements": q.elements(),
            "data bytes": bits(to_numpy(q.data)),  # these hold the padding too
        }

    for (name, ours), theirs in zip(parts(actual).items(), parts(expected).values(), strict=True):
        if lines := _compare(ours, theirs):
            return [f"In the {name}, {lines[0]}", *lines[1:]]
    return []
