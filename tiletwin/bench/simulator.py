"""Time the simulator with every check on: against its plain path, mmasim and larger sizes."""

import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, util
from itertools import product
from unittest import mock

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from tiletwin import reference, simulator
from tiletwin.bench.reference import ReferenceFigure, median_times
from tiletwin.bench.workloads import WORKLOADS, Workload
from tiletwin.reference.base.arrays import like, to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT32, Array

SIZE = 256
GROWTH = 10


def measure_simulator(rounds: int = 3) -> Iterator[ReferenceFigure]:
    """Yield each figure as soon as it is known. All sides have one thread, and are warm."""
    with threadpool_limits(1), mock.patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        # The arithmetic moves to its compiled twin after this much work. Without it, that would
        # happen in the middle of the timing.
        reference.matmul(*_operands(4 * SIZE, 2 * SIZE), transpose_b=True)
        for work, make in WORKLOADS.items():
            if work.startswith("Triton") and not util.find_spec("triton"):
                yield ReferenceFigure(work, "Triton is not installed")
            else:
                yield against_plain_path(work, make, rounds)
        yield against_mmasim(2 * rounds + 1)


def against_plain_path(work: str, make: Callable[[int], Workload], rounds: int) -> ReferenceFigure:
    """The plain path and the larger size are slow, so each is timed once."""
    small, large = make(1), partial(make(GROWTH), True)
    expected = small(True)
    seconds = statistics.median(_timed(partial(small, True))[0] for _ in range(rounds))
    plain_seconds, result = _timed(partial(small, False))
    if result.tobytes() != expected.tobytes():
        raise AssertionError(f"{work}: replay's bits differ from the plain path's")
    large_bytes = _peak_bytes(large)  # which also compiles its kernel
    time_ratio = _timed(large)[0] / seconds
    memory_ratio = large_bytes / _peak_bytes(partial(small, True))
    measured = (
        f"{seconds:.2f} s, and {plain_seconds:.2f} s on the plain path "
        f"({plain_seconds / seconds:.0f}×). At {GROWTH} times the size, {time_ratio:.1f}× the time "
        f"and {memory_ratio:.1f}× the memory ({large_bytes / 2**20:.0f} MiB)"
    )
    return ReferenceFigure(work, measured)


def _timed(call: Callable[[], Array]) -> tuple[float, Array]:
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def against_mmasim(rounds: int) -> ReferenceFigure:
    """mmasim does only the arithmetic of the wgmmas. Its bits must be ours."""
    a, b = _operands(SIZE, SIZE)
    call = partial(simulator.matmul, a, b, transpose_b=True, out_dtype=FLOAT32)
    work = f"bfloat16, {SIZE}³"
    if not util.find_spec("mmasim"):
        measured = f"{median_times([call], rounds)[0]:.2f} s; mmasim is not installed"
        return ReferenceFigure(work, measured)
    peer = partial(_by_mmasim, a, b)
    if peer().tobytes() != call().tobytes():
        raise AssertionError("mmasim's bits differ from the simulator's")
    ours, theirs = median_times([call, peer], rounds)
    measured = f"{theirs / ours:.1f}× mmasim's speed ({ours:.2f} s against {theirs:.2f} s)"
    return ReferenceFigure(work, measured)


def _operands(m: int, k: int) -> tuple[Array, Array]:
    rows = np.random.default_rng(0).standard_normal((m + SIZE, k), np.float32).astype(BFLOAT16)
    return rows[:m], rows[m:]


def _by_mmasim(a: Array, b: Array) -> Array:
    torch, sim = import_module("torch"), import_module("mmasim.nv_ptx.sim")
    wgmma = sim.WGMMA("Hopper", "m64n128k16.f32.bf16.bf16")
    c = torch.zeros(len(a), len(b))
    left, right = like(a, c), like(b, c).T
    for m, n, k in product(range(0, SIZE, 64), range(0, SIZE, 128), range(0, SIZE, 16)):
        rows, columns, depth = slice(m, m + 64), slice(n, n + 128), slice(k, k + 16)
        c[rows, columns] = wgmma(left[rows, depth], right[depth, columns], c[rows, columns])
    return to_numpy(c)


def _peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
