"""Show what quantizing does to one block, step by step."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, takes_arrays, to_numpy
from tiletwin.reference.base.element_types import FLOAT32, Array, DType, bits
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.checks import read_tensor_scale
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.reference.scaling.quantize import (
    as_matrices,
    choose_tensor_scale,
    quantize_matrix,
    stored_tensor_scale,
)
from tiletwin.reference.scaling.quantized import pack_codes
from tiletwin.reference.scaling.request import QuantizeRequest

_LISTED_VALUES = 128

# Each recipe's rule, where M is the largest element and t is the tensor scale.
_RULES = {
    "floor": "2^floor(log2 amax) / 2^floor(log2 M)",
    "round_up": "the least power of two that is at least amax / M",
    "even": "the floor rule, after rounding amax to the elements' precision",
    "ceil": "2^ceil(log2 amax) / 2^floor(log2 M)",
    "torchao": "(amax / M) / t, at least 2^-6, rounded to E4M3",
    "modelopt": "amax / (M * t), at least 2^-9, rounded to E4M3; 1 for a block of zeros",
    "transformer_engine": "amax * ((1 / t) * (1 / M)), rounded to E4M3",
    "compressed_tensors": "t * (amax / M), rounded to E4M3; 0.125 in place of 0",
    "float32": "max(amax, {least}) / M",
    "power_of_two": "max(amax, {least}) / M, rounded up to a power of two",
    "symmetric": "amax / 7.5, rounded to the input's type",
    "asymmetric": "(max(largest, 0) - min(least, 0)) / 15, rounded to the input's type",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockExplanation:
    """One block on its way through a quantizer. Print it, or read the arrays."""

    format: str
    recipe: str
    amax: float
    scale: float
    scale_bits: int
    scale_type: DType
    tensor_scale: float | None
    zero_point: int | None = None
    values: Array  # as given
    scaled: Array  # in the elements' range, before rounding
    elements: Array  # as stored
    decoded: Array

    @property
    def clipped(self) -> Array:
        """Which values lay beyond the largest element once scaled."""
        least, largest = FORMATS[self.format].element_range
        return np.asarray((self.scaled < least) | (self.scaled > largest))

    @property
    def flushed(self) -> Array:
        """Which values were too small for the block, and became zero."""
        return np.asarray((self.decoded == 0) & (self.values != 0))

    def __str__(self) -> str:
        format = FORMATS[self.format]
        rule = _RULES[self.recipe].format(least="1e-12" if format.scales_whole_rows else "1e-4")
        if not np.isfinite(self.amax):
            rule = "the block is not finite"
        if format.per_tensor and self.tensor_scale is not None:
            rule = "it was given"
        if self.zero_point is not None:
            rule += f". The zero point is {self.zero_point}"
        digits = 2 * self.scale_type.itemsize
        given = "" if self.tensor_scale is None else f", t = {self.tensor_scale:.9g}"
        lines = [
            f"{self.format}, recipe {self.recipe}: M = {format.element_range[1]:g}{given}",
            f"1. The largest magnitude is amax = {self.amax:.9g}.",
            f"2. The scale is {self.scale:.9g} (0x{self.scale_bits:0{digits}X}): {rule}.",
            f"3. Each value is scaled and rounded: {self.clipped.sum()} clipped, "
            f"{self.flushed.sum()} flushed to zero.",
            f"{'index':>8} {'value':>13} {'scaled':>13} {'element':>11} code {'decoded':>13}",
        ]
        notes = np.select([self.clipped, self.flushed], ["  clipped", "  flushed"], "")
        indices = list(np.ndindex(self.values.shape))
        if len(indices) > _LISTED_VALUES:
            indices.sort(key=lambda index: not notes[index])
        lines += [
            f"{','.join(map(str, i)):>8} {self.values[i]:13.7g} {self.scaled[i]:13.7g} "
            f"{float(self.elements[i]):11g}   {bits(self.elements)[i]:02X} "
            f"{self.decoded[i]:13.7g}{notes[i]}"
            for i in indices[:_LISTED_VALUES]
        ]
        if len(indices) > _LISTED_VALUES:
            lines.append(f"... and {len(indices) - _LISTED_VALUES} more, in the arrays.")
        return "\n".join(lines)


@takes_arrays
def explain_block(
    x: AnyArray,
    format: str,
    recipe: str | None = None,
    *,
    block: tuple[int, ...] | int | None = None,
    tensor_scale: float | AnyArray | None = None,
) -> BlockExplanation:
    """Explain one block of `quantize(x, format, recipe)`.

    `block` is the index of the block's scale in `Quantized.scales`, and by default the first.

    >>> print(explain_block(np.float32([7, 1.3, 0.2]), "mxfp4"))
    mxfp4, recipe floor: M = 6
    1. The largest magnitude is amax = 7.
    2. The scale is 1 (0x7F): 2^floor(log2 amax) / 2^floor(log2 M).
    3. Each value is scaled and rounded: 1 clipped, 1 flushed to zero.
       index         value        scaled     element code       decoded
           0             7             7           6   07             6  clipped
           1           1.3           1.3         1.5   03           1.5
           2           0.2           0.2           0   00             0  flushed
    """
    request = QuantizeRequest.of(x, format, recipe, tensor_scale)
    whole = to_numpy(x)
    values = whole[_window(request, block)].astype(FLOAT32)
    tensor = choose_tensor_scale(as_matrices(whole, request.format), request, tensor_scale)
    stored = stored_tensor_scale(tensor, request)
    steps = quantize_matrix(values.reshape(-1, values.shape[-1]), request, tensor)
    scale = steps.scaling.scales[:1].reshape((1,) * values.ndim)
    zero = steps.scaling.zero_points
    # Decoding is a Quantized's work, so the block's bytes are wrapped as one of its own.
    alone = replace(request, shape=values.shape).result(
        pack_codes(steps.elements.reshape(values.shape)),
        scale,
        stored,
        None if zero is None else zero.reshape(scale.shape),
    )
    return BlockExplanation(
        format=request.format.name,
        recipe=request.recipe,
        amax=steps.amax.max().item(),
        scale=float(scale.item()),
        scale_bits=bits(scale).item(),
        scale_type=scale.dtype,
        tensor_scale=stored if tensor_scale is None else float(read_tensor_scale(tensor_scale)),
        zero_point=None if zero is None else zero.item(),
        values=values,
        scaled=steps.scaled.reshape(values.shape),
        elements=alone.elements(),
        decoded=alone.dequantize(),
    )


def _window(
    request: QuantizeRequest, block: tuple[int, ...] | int | None
) -> tuple[int | slice, ...]:
    """Turn the index of a scale into the index of the values that share it."""
    counts = request.scales_shape
    try:
        given = (0,) * len(counts) if block is None else np.atleast_1d(block)
        index = [range(n)[operator.index(i)] for i, n in zip(given, counts, strict=True)]
    except (IndexError, TypeError, ValueError):
        raise InvalidValueError(
            f"block is {block!r}, but the scales have shape {counts}. "
            "Give one integer for each of their axes, within its size."
        ) from None
    if 0 in request.shape:
        raise InvalidValueError(f"x has shape {request.shape}, so it has no block to explain.")
    if request.format.scales_whole_rows:
        return () if request.format.per_tensor else tuple(index[:-1])
    height, width = request.format.block_rows, request.format.block
    window: list[int | slice] = [*index[:-1], slice(index[-1] * width, (index[-1] + 1) * width)]
    if height > 1:
        window[-2] = slice(index[-2] * height, (index[-2] + 1) * height)
    return tuple(window)
