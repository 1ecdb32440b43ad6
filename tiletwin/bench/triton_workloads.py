"""Two kernels in the manner of Triton's tutorials, compiled for an H100 with no GPU."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit  # type: ignore[untyped-decorator]
def softmax(y: tl.tensor, x: tl.tensor) -> None:
    """Of rows of 1000."""
    columns = tl.arange(0, 1024)
    offsets = tl.program_id(0) * 1000 + columns
    row = tl.load(x + offsets, columns < 1000, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + offsets, weights / tl.sum(weights, 0), columns < 1000)


@triton.jit  # type: ignore[untyped-decorator]
def matmul(c: tl.tensor, a: tl.tensor, b: tl.tensor) -> None:
    """c = a·bᵀ, where N and K are 512."""
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    sums = tl.zeros((64, 64), tl.float32)
    for start in range(0, 512, 32):
        depth = start + tl.arange(0, 32)
        left = tl.load(a + rows * 512 + depth[None, :])
        sums = tl.dot(left, tl.load(b + columns * 512 + depth[:, None]), sums)
    tl.store(c + rows * 512 + columns, sums)


def compiled(name: str) -> Any:
    kernel, types = {
        "softmax": (softmax, ["*fp32", "*fp32"]),
        "matmul": (matmul, ["*fp32", "*bf16", "*bf16"]),
    }[name]
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), {}, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 4})
