"""A block-scaled tensor: narrow elements, a scale for each block, and perhaps one for the whole."""

import math
import operator
import sys
from dataclasses import dataclass, field
from numbers import Real

import ml_dtypes
import numpy as np

from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of, like, to_numpy
from tiletwin.reference.base.display import html_table
from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, FLOAT32, Array, bits, narrow
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.scaling.formats import FORMATS as FORMATS
from tiletwin.reference.scaling.formats import UINT8, find_format
from tiletwin.reference.scaling.formats import BlockFormat as BlockFormat


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantized:
    """A tensor whose value is element × block scale × tensor scale, with blocks along K.

    `data` holds FP4 elements two a byte, low nibble first, and others one a byte. `scales` is plain
    row-major. Either may be uint8, as in a checkpoint. `shape` counts elements, and is needed only
    for FP4 with an odd K. `tensor_scale` is a number or a one-element float32 array; it multiplies,
    unless `tensor_scale_divides`. The arrays are held as given, and are never copied or read here.

    >>> Quantized(format="mxfp4", data=np.uint8([0x27]), scales=np.uint8([128])).dequantize()
    array([12.,  2.], dtype=float32)
    """

    format: str
    data: AnyArray = field(repr=False)
    scales: AnyArray = field(repr=False)
    shape: tuple[int, ...] = ()
    tensor_scale: float | AnyArray | None = None
    tensor_scale_divides: bool = False

    def __post_init__(self) -> None:
        format = find_format(self.format)
        data = _checked_data(self.data, format)
        shape = _checked_shape(self.shape, tuple(data.shape), format)
        _check_scales(self.scales, shape, format)
        tensor_scale = check_tensor_scale(self.tensor_scale, format)
        if self.tensor_scale_divides and tensor_scale is None:
            raise InvalidValueError(
                "tensor_scale_divides is set, but there is no tensor_scale. Pass both or neither."
            )
        checked = {
            "format": format.name,
            "data": data,
            "shape": shape,
            "tensor_scale": tensor_scale,
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def block_format(self) -> BlockFormat:
        return FORMATS[self.format]

    def _repr_html_(self) -> str:
        format, scales = self.block_format, tuple(self.scales.shape)
        rows = [
            ("data", format.element.name, tuple(self.data.shape), f"{format.per_byte} a byte"),
            ("scales", format.scale.name, scales, f"each {format.block_rows} × {format.block}"),
        ]
        if self.tensor_scale is not None:
            action = "divides" if self.tensor_scale_divides else "multiplies"
            rows.append(("tensor_scale", "float32", (), f"{self.tensor_scale_value():g} {action}"))
        return html_table(f"{self.format} {self.shape}", ["", "type", "shape", ""], rows)

    def elements(self) -> Array:
        """Return the elements, one a byte and of their own type, as a numpy array."""
        format = self.block_format
        codes = bits(to_numpy(self.data))
        if format.per_byte == 2:
            codes = unpack_nibbles(codes)[..., : self.shape[-1]]
        elif ml_dtypes.finfo(format.element).bits == 6:
            codes = codes & 0x3F  # the hardware ignores the top two bits of an FP6 byte
        return codes.view(format.element)

    def block_scales(self) -> Array:
        """Return the scales, of their own type, as a numpy array."""
        scales = to_numpy(self.scales)
        if self.block_format.scale == E4M3:
            scales = bits(scales) & 0x7F  # tensor cores read UE4M3, which has no sign
        return scales.view(self.block_format.scale)

    def tensor_scale_value(self) -> np.float32:
        """Return the tensor scale, or 1 with none. This waits for the GPU if it lives there."""
        if self.tensor_scale is None:
            return np.float32(1)
        if isinstance(self.tensor_scale, float):
            return np.float32(self.tensor_scale)
        return np.float32(to_numpy(self.tensor_scale).item())

    def dequantize(self) -> AnyArray:
        """Return the values in float32, as the kind of array that `data` is.

        As in torchao and compressed-tensors, the two scales are combined first.
        """
        combine = np.divide if self.tensor_scale_divides else np.multiply
        with np.errstate(all="ignore"):
            scales = combine(self.block_scales().astype(FLOAT32), self.tensor_scale_value())
        return like(narrow(_scaled_elements(self, scales), FLOAT32), self.data)


def widen(q: Quantized) -> Array:
    """Return element × block scale in bfloat16, without the tensor scale.

    This is what a GPU with no block-scaled instruction multiplies. An MX or NVFP4 product has at
    most six significant bits and bfloat16 keeps eight, so it is exact unless it leaves bfloat16's
    range: from 2^128 up it is infinite, and below 2^-126 it is rounded, to nearest even, to a
    multiple of 2^-133.
    """
    return narrow(_scaled_elements(q, q.block_scales().astype(FLOAT32)), BFLOAT16)


def pack_codes(elements: Array) -> Array:
    """Return the bytes that hold elements of any of the narrow types."""
    return pack_nibbles(bits(elements)) if elements.dtype == E2M1 else bits(elements)


def pack_nibbles(codes: Array) -> Array:
    """Put element 2i in the low half of byte i, and element 2i + 1 in the high half.

    >>> pack_nibbles(np.uint8([7, 2, 5])).tobytes().hex()
    '2705'
    """
    packed = codes[..., 0::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed


def unpack_nibbles(packed: Array) -> Array:
    """Give each half of a byte a byte of its own, the low half first."""
    pairs = np.stack([packed & 0xF, packed >> 4], axis=-1)
    return pairs.reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def spread_scales(scales: Array, format: BlockFormat, shape: tuple[int, ...]) -> Array:
    """Give each element of a tensor of `shape` its block's scale."""
    if format.block_rows > 1:
        scales = scales.repeat(format.block_rows, axis=-2)[..., : shape[-2], :]
    return scales.repeat(format.block, axis=-1)[..., : shape[-1]]


def check_tensor_scale(tensor_scale: object, format: BlockFormat) -> float | AnyArray | None:
    """Return a number as a float that float32 holds, and a one-element array as it is."""
    if tensor_scale is None:
        return None
    if not format.has_tensor_scale:
        raise InvalidValueError(
            f"tensor_scale is given, but {format.name} has none: only nvfp4 does. Leave it out."
        )
    if isinstance(tensor_scale, Real):
        return float(read_tensor_scale(tensor_scale))
    dtype_of(tensor_scale, "tensor_scale", (FLOAT32,))
    array: AnyArray = tensor_scale
    if math.prod(array.shape) != 1:
        raise InvalidValueError(
            f"tensor_scale has shape {tuple(array.shape)}, but must have one element. "
            "Make a Quantized for each part that has its own."
        )
    return array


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


def _scaled_elements(q: Quantized, scales: Array) -> Array:
    # Looking the 256 codes up is several times faster than converting each element.
    table = np.arange(256, dtype=UINT8).view(q.block_format.element).astype(FLOAT32)
    values = table[bits(q.elements())]
    with np.errstate(all="ignore"):
        values *= spread_scales(scales, q.block_format, q.shape)
    return values


def _checked_data(data: AnyArray, format: BlockFormat) -> AnyArray:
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


def _checked_shape(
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


def _check_scales(scales: AnyArray, shape: tuple[int, ...], format: BlockFormat) -> None:
    dtype = dtype_of(scales, "scales")
    is_byte = format.scale.itemsize == 1
    if dtype != format.scale and not (is_byte and dtype == UINT8):
        raise InvalidTypeError(
            f"scales are {dtype.name}, but {format.name} needs {format.scale.name}"
            f"{', or its bytes as uint8' if is_byte else ''}. Convert them, or check the format."
        )
    expected = format.scales_shape(shape)
    if tuple(scales.shape) != expected:
        raise InvalidValueError(
            f"scales have shape {tuple(scales.shape)}, but {format.name} of shape {shape} needs "
            f"{expected}, one for each {format.block_rows}×{format.block} block. "
            "Pass them plain row-major; untile_scales undoes the 128×4 tiled layout."
        )
