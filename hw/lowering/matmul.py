"""Lower a matmul or a SwiGLU: pick the kernel that its config names, and finish split K."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from tiletwin.hw.errors import UnavailableError
from tiletwin.hw.lowering.blackwell import lower_blackwell
from tiletwin.hw.lowering.hopper import lower_wgmma
from tiletwin.hw.lowering.multistage import lower_multistage
from tiletwin.hw.lowering.operands import gather_views
from tiletwin.hw.lowering.output import Output
from tiletwin.hw.lowering.split_k import lower_reduce, partial_output
from tiletwin.hw.program.launches import Program, Scalar, View
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.kernels.blackwell.family import BLACKWELL
from tiletwin.reference.kernels.family import C, Family, Product
from tiletwin.reference.kernels.hopper.family import HOPPER
from tiletwin.reference.kernels.multistage.family import MULTISTAGE
from tiletwin.reference.problem import Operand, Problem


@dataclass(frozen=True)
class _Lowering(Generic[C]):
    family: Family[C]
    append_kernel: Callable[[Program, Output, C], None]


_LOWERINGS: list[_Lowering[Any]] = [
    _Lowering(BLACKWELL, lower_blackwell),
    _Lowering(HOPPER, lower_wgmma),
    _Lowering(MULTISTAGE, lower_multistage),
]


def require_kernels(gpu: Gpu) -> Gpu:
    """Refuse a GPU from before cp.async."""
    if gpu.capability < 80:
        raise UnavailableError(
            f"the {gpu.name} is {gpu.arch}, and the kernels need sm_80 (Ampere) or newer. "
            "Use reference.matmul, or the simulator with a newer gpu."
        )
    return gpu


def lower_product(
    product: Product[Any],
    a: Operand,
    b: Operand,
    epilogue: Epilogue | None,
    named: Mapping[str, View | Scalar],
) -> Program:
    """Return the program, which writes to the caller's "out" or else asks for one."""
    program, problem, chains = Program(), product.problem, product.chains
    out = named.get("out")
    if not isinstance(out, View):
        out = program.output("out", problem.out_type, problem.out_shape)
    check_out(problem, out)
    if 0 in problem.out_shape:
        return program

    final = Output(problem, gather_views(problem, a, b, epilogue, named, out))
    append_kernel = next(x.append_kernel for x in _LOWERINGS if x.family is product.family)
    if problem.k == 0 or 0 in problem.stack_shape:
        lower_reduce(program, final, None)
    elif chains.needs_workspace:
        partials = partial_output(program, final, chains)
        append_kernel(program, partials, product.config)
        lower_reduce(program, final, partials.out)
    else:
        append_kernel(program, final, product.config)
    return program


def check_out(problem: Problem, out: View) -> None:
    """Refuse an `out=` that cannot hold the result."""
    if (out.shape, out.dtype) != (problem.out_shape, problem.out_type):
        raise InvalidValueError(
            f"out is {out.dtype} of shape {out.shape}, but the result is {problem.out_type} of "
            f"shape {problem.out_shape}. Pass such an array, or leave out= out."
        )
