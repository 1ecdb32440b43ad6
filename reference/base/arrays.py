"""Take any library's arrays in, and give numpy's, torch's and CuPy's the same kind back.

No library is imported here: whoever holds one of its arrays has already done that.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

import numpy as np

from tiletwin.reference.base.element_types import Array, DType, as_dtype
from tiletwin.reference.base.errors import InvalidTypeError, TiletwinError, TooLargeError
from tiletwin.reference.base.interchange import GpuArray, is_foreign_array, read_foreign

AnyArray: TypeAlias = Any  # numpy's, torch's or CuPy's, or any that `interchange` can read
Library: TypeAlias = Literal["numpy", "torch", "cupy", "other"]

MAX_ELEMENTS = 1 << 40

P = ParamSpec("P")
T = TypeVar("T")

_UNCHANGED: set[type] = {np.ndarray, type(None), bool, int, float, str, GpuArray}
_TENSORS: set[type] = set()


def library_of(x: object, what: str = "the array") -> Library:
    """Name the library that owns `x`, and refuse anything that is not an array."""
    if library := _library_or_none(x):
        return library
    fix = ""
    if isinstance(x, list | tuple | int | float):
        fix = " Wrap it with numpy.asarray(..., dtype=...), naming the type that you mean."
    elif (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        fix = (
            " This kind of tensor does not hold its elements as they are. Pass the plain tensors "
            "inside it, and those of a quantized one as a reference.Quantized."
        )
    elif hasattr(x, "dequantize"):
        fix = " Its dequantize() gives the values."
    raise InvalidTypeError(
        f"{what} is a {type(x).__name__}, but must be a numpy, torch or CuPy array, or one that "
        f"has DLPack or __array__.{fix}"
    )


def _library_or_none(x: object) -> Library | None:
    if isinstance(x, np.ndarray | np.generic):
        return "numpy"
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        is_plain = type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        return "torch" if is_plain and not x.is_nested else None
    if (cupy := sys.modules.get("cupy")) and isinstance(x, cupy.ndarray):
        return "cupy"
    return "other" if is_foreign_array(x) else None


def adopt(x: Any, what: str = "the array") -> Any:
    """Turn another library's array into numpy's or a `GpuArray`, and leave anything else alone."""
    if type(x) in _UNCHANGED:
        return x
    library = "torch" if type(x) in _TENSORS else _library_or_none(x)
    if library == "other":
        return read_foreign(x, what)
    if library == "torch":
        _TENSORS.add(type(x))
        return x.resolve_neg() if x.is_neg() else x  # torch may put off negating the memory
    if library in ("numpy", "cupy") or (library is None and _has_fixed_members(x)):
        _UNCHANGED.add(type(x))  # a small matmul on a GPU takes only microseconds
    return x


def _has_fixed_members(x: object) -> bool:
    return dataclasses.is_dataclass(x) or not hasattr(x, "__dict__")


def adopt_in_place(x: Any, what: str) -> Any:
    """`adopt` for an array that may be written, which a copy would not do for."""
    adopted = adopt(x, what)
    if adopted is x or isinstance(adopted, GpuArray):
        return adopted
    if not isinstance(adopted, np.ndarray):
        raise InvalidTypeError(f"{what} has torch's negative bit set. Pass its resolve_neg().")
    if adopted.size and not np.may_share_memory(adopted, adopt(x, what)):
        adopted.flags.writeable = False
    return adopted


def takes_arrays(function: Callable[P, T]) -> Callable[P, T]:
    """Let a public function take any library's arrays, and refuse sizes that memory cannot hold."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @functools.wraps(function)
    def public(*args: Any, **keywords: Any) -> Any:
        for x in args:
            if type(x) not in _UNCHANGED and (type(x) not in _TENSORS or x.is_neg()):
                args = (*map(adopt, args, names), *args[len(names) :])
                break
        out = keywords.get("out")
        for name, value in keywords.items():
            if type(value) not in _UNCHANGED:
                keywords[name] = (adopt_in_place if name == "out" else adopt)(value, name)
        try:
            result = function(*args, **keywords)
        except (MemoryError, ValueError) as error:
            # numpy raises ValueError where the size in bytes would not even fit in 64 bits.
            is_size = isinstance(error, MemoryError) or "array is too big" in str(error)
            if isinstance(error, TiletwinError) or not is_size:
                raise
            raise TooLargeError(
                f"{function.__name__} needs more memory than there is ({error}). "
                "Check the shapes, or work in parts."
            ) from None
        return result if out is None else out

    return public


def check_size(shape: tuple[int, ...], what: str) -> None:
    """Refuse a shape that no machine holds. An empty axis is no excuse, as numpy has it too."""
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise TooLargeError(
            f"{what} has shape {tuple(shape)}, and the limit is 2**40 elements. Check the shapes."
        )


def dtype_of(x: AnyArray, what: str, allowed: tuple[DType, ...] | None = None) -> DType:
    """Return the element type of any array as a numpy type, without touching its data."""
    if library_of(x, what) == "other":
        x = adopt(x, what)
    check_size(x.shape, what)
    try:
        return as_dtype(x.dtype, f"the type of {what}", allowed)
    except InvalidTypeError as error:
        raise InvalidTypeError(f"{error} {_how_to_retype(x, allowed or ())}") from None


def _how_to_retype(x: AnyArray, allowed: tuple[DType, ...]) -> str:
    """A cast changes bits, so suggest a view wherever the array may hold the right ones already."""
    name = str(x.dtype).removeprefix("torch.")
    if getattr(x.dtype, "type", None) is np.void:
        return "numpy.load forgets bfloat16 and FP8: restore the type with .view(...)."
    if "int" in name and any(dtype.itemsize == x.dtype.itemsize for dtype in allowed):
        return "If it holds the bits of such a type, name that type with .view(...)."
    return "Create it in such a type, as the kernel will get it."


def to_numpy(x: AnyArray, what: str = "the array") -> Array:
    """Return the same bits as a numpy array: a view where `x` is on the CPU, else a copy."""
    x = adopt(x, what)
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
            return np.asarray(x.detach().resolve_conj().cpu().view(integer).numpy()).view(dtype)
        case "cupy":
            return np.asarray(x.view(f"u{dtype.itemsize}").get()).view(dtype)
        case "numpy" | "other":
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
        case "numpy" | "other":
            return result
