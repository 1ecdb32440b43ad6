"""Grouped and batched calls against torch's. B is stored [G, N, K], and the output is bfloat16."""

from functools import partial
from typing import Any

import numpy as np

from tiletwin import hw, reference
from tiletwin.bench.matmul import Shape, Suite, Timing
from tiletwin.bench.operands import has_reference_bits
from tiletwin.bench.timing import require_torch, time_on_gpu

# The experts, and then the rows of all of them, N and K.
EXPERTS: list[tuple[int, Shape]] = [
    (8, (8192, 14336, 4096)),
    (32, (16384, 4096, 7168)),
    (128, (32768, 1536, 2048)),
    (128, (32768, 2048, 768)),
    (128, (512, 1536, 2048)),
]
BATCHES: list[tuple[int, Shape]] = [
    (32, (1024, 1024, 128)),
    (16, (2048, 2048, 2048)),
    (128, (64, 512, 128)),
]


def suites() -> list[Suite]:
    peer = "torch._grouped_mm"
    return [
        Suite("Grouped bfloat16", peer, [partial(grouped, *case) for case in EXPERTS]),
        Suite(
            "Grouped blockwise FP8",
            f"{peer} in bfloat16",
            [partial(grouped, *case, "fp8_1x128", "fp8_128x128") for case in EXPERTS[:3]],
        ),
        Suite(
            "Grouped MXFP4 weights, 4 rows an expert",
            f"{peer} in bfloat16",
            [partial(grouped, *EXPERTS[-1], None, "mxfp4")],
        ),
        Suite("Batched bfloat16", "torch.bmm", [partial(batched, *case) for case in BATCHES]),
    ]


def uneven_ends(groups: int, rows: int) -> list[int]:
    """Route each row to an expert at random. Some experts are three times as popular as others."""
    rng = np.random.default_rng(0)
    popularity = rng.uniform(0.5, 1.5, groups)
    return [int(end) for end in rng.multinomial(rows, popularity / popularity.sum()).cumsum()]


def grouped(
    groups: int, shape: Shape, a_format: str | None = None, b_format: str | None = None
) -> Timing:
    torch, (rows, n, k) = require_torch(), shape
    x, w = _normal(rows, k), _normal(groups, n, k)
    a, b = hw.quantize(x, a_format) if a_format else x, hw.quantize(w, b_format) if b_format else w
    ends = uneven_ends(groups, rows)
    offsets = torch.tensor(ends, dtype=torch.int32, device="cuda")
    ours = partial(hw.grouped_matmul, a, b, offsets, transpose_b=True)
    last = slice(ends[-2], rows)
    case = f"{groups} experts"
    _check(case, ours()[last], a[last], b[-1])
    times = time_on_gpu({"ours": ours, "peer": partial(torch._grouped_mm, x, w.mT, offsets)})
    return Timing(case, shape, times["ours"], times["peer"])


def batched(batch: int, shape: Shape) -> Timing:
    torch, (m, n, k) = require_torch(), shape
    a, b = _normal(batch, m, k), _normal(batch, n, k)
    case, ours = f"{batch} matrices", partial(hw.matmul, a, b, transpose_b=True)
    _check(case, ours()[-1], a[-1], b[-1])
    times = time_on_gpu({"ours": ours, "peer": partial(torch.bmm, a, b.mT)})
    return Timing(case, shape, times["ours"], times["peer"], batch)


def _normal(*shape: int) -> Any:
    torch = require_torch()
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _check(case: str, result: Any, a: Any, b: Any) -> None:
    """Check the last group, whose place depends on all the others."""
    if not has_reference_bits(result, partial(reference.matmul, transpose_b=True), a, b):
        raise hw.DeviceError(
            f"the product of {case} differs from the reference. Please report this."
        )
