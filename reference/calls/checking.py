"""Check a call's arguments and settle what they leave open. All three sides begin here."""

from dataclasses import replace
from typing import Any, TypeVar

from tiletwin.reference.arithmetic.activations import ACTIVATIONS
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arguments import as_flag, as_one_of
from tiletwin.reference.base.arrays import AnyArray
from tiletwin.reference.base.element_types import (
    FLOAT16,
    RESULT_TYPES,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.kernels.promotion import PROMOTION_INTERVAL
from tiletwin.reference.kernels.registry import configure, family_of, is_config
from tiletwin.reference.problem import ORDERS, Operand, Problem, describe

T = TypeVar("T")


def check_matmul(
    a: Operand,
    b: Operand,
    config: Config | None = None,
    *,
    gpu: str | Gpu,
    transpose_b: bool | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    epilogue: Epilogue | None = None,
    batch_invariant: bool = True,
    ends: AnyArray | None = None,
) -> Product[Any]:
    """Check the arguments of `matmul` or, with `ends`, of `grouped_matmul`."""
    _check_is_config(config)
    if transpose_b is not None:
        transpose_b = as_flag(transpose_b, "transpose_b")
    if config:
        transpose_b = _agree("transpose_b", transpose_b, "transpose_b", config.transpose_b)
    transpose_b = bool(transpose_b)
    flip = f"transpose_b={not transpose_b}"
    flip = f"pass {flip}" if config is None else f"use a config that has {flip}"
    problem = describe(a, b, ends, ("a", "b"), transpose_b, gpu, flip)
    if epilogue is not None:
        if not isinstance(epilogue, Epilogue):
            raise InvalidTypeError(
                f"epilogue is a {type(epilogue).__name__}, but must be a reference.Epilogue, "
                "such as Epilogue(bias=bias, relu=True)."
            )
        epilogue.check(problem.out_shape, problem.stack_shape)
        problem = replace(problem, has_bias=epilogue.bias is not None)
    return _configure(problem, config, out_dtype, use_fast_accum, batch_invariant)


def check_swiglu(
    x: Operand,
    w: Operand,
    bias: AnyArray | None = None,
    config: Config | None = None,
    *,
    gpu: str | Gpu,
    order: str | None,
    activation: str = "silu",
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    batch_invariant: bool = True,
    ends: AnyArray | None = None,
) -> Product[Any]:
    """Check the arguments of `swiglu` or, with `ends`, of `grouped_swiglu`."""
    if order not in ORDERS:
        raise InvalidValueError(
            f"order is {order!r}, but must say how the rows of w are arranged: 'interleaved' "
            "(gate, up, gate, ...), 'gate_up' (all gates first) or 'up_gate'."
        )
    if is_config(bias):
        raise InvalidTypeError(
            f"bias is a {type(bias).__name__}, but must be an array or None. Pass it as config=."
        )
    _check_is_config(config)
    problem = describe(x, w, ends, ("x", "w"), True, gpu, "transpose w")
    if problem.n % 2:
        raise InvalidValueError(
            f"w has {problem.n} rows, but needs a gate and an up row for each output column. "
            "Pass w as [2H, K]."
        )
    Epilogue(bias=bias).check((*problem.batch_shape, problem.n), problem.stack_shape)
    activation = as_one_of(activation, "activation", tuple(ACTIVATIONS))
    problem = replace(problem, order=order, activation=activation, has_bias=bias is not None)
    return _configure(problem, config, out_dtype, use_fast_accum, batch_invariant)


def _check_is_config(config: object) -> None:
    if config is not None:
        family_of(config)


def _configure(
    problem: Problem,
    config: Config | None,
    out_dtype: Any,
    fast: bool | None,
    batch_invariant: bool,
) -> Product[Any]:
    """Merge the keywords with the config, choosing the default config if there is none."""
    if out_dtype is not None:
        out_dtype = as_dtype(out_dtype, "out_dtype", RESULT_TYPES)
    if fast is not None:
        fast = as_flag(fast, "use_fast_accum")
    if config:
        out_dtype = _agree("out_dtype", out_dtype, "c_type", config.c_type)
        fast = _agree("use_fast_accum", fast, "use_fast_accum", config.use_fast_accum)
    problem = replace(
        problem,
        out_type=problem.out_type if out_dtype is None else out_dtype,
        use_fast_accum=fast,
        batch_invariant=as_flag(batch_invariant, "batch_invariant"),
    )
    gpu = problem.gpu
    if problem.is_blockwise and problem.use_fast_accum:
        raise InvalidValueError(
            "use_fast_accum is True, but blockwise FP8 must leave the tensor core every "
            f"{PROMOTION_INTERVAL} of K to be scaled. Leave use_fast_accum out."
        )
    if problem.is_blockwise:
        problem = replace(problem, use_fast_accum=False)
    if gpu.capability < 80 and problem.a_type != FLOAT16:
        raise InvalidTypeError(
            f"the operands are {problem.a_format or problem.a_type}, but the {gpu.name} multiplies "
            "only float16. Convert them, or choose a newer GPU."
        )
    return configure(problem, config)


def _agree(keyword: str, value: T | None, field: str, configured: T | None) -> T | None:
    """A keyword left at None takes the config's value, and may not contradict it."""
    if value is not None and configured is not None and value != configured:
        raise InvalidValueError(
            f"{keyword} is {value}, but the config's {field} is {configured}. "
            f"Leave {keyword} out, or change the config with dataclasses.replace."
        )
    return configured if value is None else value
