"""Time `reference.matmul` on the CPU against numpy and mmaemu, and measure its memory.

The reference uses every CPU, or NUMBA_NUM_THREADS of them, and the peers are held to the same.
"""

import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module, util

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from tiletwin.reference.base.arrays import like, to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, FLOAT32, Array, DType
from tiletwin.reference.calls.closed_form import matmul

THREADS: int = numba.config.NUMBA_NUM_THREADS
_FIRST_CALL = """
import sys, time, numpy
from tiletwin import reference
x, start = numpy.ones((128, 128), "float16"), time.perf_counter()
reference.matmul(x, x)
print(time.perf_counter() - start, int("numba" in sys.modules))
"""


@dataclass(frozen=True)
class ReferenceFigure:
    work: str
    measured: str


def measure_reference(size: int = 2048, rounds: int = 5) -> Iterator[ReferenceFigure]:
    """Yield each figure as soon as it is known."""
    yield against_numpy(size, rounds)
    yield against_mmaemu(size // 2, rounds)
    yield peak_memory(size)
    yield first_call()


def against_numpy(size: int, rounds: int) -> ReferenceFigure:
    a, b = _operands(size, BFLOAT16)
    peer = partial(np.matmul, a.astype(FLOAT32), b.astype(FLOAT32).T)
    with threadpool_limits(THREADS):
        ours, theirs = median_times([partial(matmul, a, b, transpose_b=True), peer], rounds)
    measured = f"{ours / theirs:.1f}× numpy's float32 time ({ours:.3f} s against {theirs:.3f} s)"
    return ReferenceFigure(f"bfloat16, {size}³", measured)


def against_mmaemu(size: int, rounds: int) -> ReferenceFigure:
    """mmaemu takes only some of the rows, to keep the run short. Their bits must be ours."""
    a, b = _operands(size, E4M3)
    call = partial(matmul, a, b, transpose_b=True, out_dtype=FLOAT32)
    work = f"FP8, {size}³"
    if not util.find_spec("mmaemu"):
        speed = size**3 / median_times([call], rounds)[0]
        measured = f"{speed / 1e9:.1f} G multiply-adds/s; mmaemu is not installed"
        return ReferenceFigure(work, measured)

    torch, mmaemu = import_module("torch"), import_module("mmaemu")
    one, rows = torch.ones(()), size // 4
    operands = like(a[:rows], one), like(b, one).T
    peer = partial(mmaemu.scaled_mm, *operands, one, one, out_dtype=torch.float32, splitk=1)
    if to_numpy(peer()).tobytes() != call()[:rows].tobytes():
        raise AssertionError("mmaemu's bits differ from the reference's")
    with threadpool_limits(THREADS):
        ours, theirs = median_times([call, peer], rounds)
    speed, peer_speed = size**3 / ours / 1e9, rows * size**2 / theirs / 1e9
    measured = f"{speed:.1f} G multiply-adds/s, {speed / peer_speed:.0f}× mmaemu's speed"
    return ReferenceFigure(work, measured)


def peak_memory(size: int) -> ReferenceFigure:
    """numpy tells tracemalloc of every array, and the compiled kernel allocates nothing."""
    a, b = _operands(size, BFLOAT16)
    matmul(a, b)  # numba's own memory is not the matmul's
    tracemalloc.start()
    try:
        matmul(a, b)
        peak = tracemalloc.get_traced_memory()[1] + a.nbytes + b.nbytes
    finally:
        tracemalloc.stop()
    ratio = peak / (3 * size**2 * FLOAT32.itemsize)
    measured = f"{ratio:.1f}× the operands and output as float32"
    return ReferenceFigure(f"peak memory, {size}³", measured)


def first_call() -> ReferenceFigure:
    command = [sys.executable, "-c", _FIRST_CALL]
    seconds, waited = map(float, subprocess.check_output(command, text=True).split())
    measured = f"{seconds * 1e3:.0f} ms, {'with' if waited else 'without'} numba"
    return ReferenceFigure("first call, 128³", measured)


def _operands(size: int, dtype: DType) -> tuple[Array, Array]:
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(dtype)
    return a, b


def median_times(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Time the calls in alternating order, after a round that warms them up."""
    times: list[list[float]] = [[] for _ in calls]
    for index in range(rounds + 1):
        for call, own in list(zip(calls, times, strict=True))[:: -1 if index % 2 else 1]:
            time.sleep(0.2)  # OpenBLAS's threads spin for a while after their work
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]
