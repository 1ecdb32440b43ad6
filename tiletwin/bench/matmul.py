"""`hw.matmul` and `hw.swiglu` with their default configs, against cuBLAS.

B is stored [N, K] and the output is bfloat16.
"""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tiletwin import hw, reference
from tiletwin.bench.operands import has_reference_bits, normal
from tiletwin.bench.timing import require_torch, time_on_gpu
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.problem import Operand

Shape = tuple[int, int, int]

LARGE: list[Shape] = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (4096, 7168, 2048),
]
DECODE: list[Shape] = [(128, 14336, 4096), (16, 14336, 4096)]
WEIGHTS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]  # N and K, of Llama 3 8B
SWIGLU: list[Shape] = [(4096, 14336, 4096), (4096, 2048, 7168), (8192, 3072, 1024), DECODE[1]]


@dataclass(frozen=True)
class Timing:
    case: str
    shape: Shape  # M, N, K, or M, H, K for SwiGLU
    seconds: float
    peer_seconds: float
    matrices: int = 1  # of that shape, in a batch

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def flops(self) -> float:
        m, n, k = self.shape
        return (4 if self.case == "swiglu" else 2) * self.matrices * m * n * k / self.seconds


@dataclass(frozen=True)
class Suite:
    """Cases that are summed up by one geometric mean."""

    work: str
    peer: str
    cases: list[Callable[[], Timing]]


def cases(measure: Callable[[Shape], Timing], shapes: list[Shape]) -> list[Callable[[], Timing]]:
    return [partial(measure, shape) for shape in shapes]


def suites() -> list[Suite]:
    return [
        Suite("bfloat16, large shapes", "cuBLAS", cases(bfloat16, LARGE)),
        Suite("bfloat16, decode shapes", "cuBLAS", cases(bfloat16, DECODE)),
        Suite("bfloat16, random shapes", "cuBLAS", cases(bfloat16, random_shapes())),
        Suite("Blockwise FP8, large shapes", "cuBLAS blockwise", cases(blockwise, LARGE)),
        Suite(
            "MX and NVFP4 on both operands",
            "dequantize, then cuBLAS",
            [partial(both_scaled, LARGE[1], format) for format in ("mxfp8", "mxfp4", "nvfp4")],
        ),
        Suite("TF32, large shapes", "cuBLAS", cases(tf32, LARGE)),
        Suite("FP8 with fast sums", "torch._scaled_mm", cases(fast_fp8, LARGE)),
        Suite("FP8 by row", "torch._scaled_mm", cases(fp8_by_row, LARGE)),
        Suite("int8 by row", "torch._int_mm", cases(int8_by_row, LARGE)),
        *(
            Suite(
                f"{name} weights, {rows}",
                "cuBLAS bfloat16",
                cases(
                    partial(packed_weights, format=format), [(m, *nk) for m in ms for nk in WEIGHTS]
                ),
            )
            for rows, ms in [
                ("M ≤ 16", (1, 16)),
                ("M = 64", (64,)),
                ("M ≥ 256", (256, 1024)),
            ]
            for name, format in [("MXFP4", "mxfp4"), ("NVFP4", "nvfp4"), ("int4", "int4_1x128")]
        ),
        Suite("Fused SwiGLU", "cuBLAS and one elementwise kernel", cases(swiglu, SWIGLU)),
    ]


def random_shapes(count: int = 24) -> list[Shape]:
    """Sizes from 512 to 16384, even in their logarithm. The default's model was not fitted to them.

    Half are multiples of 64. The others are multiples of only 8, below which cuBLAS gives up TMA.
    """
    rng = random.Random(2048)

    def size(step: int) -> int:
        return int(2 ** (9 + 5 * rng.random())) // step * step

    return [(size(step), size(step), size(step)) for step in [8, 64] * (count // 2)]


def bfloat16(shape: Shape, **keywords: Any) -> Timing:
    a, b = normal_pair(shape, "bfloat16", "bfloat16")
    return race("bfloat16", shape, a, b, lambda: a @ b.T, **keywords)


def tf32(shape: Shape) -> Timing:
    torch = require_torch()
    a, b = normal_pair(shape, "float32", "float32")
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        return race("TF32", shape, a, b, lambda: a @ b.T)
    finally:
        torch.set_float32_matmul_precision(precision)


def blockwise(shape: Shape) -> Timing:
    torch = require_torch()
    a, b = normal_pair(shape, "fp8_1x128", "fp8_128x128")
    column_major = a.scales.T.contiguous().T  # as cuBLAS wants them, and not counted in its time
    operands = (a.data, b.data.T, column_major, b.scales.T)
    peer = partial(torch._scaled_mm, *operands, out_dtype=torch.bfloat16)
    return race("blockwise FP8", shape, a, b, peer)


def fast_fp8(shape: Shape) -> Timing:
    return _against_scaled_mm(shape, "fp8_tensor", use_fast_accum=True)


def fp8_by_row(shape: Shape) -> Timing:
    return _against_scaled_mm(shape, "fp8_row", use_fast_accum=False)


def _against_scaled_mm(shape: Shape, format: str, **keywords: Any) -> Timing:
    torch = require_torch()
    a, b = normal_pair(shape, format, format)
    operands = (a.data, b.data.T, a.scales, b.scales.T)
    peer = partial(torch._scaled_mm, *operands, out_dtype=torch.bfloat16, **keywords)
    return race(format, shape, a, b, peer, **keywords)


def int8_by_row(shape: Shape) -> Timing:
    """The peer stores its sums as int32, and applies no scales."""
    a, b = normal_pair(shape, "int8_row", "int8_row")
    return race("int8_row", shape, a, b, partial(require_torch()._int_mm, a.data, b.data.T))


def both_scaled(shape: Shape, format: str) -> Timing:
    from tiletwin.bench.triton_peers import dequantize

    a, b = normal_pair(shape, format, format)
    return race(format, shape, a, b, lambda: dequantize(a) @ dequantize(b).T)


def packed_weights(shape: Shape, format: str, **keywords: Any) -> Timing:
    a, b = normal_pair(shape, "bfloat16", "bfloat16")
    return race(f"{format} weights", shape, a, hw.quantize(b, format), lambda: a @ b.T, **keywords)


def swiglu(shape: Shape) -> Timing:
    from tiletwin.bench.triton_peers import silu_times_up

    m, h, k = shape
    x, w = normal_pair((m, 2 * h, k), "bfloat16", "bfloat16")
    return race("swiglu", shape, x, w, lambda: silu_times_up(x @ w.T))


def host_seconds(calls: int = 200, rounds: int = 15) -> tuple[float, float]:
    """Return the host's time for one warm call of `hw.matmul`, and of `torch.mm`."""
    torch = require_torch()
    a, b = normal_pair((256, 256, 256), "bfloat16", "bfloat16")
    times: dict[Any, list[float]] = {hw.matmul: [], torch.mm: []}
    for _ in range(rounds):
        for matmul, seconds in times.items():
            torch.cuda.synchronize()  # so that a full queue never makes the host wait
            start = time.perf_counter()
            for _ in range(calls):
                matmul(a, b)
            seconds.append((time.perf_counter() - start) / calls)
    return statistics.median(times[hw.matmul]), statistics.median(times[torch.mm])


def normal_pair(shape: Shape, a_kind: str, b_kind: str) -> tuple[Any, Any]:
    m, n, k = shape
    return normal(a_kind, m, k), normal(b_kind, n, k)


def race(
    case: str, shape: Shape, a: Operand, b: Operand, peer: Callable[[], Any], **keywords: Any
) -> Timing:
    function = "swiglu" if case == "swiglu" else "matmul"
    keywords = ({"order": "interleaved"} if case == "swiglu" else {"transpose_b": True}) | keywords
    ours = partial(getattr(hw, function), a, b, **keywords)
    if not keywords.get("batch_invariant", True):  # the corner must be summed in the whole's order
        keywords["config"] = check_matmul(a, b, gpu=hw.current_gpu(), **keywords).config
    oracle = partial(getattr(reference, function), **keywords)
    if not has_reference_bits(ours(), oracle, a, b, keywords.get("transpose_b", True)):
        raise hw.DeviceError(f"{case} at {shape} differs from the reference. Please report this.")
    times = time_on_gpu({"ours": ours, "peer": peer})
    return Timing(case, shape, times["ours"], times["peer"])
