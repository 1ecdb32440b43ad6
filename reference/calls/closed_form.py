"""`matmul` and `swiglu` in closed form: the bits that the kernels must produce.

There are no tiles, stages or warps here, only the order of summation, and what follows it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, like, to_numpy
from tiletwin.reference.base.element_types import Array, narrow
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import spans
from tiletwin.reference.base.progress import Progress
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.calls.summation import plan_summation
from tiletwin.reference.kernels.family import Config
from tiletwin.reference.problem import Operand, Problem
from tiletwin.reference.scaling.quantized import Quantized

LOG2_E = np.float32(1.4426950408889634)
_FINISHED_AT_ONCE = 1 << 16  # sums


def matmul(
    a: Operand,
    b: Operand,
    config: Config | None = None,
    *,
    transpose_b: bool | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    epilogue: Epilogue | None = None,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Return a[..., K] · b with the bits that `gpu` gives. b is [K, N], or [N, K] if transposed.

    `progress` is called now and then with the fraction that is done.

    Tensor cores truncate, so a sum that float32 would round up comes out low:

    >>> a, b = np.float32([[1, 0.75 * 2**-23]]), np.float32([[1], [1]])
    >>> matmul(a, b).item(), (a @ b).item()
    (1.0, 1.0000001192092896)
    """
    product = check_matmul(
        a,
        b,
        config,
        gpu=gpu,
        transpose_b=transpose_b,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        epilogue=epilogue,
    )
    sums = plan_summation(product, a, b).sums(progress)
    steps = epilogue or Epilogue()
    residual = None if steps.residual is None else to_numpy(steps.residual).reshape(sums.shape)

    def finish(rows: slice) -> Array:
        own_residual = None if residual is None else residual[rows]
        return replace(steps, residual=own_residual).apply(sums[rows])

    return _store(product.problem, finish, a)


def swiglu(
    x: Operand,
    w: Operand,
    bias: AnyArray | None = None,
    config: Config | None = None,
    *,
    order: str | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Return silu(gate) · up, where gate and up are the two halves of x[..., K] · w[2H, K]ᵀ + bias.

    `order` must say how the rows of w, and the bias, are arranged: "interleaved", "gate_up" or
    "up_gate". The cast to the output type is the only narrowing.

    >>> x, w = np.float16([[1]]), np.float16([[2], [3]])
    >>> swiglu(x, w, order="gate_up").item()
    5.28515625
    """
    product = check_swiglu(
        x, w, bias, config, gpu=gpu, order=order, out_dtype=out_dtype, use_fast_accum=use_fast_accum
    )
    sums = plan_summation(product, x, w).sums(progress)
    gate, up = product.problem.gate_and_up

    def finish(rows: slice) -> Array:
        biased = Epilogue(bias=bias).apply(sums[rows])
        return silu_times(biased[:, gate], biased[:, up])

    return _store(product.problem, finish, x)


def silu_times(gate: Array, up: Array) -> Array:
    """Return gate / (1 + e^−gate) · up, in the float32 operations that the kernels use."""
    with np.errstate(all="ignore"):
        sigmoid = sfu.rcp(1 + sfu.ex2(gate * -LOG2_E))
        return np.asarray(gate * sigmoid * up)


def _store(problem: Problem, finish: Callable[[slice], Array], a: Operand) -> AnyArray:
    """Finish and narrow a few rows at a time, so that the temporaries stay small and in cache."""
    result = np.empty((problem.m, problem.out_shape[-1]), problem.out_type)
    for rows in spans(problem.m, max(1, _FINISHED_AT_ONCE // max(1, problem.n))):
        result[rows] = narrow(finish(rows), problem.out_type)
    return like(result.reshape(problem.out_shape), a.data if isinstance(a, Quantized) else a)
