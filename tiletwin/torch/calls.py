"""Send a call of a side's public function through the ops. `torch.compile` traces this file."""

# torch is optional, so its decorators have no types here.
# mypy: allow-untyped-decorators

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tiletwin.hw.runtime.out import in_stream_order
from tiletwin.reference import Epilogue, InvalidValueError, Quantized
from tiletwin.reference.base.arrays import like, to_numpy
from tiletwin.reference.base.autograd import held_by
from tiletwin.reference.grouping import read_ends
from tiletwin.torch import ops
from tiletwin.torch.arguments import take_apart, write_options
from tiletwin.torch.gradients import WIDE

# The arguments that each function takes by position.
_POSITIONS = {
    "matmul": ("a", "b", "config"),
    "swiglu": ("x", "w", "bias", "config"),
    "grouped_matmul": ("a", "b", "ends", "config"),
    "grouped_swiglu": ("x", "w", "ends", "bias", "config"),
    "quantize": ("x", "format", "recipe"),
    "dequantize": ("self",),
}


def call_as_op(
    side: str,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Return what `function` would, computed so that autograd and the compiler can follow."""
    positions = _POSITIONS.get(name, ())
    given = dict(zip(positions, args, strict=False))
    named = given | kwargs
    if not positions or len(named) != len(args) + len(kwargs) or not _has_op(side, name, named):
        return _call_without_gradient(name, function, args, kwargs)
    if name == "dequantize":
        return ops.dequantize(*take_apart(args[0]))
    lead = _first_array(named[positions[0]])
    if (stream := named.pop("stream", None) if side == "hw" else None) is None:
        return _call(side, name, named, lead)
    with in_stream_order(lead, stream):
        return _call(side, name, named, lead)


def _has_op(side: str, name: str, named: dict[str, Any]) -> bool:
    """Whether the result is a tensor that an op can make. Other calls raise their own errors."""
    lead = _first_array(named.get(_POSITIONS[name][0]))
    required = [key for key in _POSITIONS[name] if key not in ("bias", "config", "recipe")]
    is_well_formed = (
        all(named.get(key) is not None for key in required)
        and ("swiglu" in name) == (named.get("order") is not None)
        and isinstance(named.get("epilogue"), Epilogue | None)
        and isinstance(named.get("format", ""), str)
    )
    if not is_well_formed or not isinstance(lead, Tensor):
        return False
    return side != "hw.cpu" or (lead.dtype in WIDE and isinstance(named["b"], Tensor))


def _call(side: str, name: str, named: dict[str, Any], lead: Tensor) -> Any:
    if name == "quantize":
        return _quantize(side, **named)
    out = named.pop("out", None) if side == "hw" else None
    observers = {key: x for key in ("progress", "runs") if (x := named.pop(key, None)) is not None}
    if observers:
        token = ops.OBSERVERS.set(observers)
        try:
            result = _product(side, name, named, lead)
        finally:
            ops.OBSERVERS.reset(token)
    else:
        result = _product(side, name, named, lead)
    if out is None:
        return result
    kind = result.shape, result.dtype, result.device
    if not isinstance(out, Tensor) or (out.shape, out.dtype, out.device) != kind:
        raise InvalidValueError(
            f"out must be a {result.dtype} tensor of shape {tuple(result.shape)} on "
            f"{result.device}, as the result is."
        )
    return out.copy_(result)


def _product(side: str, name: str, named: dict[str, Any], lead: Tensor) -> Tensor:
    a, b = (_on_torch(named.pop(key), key, lead) for key in _POSITIONS[name][:2])
    ends = named.pop("ends") if name.startswith("grouped") else None
    if ends is not None and not isinstance(ends, Tensor):
        ends = torch.tensor(ends if torch.compiler.is_compiling() else read_ends(ends, a))
    if "swiglu" in name:
        epilogue = Epilogue(bias=named.pop("bias", None))
    else:
        epilogue = named.pop("epilogue", None) or Epilogue()
    steps = {key: _on_torch(x, key, lead) for key, x in epilogue.arrays.items()}
    number = None if "scale" in steps or epilogue.scale is None else float(epilogue.scale)
    return ops.product(
        side,
        *take_apart(a),
        *take_apart(b),
        ends,
        steps.get("scale"),
        number,
        steps.get("bias"),
        bool(epilogue.relu),
        steps.get("residual"),
        write_options(named),
    )


def _quantize(
    side: str,
    /,
    x: Tensor,
    format: str,
    recipe: str | None = None,
    tensor_scale: Any = None,
    **options: Any,
) -> Quantized:
    array = number = None
    if isinstance(tensor_scale, Real):
        number = float(tensor_scale)
    elif tensor_scale is not None:
        array = _on_torch(tensor_scale, "tensor_scale", x)
    data, scales, *rest = ops.quantize(
        side, x, format, recipe, array, number, write_options(options)
    )
    extra = {"zero_points" if part.dtype == torch.uint8 else "tensor_scale": part for part in rest}
    if "tensor_scale" in extra and not torch.compiler.is_compiling() and (side != "hw" or x.is_cpu):
        extra["tensor_scale"] = extra["tensor_scale"].item()  # as without autograd
    divides = str(recipe).lower() == "compressed_tensors"
    return Quantized(
        format=format,
        data=data,
        scales=scales,
        shape=tuple(x.shape),
        tensor_scale_divides=divides,
        **extra,
    )


def _first_array(x: Any) -> Any:
    return x.data if isinstance(x, Quantized) else x


def _on_torch(x: Any, what: str, lead: Tensor) -> Any:
    """Bring another library's arrays, such as a checkpoint's, to where the first operand is."""
    if isinstance(x, Quantized):
        if all(isinstance(part, Tensor) for part in x.arrays.values()):
            return x
        return replace(x, **{key: _on_torch(part, what, lead) for key, part in x.arrays.items()})
    return x if isinstance(x, Tensor) else like(to_numpy(x, what), lead)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the tensors that it came from, so that backward raises on the way there."""

    @staticmethod
    def forward(ctx: Any, name: str, result: Tensor, *sources: Tensor) -> Tensor:
        ctx.name = name
        return result.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise ops.NoGradientError(
            f"this call of {ctx.name} has no gradient, but backward reached it. "
            "Call detach() on its arguments."
        )


@torch.compiler.disable
def _call_without_gradient(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    result = function(*args, **kwargs)
    held = [x for value in (*args, *kwargs.values()) for x in held_by(value)]
    sources = [x for x in held if isinstance(x, Tensor) and x.requires_grad]
    if sources and isinstance(result, Tensor):
        return _NoGradient.apply(name, result, *sources)
    return result
