"""The products, by executing the PTX of the kernels that `hw` would launch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiletwin.hw.lowering.matmul import lower_product, require_kernels
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.launches import Program, Scalar, View
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, takes_arrays
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.progress import Progress
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.grouping import Ends, read_ends
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.problem import Operand
from tiletwin.simulator.calls.binding import run
from tiletwin.simulator.calls.run import Run


@follows_autograd("simulator")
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
    seed: int = 0,
    sm_count: int | None = None,
    progress: Progress | None = None,
    runs: list[Run] | None = None,
) -> AnyArray:
    """Multiply as `gpu` would, with every check on, and raise `KernelError` if one fails.

    `seed` decides how warps interleave and when asynchronous work completes. A small `sm_count`
    makes each persistent CTA take several tiles of a small problem. `progress` is called with the
    fraction that is done. `runs` is a list that gains each kernel's `Run`, with its events.
    """
    product = check_matmul(
        a,
        b,
        config,
        gpu=_machine(gpu, sm_count),
        transpose_b=transpose_b,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        epilogue=epilogue,
        batch_invariant=batch_invariant,
    )
    return _product(product, a, b, None, epilogue, seed, progress, runs)


@follows_autograd("simulator")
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
    seed: int = 0,
    sm_count: int | None = None,
    progress: Progress | None = None,
    runs: list[Run] | None = None,
) -> AnyArray:
    """Compute silu(gate) · up as `gpu` would.

    `w` is [2H, K], and `order` must say how its rows are arranged. The rest is as for `matmul`.
    """
    product = check_swiglu(
        x,
        w,
        bias,
        config,
        gpu=_machine(gpu, sm_count),
        order=order,
        activation=activation,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        batch_invariant=batch_invariant,
    )
    return _product(product, x, w, None, Epilogue(bias=bias), seed, progress, runs)


@follows_autograd("simulator")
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
    seed: int = 0,
    sm_count: int | None = None,
    progress: Progress | None = None,
    runs: list[Run] | None = None,
) -> AnyArray:
    """Compute `reference.grouped_matmul` as `gpu` would. The rest is as for `matmul`."""
    ends = read_ends(ends, a)
    product = check_matmul(
        a,
        b,
        config,
        gpu=_machine(gpu, sm_count),
        transpose_b=transpose_b,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        epilogue=epilogue,
        batch_invariant=batch_invariant,
        ends=ends,
    )
    return _product(product, a, b, ends, epilogue, seed, progress, runs)


@follows_autograd("simulator")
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
    seed: int = 0,
    sm_count: int | None = None,
    progress: Progress | None = None,
    runs: list[Run] | None = None,
) -> AnyArray:
    """Compute `reference.grouped_swiglu` as `gpu` would. The rest is as for `matmul`."""
    ends = read_ends(ends, x)
    product = check_swiglu(
        x,
        w,
        bias,
        config,
        gpu=_machine(gpu, sm_count),
        order=order,
        activation=activation,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        batch_invariant=batch_invariant,
        ends=ends,
    )
    return _product(product, x, w, ends, Epilogue(bias=bias), seed, progress, runs)


def _machine(gpu: str | Gpu, sm_count: int | None) -> Gpu:
    model = require_kernels(find_gpu(gpu))
    return model if sm_count is None else replace(model, sm_count=sm_count)


def _product(
    product: Product[Any],
    a: Operand,
    b: Operand,
    ends: AnyArray | None,
    epilogue: Epilogue | None,
    seed: int,
    progress: Progress | None,
    runs: list[Run] | None,
) -> AnyArray:
    def lower(_: Gpu, views: Mapping[str, View | Scalar]) -> Program:
        return lower_product(product, a, b, epilogue, views)

    gpu = product.problem.gpu
    return run(name_arrays(a, b, epilogue, ends), lower, gpu, seed, progress, runs)["out"]
