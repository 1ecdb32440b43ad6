"""Time the timing model's corpus on an H100, and print what `h100.json` should hold.

python -m scripts.record_timing > tests/simulator/timing/corpus/h100.json
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tests.simulator.timing.corpus.launches import CASES, Case
from tiletwin import hw, reference
from tiletwin.bench.timing import kernel_seconds, require_torch


def to_gpu(x: Any) -> Any:
    torch = require_torch()
    if isinstance(x, reference.Quantized):
        return replace(x, data=to_gpu(x.data), scales=to_gpu(x.scales))
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x.view(np.uint8)).cuda().view(getattr(torch, x.dtype.name))
    return [to_gpu(member) for member in x] if isinstance(x, list) else x


def call_of(case: Case) -> Callable[[], object]:
    keywords = {name: to_gpu(value) for name, value in case.build().items()}
    return partial(hw.launch if "kernel" in keywords else hw.matmul, **keywords)


def main() -> None:
    seconds = kernel_seconds({case.name: call_of(case) for case in CASES})
    microseconds = {name: round(x * 1e6, 2) for name, x in seconds.items()}
    card = require_torch().cuda.get_device_name()
    print(json.dumps({"version": 1, "gpu": card, "microseconds": microseconds}, indent=1))


if __name__ == "__main__":
    main()
