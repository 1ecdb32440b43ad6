"""Compare the bank model with Nsight Compute's count of shared-memory wavefronts.

    python scripts/compare_wavefronts.py

It needs a GPU, `ncu` on the path, and leave to read the GPU's counters. It profiles the multistage
kernel as it is and with its swizzle turned off, then single accesses in many patterns, and exits
with status 1 if a count differs.
"""

import csv
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np

from tiletwin import hw
from tiletwin.hw.lowering import multistage
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.runtime import programs as call
from tiletwin.reference import MatmulKernels, layouts
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.multistage.plan import MultistagePlan

METRIC = "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_{}.sum"
OPERATIONS = ("ldsm", "ld", "st")
STEPS = 16

ONE_ACCESS = """
extern "C" __global__ void access(const int* addresses, int* sink) {
  extern __shared__ __align__(128) char shared[];
  unsigned x = 0, y = 0, z = 0, w = 0, address = addresses[threadIdx.x];
  if (address == ~0u) return;
  address += __cvta_generic_to_shared(shared);
  asm volatile("INSTRUCTION" : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(address));
  *sink = x + y + z + w;
}
"""
REGISTERS = {4: ("u32", "%0"), 8: ("v2.u32", "{%0, %1}"), 16: ("v4.u32", "{%0, %1, %2, %3}")}


@dataclass(frozen=True)
class Case:
    """One launch, the operation to count in it, and the model's count."""

    name: str
    operation: str
    predicted: int
    launch: Callable[[], object]


def matmul_case(name: str, dtype: str, transpose_b: bool, swizzled: bool) -> Case:
    # Results leave from registers, so the main loop is all that touches shared memory.
    config = MatmulKernels(dtype, transpose_b=transpose_b).ampere_128x128_4
    config = replace(config, register_swiglu=True)
    plan = partial(MultistagePlan, swizzled=swizzled)
    a = np.zeros((128, STEPS * config.block_tile_shape[2]), config.a_type)
    b = a if transpose_b else a.T.copy()

    def lower(gpu, views):
        return lower_product(check_matmul(a, b, config, gpu=gpu), a, b, None, views)

    def launch() -> None:
        with mock.patch.object(multistage, "MultistagePlan", plan):
            call.run(name, {"a": a, "b": b}, lower)

    # Fragments are read a step ahead, so the kernel also reads half of one stage too many.
    predicted = (2 * STEPS + 1) * plan(config).read_wavefronts.count // 2
    return Case(name, "ldsm", predicted, launch)


def access_case(name: str, addresses: np.ndarray, size: int, operation: str) -> Case:
    kind, registers = REGISTERS[size]
    operands = f"{registers}, [%4]" if operation == "ld" else f"[%4], {registers}"
    kernel = ONE_ACCESS.replace("INSTRUCTION", f"{operation}.volatile.shared.{kind} {operands};")
    args = (addresses.astype(np.int32), np.zeros(1, np.int32))
    launch = partial(
        hw.launch, kernel, "access", grid=(1,), block=(32,), args=args, shared_bytes=32768
    )
    predicted = layouts.wavefronts(addresses, size, addresses >= 0, store=operation == "st")
    return Case(f"{operation} of {size} bytes, {name}", operation, predicted.count, launch)


def cases() -> Iterator[Case]:
    yield matmul_case("ampere_128x128_4", "bfloat16", True, swizzled=True)
    yield matmul_case("ampere_128x128_4 with no swizzle", "bfloat16", True, swizzled=False)
    yield matmul_case("ampere_128x128_4, B stored [K, N]", "bfloat16", False, swizzled=True)
    yield matmul_case("ampere_128x128_4, FP8 stored [K, N]", "e4m3", False, swizzled=True)
    lane = np.arange(32)
    patterns = {
        "in a row": lane,
        "stride 2": 2 * lane,
        "stride 32": 32 * lane,
        "all the same": 0 * lane,
        "neighbours share": lane // 2,
        "second neighbours share": lane // 4 * 2 + lane % 2,
        "halves share": lane % 16,
        "8 lanes": np.where(lane < 8, lane, -1),
        "lanes 0 and 16": np.where(lane % 16 == 0, lane // 16, -1),
        "random": np.random.default_rng(0).integers(0, 64, 32),
    }
    for operation in ("ld", "st"):
        for size in REGISTERS:
            for name, units in patterns.items():
                yield access_case(name, np.where(units < 0, -1, size * units), size, operation)


def profile() -> list[dict[str, str]]:
    """Run this script again under ncu, and return its counters for each launch."""
    metrics = ",".join(METRIC.format(operation) for operation in OPERATIONS)
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--metrics", metrics]
    text = subprocess.check_output([*command, sys.executable, __file__, "launch"], text=True)
    _units, *rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    return rows


def main() -> int:
    if sys.argv[1:] == ["launch"]:
        for case in cases():
            case.launch()
        return 0
    agree = True
    print(f"{'':48}{'model':>8}{'ncu':>8}")
    for case, counters in zip(cases(), profile(), strict=True):
        measured = int(counters[METRIC.format(case.operation)].replace(",", ""))
        agree &= measured == case.predicted
        note = "" if measured == case.predicted else "  differs"
        print(f"{case.name:48}{case.predicted:8}{measured:8}{note}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
