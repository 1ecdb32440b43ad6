"""Check and time the ladder's solutions on an H100: `python -m scripts.record_ladder [FILE]`.

It writes the times that `python -m scripts.draw_ladder` draws, and needs a CUDA build of torch.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from tiletwin import hw
from tiletwin.bench import kernel_seconds, require_torch
from tiletwin.testing import assert_same_bits
from tutorials.ladder.launches import Kernel, Problem
from tutorials.ladder.measuring import gpu_call, to_gpu
from tutorials.ladder.steps import LADDER, STEPS

RECORDING = LADDER / "h100.json"
TIMED = (4096, 4096, 4096)
CHECKED, CHECKED_SMS = (1024, 512, 1024), 4  # few enough for each block to take several tiles


def record(kernels: Mapping[str, Kernel], path: Path) -> None:
    torch, examples = require_torch(), {x.step.inputs: x.step for x in kernels.values()}
    small = {inputs: Problem.random(step, CHECKED) for inputs, step in examples.items()}
    expected = {inputs: problem.expected() for inputs, problem in small.items()}
    for name, kernel in kernels.items():
        arrays = small[kernel.step.inputs].arrays()
        hw.launch(**kernel.launch(CHECKED, arrays, CHECKED_SMS))
        assert_same_bits(arrays["c"], expected[kernel.step.inputs])
        print(f"{name} has the reference's bits", flush=True)

    large = {inputs: to_gpu(Problem.random(x, TIMED).arrays()) for inputs, x in examples.items()}
    calls = {name: gpu_call(x, TIMED, large[x.step.inputs]) for name, x in kernels.items()}
    a, b, c = (x.view(torch.bfloat16) for x in large["bfloat16"].values())
    seconds = kernel_seconds(calls | {"cuBLAS": lambda: torch.mm(a, b.T, out=c)}, rounds=7)
    for name, time in seconds.items():
        print(f"{name:20} {time * 1e6:9.1f} µs {seconds['cuBLAS'] / time:6.1%} of cuBLAS")
    recording = {"version": 1, "gpu": torch.cuda.get_device_name(), "shape": TIMED}
    path.write_text(json.dumps(recording | {"seconds": seconds}, indent=1) + "\n", encoding="utf-8")


def solutions() -> dict[str, Kernel]:
    return {step.name: Kernel.read(step, step.solution) for step in STEPS if step.gpu == "h100"}


if __name__ == "__main__":
    record(solutions(), Path(sys.argv[1]) if sys.argv[1:] else RECORDING)
