"""Quantize by running the PTX of the GPU's kernels."""

from tiletwin.hw.calls.gpu_quantize import quantize_with
from tiletwin.reference.base.arrays import AnyArray, takes_arrays
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.simulator.calls.binding import run


@follows_autograd("simulator")
@takes_arrays
def quantize(
    x: AnyArray,
    format: str,
    recipe: str | None = None,
    *,
    tensor_scale: float | AnyArray | None = None,
    gpu: str | Gpu = "h100",
    seed: int = 0,
) -> Quantized:
    """Give the bytes of `reference.quantize`, by executing the kernels that `gpu` would run.

    Before sm_89 they convert to FP8 in software. `seed` decides how the warps interleave.
    """
    model = find_gpu(gpu)
    return quantize_with(
        lambda _, named, lower: run(named, lower, model, seed), x, format, recipe, tensor_scale
    )
