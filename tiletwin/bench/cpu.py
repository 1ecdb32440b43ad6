"""Time `hw.cpu.matmul` against numpy's BLAS, on the same data and the same number of threads."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from tiletwin.hw.cpu.engine import Engine
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.hw.cpu.threads import thread_count
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.cpu import GemmShape, TiledMatmul
from tiletwin.testing import assert_same_bits

SQUARE_SIZES = (512, 1024, 2048, 4096)
FEW_ROWS = GemmShape(32, 4096, 1024)
ONE_ROW = GemmShape(1, 4096, 4096)


@dataclass(frozen=True)
class Row:
    """One case: our median time, and its peer's."""

    case: str
    shape: GemmShape
    threads: int
    peer: str
    seconds: float
    peer_seconds: float

    @property
    def ratio(self) -> float:
        """Our speed as a multiple of the peer's."""
        return self.peer_seconds / self.seconds

    @property
    def giga_ops(self) -> float:
        """Billions of multiplies and adds a second."""
        return 2 * self.shape.M * self.shape.N * self.shape.K / self.seconds / 1e9


def engine() -> Engine:
    """Return our best kernels that are no wider than the peer's, since wider would flatter us."""
    blas_has_only_avx2 = any(x.get("architecture") in ("Haswell", "Zen") for x in _blas_libraries())
    targets = [t for t in host_targets() if not (blas_has_only_avx2 and "avx512f" in t.features)]
    return Engine(targets[0])


def describe() -> str:
    """Name our instruction set and the peer's."""
    peers = [
        f"{library['internal_api']} {library['version']} ({library.get('architecture')} kernels)"
        for library in _blas_libraries()
    ]
    return f"tiletwin's {engine().target.name} kernels against {', '.join(peers) or 'numpy'}"


def _blas_libraries() -> list[dict[str, Any]]:
    return [library for library in threadpool_info() if library["user_api"] == "blas"]


def measure(
    threads: int = 1, sizes: Iterable[int] = SQUARE_SIZES, seconds_each: float = 1.0
) -> Iterator[Row]:
    """Yield a row for each case as soon as it has been timed."""
    cpu, threads, rng = engine(), thread_count(threads), np.random.default_rng(0)
    # A thread's own time leaves out whatever else the machine does. Windows counts it coarsely.
    clock = time.thread_time if threads == 1 and os.name == "posix" else time.perf_counter

    def floats(shape: GemmShape) -> tuple[Array, Array]:
        m, n, k = shape
        return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)

    def row(case: str, a: Array, b: Array, peer: str, peer_call: Callable[[], object]) -> Row:
        stored = cpu.pack_b(b) if case.endswith("packed") else b
        ours = partial(cpu.matmul, a, stored, threads=threads)
        _check_corner(ours(), a, b)
        with threadpool_limits(threads, user_api="blas"):
            seconds = _time_in_turns(ours, peer_call, seconds_each, clock)
        return Row(case, GemmShape(len(a), b.shape[1], len(b)), threads, peer, *seconds)

    for size in sizes:
        a, b = floats(GemmShape(size, size, size))
        yield row("float32", a, b, "numpy", partial(np.matmul, a, b))
        unsigned = rng.integers(0, 256, a.shape, np.uint8)
        signed = rng.integers(-128, 128, b.shape, np.int8)
        our_float32 = partial(cpu.matmul, a, b, threads=threads)
        yield row("uint8 × int8", unsigned, signed, "our float32", our_float32)
    for case, shape in [
        ("float32, B packed", FEW_ROWS),
        ("float32", FEW_ROWS),
        ("float32", ONE_ROW),
    ]:
        a, b = floats(shape)
        yield row(case, a, b, "numpy", partial(np.matmul, a, b))


def _check_corner(c: Array, a: Array, b: Array) -> None:
    """Compare the last rows and columns with the numpy model, which is too slow for all of C."""
    model = TiledMatmul(a[-4:], b[:, -16:], config=host_targets()[0].config)
    assert_same_bits(c[-4:, -16:], model.run())


def _time_in_turns(
    ours: Callable[[], object],
    peer: Callable[[], object],
    seconds: float,
    clock: Callable[[], float],
) -> tuple[float, float]:
    """Return two median times, from three rounds or more that alternate the order."""
    peer()
    times: tuple[list[float], list[float]] = ([], [])
    turns, deadline = [(ours, times[0]), (peer, times[1])], time.perf_counter() + seconds
    while len(times[0]) < 3 or time.perf_counter() < deadline:
        for call, samples in turns:
            start = clock()
            call()
            samples.append(clock() - start)
        turns.reverse()
    return statistics.median(times[0]), statistics.median(times[1])
