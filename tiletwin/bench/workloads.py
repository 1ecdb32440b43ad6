"""Ordinary kernels for `tiletwin bench simulator`. Each is made at a `scale` times its size."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from tiletwin import simulator
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import Program, Scalar, View
from tiletwin.reference.base.element_types import BFLOAT16, Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.simulator.calls import binding

Workload: TypeAlias = Callable[[bool], Array]  # runs with replay or without, and gives its output

_SOURCE = """
__global__ void scale(float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = 2 * x[i] + 1;
}

__global__ void transpose(float* y, const float* x, int rows, int columns) {
  __shared__ float tile[32][33];
  int column = 32 * blockIdx.x, row = 32 * blockIdx.y, lane = threadIdx.x;
  for (int i = threadIdx.y; i < 32; i += 8) tile[i][lane] = x[(row + i) * columns + column + lane];
  __syncthreads();
  for (int i = threadIdx.y; i < 32; i += 8) y[(column + i) * rows + row + lane] = tile[lane][i];
}

__global__ void sgemm(float* c, const float* a, const float* b, int n, int k) {
  __shared__ float a_tile[32][32], b_tile[32][32];
  int x = threadIdx.x, y = threadIdx.y, column = 32 * blockIdx.x + x, row = 32 * blockIdx.y + y;
  float sum = 0;
  for (int start = 0; start < k; start += 32) {
    a_tile[y][x] = a[row * k + start + x];
    b_tile[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int i = 0; i < 32; ++i) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
"""


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _launch(source: str, entry: str, out: Array, *args: object, **options: Any) -> Workload:
    def run(replay: bool) -> Array:
        result = out.copy()
        finished = simulator.launch(source, entry, args=[result, *args], replay=replay, **options)
        finished.raise_on_error()
        return result

    return run


def elementwise(scale: int) -> Workload:
    n = scale * 10**6
    return _launch(_SOURCE, "scale", normal(n), np.int32(n), grid=cdiv(n, 256), block=256)


def transpose(scale: int) -> Workload:
    x, sizes = normal(scale * 1024, 1024), (np.int32(scale * 1024), np.int32(1024))
    return _launch(_SOURCE, "transpose", x, x, *sizes, grid=(32, 32 * scale), block=(32, 8))


def _sgemm(m: int, n: int, k: int) -> Workload:
    args = normal(m, n), normal(m, k), normal(k, n), np.int32(n), np.int32(k)
    return _launch(_SOURCE, "sgemm", *args, grid=(n // 32, m // 32), block=(32, 32))


def sgemm(scale: int) -> Workload:
    return _sgemm(scale * 256, 256, 256)


def one_cta_of_sgemm(scale: int) -> Workload:
    return _sgemm(32, 32, scale * 256)


def _triton(name: str, grid: tuple[int, ...], out: Array, *inputs: Array) -> Workload:
    code = import_module("tiletwin.bench.triton_workloads").compiled(name)
    options = {"grid": grid, "block": 128, "shared_bytes": code.metadata.shared}
    return _launch(code.asm["ptx"], name, out, *inputs, None, None, **options)  # with no scratch


def triton_softmax(scale: int) -> Workload:
    x = normal(scale * 1000, 1000)
    return _triton("softmax", (len(x),), x, x)


def triton_matmul(scale: int) -> Workload:
    a, b = (normal(rows, 512).astype(BFLOAT16) for rows in (scale * 512, 512))
    return _triton("matmul", (8 * scale, 8), normal(len(a), 512), a, b)


def hopper_matmul(scale: int) -> Workload:
    a, b = (normal(rows, 2048).astype(BFLOAT16) for rows in (scale * 2048, 2048))
    product = check_matmul(a, b, None, gpu="h100", transpose_b=True)

    def lower(_: Gpu, views: Mapping[str, View | Scalar]) -> Program:
        return lower_product(product, a, b, None, views)

    def run(replay: bool) -> Array:
        named, gpu = name_arrays(a, b, None), product.problem.gpu
        return np.asarray(binding.run(named, lower, gpu, 0, replay=replay)["out"])

    return run


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "Elementwise in place, 10⁶ values": elementwise,
    "A transpose through shared memory, 1024²": transpose,
    "Triton's softmax, 1000²": triton_softmax,
    "Tiled sgemm, 256³, in 64 CTAs": sgemm,
    "Triton's matmul, 512³, in 64 CTAs": triton_matmul,
    "Our Hopper kernel, 2048³": hopper_matmul,
    "One CTA of the tiled sgemm": one_cta_of_sgemm,
}
