"""The rules for a tensor map. `cuTensorMapEncodeTiled` has one error code for all of them."""

from collections.abc import Sequence
from numbers import Integral

from tiletwin.hw.program.launches import VECTOR_BYTES
from tiletwin.reference.base.element_types import DType
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.layouts.swizzle import swizzle_period

TENSOR_MAP_BYTES = 128
MAX_RANK = 5
MAX_BOX = 256
MAX_SIZE = 1 << 32
MAX_STRIDE = 1 << 40

_FP4_ROW_BYTES = 64  # 128 values, which fill 128 bytes of shared memory once padded
_FP4_ALIGNMENT = 32


def check_tensor_map(
    dtype: DType,
    shape: Sequence[int],
    strides: Sequence[int],
    misalignment: int,
    box: Sequence[int],
    swizzle: int = 0,
    fp4_padded: bool = False,
) -> None:
    """Refuse an array and a box that TMA cannot take. Axes are in numpy's order.

    `strides` are in bytes, and `misalignment` is the first element's address modulo 16 or more.
    """
    if dtype.itemsize not in (1, 2, 4, 8) or dtype.hasobject:
        raise InvalidTypeError(
            f"a tensor map's array is {dtype}, but TMA moves numbers of 1, 2, 4 or 8 bytes."
        )
    if not 1 <= len(shape) <= MAX_RANK or not all(1 <= size <= MAX_SIZE for size in shape):
        raise InvalidValueError(
            f"a tensor map's array has shape {tuple(shape)}, but TMA needs 1 to {MAX_RANK} axes, "
            "each of size 1 to 2**32."
        )
    _check_box(dtype, len(shape), box, swizzle)
    if fp4_padded:
        _check_fp4(dtype, shape, box, swizzle)
    alignment = _FP4_ALIGNMENT if fp4_padded else VECTOR_BYTES
    if misalignment % alignment:
        raise InvalidValueError(
            f"a tensor map's array starts {misalignment % alignment} bytes past a multiple of "
            f"{alignment}, but TMA needs it on one. Copy the array, or slice at an aligned column."
        )
    if shape[-1] > 1 and strides[-1] != dtype.itemsize:
        raise InvalidValueError(
            f"a tensor map's last axis has a stride of {strides[-1]} bytes, but TMA needs it "
            "contiguous. Transpose the array and the box, or copy the array."
        )
    for axis, stride in enumerate(strides[:-1]):
        if stride % alignment or not 0 <= stride < MAX_STRIDE:
            raise InvalidValueError(
                f"axis {axis} of a tensor map has a stride of {stride} bytes, but TMA needs a "
                f"multiple of {alignment} from 0 to 2**40. Pad the rows, and pass a slice."
            )


def _check_box(dtype: DType, rank: int, box: Sequence[int], swizzle: int) -> None:
    if not isinstance(box, Sequence) or not all(isinstance(size, Integral) for size in box):
        raise InvalidTypeError(f"box is {box!r}, but must be a tuple of integers.")
    if len(box) != rank or not all(1 <= size <= MAX_BOX for size in box):
        raise InvalidValueError(
            f"box is {tuple(box)}, but needs a size from 1 to {MAX_BOX} for each of the array's "
            f"{rank} axes. Cover a larger tile with several copies."
        )
    swizzle_period(swizzle)
    row_bytes = box[-1] * dtype.itemsize
    if row_bytes % VECTOR_BYTES:
        raise InvalidValueError(
            f"box is {tuple(box)}, whose rows have {row_bytes} bytes, but TMA needs a multiple of "
            f"{VECTOR_BYTES}. Make the last size a multiple of {VECTOR_BYTES // dtype.itemsize}."
        )
    if 0 < swizzle < row_bytes:
        raise InvalidValueError(
            f"box is {tuple(box)}, whose rows have {row_bytes} bytes, but a {swizzle}-byte swizzle "
            f"takes at most {swizzle}. Make the last size {swizzle // dtype.itemsize}, and cover "
            "the tile with several copies."
        )


def _check_fp4(dtype: DType, shape: Sequence[int], box: Sequence[int], swizzle: int) -> None:
    if dtype.itemsize != 1:
        raise InvalidTypeError(
            f"an fp4_padded array is {dtype}, but must be uint8, with two values a byte."
        )
    if box[-1] != _FP4_ROW_BYTES or shape[-1] % _FP4_ROW_BYTES or swizzle not in (0, 128):
        raise InvalidValueError(
            f"an fp4_padded tensor map has rows of {shape[-1]} bytes, box {tuple(box)} and swizzle "
            f"{swizzle}, but needs rows that are a multiple of {_FP4_ROW_BYTES} bytes, a box "
            f"{_FP4_ROW_BYTES} bytes wide, and a swizzle of 0 or 128."
        )
