"""The corpus's Triton kernels, compiled to PTX with no GPU."""

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


@triton.jit
def matmul(a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    band = 8 * (n // BN)
    index = tl.program_id(0)
    rows = (index // band * 8 + index % 8) * BM + tl.arange(0, BM)[:, None]
    columns = index % band // 8 * BN + tl.arange(0, BN)[None, :]
    a += rows * n + tl.arange(0, BK)[None, :]
    b += tl.arange(0, BK)[:, None] * n + columns
    sums = tl.zeros((BM, BN), tl.float32)
    for _ in range(n // BK):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += BK
        b += BK * n
    tl.store(c + rows * n + columns, sums.to(c.dtype.element_ty))


@triton.jit
def add(x, y, n, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x, y, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, weights / tl.sum(weights, 0), columns < n)


@triton.jit
def layer_norm(x, y, gain, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, other=0).to(tl.float32)
    centred = tl.where(columns < n, row - tl.sum(row, 0) / n, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(y + at, centred * scale * tl.load(gain + columns, columns < n), columns < n)


@triton.jit
def attention(q, k, v, out, n, BM: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr):
    base = tl.program_id(1) * n * HEAD + tl.arange(0, HEAD)[None, :]
    rows, keys = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.arange(0, 64)
    queries = tl.load(q + base + rows * HEAD)
    top, weight = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, HEAD), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM if CAUSAL else n, 64):
        tile = base + (start + keys[:, None]) * HEAD
        scores = tl.dot(queries, tl.load(k + tile).T) * 0.18
        if CAUSAL:
            scores = tl.where(rows >= start + keys[None, :], scores, -1e6)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        total = tl.dot(weights.to(tl.float16), tl.load(v + tile), total * fade[:, None])
        top, weight = new_top, weight * fade + tl.sum(weights, 1)
    tl.store(out + base + rows * HEAD, total / weight[:, None])


def launch_of(name, grid, arrays, n, constants, warps, stages):
    """The keywords of `launch`. Triton adds two scratch pointers to every kernel."""
    kernel = globals()[name]
    types = [*(f"*{TYPES[x.dtype.name]}" for x in arrays), "i32", *["constexpr"] * len(constants)]
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(arrays) + (n % 16 == 0))}
    code = triton.compile(
        ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, aligned),
        target=GPUTarget("cuda", 90, 32),
        options={"num_warps": warps, "num_stages": stages},
    )
    return {
        "kernel": code.asm["ptx"],
        "entry": name,
        "grid": grid,
        "block": 32 * warps,
        "args": [*arrays, np.int32(n), None, None],
        "shared_bytes": code.metadata.shared,
    }
