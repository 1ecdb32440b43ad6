"""Time `simulator.matmul`, with every check on: against mmasim, and against itself at ten times."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, util
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from tiletwin import reference, simulator
from tiletwin.bench.reference import ReferenceFigure, median_times
from tiletwin.reference.base.arrays import like, to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT32, Array
from tiletwin.reference.calls.checking import check_matmul

SIZE = 256
GROWTH = 10
LINEAR = 1.2 * GROWTH  # leaves room for noise in the timing


def measure_simulator(rounds: int = 3) -> Iterator[ReferenceFigure]:
    """Yield each figure as soon as it is known. Both sides have one thread, and are warm."""
    with threadpool_limits(1):
        # The arithmetic moves to its compiled twin after this much work. Without it, that would
        # happen in the middle of the timing.
        reference.matmul(*_operands(4 * SIZE, 2 * SIZE), transpose_b=True)
        yield against_mmasim(2 * rounds + 1)
        yield growth("K", (SIZE, GROWTH * SIZE), rounds)
        yield growth("M", (GROWTH * SIZE, SIZE), rounds)


def against_mmasim(rounds: int) -> ReferenceFigure:
    """mmasim does only the arithmetic of the wgmmas. Its bits must be ours."""
    a, b = _operands(SIZE, SIZE)
    call, work, target = _simulated(a, b), f"bfloat16, {SIZE}³", "faster than mmasim"
    if not util.find_spec("mmasim"):
        measured = f"{median_times([call], rounds)[0]:.2f} s; mmasim is not installed"
        return ReferenceFigure(work, measured, target, None)
    peer = partial(_by_mmasim, a, b)
    if peer().tobytes() != call().tobytes():
        raise AssertionError("mmasim's bits differ from the simulator's")
    ours, theirs = median_times([call, peer], rounds)
    measured = f"{theirs / ours:.1f}× mmasim's speed ({ours:.2f} s against {theirs:.2f} s)"
    return ReferenceFigure(work, measured, target, ours < theirs)


def growth(axis: str, m_and_k: tuple[int, int], rounds: int) -> ReferenceFigure:
    calls = [_simulated(*_operands(SIZE, SIZE)), _simulated(*_operands(*m_and_k))]
    small_time, large_time = median_times(list(calls), rounds)
    small_bytes, large_bytes = map(_peak_bytes, calls)
    time_ratio, memory_ratio = large_time / small_time, large_bytes / small_bytes
    measured = (
        f"{time_ratio:.1f}× the time ({large_time:.2f} s), "
        f"{memory_ratio:.1f}× the memory ({large_bytes / 2**20:.0f} MiB)"
    )
    is_linear = max(time_ratio, memory_ratio) <= LINEAR
    return ReferenceFigure(f"{GROWTH} times its {axis}", measured, "linear", is_linear)


def _operands(m: int, k: int) -> tuple[Array, Array]:
    rows = np.random.default_rng(0).standard_normal((m + SIZE, k), np.float32).astype(BFLOAT16)
    return rows[:m], rows[m:]


def _simulated(a: Array, b: Array) -> Callable[[], Array]:
    """Every size runs the kernel that the smallest one gets by default."""
    config = check_matmul(
        *_operands(SIZE, SIZE), None, gpu="h100", transpose_b=True, out_dtype=FLOAT32
    ).config
    return partial(simulator.matmul, a, b, config)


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
