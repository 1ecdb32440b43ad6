"""The products in closed form: the bits that the kernels must produce.

There are no tiles, stages or warps here, only the order of summation, and what follows it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tiletwin.reference.arithmetic.activations import gate_by
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, like, takes_arrays, to_numpy
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import spans
from tiletwin.reference.base.progress import Progress, Tally
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.calls.summation import plan_summation
from tiletwin.reference.grouping import Ends, read_ends
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.problem import Operand, Problem
from tiletwin.reference.scaling.quantized import Quantized
from tiletwin.reference.scaling.recipes import round_result

_FINISHED_AT_ONCE = 1 << 16  # sums


@follows_autograd("reference")
@takes_arrays
def matmul(
    a: Operand,
    b: Operand,
    config: Config | None = None,
    *,
    transpose_b: bool | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    epilogue: Epilogue | None = None,
    batch_invariant: bool = True,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Return a[..., K] · b with the bits that `gpu` gives. b is [K, N], or [N, K] if transposed.

    If b has leading axes, they broadcast with a's as in numpy. With `batch_invariant=False` the
    shape may choose the order of summation. `progress` is called now and then with the fraction
    that is done.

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
        batch_invariant=batch_invariant,
    )
    return _compute(product, a, b, None, epilogue or Epilogue(), progress)


@follows_autograd("reference")
@takes_arrays
def swiglu(
    x: Operand,
    w: Operand,
    bias: AnyArray | None = None,
    config: Config | None = None,
    *,
    order: str | None = None,
    activation: str = "silu",
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    batch_invariant: bool = True,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Return silu(gate) · up, where gate and up are the two halves of x[..., K] · w[2H, K]ᵀ + bias.

    `order` must say how the rows of w, and the bias, are arranged: "interleaved", "gate_up" or
    "up_gate". `activation` may put "gelu", "gelu_tanh" or "gpt_oss" in the place of silu. The cast
    to the output type is the only narrowing.

    >>> x, w = np.float16([[1]]), np.float16([[2], [3]])
    >>> swiglu(x, w, order="gate_up").item()
    5.28515625
    """
    product = check_swiglu(
        x,
        w,
        bias,
        config,
        gpu=gpu,
        order=order,
        activation=activation,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        batch_invariant=batch_invariant,
    )
    return _compute(product, x, w, None, Epilogue(bias=bias), progress)


@follows_autograd("reference")
@takes_arrays
def grouped_matmul(
    a: Operand,
    b: Operand,
    ends: Ends,
    config: Config | None = None,
    *,
    transpose_b: bool | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    epilogue: Epilogue | None = None,
    batch_invariant: bool = True,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Multiply each group of rows of a[T, K] by its own matrix of b, which is [G, K, N].

    Group g ends before row `ends[g]`, and starts where the last one ended. A row has the bits that
    `matmul` gives it with its group's matrix, and rows past the last end are zero.

    >>> a, b = np.float32([[1], [2], [3], [4]]), np.float32([[[10]], [[20]], [[30]]])
    >>> grouped_matmul(a, b, [1, 1, 3]).ravel().tolist()
    [10.0, 60.0, 90.0, 0.0]
    """
    ends = read_ends(ends, a)
    product = check_matmul(
        a,
        b,
        config,
        gpu=gpu,
        transpose_b=transpose_b,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        epilogue=epilogue,
        batch_invariant=batch_invariant,
        ends=ends,
    )
    return _compute(product, a, b, ends, epilogue or Epilogue(), progress)


@follows_autograd("reference")
@takes_arrays
def grouped_swiglu(
    x: Operand,
    w: Operand,
    ends: Ends,
    bias: AnyArray | None = None,
    config: Config | None = None,
    *,
    order: str | None = None,
    activation: str = "silu",
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    batch_invariant: bool = True,
    gpu: str | Gpu = "h100",
    progress: Progress | None = None,
) -> AnyArray:
    """Apply `swiglu` to each group of rows of x[T, K], with its own matrix of w[G, 2H, K].

    `bias` is [G, 2H], or [2H] for all groups. `ends` is as for `grouped_matmul`.
    """
    ends = read_ends(ends, x)
    product = check_swiglu(
        x,
        w,
        bias,
        config,
        gpu=gpu,
        order=order,
        activation=activation,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        batch_invariant=batch_invariant,
        ends=ends,
    )
    return _compute(product, x, w, ends, Epilogue(bias=bias), progress)


def _compute(
    product: Product[Any],
    a: Operand,
    b: Operand,
    ends: Array | None,
    epilogue: Epilogue,
    progress: Progress | None,
) -> AnyArray:
    """Multiply one group after another. A plain product is one group."""
    problem = product.problem
    result = np.zeros((problem.m, problem.out_shape[-1]), problem.out_type)
    bias = None if epilogue.bias is None else to_numpy(epilogue.bias)
    whole = replace(epilogue, bias=None).part(slice(None))
    tally = Tally(problem.m * problem.n * problem.k, progress)
    for rows, own_a, own_b, matrix in _groups(problem, a, b, ends):
        alone = replace(problem, batch_shape=(rows.stop - rows.start,), grouping=None)
        sums = plan_summation(replace(product, problem=alone), own_a, own_b).sums(tally)
        own = replace(
            whole.part(rows), bias=bias if bias is None or bias.ndim == 1 else bias[matrix]
        )
        # A few rows at a time, so that the temporaries stay small and in cache.
        for few in spans(len(sums), max(1, _FINISHED_AT_ONCE // max(1, problem.n))):
            values = own.part(few).apply(sums[few])
            if problem.order:
                values = gate_by(problem.activation, *(values[:, x] for x in problem.gate_and_up))
            result[rows][few] = round_result(values, problem.out_type)
    tally.finish()
    return like(result.reshape(problem.out_shape), a.data if isinstance(a, Quantized) else a)


def _groups(
    problem: Problem, a: Operand, b: Operand, ends: Array | None
) -> Iterator[tuple[slice, Operand, Operand, tuple[int, ...]]]:
    """Yield each group's rows of the output, its two operands, and the index of its matrix."""
    if problem.grouping is None:
        yield slice(0, problem.m), a, b, ()
    elif ends is not None:
        for group, (start, end) in enumerate(itertools.pairwise([0, *ends.tolist()])):
            if start < end:
                yield slice(start, end), a[start:end], b[group], (group,)
    elif rows := problem.grouping.rows:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        for group, index in enumerate(np.ndindex(stack)):
            in_a, in_b = (_unbroadcast(index, x.shape[:-2]) for x in (a, b))
            yield slice(group * rows, (group + 1) * rows), a[in_a], b[in_b], in_b


def _unbroadcast(index: tuple[int, ...], stack: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(i % size for i, size in zip(index[len(index) - len(stack) :], stack, strict=True))
