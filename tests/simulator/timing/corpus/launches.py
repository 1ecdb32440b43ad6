"""The launches against which the timing model is measured. `h100.json` holds their real times.

Nothing is fitted to the kernels in `HELD_OUT`. If one of them leads to a change in the model,
take it out of that set, and add a new kernel in its place.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

from tiletwin import reference, simulator

HERE = Path(__file__).parent
RECORDING = HERE / "h100.json"
M = 2**20

HELD_OUT = {
    *("saxpy", "gelu", "transpose_conflicted", "sum_tree", "row_sums_by_warp", "scan"),
    *("blur_direct", "fma_doubles", "exps_and_logs", "bodies", "shared_conflicted"),
    *("filter", "column_sums", "tiles_16", "registers_8x4", "vectors_8x8", "wmma_conflicted"),
    *("triton_matmul_128x128x32_4", "triton_matmul_64x128x64_3", "triton_matmul_128x256x64_4"),
    *("matrix_vector", "rms_norm", "rotary", "adam", "embed", "to_grey", "heat_3d", "sparse_rows"),
    *("bitonic_sort", "option_prices", "quantize_rows", "constant_filter", "mandelbrot"),
    *("permute_axes", "max_pool", "double_matmul", "half_polynomial", "binary_search"),
    *("life", "attention_scores", "recurrence", "interleave"),
    *("triton_layer_norm", "triton_attention_128", "ours_fp8", "ours_mxfp4"),
}


@dataclass(frozen=True)
class Case:
    kernel: str
    size: str
    job: str  # kernels that do the same job at the same size are versions of each other
    build: Callable[[], dict]  # the keywords of `launch`, or for our own kernels of `matmul`

    @property
    def name(self):
        return f"{self.kernel} {self.size}"

    def profiles(self):
        keywords = self.build()
        if "kernel" in keywords:
            return [simulator.profile(**keywords)]
        return simulator.profile_matmul(**keywords)


CASES = []


@cache
def measured():
    return json.loads(RECORDING.read_bytes())["microseconds"]


@cache
def counted():
    """Nsight Compute's counters, for one launch of some kernels."""
    return json.loads((HERE / "h100_counters.json").read_bytes())["counters"]


def normal(shape, dtype=np.float32):
    values = np.random.default_rng(0).standard_normal(100_003, np.float32)
    return np.resize(values.astype(dtype), shape)


def shuffled(n):
    return np.random.default_rng(0).permutation(n).astype(np.int32)


def cuda(file, entry, size, job, grid, block, arrays, n=None):
    def build():
        args = [*arrays(), *([] if n is None else [np.int32(n)])]
        return {"kernel": HERE / file, "entry": entry, "grid": grid, "block": block, "args": args}

    CASES.append(Case(entry, str(size), job, build))


def triton(kernel, size, job, name, grid, arrays, n, warps=4, stages=3, **constants):
    def build():
        from tests.simulator.timing.corpus.triton_kernels import launch_of

        return launch_of(name, grid, arrays(), n, constants, warps, stages)

    CASES.append(Case(f"triton_{kernel}", str(size), job, build))


def ours(kernel, m, n, k, dtype=bfloat16, format=None, config=None):
    def build():
        b = normal((n, k), dtype)
        if format:
            rows = reference.quantize(b[:128], format)
            data, scales = (np.tile(x, (n // 128, 1)) for x in (rows.data, rows.scales))
            b = replace(rows, data=data, scales=scales, shape=(n, k))
        a = normal((m, k), dtype)
        return {"a": a, "b": b, "config": config, "transpose_b": True, "out_dtype": bfloat16}

    CASES.append(Case(f"ours_{kernel}", f"{m}x{n}x{k}", "our matmul", build))


def of(*shapes, dtype=np.float32):
    return lambda: [normal(shape, dtype) for shape in shapes]


stream, loop, sgemm = (partial(cuda, f"{name}.cu") for name in ("streams", "loops", "sgemm"))

for n in (4096, M, 4 * M, 32 * M):
    stream("copy", n, "copy", n // 256, 256, of(n, n), n)
    stream("copy_vectors", n, "copy", n // 1024, 256, of(n, n), n)
stream("copy", "small CTAs", "copy", 4 * M // 32, 32, of(4 * M, 4 * M), 4 * M)
for n in (M // 4, 2 * M, 16 * M):
    stream("saxpy", n, "saxpy", 1056, 256, of(n, n), n)
    stream("fill", n, "fill", n // 1024, 256, of(1, n), n)
    stream("gelu", n, "gelu", n // 256, 256, of(n, n, dtype=bfloat16), n)
for stride in (2, 8, 32):
    stream("strided_read", stride, "read", 2 * M // 256, 256, of(2 * M * stride, 2 * M), stride)
    stream("strided_write", stride, "write", 2 * M // 256, 256, of(2 * M, 2 * M * stride), stride)
for n in (M, 8 * M):
    stream("gather", n, "gather", n // 256, 256, lambda n=n: [*of(n, n)(), shuffled(n)])
for n in (1024, 4096):
    square = of(n * n, n * n)
    for way in ("direct", "conflicted", "padded"):
        stream(f"transpose_{way}", n, "transpose", (n // 32, n // 32), (32, 8), square, n)
    stream("five_points", n, "stencil", (n // 32, n // 8), (32, 8), square, n)
    for way in ("direct", "tiled"):
        stream(f"blur_{way}", n, "blur", (n // 32, n // 8), (32, 8), square, n)
    stream("row_sums_by_thread", n, "row sums", n // 128, 128, square, n)
    stream("row_sums_by_warp", n, "row sums", n // 8, 256, square, n)
    stream("column_sums", n, "column sums", (n // 256, 64), 256, square, n)
    stream("filter", n, "filter", n * n // 256, 256, of(n * n + 32, n * n), n)
    stream("softmax_three_passes", n, "softmax", n // 8, 256, square, n)
stream("sum_atomics", M, "sum", M // 256, 256, of(M, 1), M)
for n in (M, 16 * M):
    for way in ("interleaved", "tree"):
        stream(f"sum_{way}", n, "sum", n // 256, 256, of(n, n // 256), n)
    stream("sum_shuffles", n, "sum", 528, 256, of(n, 1), n)
    stream("scan", n, "scan", n // 256, 256, of(n, n), n)
    stream("histogram", n, "histogram", 528, 256, of(n, 256), n)

for entry in ("fma_eight_chains", "fma_one_chain", "fma_doubles", "fast_sines", "exps_and_logs"):
    loop(entry, "full", entry, 4224, 256, of(2 * M, 2 * M), 256)
    loop(entry, "one warp an SM", entry, 132, 32, of(M, M), 2048)
for entry in ("divisions", "hashes", "shared_spread", "shared_conflicted"):
    loop(entry, "full", entry.split("_")[0], 4224, 256, of(2 * M, 2 * M), 256)
loop("bodies", 2048, "bodies", 1056, 256, of(2 * M, M), 2048)
for n in (2048, 8 * M):
    loop("chase", n, "chase", 8, 1, lambda n=n: [shuffled(n), shuffled(8)], 1000)


def everyday(entry, grid, block, arrays, n):
    cuda("everyday.cu", entry, n, entry, grid, block, arrays, n)


for n in (1024, 4096):
    weights = of(n * n, n, 2 * n, dtype=np.float16)
    everyday("matrix_vector", n // 8, 256, weights, n)
    everyday("rms_norm", n, 256, of(n * n, n, n * n), n)
everyday("rotary", 4 * M // 256, 256, of(8 * M, 8 * M), 2048)
everyday("adam", 4 * M // 256, 256, of(*[4 * M] * 4), 4 * M)
everyday("embed", 8192, 128, lambda: [*of(8 * M, 8 * M)(), shuffled(8192)], 256)
everyday("to_grey", 16 * M // 256, 256, of(12 * M, 4 * M), 16 * M)
everyday("move_particles", 2 * M // 256, 256, of(14 * M), 2 * M)
everyday("heat_3d", (6, 24, 192), (32, 8), of(192**3, 192**3, dtype=np.float64), 192)
everyday("convolve", (4, 16, 64), (32, 8), of(32 * 130 * 130, 64 * 32 * 9, 64 * 128 * 128), 128)
everyday("sparse_rows", 1024, 256, lambda: [*of(4 * M, M // 4, M // 4)(), shuffled(4 * M)], 16)
everyday("bitonic_sort", 2048, 512, of(M, M), 512)
everyday("nearest_centre", M // 256, 256, of(4 * M, 1024, M), 256)
everyday("option_prices", 8 * M // 256, 256, of(8 * M, 8 * M), 8 * M)
everyday("running_counts", 2112, 256, of(M, M), 128)
for n in (1024, M):
    everyday("scatter_add", 2 * M // 256, 256, lambda: [*of(2 * M, M)(), shuffled(2 * M)], n)
everyday("quantize_rows", 4 * M // 256, 256, of(16 * M, 4 * M, M), 16 * M)
everyday("constant_filter", 4 * M // 256, 256, of(4 * M + 64, 4 * M), 64)
everyday("mandelbrot", (64, 256), (32, 8), of(4 * M), 2048)
everyday("permute_axes", 16 * M // 256, 256, of(8 * M, 8 * M), 128)
everyday("max_pool", 4 * M // 256, 256, of(16 * M, 4 * M), 2048)
everyday("double_matmul", (64, 64), (16, 16), of(M, M, M, dtype=np.float64), 1024)
everyday("half_polynomial", 2 * M // 256, 256, of(2 * M, 2 * M), 256)
everyday("binary_search", M // 256, 256, lambda: [shuffled(M), shuffled(M)], M)
everyday("compact", 4 * M // 256, 256, lambda: [*of(4 * M, 4 * M)(), shuffled(1)], 4 * M)
everyday("life", (128, 512), (32, 8), of(4 * M, 4 * M), 4096)
everyday("attention_scores", (4, 1024), 256, of(65536, 65536, M), 1024)
everyday("recurrence", 64, 128, of(4 * M, 4 * M), 512)
everyday("insertion_sort", 1024, 256, of(4 * M, M), 16)
everyday("wide_hash", M // 256, 256, of(M, 2 * M), 128)
everyday("interleave", 4 * M // 256, 256, of(12 * M, 12 * M), 4 * M)

LADDER = {  # a CTA's tile, and its threads
    **dict.fromkeys(("uncoalesced", "coalesced", "tiles_32"), (32, (32, 32))),
    **dict.fromkeys(("registers_4x4", "vectors_4x4"), (64, 256)),
    **dict.fromkeys(("registers_8x8", "vectors_8x8"), (128, 256)),
    **{"tiles_16": (16, (16, 16)), "registers_8x1": (64, 512), "wmma_direct": (64, 512)},
    "registers_8x4": (64, 128),
    **dict.fromkeys(("wmma_conflicted", "wmma_padded"), (128, 256)),
}
for entry, (tile, block) in LADDER.items():
    for n in (1024, 4096):
        inputs = of(n * n, n * n, dtype=np.float16 if "wmma" in entry else np.float32)
        arrays = partial(lambda inputs, n: [*inputs(), normal(n * n)], inputs, n)
        sgemm(entry, n, "matmul", (n // tile, n // tile), block, arrays, n)

for bm, bn, bk, stages, warps in [
    *[(64, 64, 32, 1, 4), (64, 64, 32, 4, 4), (128, 128, 64, 1, 4), (128, 128, 64, 3, 4)],
    *[(128, 256, 64, 3, 8), (32, 32, 32, 3, 4), (128, 128, 32, 4, 4), (64, 128, 64, 3, 4)],
    (128, 256, 64, 4, 8),
]:
    for n in (1024, 4096):
        label, tiles = f"matmul_{bm}x{bn}x{bk}_{stages}", n * n // (bm * bn)
        arrays = of(n * n, n * n, n * n, dtype=np.float16)
        triton(label, n, "matmul", "matmul", tiles, arrays, n, warps, stages, BM=bm, BN=bn, BK=bk)
for n in (M, 16 * M):
    triton("add", n, "add", "add", n // 1024, of(n, n), n, WIDTH=1024)
for rows, n, width, warps in [(1000, 1000, 1024, 4), (4096, 4096, 4096, 8), (32768, 256, 256, 4)]:
    size, options = f"{rows}x{n}", {"warps": warps, "WIDTH": width}
    triton("softmax", size, "softmax", "softmax", rows, of(rows * n, rows * n), n, **options)
    arrays = of(rows * n, rows * n, n, dtype=np.float16)
    triton("layer_norm", size, "norm", "layer_norm", rows, arrays, n, **options)
for head, warps in [(64, 4), (128, 8)]:
    for heads, n, causal in [(8, 1024, False), (32, 2048, False), (32, 2048, True)]:
        size, arrays = f"{heads}x{n}{' causal' * causal}", of(*[heads * n * head] * 4, dtype="f2")
        options = {"warps": warps, "BM": 128, "HEAD": head, "CAUSAL": causal}
        label = f"attention_{head}"
        triton(label, size, label, "attention", (n // 128, heads), arrays, n, **options)

for shape in [(256,) * 3, (1024,) * 3, (2048,) * 3, (4096,) * 3, (16, 14336, 4096)]:
    ours("bfloat16", *shape)
ours("bfloat16", 4096, 4096, 14336)
for n in (512, 4096):
    ours("fp8", n, n, n, float8_e4m3fn)
    ours("mma_sync", n, n, n, config=reference.MatmulConfig(transpose_b=True))
ours("nvfp4", 16, 14336, 4096, format="nvfp4")
ours("mxfp4", 64, 14336, 4096, format="mxfp4")
