"""Take numpy, torch or CuPy arrays in, and give the same kind back.

Neither library is imported here: whoever holds one of its arrays has already done that.
"""

import sys
from typing import Any, Literal, TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array, DType, as_dtype
from tiletwin.reference.base.errors import InvalidTypeError

AnyArray: TypeAlias = Any  # a numpy array, a torch tensor or a CuPy array
Library: TypeAlias = Literal["numpy", "torch", "cupy"]


def library_of(x: object, what: str = "the array") -> Library:
    """Name the library that owns `x`, and refuse anything that is not an array."""
    if isinstance(x, np.ndarray | np.generic):
        return "numpy"
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return "torch"
    if (cupy := sys.modules.get("cupy")) and isinstance(x, cupy.ndarray):
        return "cupy"
    fix = ""
    if isinstance(x, list | tuple | int | float) or hasattr(x, "__array__"):
        fix = " Wrap it, for example with numpy.asarray(..., dtype=numpy.float32)."
    elif hasattr(x, "dequantize"):
        fix = " Its dequantize() gives the values."
    raise InvalidTypeError(
        f"{what} is a {type(x).__name__}, but must be a numpy, torch or CuPy array.{fix}"
    )


def dtype_of(x: AnyArray, what: str, allowed: tuple[DType, ...] | None = None) -> DType:
    """Return the element type of any array as a numpy type, without touching its data."""
    library = library_of(x, what)
    try:
        return as_dtype(x.dtype, f"the type of {what}", allowed)
    except InvalidTypeError as error:
        fix = f"Convert it first, with {'.to' if library == 'torch' else '.astype'}(...)."
        if library == "numpy" and x.dtype.type is np.void:
            fix = "numpy.load forgets bfloat16 and FP8: restore the type with .view(...)."
        raise InvalidTypeError(f"{error} {fix}") from None


def to_numpy(x: AnyArray, what: str = "the array") -> Array:
    """Return the same bits as a numpy array: a view where `x` is on the CPU, else a copy."""
    dtype = dtype_of(x, what)
    match library_of(x):
        case "torch":
            if x.is_meta or x.layout != sys.modules["torch"].strided:
                raise InvalidTypeError(
                    f"{what} is a {'meta' if x.is_meta else x.layout} tensor, which does not hold "
                    "its elements. Pass a dense tensor on the CPU or a GPU."
                )
            # numpy and torch share no name for the small floats, so they cross as integers.
            integer = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
            return np.asarray(x.detach().cpu().view(integer).numpy()).view(dtype)
        case "cupy":
            return np.asarray(x.view(f"u{dtype.itemsize}").get()).view(dtype)
        case "numpy":
            return np.asarray(x, dtype)


def like(result: Array, template: AnyArray) -> AnyArray:
    """Return a numpy result as the kind of array that `template` is, on its device."""
    match library_of(template):
        case "torch":
            torch = sys.modules["torch"]
            integers = np.require(result, requirements=["C", "W"]).view(f"i{result.itemsize}")
            tensor = torch.from_numpy(integers).view(getattr(torch, result.dtype.name))
            return tensor.to(template.device)
        case "cupy":
            with template.device:
                integers = result.view(f"u{result.itemsize}")
                return sys.modules["cupy"].asarray(integers).view(result.dtype)
        case "numpy":
            return result
