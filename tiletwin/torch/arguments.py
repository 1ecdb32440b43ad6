"""Take our arguments apart into what a custom op accepts, and put them together again.

An op takes tensors, numbers and text. The functions that take apart run while `torch.compile`
traces, so they use no numpy.
"""

# torch is optional, so its decorators have no types here.
# mypy: allow-untyped-decorators

import ast
import ctypes
import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tiletwin.reference import Quantized
from tiletwin.reference.base.element_types import as_dtype
from tiletwin.reference.scaling.formats import FOUR_BIT_FORMATS

_OBJECTS: dict[str, object] = {}  # the configs and GPUs that texts stand for


class Parts(NamedTuple):
    """An operand as an op takes it."""

    tensors: list[Tensor]
    form: str  # empty for a plain tensor
    tensor_scale: float | None


def take_apart(x: Tensor | Quantized) -> Parts:
    if not isinstance(x, Quantized):
        return Parts([x], "", None)
    arrays = x.arrays
    flags = ["divides"] if x.tensor_scale_divides else []
    if x.format in FOUR_BIT_FORMATS and x.shape[-1] % 2:
        flags.append("odd")
    number = None if "tensor_scale" in arrays else x.tensor_scale
    return Parts(list(arrays.values()), " ".join([x.format, *arrays, *flags]), number)


def put_together(tensors: list[Tensor], form: str, tensor_scale: float | None) -> Any:
    if not form:
        return tensors[0]
    format, *words = form.split()
    fields = {"tensor_scale": tensor_scale} | dict(zip(words, tensors, strict=False))
    shape = operand_shape(tensors, form)
    return Quantized(format=format, shape=shape, tensor_scale_divides="divides" in words, **fields)


def operand_shape(tensors: list[Tensor], form: str) -> tuple[int, ...]:
    """Count an operand's elements, of which a byte may hold two."""
    words, shape = form.split(), tuple(tensors[0].shape)
    if words and words[0] in FOUR_BIT_FORMATS:
        return (*shape[:-1], 2 * shape[-1] - int("odd" in words))
    return shape


def write_options(options: dict[str, Any]) -> str:
    """Write keyword arguments as text, a line each."""
    lines = []
    for key, value in options.items():
        if hasattr(value, "__dataclass_fields__"):
            lines.append(_write_object(key, id(value)))
        elif value is not None:
            lines.append(_write_option(key, value))
    return "\n".join(lines)


@torch.compiler.assume_constant_result
def _write_object(key: str, identity: int) -> str:
    """torch 2.11 cannot pass a dataclass as a constant. It can its id, and guards on that.

    The caller holds the object, so the id is still its address.
    """
    return str(_write_option(key, ctypes.cast(identity, ctypes.py_object).value))


@torch.compiler.assume_constant_result
def _write_option(key: str, value: object) -> str:
    text = repr(as_dtype(value, key).name if key == "out_dtype" else value)
    if key != "out_dtype" and type(value) not in (str, int, bool):
        while _OBJECTS.setdefault(text, value) != value:  # a repr may leave a field out
            text += "'"
    return f"{key}={text}"


def read_options(text: str) -> dict[str, Any]:
    return dict(_read_options(text))


@functools.cache
def _read_options(text: str) -> tuple[tuple[str, Any], ...]:
    lines = (line.split("=", 1) for line in text.splitlines())
    return tuple((key, _OBJECTS[x] if x in _OBJECTS else ast.literal_eval(x)) for key, x in lines)
