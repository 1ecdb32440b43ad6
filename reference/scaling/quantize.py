"""Quantize a tensor: find each block's largest magnitude, choose a scale, round the values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, like, takes_arrays, to_numpy
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.element_types import FLOAT32, Array, bits
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.checks import read_tensor_scale
from tiletwin.reference.scaling.formats import INT4_MIDPOINT, UINT8, BlockFormat
from tiletwin.reference.scaling.quantized import (
    Quantized,
    pack_codes,
    spread_scales,
)
from tiletwin.reference.scaling.recipes import (
    ONE,
    Scaling,
    TensorScale,
    choose_scaling,
    given_tensor_scale,
    int4_scaling,
    round_to_elements,
    tensor_scale_for,
)
from tiletwin.reference.scaling.request import QuantizeRequest

# Rows go through in bands of about this many values, so the float32 temporaries stay small.
_BAND_VALUES = 1 << 16


class Steps(NamedTuple):
    """Everything that quantizing a matrix works out on the way."""

    amax: Array  # one a block
    scaling: Scaling
    scaled: Array  # one a value, before rounding
    elements: Array


@follows_autograd("reference")
@takes_arrays
def quantize(
    x: AnyArray,
    format: str,
    recipe: str | None = None,
    *,
    tensor_scale: float | AnyArray | None = None,
) -> Quantized:
    """Quantize float32, bfloat16 or float16 values in blocks along the last axis.

    `recipe` says how a scale is chosen, and is by default the format's first. The
    `tensor_scale` of nvfp4 or fp8_tensor is worked out from `x` unless it is given. A given one is
    stored as it is: it multiplies, except under the `compressed_tensors` recipe, where it divides.

    >>> quantize(np.float32([957, 1]), "mxfp8").dequantize()
    array([896.,   1.], dtype=float32)
    >>> quantize(np.float32([957, 1]), "mxfp8", "round_up").dequantize()
    array([960.,   1.], dtype=float32)
    """
    request = QuantizeRequest.of(x, format, recipe, tensor_scale)
    form = request.format
    matrices = as_matrices(to_numpy(x), form)
    tensor = choose_tensor_scale(matrices, request, tensor_scale)
    data = np.empty(form.data_shape(matrices.shape), UINT8)
    # Every row of fp8_tensor gets the same scale, and one of them is kept.
    scales = np.empty(
        replace(form, per_tensor=False).scales_shape(matrices.shape), request.scale_dtype
    )
    zero_points = np.empty(scales.shape, UINT8) if request.has_zero_points else None
    for batch, rows, scale_rows in bands(matrices.shape, form):
        steps = quantize_matrix(matrices[batch, rows], request, tensor)
        data[batch, rows] = pack_codes(steps.elements)
        scales[batch, scale_rows] = steps.scaling.scales
        if zero_points is not None:
            zero_points[batch, scale_rows] = steps.scaling.zero_points
    if form.per_tensor:
        scales = np.array(tensor.decode)
    return request.result(
        like(data.reshape(request.data_shape).view(request.data_dtype), x),
        like(scales.reshape(request.scales_shape), x),
        stored_tensor_scale(tensor, request),
        None if zero_points is None else like(zero_points.reshape(request.scales_shape), x),
    )


@np.errstate(all="ignore")
def quantize_matrix(matrix: Array, request: QuantizeRequest, tensor: TensorScale) -> Steps:
    """The definition: every format and recipe takes these four steps."""
    values, form = matrix.astype(FLOAT32), request.format
    amax = block_maxima(values, form)
    if form.is_int4:
        above, below = (block_maxima(np.maximum(side, 0), form) for side in (values, -values))
        scaling = int4_scaling(above, below, request.recipe, request.scale_dtype)
    elif form.per_tensor:
        scales = np.full_like(amax, tensor.decode)
        scaling = Scaling(scales, scales, divides=True)
    else:
        scaling = choose_scaling(amax, form, request.recipe, tensor)
    factors = spread_scales(scaling.factors, form, values.shape)
    scaled = values / factors if scaling.divides else values * factors
    if scaling.zero_points is not None:
        scaled += spread_scales(
            scaling.zero_points.astype(FLOAT32) - INT4_MIDPOINT, form, values.shape
        )
    return Steps(amax, scaling, scaled, round_to_elements(scaled, form))


def block_maxima(values: Array, format: BlockFormat) -> Array:
    """Return each block's largest magnitude, or NaN if it holds one. Blocks may be partial."""
    # Without its sign, a float orders as its bits do, and NaN comes after infinity.
    magnitudes = bits(values) & 0x7FFFFFFF
    if format.scales_whole_rows:
        return np.asarray(magnitudes.max(axis=1, keepdims=True, initial=0).view(FLOAT32))
    rows, k = values.shape
    maxima = np.maximum.reduceat(magnitudes, np.arange(0, k, format.block), axis=1)
    if format.block_rows > 1:
        maxima = np.maximum.reduceat(maxima, np.arange(0, rows, format.block_rows), axis=0)
    return maxima.view(FLOAT32)


def choose_tensor_scale(matrices: Array, request: QuantizeRequest, given: object) -> TensorScale:
    """Take the given tensor scale, or work one out: for NVFP4, from the blocks that are finite."""
    form, one = request.format, TensorScale(ONE, ONE)
    if given is not None:
        return given_tensor_scale(read_tensor_scale(given), request.tensor_scale_divides)
    if form.has_tensor_scale:
        return tensor_scale_for(finite_maximum(matrices, form), request.recipe)
    if not form.per_tensor:
        return one
    amax = np.zeros(1, FLOAT32)
    for batch, rows, _ in bands(matrices.shape, form):
        amax = np.maximum(amax, block_maxima(matrices[batch, rows].astype(FLOAT32), form).max())
    return one._replace(decode=choose_scaling(amax, form, request.recipe, one).scales[0])


def finite_maximum(matrices: Array, format: BlockFormat) -> np.float32:
    """Return the largest magnitude in the blocks that hold neither NaN nor infinity."""
    largest = np.float32(0)
    for batch, rows, _ in bands(matrices.shape, format):
        amax = block_maxima(matrices[batch, rows].astype(FLOAT32), format)
        largest = amax[np.isfinite(amax)].max(initial=largest)
    return largest


def stored_tensor_scale(tensor: TensorScale, request: QuantizeRequest) -> float | None:
    """The one number of the two that the recipe keeps."""
    if not request.format.has_tensor_scale:
        return None
    return float(tensor.encode if request.tensor_scale_divides else tensor.decode)


def as_matrices(x: Array, format: BlockFormat) -> Array:
    """Reshape to [batch, rows, K]. Where blocks are one row high, all rows form one matrix."""
    if format.block_rows == 1:
        return x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def bands(shape: tuple[int, ...], format: BlockFormat) -> Iterator[tuple[int, slice, slice]]:
    """Walk [batch, rows, K] in bands of whole blocks: the matrix, its rows, its scales' rows."""
    batches, rows, k = shape
    if k == 0 and not format.scales_whole_rows:
        return
    step = cdiv(_BAND_VALUES, max(k, 1) * format.block_rows)
    for batch in range(batches):
        for start in range(0, cdiv(rows, format.block_rows), step):
            stop = start + step
            yield (
                batch,
                slice(start * format.block_rows, stop * format.block_rows),
                slice(start, stop),
            )
