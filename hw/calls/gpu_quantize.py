"""Quantize on the GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tiletwin.hw.lowering.quantize import lower_quantize
from tiletwin.hw.program.launches import Lower
from tiletwin.hw.runtime.gpu_arrays import ordinal_of
from tiletwin.hw.runtime.programs import run
from tiletwin.reference.base.arrays import AnyArray, takes_arrays
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.scaling.checks import read_tensor_scale
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.reference.scaling.request import QuantizeRequest

# Runs a lowering on named arrays and floats, and returns its outputs: the GPU, or the simulator.
Runner = Callable[[QuantizeRequest, dict[str, AnyArray | float], Lower], dict[str, AnyArray]]


@follows_autograd("hw")
@takes_arrays
def quantize(
    x: AnyArray,
    format: str,
    recipe: str | None = None,
    *,
    tensor_scale: float | AnyArray | None = None,
    stream: Any = None,
) -> Quantized:
    """Give the bytes of `reference.quantize`, from a kernel that runs at the speed of memory.

    For an array on the GPU nothing waits, so NVFP4's tensor scale comes back as a 0-d array there.
    A given scale that lives on the GPU cannot be checked: if it is not positive and finite, every
    block gets a NaN scale.
    """
    return quantize_with(partial(run, stream=stream), x, format, recipe, tensor_scale)


def quantize_with(
    run: Runner, x: AnyArray, format: str, recipe: str | None, tensor_scale: float | AnyArray | None
) -> Quantized:
    """Check a call to `quantize`, have `run` carry its program out, and wrap the outputs."""
    request = QuantizeRequest.of(x, format, recipe, tensor_scale)
    named = {"x": x}
    on_gpu = ordinal_of(x, "x") is not None
    if tensor_scale is not None:
        # Reading a scale that lives on the GPU would make the host wait.
        is_array = hasattr(tensor_scale, "shape")
        if not (on_gpu and is_array and ordinal_of(tensor_scale, "tensor_scale") is not None):
            tensor_scale = float(read_tensor_scale(tensor_scale))
        named["given"] = tensor_scale
    outputs = run(request, named, lambda gpu, views: lower_quantize(request, gpu, views))
    if (found := outputs.get("tensor_scale")) is not None:
        tensor_scale = found if on_gpu else found.item()
    scales = outputs["scales"]
    if request.format.per_tensor and tensor_scale is not None:
        # The kernel copies a given scale, unless there was nothing to launch it on.
        scales, tensor_scale = tensor_scale if 0 in request.shape else scales, None
    return request.result(outputs["data"], scales, tensor_scale, outputs.get("zero_points"))
