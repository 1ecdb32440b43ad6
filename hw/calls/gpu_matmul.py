"""The products on the GPU."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tiletwin.hw.calls.unconfirmed import warn_unconfirmed
from tiletwin.hw.lowering.matmul import check_out, lower_product, require_kernels
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import Program, Scalar, View
from tiletwin.hw.runtime.gpu_arrays import ordinal_of
from tiletwin.hw.runtime.out import assign, can_write_directly, in_stream_order
from tiletwin.hw.runtime.programs import run
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, dtype_of, like, takes_arrays
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.grouping import Ends, read_ends
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.problem import Operand
from tiletwin.reference.scaling.quantized import Quantized


@follows_autograd("hw")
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
    out: AnyArray | None = None,
    stream: Any = None,
) -> AnyArray:
    """Multiply on the GPU, with the bits of `reference.matmul` for that GPU.

    Host arrays are copied in and out. torch and CuPy arrays on a GPU are used in place, and the
    call returns once the work is queued on `stream`, by default the library's current one.
    `out` may be any view of the right shape and type, and nothing outside it is written.
    """

    def describe(gpu: Gpu) -> Product[Any]:
        return check_matmul(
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

    options = (config, transpose_b, out_dtype, use_fast_accum, batch_invariant, None)
    return _product(describe, options, a, b, None, epilogue, out, stream)


@follows_autograd("hw")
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
    out: AnyArray | None = None,
    stream: Any = None,
) -> AnyArray:
    """Compute silu(gate) · up in the matmul's epilogue, with the bits of `reference.swiglu`.

    `w` is [2H, K], and `order` must say how its rows are arranged. The rest is as for `matmul`.
    """

    def describe(gpu: Gpu) -> Product[Any]:
        return check_swiglu(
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

    options = (config, "swiglu", out_dtype, use_fast_accum, batch_invariant, order, activation)
    epilogue = None if bias is None else Epilogue(bias=bias)
    return _product(describe, options, x, w, None, epilogue, out, stream)


@follows_autograd("hw")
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
    out: AnyArray | None = None,
    stream: Any = None,
) -> AnyArray:
    """Compute `reference.grouped_matmul` in one launch. The rest is as for `matmul`.

    `ends` on a GPU is never read back, so it may change between replays of a CUDA graph. Nor is it
    checked: the kernel clamps each end between the one before and T.
    """
    ends = _ends_beside(a, ends, stream)

    def describe(gpu: Gpu) -> Product[Any]:
        return check_matmul(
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

    options = (config, transpose_b, out_dtype, use_fast_accum, batch_invariant, None)
    return _product(describe, options, a, b, ends, epilogue, out, stream)


@follows_autograd("hw")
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
    out: AnyArray | None = None,
    stream: Any = None,
) -> AnyArray:
    """Compute `reference.grouped_swiglu` in one launch. The rest is as for `grouped_matmul`."""
    ends = _ends_beside(x, ends, stream)

    def describe(gpu: Gpu) -> Product[Any]:
        return check_swiglu(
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

    options = (config, "swiglu", out_dtype, use_fast_accum, batch_invariant, order, activation)
    epilogue = None if bias is None else Epilogue(bias=bias)
    return _product(describe, options, x, w, ends, epilogue, out, stream)


def _ends_beside(a: Operand, ends: Ends, stream: Any) -> AnyArray:
    """Check ends that are on the host, and send them to where `a` is."""
    if not isinstance(ends, list | tuple) and ordinal_of(ends, "ends") is not None:
        return ends
    checked, rows = read_ends(ends, a), a.data if isinstance(a, Quantized) else a
    with in_stream_order(rows, stream):
        return like(checked, rows)


def _product(
    describe: Callable[[Gpu], Product[Any]],
    options: Hashable,
    a: Operand,
    b: Operand,
    ends: AnyArray | None,
    epilogue: Epilogue | None,
    out: AnyArray | None,
    stream: Any,
) -> AnyArray:
    named = name_arrays(a, b, epilogue, ends)
    out_kind = None
    if out is not None:
        if can_write_directly(out, named):
            named["out"] = out
        out_kind = (tuple(out.shape), out.dtype)

    def lower(gpu: Gpu, views: Mapping[str, View | Scalar]) -> Program:
        product = describe(require_kernels(gpu))
        if product.instruction == "tcgen05":
            warn_unconfirmed()
        if out is not None:
            check_out(product.problem, View.dense("out", dtype_of(out, "out"), tuple(out.shape)))
        return lower_product(product, a, b, epilogue, views)

    steps = None if epilogue is None else (type(epilogue), getattr(epilogue, "relu", None))
    key: tuple[Any, ...] = (options, _kind(a), _kind(b), steps, out_kind)
    results = run(key, named, lower, stream)
    if out is None:
        return results["out"]
    if "out" in results:
        assign(out, results["out"], stream)
    return out


def _kind(x: Operand) -> Hashable:
    return (x.format, x.shape, x.tensor_scale_divides) if isinstance(x, Quantized) else None
