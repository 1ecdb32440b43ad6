"""The custom ops, `torch.ops.tiletwin.*`: what each computes, and the shape and type of its result.

`side` is "reference", "simulator", "hw" or "hw.cpu". `arguments.py` explains the forms and options.
"""

# torch is optional, so its decorators have no types here.
# mypy: allow-untyped-decorators

import importlib
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiletwin.reference import Epilogue, InvalidValueError, Quantized, TiletwinError
from tiletwin.reference.base.element_types import as_dtype
from tiletwin.reference.problem import default_output_type
from tiletwin.reference.scaling.pairing import multiplied_types
from tiletwin.reference.scaling.request import QuantizeRequest
from tiletwin.torch.arguments import operand_shape, put_together, read_options

# `progress` and `runs` belong to one call, so they pass beside the op and not through it.
OBSERVERS: ContextVar[dict[str, Any] | None] = ContextVar("observers", default=None)


class NoGradientError(TiletwinError, RuntimeError):
    """A backward pass reached something that has no gradient."""


def side_function(side: str, name: str) -> Callable[..., Any]:
    """Return a side's own function, which does not come back to these ops."""
    if side not in ("reference", "simulator", "hw", "hw.cpu"):
        raise InvalidValueError(f"side is {side!r}. Use reference, simulator, hw or hw.cpu.")
    function: Callable[..., Any] = getattr(importlib.import_module(f"tiletwin.{side}"), name)
    return function.__wrapped__  # type: ignore[attr-defined, no-any-return]


def transposes_b(options: dict[str, Any]) -> bool:
    """Whether b is [N, K], as it always is for SwiGLU, whose options have an order."""
    default = getattr(options.get("config"), "transpose_b", False)
    return "order" in options or bool(options.get("transpose_b", default))


@torch.library.custom_op("tiletwin::product", mutates_args=())
def product(
    side: str,
    a: list[Tensor],
    a_form: str,
    a_tensor_scale: float | None,
    b: list[Tensor],
    b_form: str,
    b_tensor_scale: float | None,
    ends: Tensor | None,
    scale: Tensor | None,
    scale_number: float | None,
    bias: Tensor | None,
    relu: bool,
    residual: Tensor | None,
    options: str,
) -> Tensor:
    """`matmul`, or `swiglu` if the options have an order. With `ends`, their grouped forms."""
    keywords = read_options(options) | (OBSERVERS.get() or {})
    name = "swiglu" if "order" in keywords else "matmul"
    factor = scale_number if scale is None else scale
    if name == "swiglu":
        keywords["bias"] = bias
    elif relu or any(step is not None for step in (factor, bias, residual)):
        keywords["epilogue"] = Epilogue(scale=factor, bias=bias, relu=relu, residual=residual)
    operands = [put_together(a, a_form, a_tensor_scale), put_together(b, b_form, b_tensor_scale)]
    if ends is not None:
        name, operands = "grouped_" + name, [*operands, ends]
    return side_function(side, name)(*operands, **keywords).contiguous()


@product.register_fake
def _(side: str, a: list[Tensor], a_form: str, *rest: Any) -> Tensor:
    _, b, b_form, _, ends, *_, text = rest
    options, a_shape, b_shape = (
        read_options(text),
        operand_shape(a, a_form),
        operand_shape(b, b_form),
    )
    n, k = b_shape[-2:] if transposes_b(options) else b_shape[:-3:-1]
    torch._check(
        a_shape[-1] == k,
        lambda: "the operands disagree on K. Check their shapes, and transpose_b.",
    )
    batch = a_shape[:-1]
    if ends is None and len(b_shape) > 2:
        batch = (*torch.broadcast_shapes(a_shape[:-2], b_shape[:-2]), *a_shape[-2:-1])
    if "out_dtype" in options:
        dtype = options["out_dtype"]
    elif "config" in options:
        dtype = options["config"].c_type.name
    else:
        operands = (_stand_in(a[0], a_form), _stand_in(b[0], b_form))
        dtype = default_output_type(multiplied_types(*operands, ("a", "b"))[0]).name
    return a[0].new_empty(
        (*batch, n // 2 if "order" in options else n), dtype=getattr(torch, dtype)
    )


def _stand_in(x: Tensor, form: str = "") -> Any:
    """Return an empty numpy operand of the same kind, for the reference's rules about types."""
    if form:
        return side_function("reference", "quantize")(np.empty((0, 0), "f4"), form.split()[0])
    return np.empty((0,) * x.ndim, as_dtype(x.dtype, "an operand's type"))


@torch.library.custom_op("tiletwin::quantize", mutates_args=())
def quantize(
    side: str,
    x: Tensor,
    format: str,
    recipe: str | None,
    tensor_scale: Tensor | None,
    tensor_scale_number: float | None,
    options: str,
) -> list[Tensor]:
    """Return the data and the scales, then the zero points or the tensor scale if there are any."""
    given = tensor_scale_number if tensor_scale is None else tensor_scale
    q = side_function(side, "quantize")(
        x, format, recipe, tensor_scale=given, **read_options(options)
    )
    parts = [q.data, q.scales] + ([] if q.zero_points is None else [q.zero_points])
    if q.tensor_scale is not None:
        number = isinstance(q.tensor_scale, float)
        parts.append(
            x.new_full((), q.tensor_scale, dtype=torch.float32)
            if number
            else q.tensor_scale.reshape(())
        )
    # An op's results may not be its arguments, as a given scale would be.
    return [part.clone() if part.numel() == 1 else part.contiguous() for part in parts]


@quantize.register_fake
def _(side: str, x: Tensor, format: str, recipe: str | None, *_: Any) -> list[Tensor]:
    request = QuantizeRequest.of(_stand_in(x), format, recipe, None)
    found, shape = request.format, tuple(x.shape)
    data_dtype = getattr(torch, request.data_dtype.name, torch.uint8)  # torch has no FP6
    data = x.new_empty(found.data_shape(shape), dtype=data_dtype)
    scales = x.new_empty(found.scales_shape(shape), dtype=getattr(torch, request.scale_dtype.name))
    if request.has_zero_points:
        return [data, scales, torch.empty_like(scales, dtype=torch.uint8)]
    return [data, scales] + [x.new_empty((), dtype=torch.float32)] * found.has_tensor_scale


@torch.library.custom_op("tiletwin::dequantize", mutates_args=())
def dequantize(q: list[Tensor], form: str, tensor_scale: float | None) -> Tensor:
    """Return a quantized operand's values in float32."""
    return Quantized.dequantize.__wrapped__(put_together(q, form, tensor_scale))  # type: ignore[attr-defined]


@dequantize.register_fake
def _(q: list[Tensor], form: str, tensor_scale: float | None) -> Tensor:
    return q[0].new_empty(operand_shape(q, form), dtype=torch.float32)


@torch.library.custom_op("tiletwin::sum_groups", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def sum_groups(side: str, a: Tensor, b: Tensor, ends: Tensor, options: str) -> Tensor:
    """Return a[rows]ᵀ · b[rows] for each group's rows. It reads `ends`, so it waits for the GPU."""
    matmul, keywords = side_function(side, "matmul"), read_options(options)
    dtype = getattr(torch, keywords["out_dtype"])
    sums = a.new_zeros((len(ends), a.shape[1], b.shape[1]), dtype=dtype)
    limits = itertools.accumulate([0, *ends.clamp(max=len(a)).tolist()], max)  # as the kernel does
    for group, (start, end) in enumerate(itertools.pairwise(limits)):
        if start < end:
            sums[group] = matmul(a[start:end].T, b[start:end], **keywords)
    return sums


@sum_groups.register_fake
def _(side: str, a: Tensor, b: Tensor, ends: Tensor, options: str) -> Tensor:
    dtype = getattr(torch, read_options(options)["out_dtype"])
    return a.new_empty((ends.shape[0], a.shape[1], b.shape[1]), dtype=dtype)


@torch.library.custom_op("tiletwin::no_gradient", mutates_args=())
def no_gradient(gradient: Tensor, x: Tensor, reason: str) -> Tensor:
    """Raise in the place of x's gradient.

    `torch.compile` traces the backward pass along with the forward one. As an op, this raises only
    if that pass is run.
    """
    raise NoGradientError(reason)


@no_gradient.register_fake
def _(gradient: Tensor, x: Tensor, reason: str) -> Tensor:
    return torch.empty_like(x)
