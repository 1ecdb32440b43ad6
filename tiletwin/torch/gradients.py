"""The ops' backward passes. Their matmuls run on the side that ran the forward pass.

For y = a · b and a gradient g of y, a's gradient is g · bᵀ and b's is aᵀ · g. The elementwise steps
around them are torch's, in float32.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from tiletwin.reference.arithmetic.activations import GPT_OSS_LIMIT
from tiletwin.torch import ops
from tiletwin.torch.arguments import operand_shape, read_options, write_options

WIDE = (torch.float32, torch.bfloat16, torch.float16)
_MACHINE = ("gpu", "seed", "sm_count", "threads")  # the options that the backward pass inherits
_ROUNDED = (
    "quantized and FP8 values have no gradient, but backward reached some that need one. "
    "Call detach() on what is quantized, or multiply the wide tensor."
)


@dataclass(frozen=True)
class Call:
    """The arguments of `ops.product`, by name."""

    side: str
    a: list[Tensor]
    a_form: str
    a_tensor_scale: float | None
    b: list[Tensor]
    b_form: str
    b_tensor_scale: float | None
    ends: Tensor | None = None
    scale: Tensor | None = None
    scale_number: float | None = None
    bias: Tensor | None = None
    relu: bool = False
    residual: Tensor | None = None
    options: str = ""

    def run(self) -> Tensor:
        return ops.product(*(getattr(self, field.name) for field in fields(self)))

    def inherited(self, **options: Any) -> str:
        """Return options for another matmul on the same machine."""
        machine = {k: v for k, v in read_options(self.options).items() if k in _MACHINE}
        if self.side == "hw.cpu":  # its result always has its operands' type
            options.pop("out_dtype")
        return write_options(machine | options)

    def again(self, **steps: Any) -> Tensor:
        """Compute the product once more, in float32, with only these steps of the epilogue."""
        transposed = ops.transposes_b(read_options(self.options))
        options = self.inherited(transpose_b=transposed, out_dtype=torch.float32)
        bare = replace(self, scale=None, scale_number=None, bias=None, relu=False, residual=None)
        return replace(bare, options=options, **steps).run().float()

    def multiply(
        self, a: Tensor, b: Tensor, transpose_b: bool, dtype: Any, ends: Tensor | None = None
    ) -> Tensor:
        options = self.inherited(transpose_b=transpose_b, out_dtype=dtype)
        return Call(self.side, [a], "", None, [b], "", None, ends, options=options).run()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    call = Call(*inputs)
    # The output tells where ReLU passed, unless a residual hides it. The residual itself is not
    # needed, and may be overwritten.
    passed = output if call.relu and call.residual is None else None
    ctx.save_for_backward(passed, call.ends, call.scale, call.bias, *call.a, *call.b)
    ctx.call = replace(call, a=[], b=[], ends=None, scale=None, bias=None, residual=None)
    ctx.a_count = len(call.a)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    passed, ends, scale, bias, *operands = ctx.saved_tensors
    a, b = operands[: ctx.a_count], operands[ctx.a_count :]
    call = replace(ctx.call, a=a, b=b, ends=ends, scale=scale, bias=bias)
    needs = dict(zip((field.name for field in fields(Call)), ctx.needs_input_grad, strict=True))
    found: dict[str, Any] = dict.fromkeys(needs)
    if gradient.dtype not in WIDE:
        gradient = ops.no_gradient(gradient, gradient, _ROUNDED)
    g = gradient.float()
    if ends is not None:  # rows past the last end are zero, whatever the operands are
        rows = torch.arange(g.shape[0], device=g.device)
        g = g.where((rows[:, None] < ends.to(g.device)).any(-1, keepdim=True), 0)

    if needs["residual"]:
        found["residual"] = g
    if "order" in (options := read_options(call.options)):
        g = _through_gate(g, call.again(bias=bias), options)
    if call.relu:
        if passed is None:
            passed = call.again(scale=scale, scale_number=call.scale_number, bias=bias)
        g = g.where(passed.float() > 0, 0)
    if needs["bias"]:
        found["bias"] = _bias_gradient(call, g, bias)
    if scale is not None:
        factor = scale.reshape(()) if scale.numel() == 1 else scale.reshape(scale.shape[-g.ndim :])
        if needs["scale"]:
            found["scale"] = (g * call.again()).sum_to_size(factor.shape).reshape(scale.shape)
        g = g * factor
    elif call.scale_number is not None:
        g = g * call.scale_number

    for name, parts, form, rule in [
        ("a", a, call.a_form, _a_gradient),
        ("b", b, call.b_form, _b_gradient),
    ]:
        if form or parts[0].dtype not in WIDE:
            found[name] = _refuse(gradient, parts, needs[name])
        else:
            found[name] = [rule(call, g.to(parts[0].dtype)) if needs[name][0] else None]
    return tuple(found.values())


def _through_gate(g: Tensor, sums: Tensor, options: dict[str, Any]) -> Tensor:
    """Turn the gradient of activation(gate) · up into that of the sums that hold both."""
    order, activation = options["order"], options.get("activation", "silu").lower()
    axis, step = -1 if order == "interleaved" else -2, -1 if order == "up_gate" else 1
    sizes = (g.shape[-1], 2) if order == "interleaved" else (2, g.shape[-1])
    gate, up = sums.unflatten(-1, sizes).unbind(axis)[::step]
    if activation.startswith("gelu"):
        approximate = "tanh" if activation == "gelu_tanh" else "none"
        of_gate = torch.ops.aten.gelu_backward(g * up, gate, approximate=approximate)
        of_up = g * torch.nn.functional.gelu(gate, approximate=approximate)
    else:
        slope, g_gate, g_up = 1.0, g, g
        if activation == "gpt_oss":
            limit = float(GPT_OSS_LIMIT)
            slope, g_gate, g_up = 1.702, g.where(gate <= limit, 0), g.where(up.abs() <= limit, 0)
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit) + 1
        share = torch.sigmoid(slope * gate)
        of_gate = g_gate * up * share * (1 + slope * gate * (1 - share))
        of_up = g_up * gate * share
    return torch.stack([of_gate, of_up][::step], axis).flatten(-2)


def _bias_gradient(call: Call, g: Tensor, bias: Tensor) -> Tensor:
    if bias.ndim == 1:
        return g.sum_to_size(bias.shape)
    if call.ends is not None:  # a bias is a row of b that meets a column of ones
        g = g.to(call.a[0].dtype if call.a[0].dtype in WIDE else torch.bfloat16)
        options = call.inherited(out_dtype=torch.float32)
        return ops.sum_groups(call.side, g.new_ones(g.shape[0], 1), g, call.ends, options)[:, 0]
    has_rows = len(operand_shape(call.a, call.a_form)) > 1
    return (g.sum(-2) if has_rows else g).sum_to_size(bias.shape)


def _a_gradient(call: Call, g: Tensor) -> Tensor:
    a, b = call.a[0], _values(call.b, call.b_form, call.b_tensor_scale, g.dtype)
    flipped = not ops.transposes_b(read_options(call.options))
    if b.ndim == 2 or call.ends is not None:
        return call.multiply(g, b, flipped, a.dtype, call.ends)
    rows = g if a.ndim > 1 else g.unsqueeze(-2)
    return call.multiply(rows, b, flipped, torch.float32).sum_to_size(a.shape)


def _b_gradient(call: Call, g: Tensor) -> Tensor:
    a, b = _values(call.a, call.a_form, call.a_tensor_scale, g.dtype), call.b[0]
    if a.ndim == 1:
        a, g = a.unsqueeze(0), g.unsqueeze(-2)
    left, right = (g, a) if ops.transposes_b(read_options(call.options)) else (a, g)
    if call.ends is not None:
        return ops.sum_groups(call.side, left, right, call.ends, call.inherited(out_dtype=b.dtype))
    if b.ndim == 2:
        return call.multiply(left.flatten(0, -2).T, right.flatten(0, -2), False, b.dtype)
    return call.multiply(left.mT, right, False, torch.float32).sum_to_size(b.shape)


def _values(parts: list[Tensor], form: str, tensor_scale: float | None, dtype: Any) -> Tensor:
    return (ops.dequantize(parts, form, tensor_scale) if form else parts[0]).to(dtype)


def _refuse(gradient: Tensor, tensors: list[Any], needs: list[bool]) -> list[Tensor | None]:
    return [
        ops.no_gradient(gradient, x, _ROUNDED) if needed else None
        for x, needed in zip(tensors, needs, strict=True)
    ]


def _save_quantized(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(inputs[1], inputs[4])


def _quantize_backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    needs = [ctx.needs_input_grad[1], ctx.needs_input_grad[4]]
    x, tensor_scale = _refuse(gradients[1], ctx.saved_tensors, needs)
    return None, x, None, None, tensor_scale, None, None


def _save_parts(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[0])


def _dequantize_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    return _refuse(gradient, ctx.saved_tensors, ctx.needs_input_grad[0]), None, None


ops.product.register_autograd(_backward, setup_context=_save)
ops.quantize.register_autograd(_quantize_backward, setup_context=_save_quantized)
ops.dequantize.register_autograd(_dequantize_backward, setup_context=_save_parts)
