"""The element types, and the one rounding that narrows a float32 result."""

import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tiletwin.reference.base.errors import InvalidTypeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
E2M3: DType = np.dtype(ml_dtypes.float6_e2m3fn)
E3M2: DType = np.dtype(ml_dtypes.float6_e3m2fn)
E2M1: DType = np.dtype(ml_dtypes.float4_e2m1fn)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
INT8: DType = np.dtype(np.int8)
UINT4: DType = np.dtype(ml_dtypes.uint4)

FP8_TYPES = (E4M3, E5M2)
OPERAND_TYPES = (BFLOAT16, FLOAT16, FLOAT32, *FP8_TYPES)
MULTIPLIED_TYPES = (*OPERAND_TYPES, INT8)  # int8 comes only with scales
OUTPUT_TYPES = (FLOAT32, BFLOAT16, FLOAT16)
RESULT_TYPES = (*OUTPUT_TYPES, *FP8_TYPES)  # a GPU can also store FP8, which saturates

# PTX's spelling of each type as a tensor-core operand, where float32 runs as TF32.
PTX_NAMES = {
    FLOAT32: "tf32",
    FLOAT16: "f16",
    BFLOAT16: "bf16",
    E4M3: "e4m3",
    E5M2: "e5m2",
    E2M3: "e2m3",
    E3M2: "e3m2",
    E2M1: "e2m1",
}
_BY_PTX_NAME = {name: dtype for dtype, name in PTX_NAMES.items()} | {"f32": FLOAT32}


def ptx_name(dtype: DType) -> str:
    """Spell a float or integer element as PTX does."""
    return (PTX_NAMES | {INT8: "s8", UINT4: "u4"})[dtype]


def as_dtype(value: Any, what: str, allowed: tuple[DType, ...] | None = None) -> DType:
    """Read a numpy type, a torch type or a name in any case. `what` names it in an error.

    >>> as_dtype("BF16", "out_dtype")
    dtype(bfloat16)
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.dtype):
        value = str(value).removeprefix("torch.")
    if isinstance(value, str):
        value = _BY_PTX_NAME.get(value.lower(), value.lower())
    try:
        dtype: DType = np.dtype(value).newbyteorder("=")
    except TypeError:
        raise InvalidTypeError(
            f"{what} is {value!r}, which is not an element type. Use one of {_list(allowed)}."
        ) from None
    if allowed is not None and dtype not in allowed:
        choice = "one of " if len(allowed) > 1 else ""
        raise InvalidTypeError(f"{what} is {dtype.name}, but must be {choice}{_list(allowed)}.")
    return dtype


def _list(types: tuple[DType, ...] | None) -> str:
    return ", ".join(dtype.name for dtype in types or OPERAND_TYPES)


def bits(x: Array) -> Array:
    """View each element as the unsigned integer that has its bits."""
    return x.view(f"u{x.dtype.itemsize}")


def narrow(x: Array, dtype: DType) -> Array:
    """Round float32 to an output type as a GPU does: to nearest even, with one NaN.

    >>> hex(bits(narrow(np.float32([-np.nan]), BFLOAT16))[0])
    '0x7fff'
    """
    with np.errstate(over="ignore", invalid="ignore"):
        result = x.astype(dtype)
    bits(result)[np.isnan(x)] = (1 << 8 * dtype.itemsize - 1) - 1
    return result
