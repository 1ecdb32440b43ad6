"""A block-scaled tensor: narrow elements, a scale for each block, and perhaps one for the whole."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral, Real

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, adopt, dtype_of, like, to_numpy
from tiletwin.reference.base.autograd import follows_autograd, is_traced
from tiletwin.reference.base.display import html_table
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    FLOAT32,
    UINT4,
    Array,
    DType,
    bits,
    narrow,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.checks import (
    check_tensor_scale,
    check_zero_points,
    checked_data,
    checked_scales,
    checked_shape,
    per_matrix,
)
from tiletwin.reference.scaling.formats import FORMATS as FORMATS
from tiletwin.reference.scaling.formats import FOUR_BIT_FORMATS, INT4_MIDPOINT, UINT8, find_format
from tiletwin.reference.scaling.formats import BlockFormat as BlockFormat


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantized:
    """A tensor whose value is element × block scale × tensor scale, with blocks along K.

    `data` holds four-bit elements two a byte, low nibble first, and others one a byte. `scales` is
    plain row-major. Either may be uint8, as in a checkpoint. `shape` counts elements, and is needed
    only for four-bit elements with an odd K. The arrays are never copied or read here.

    An int4 element is a code from 0 to 15, less its block's zero point. `zero_points` is uint8 with
    the shape of `scales`; without it every zero point is 8.

    NVFP4's `tensor_scale` is a number or a float32 array; it multiplies, unless
    `tensor_scale_divides`. Such an array, like the `scales` of fp8_tensor, has one element, or one
    for each matrix of a stack.

    >>> Quantized(format="mxfp4", data=np.uint8([0x27]), scales=np.uint8([128])).dequantize()
    array([12.,  2.], dtype=float32)
    """

    format: str
    data: AnyArray = field(repr=False)
    scales: AnyArray = field(repr=False)
    zero_points: AnyArray | None = field(default=None, repr=False)
    shape: tuple[int, ...] = ()
    tensor_scale: float | AnyArray | None = None
    tensor_scale_divides: bool = False

    def __post_init__(self) -> None:
        if is_traced():  # the custom op builds it again, and so checks it
            name, (*rows, width) = self.format.lower(), self.data.shape
            whole = (*rows, 2 * width if name in FOUR_BIT_FORMATS else width)
            object.__setattr__(self, "format", name)
            object.__setattr__(self, "shape", tuple(self.shape or whole))
            return
        for name in ("data", "scales", "tensor_scale", "zero_points"):
            object.__setattr__(self, name, adopt(getattr(self, name), name))
        format = find_format(self.format)
        data = checked_data(self.data, format)
        shape = checked_shape(self.shape, tuple(data.shape), format)
        scales = self.scales
        if format.per_tensor and isinstance(scales, Real):
            scales = like(np.array(scales, FLOAT32), data)
        scales = checked_scales(scales, shape, format)
        check_zero_points(self.zero_points, shape, format)
        if self.tensor_scale is not None and not format.has_tensor_scale:
            fix = "Pass it as scales" if format.per_tensor else "Leave it out"
            raise InvalidValueError(
                f"tensor_scale is given, but {format.name} has none: only nvfp4 does. {fix}."
            )
        tensor_scale = check_tensor_scale(self.tensor_scale, shape[:-2])
        if self.tensor_scale_divides and tensor_scale is None:
            raise InvalidValueError(
                "tensor_scale_divides is set, but there is no tensor_scale. Pass both or neither."
            )
        checked = {
            "format": format.name,
            "data": data,
            "scales": scales,
            "shape": shape,
            "tensor_scale": tensor_scale,
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def block_format(self) -> BlockFormat:
        return FORMATS[self.format]

    @property
    def arrays(self) -> dict[str, AnyArray]:
        """The arrays that it holds, by field. `dataclasses.replace` takes them back."""
        names = ("data", "scales", "zero_points", "tensor_scale")
        held = {name: getattr(self, name) for name in names}
        return {name: x for name, x in held.items() if x is not None and not isinstance(x, float)}

    @property
    def has_a_scale_a_matrix(self) -> bool:
        """Whether it is a stack whose matrices each have a tensor scale of their own."""
        scale = self.scales if self.block_format.per_tensor else self.tensor_scale
        return math.prod(getattr(scale, "shape", ())) != 1

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> "Quantized":
        """Take matrices out of a stack, or rows that share no block with others, as views.

        >>> Quantized(format="fp8_row", data=np.zeros((8, 4, 32), np.uint8),
        ...           scales=np.ones((8, 4, 1), np.float32))[2, :3].shape
        (3, 32)
        """
        parts = index if isinstance(index, tuple) else (index,)
        free = len(self.shape) - (2 if self.block_format.block_rows > 1 else 1)
        if len(parts) > free or not all(isinstance(part, Integral | slice) for part in parts):
            raise InvalidValueError(
                f"the index is {index!r}, but {self.format} of shape {self.shape} takes at most "
                f"{free} integers or slices, since no block may be cut. Index its dequantize()."
            )
        takes_one_row = 0 < len(parts) == len(self.shape) - 1 and isinstance(parts[-1], Integral)
        if self.has_a_scale_a_matrix and takes_one_row and any(isinstance(p, slice) for p in parts):
            raise InvalidValueError(
                f"the index is {index!r}, which makes one matrix of rows with different tensor "
                "scales. Slice the rows, which keeps their axis."
            )

        def pick(array: AnyArray) -> AnyArray:
            if array is self.tensor_scale:
                array = per_matrix(array, len(self.shape))
            own = [
                part if size == whole else slice(None) if isinstance(part, slice) else 0
                for part, size, whole in zip(parts, array.shape, self.shape, strict=False)
            ]
            return array[tuple(own)]

        picked = {name: pick(array) for name, array in self.arrays.items()}
        return replace(self, **picked, shape=(*picked["data"].shape[:-1], self.shape[-1]))

    def _repr_html_(self) -> str:
        format, scales = self.block_format, tuple(self.scales.shape)
        rows = [
            ("data", format.element.name, tuple(self.data.shape), f"{format.per_byte} a byte"),
            ("scales", self.scale_type.name, scales, f"each {format.block_name}"),
        ]
        if self.zero_points is not None:
            rows.append(("zero_points", "uint8", scales, f"each {format.block_name}"))
        if self.tensor_scale is not None:
            action = "divides" if self.tensor_scale_divides else "multiplies"
            values = ", ".join(f"{value:g}" for value in self.tensor_scales().flat)
            rows.append(
                ("tensor_scale", "float32", self.tensor_scales().shape[:-2], f"{values} {action}")
            )
        return html_table(f"{self.format} {self.shape}", ["", "type", "shape", ""], rows)

    @property
    def scale_type(self) -> DType:
        format = self.block_format
        return format.scale if format.is_microscaled else dtype_of(self.scales, "scales")

    def elements(self) -> Array:
        """Return the elements, one a byte and of their own type, as a numpy array."""
        format = self.block_format
        codes = bits(to_numpy(self.data))
        if format.per_byte == 2:
            codes = unpack_nibbles(codes)[..., : self.shape[-1]]
        elif format.element in (E2M3, E3M2):
            codes = codes & 0x3F  # the hardware ignores the top two bits of an FP6 byte
        return codes.view(format.element)

    def block_scales(self) -> Array:
        """Return the scales, of their own type, as a numpy array."""
        scales = to_numpy(self.scales)
        if self.block_format.scale == E4M3:
            scales = bits(scales) & 0x7F  # tensor cores read UE4M3, which has no sign
        return scales.view(self.scale_type)

    def tensor_scales(self) -> Array:
        """Return the tensor scale, or 1 with none, as a numpy array that broadcasts to `shape`.

        This waits for the GPU if it lives there.
        """
        scale = 1.0 if self.tensor_scale is None else self.tensor_scale
        array = np.asarray(scale, FLOAT32) if isinstance(scale, float) else to_numpy(scale)
        return np.asarray(per_matrix(array, len(self.shape)))

    def tensor_scale_value(self) -> np.float32:
        """Return the one tensor scale, or 1 with none."""
        if (scales := self.tensor_scales()).size != 1:
            raise InvalidValueError(
                f"each of these {scales.size} matrices has a tensor scale. Index one of them."
            )
        return np.float32(scales.item())

    @follows_autograd("reference")
    def dequantize(self) -> AnyArray:
        """Return the values in float32, as the kind of array that `data` is.

        As in torchao and compressed-tensors, the two scales are combined first.
        """
        combine = np.divide if self.tensor_scale_divides else np.multiply
        with np.errstate(all="ignore"):
            scales = combine(self.block_scales().astype(FLOAT32), self.tensor_scales())
        return like(narrow(_scaled_elements(self, scales), FLOAT32), self.data)


def widen(q: Quantized, dtype: DType = BFLOAT16) -> Array:
    """Return element × block scale in 16 bits, without any scale of a whole row or tensor.

    This is what a GPU with no block-scaled instruction multiplies. An MX or NVFP4 product has at
    most six significant bits and bfloat16 keeps eight, so it is exact unless it leaves bfloat16's
    range: from 2^128 up it is infinite, and below 2^-126 it is rounded, to nearest even, to a
    multiple of 2^-133. An int4 product is the float32 one, rounded to nearest even.
    """
    scales = q.block_scales().astype(FLOAT32)
    if q.block_format.scales_whole_rows:
        scales = np.ones_like(scales)
    return narrow(_scaled_elements(q, scales), dtype)


def pack_codes(elements: Array) -> Array:
    """Return the bytes that hold elements of any of the narrow types."""
    return pack_nibbles(bits(elements)) if elements.dtype in (E2M1, UINT4) else bits(elements)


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
    if format.scales_whole_rows:
        return np.broadcast_to(scales, shape)
    if format.block_rows > 1:
        scales = scales.repeat(format.block_rows, axis=-2)[..., : shape[-2], :]
    return scales.repeat(format.block, axis=-1)[..., : shape[-1]]


def _scaled_elements(q: Quantized, scales: Array) -> Array:
    # Looking the 256 codes up is several times faster than converting each element.
    table = np.arange(256, dtype=UINT8).view(q.block_format.element).astype(FLOAT32)
    values = table[bits(q.elements())]
    if q.zero_points is not None:
        values -= spread_scales(to_numpy(q.zero_points) & 0x7F, q.block_format, q.shape)
    elif q.block_format.is_int4:
        values -= INT4_MIDPOINT
    with np.errstate(all="ignore"):
        values *= spread_scales(scales, q.block_format, q.shape)
    return values
