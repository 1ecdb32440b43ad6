"""`hw.matmul` on the shapes of real models' layers, and on shapes that fill the GPU badly."""

from functools import partial
from typing import Any

from tiletwin.bench.matmul import (
    WEIGHTS,
    Shape,
    Suite,
    Timing,
    bfloat16,
    cases,
    packed_weights,
    race,
)
from tiletwin.bench.operands import normal

ROWS = (1, 16, 64, 256, 1024)
NARROW = [(2112, 7168), (1024, 8192), (256, 7168)]  # N and K, of attention's inputs and a router
LAYERS: list[Shape] = [(m, n, k) for n, k in WEIGHTS + NARROW for m in ROWS]
DEEP: Shape = (128, 128, 32768)

# At 128 × 256, each has a few tiles more than a whole wave, or far fewer.
AWKWARD: list[Shape] = [
    (688, 5720, 10792),
    (1024, 2112, 7168),
    (1536, 3072, 4096),
    (2304, 2304, 8192),
]
GRADIENTS: list[Shape] = [
    (1024, 1024, 16384),
    (4096, 1024, 8192),
    (4096, 4096, 8192),
    (512, 2048, 32768),
]


def suites() -> list[Suite]:
    any_order: dict[str, Any] = {"batch_invariant": False}
    few_rows = [(m, n, k) for n, k in WEIGHTS for m in ROWS[:2]]
    return [
        Suite("bfloat16, the layers", "cuBLAS", cases(bfloat16, LAYERS)),
        Suite(
            "bfloat16, the layers in any order",
            "cuBLAS",
            cases(partial(bfloat16, **any_order), [*LAYERS, DEEP]),
        ),
        Suite("Awkward waves", "cuBLAS", cases(bfloat16, AWKWARD)),
        Suite("Weight gradients", "cuBLAS", cases(weight_gradient, GRADIENTS)),
        Suite(
            "Weight gradients in any order",
            "cuBLAS",
            cases(partial(weight_gradient, **any_order), GRADIENTS),
        ),
        Suite(
            "MXFP4 weights, M ≤ 16, in any order",
            "cuBLAS bfloat16",
            cases(partial(packed_weights, format="mxfp4", **any_order), few_rows),
        ),
    ]


def weight_gradient(shape: Shape, batch_invariant: bool = True) -> Timing:
    """dy.T @ x, which sums over the tokens, so that neither operand is contiguous along K."""
    m, n, k = shape
    dy: Any = normal("bfloat16", k, m)
    x: Any = normal("bfloat16", k, n)
    return race(
        "dy.T @ x",
        shape,
        dy.T,
        x,
        lambda: dy.T @ x,
        transpose_b=False,
        batch_invariant=batch_invariant,
    )
