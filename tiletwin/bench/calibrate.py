"""Measure the timing model's table for the GPU at hand. The kernels are in `calibrate.cu`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiletwin import hw
from tiletwin.bench.timing import kernel_seconds, require_torch
from tiletwin.simulator.timing.costs import SCHEDULERS
from tiletwin.simulator.timing.hardware import VERSION, hardware_of

_KERNELS = Path(__file__).with_suffix(".cu")
_TURNS, _UNROLL, _CHAINS, _WARPS = 16, 32, 4, 32
_PIPES = ("fma32", "imad", "alu", "fp16", "fp64", "xu", "mma")  # each scheduler has its own
_SHARED_BY_THE_SM = {"shuffle": 1, "shared": 1, "l1": 2}  # with the adds in each link of the chain
_BYTES = 1 << 30
_SPIN_CYCLES = 1_000_000
_SCATTERED = 1 << 24
_MATMUL_SIZE = 4096


def calibrate() -> dict[str, Any]:
    """Return a table. The sizes of L1 and of the tensor cores stay the published ones."""
    gpu, torch = hw.current_gpu(), require_torch()
    card = torch.cuda.get_device_properties()
    memory = torch.zeros(_BYTES, dtype=torch.uint8, device="cuda")
    counter = torch.zeros(2, dtype=torch.int64, device="cuda")

    def kernel(entry: str, grid: int, block: int, *args: Any) -> Callable[[], None]:
        values = [np.int32(x) if isinstance(x, int) else x for x in args]
        return partial(hw.launch, _KERNELS, entry, grid=grid, block=block, args=values)

    def cycles(entry: str, warps: int, turns: int = _TURNS) -> float:
        memory.zero_()
        kernel(entry, 1, 32 * warps, counter, memory, turns)()
        return float(counter[0]) / (turns * _UNROLL)

    kinds = [*_PIPES, *_SHARED_BY_THE_SM]
    rates = {x: cycles(f"{x}_rate", _WARPS) / (_CHAINS * _WARPS) for x in kinds if x != "l1"}
    rates |= {kind: SCHEDULERS * rates[kind] for kind in _PIPES}
    latencies = {kind: cycles(f"{kind}_latency", 1) for kind in kinds}
    for kind, adds in _SHARED_BY_THE_SM.items():
        latencies[kind] -= adds * latencies["alu"]
    latencies["barrier"] = cycles("barrier_latency", 4)
    memory.zero_()
    kernel("miss_latency", 1, 1, counter, memory, 512)()
    latencies["dram"], latencies["l2"] = (counter / 512).tolist()

    table = replace(hardware_of(gpu), card=card.name, calibrated=True, l2_bytes=card.L2_cache_size)
    sms, in_l2 = gpu.sm_count, table.l2_bytes // 4 // 16
    zeros = torch.zeros_like(memory[: 1 << 20])
    square = torch.randn(_MATMUL_SIZE, _MATMUL_SIZE, dtype=torch.bfloat16, device="cuda")
    memory.random_()
    times = kernel_seconds(
        {
            "nothing": kernel("nothing", 1, 32),
            "ctas": kernel("nothing", 1000 * sms, 32),
            "spin": kernel("spin", 1, 32, _SPIN_CYCLES),
            "dram": kernel("copy", _BYTES // 32 // 256, 256, memory, _BYTES // 32),
            "l2 once": kernel("read", 8 * sms, 256, memory, in_l2, 1),
            "l2": kernel("read", 8 * sms, 256, memory, in_l2, 65),
            "gather": kernel("gather", _SCATTERED // 256, 256, memory, 1 << 20),
            "scatter": kernel("scatter", _SCATTERED // 256, 256, memory, 1 << 20),
            "atomics": kernel("add_to_one_word", 1024, 256, zeros),
            "mma": kernel("mma_rate", sms, 32 * _WARPS, counter, zeros, 2 * _TURNS),
            "matmul": partial(hw.matmul, square, square, transpose_b=True),
        },
        rounds=3,
    )
    launch = times["nothing"]
    clock = _SPIN_CYCLES / (times["spin"] - launch)
    # The mma kernel counted the cycles of one of its two passes.
    tensor_clock = min(2 * float(counter[0]) / (times["mma"] - launch), clock)
    # Our matmul keeps a Hopper's tensor cores busy in about nine cycles of ten.
    matmul_cycles = 2 * _MATMUL_SIZE**3 / (table.tensor_flops * sms) / 0.92
    is_hopper = gpu.capability == 90
    table = replace(
        table,
        clock_hz=clock,
        tensor_clock_hz=tensor_clock,
        throttled_clock_hz=matmul_cycles / times["matmul"] if is_hopper else tensor_clock,
        launch_seconds=launch,
        cta_cycles=(times["ctas"] - launch) * clock / 1000,
        rates=rates,
        latencies=latencies,
        l2_bytes_per_second=64 * 16 * in_l2 / (times["l2"] - times["l2 once"]),
        dram_bytes_per_second=_BYTES / (times["dram"] - launch),
        request_seconds=(times["gather"] - launch) / _SCATTERED,
        partial_write_seconds=(times["scatter"] - launch) / _SCATTERED,
        atomic_seconds=(times["atomics"] - launch) / (1024 * 256),
    )
    return {"version": VERSION, **_rounded(asdict(table))}


def _rounded(table: dict[str, Any]) -> dict[str, Any]:
    """Three digits are all that a second run repeats."""
    return {
        name: _rounded(x) if isinstance(x, dict) else float(f"{x:.3g}") if type(x) is float else x
        for name, x in table.items()
    }
