"""Run a step's kernel on a real GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tiletwin import hw
from tiletwin.bench import require_torch

from .launches import Kernel
from .steps import Shape, Step


def require_gpu(step: Step) -> Any:
    """Return the GPU, if there is one that has the step's instructions."""
    gpu = hw.current_gpu()
    if step.maps and gpu.capability != {"h100": 90, "b200": 100}[step.gpu]:
        raise hw.UnavailableError(f"this step is for the {step.gpu.upper()}, not the {gpu.name}.")
    return gpu


def to_gpu(arrays: dict[str, Any]) -> dict[str, Any]:
    """Copy arrays as integers of their own size, since a kernel asks only for the bytes."""
    torch = require_torch()
    types = {1: np.uint8, 2: np.int16, 4: np.int32}
    return {name: torch.from_numpy(x.view(types[x.itemsize])).cuda() for name, x in arrays.items()}


def gpu_call(kernel: Kernel, shape: Shape, resident: dict[str, Any]) -> Callable[[], None]:
    """A call that launches the kernel on arrays that are on the GPU already."""
    launch = kernel.launch(shape, resident, require_gpu(kernel.step).sm_count)
    return lambda: hw.launch(**launch)
