"""Time `hw.quantize` against a device copy, by the bytes that each must move."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tiletwin import reference
from tiletwin.bench.timing import require_torch, time_on_gpu
from tiletwin.hw.calls.gpu_quantize import quantize
from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.scaling.quantized import FORMATS, Quantized

SHAPE = (8192, 8192)
_CHECKED_ROWS = 256


@dataclass(frozen=True)
class QuantizeSpeed:
    format: str
    recipe: str
    seconds: float
    share_of_copy: float  # of a device copy's bandwidth, in the same rounds


def measure_quantize(shape: tuple[int, int] = SHAPE) -> Iterator[QuantizeSpeed]:
    """Measure every format and recipe on random normal bfloat16, after checking its bytes."""
    torch = require_torch()
    x = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    x[0, 0] = 8  # the tensor's maximum, so that the rows that are checked share its tensor scale
    copy = partial(torch.empty_like(x).copy_, x)
    for name, format in FORMATS.items():
        for recipe in format.recipes:
            call = partial(quantize, x, name, recipe)
            _check(q := call(), x, recipe)
            # With a tensor scale the input is read twice: nothing is scaled before it is known.
            passes = 2 if format.has_tensor_scale or format.per_tensor else 1
            moved = passes * x.nbytes + q.data.nbytes + q.scales.nbytes
            seconds = time_on_gpu({"ours": call, "copy": copy})
            speed, copy_speed = moved / seconds["ours"], 2 * x.nbytes / seconds["copy"]
            yield QuantizeSpeed(name, recipe, seconds["ours"], speed / copy_speed)


def _check(q: Quantized, x: AnyArray, recipe: str) -> None:
    expected = reference.quantize(to_numpy(x[:_CHECKED_ROWS]), q.format, recipe)
    for ours, right in [(q.data, expected.data), (q.scales, expected.scales)]:
        if to_numpy(ours[: len(right)]).tobytes() != right.tobytes():
            raise AssertionError(f"{q.format} under {recipe} differs from the reference")
