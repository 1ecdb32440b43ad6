"""The checks of a `Quantized`'s fields."""

import math
import operator
import sys
from numbers import Real

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of, to_numpy
from tiletwin.reference.base.element_types import (
    FLOAT32,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.scaling.formats import UINT8, BlockFormat


def check_tensor_scale(
    tensor_scale: object, stack: tuple[int, ...] = ()
) -> float | AnyArray | None:
    """Return a number as a float that float32 holds, and an array as it is."""
    if tensor_scale is None:
        return None
    if isinstance(tensor_scale, Real):
        return float(read_tensor_scale(tensor_scale))
    dtype_of(tensor_scale, "tensor_scale", (FLOAT32,))
    _check_per_matrix(tensor_scale, "tensor_scale has", stack)
    return tensor_scale


def _check_per_matrix(scales: AnyArray, subject: str, stack: tuple[int, ...]) -> None:
    shape = tuple(scales.shape)
    if math.prod(shape) != 1 and shape not in (stack, (*stack, 1), (*stack, 1, 1)):
        fix = "Make a Quantized for each part that has its own"
        if stack:
            fix = f"For one a matrix, pass shape {stack}"
        raise InvalidValueError(f"{subject} shape {shape}, but must have one element. {fix}.")


def per_matrix(scales: AnyArray, axes: int) -> AnyArray:
    """Give one scale, or one a matrix, as many axes as the tensor has."""
    stack = () if math.prod(scales.shape) == 1 else tuple(scales.shape)
    shape = (*stack, *(1,) * (axes - len(stack)))
    return scales if shape == tuple(scales.shape) else scales.reshape(shape)


def read_tensor_scale(tensor_scale: float | AnyArray) -> np.float32:
    """Return the value of a number or a one-element array, if it can scale a tensor."""
    number = tensor_scale if isinstance(tensor_scale, Real) else to_numpy(tensor_scale).item()
    with np.errstate(over="ignore"):
        value = np.float32(float(number))
    if not 0 < value < math.inf:
        raise InvalidValueError(
            f"tensor_scale is {number}, but must be positive and finite in float32. "
            "Use 1 for a tensor of zeros."
        )
    return value


def checked_data(data: AnyArray, format: BlockFormat) -> AnyArray:
    if library_of(data, "data") == "torch" and str(data.dtype) == "torch.float4_e2m1fn_x2":
        data = data.view(sys.modules["torch"].uint8)  # the same bytes, by a name that numpy has
    dtype = dtype_of(data, "data")
    if format.per_byte == 2 and dtype != UINT8:
        raise InvalidTypeError(
            f"data is {dtype.name}, but {format.name} needs uint8 with two elements a byte. "
            "Pack them, the even element in the low nibble."
        )
    if dtype not in (format.element, UINT8):
        raise InvalidTypeError(
            f"data is {dtype.name}, but {format.name} needs {format.element.name}, or its bytes "
            "as uint8. To make them from values, call quantize."
        )
    format.check_axes(tuple(data.shape), "data")
    return data


def checked_shape(
    given: tuple[int, ...] | None, data_shape: tuple[int, ...], format: BlockFormat
) -> tuple[int, ...]:
    whole = (*data_shape[:-1], data_shape[-1] * format.per_byte)
    try:
        shape = () if given is None else tuple(map(operator.index, given))
    except TypeError:
        raise InvalidTypeError(
            f"shape is {given!r}, but must be a tuple of integers, such as {whole}."
        ) from None
    if not shape:
        return whole
    if min(shape) < 0 or format.data_shape(shape) != data_shape:
        raise InvalidValueError(
            f"shape is {shape}, but {format.name} data of shape {data_shape} holds {whole}. "
            f"Leave shape out, or pass data of shape {format.data_shape(shape)}."
        )
    return shape


def checked_scales(scales: AnyArray, shape: tuple[int, ...], format: BlockFormat) -> AnyArray:
    dtype = dtype_of(scales, "scales")
    if dtype not in format.scale_types and not (format.is_microscaled and dtype == UINT8):
        names = " or ".join(dtype.name for dtype in format.scale_types)
        raise InvalidTypeError(
            f"scales are {dtype.name}, but {format.name} needs {names}"
            f"{', or its bytes as uint8' if format.is_microscaled else ''}. "
            "Convert them, or check the format."
        )
    if format.per_tensor:
        _check_per_matrix(scales, "scales have", shape[:-2])
        return per_matrix(scales, len(shape))
    expected = format.scales_shape(shape)
    if tuple(scales.shape) != expected:
        tiled = "; untile_scales undoes the 128×4 tiled layout" if format.is_microscaled else ""
        raise InvalidValueError(
            f"scales have shape {tuple(scales.shape)}, but {format.name} of shape {shape} needs "
            f"{expected}, one for each {format.block_name}. Pass them plain row-major{tiled}."
        )
    return scales


def check_zero_points(points: AnyArray | None, shape: tuple[int, ...], format: BlockFormat) -> None:
    if points is None:
        return
    if not format.is_int4:
        raise InvalidValueError(
            f"zero_points are given, but {format.name} has none: only int4 does. Leave them out."
        )
    dtype_of(points, "zero_points", (UINT8,))
    if tuple(points.shape) != (expected := format.scales_shape(shape)):
        raise InvalidValueError(
            f"zero_points have shape {tuple(points.shape)}, but {format.name} of shape {shape} "
            f"needs {expected}, as its scales have. Unpack them, one a byte."
        )
