"""One checked description of a matmul or SwiGLU call, which the three sides share.

A `Problem` holds shapes, types and the config, and no data. It fixes the bits, in this order:

1. MX and NVFP4 operands are widened to bfloat16, unless the instruction is block-scaled (tcgen05).
   Below sm_89, FP8 operands are widened to float16.
2. Each of `config.k_slices` is one chain of instructions from zero. With a `promotion_interval` a
   fresh chain starts that often, counting from the slice's start, and is added into a float32
   total that starts at zero. Blockwise FP8 adds it as fma(chain, scale_a · scale_b, total).
3. Warp groups add their sums in float32 by halving: group i takes group i + h, for h = W/2 ... 1.
4. With split K, each CTA's sum is rounded to `split_k_reduction_type`, and these are added in
   rising order, each add rounded to that type.
5. If an operand has a tensor scale, the sum is multiplied by alpha = (m_a · m_b) / (d_a · d_b),
   three float32 operations. A scale is its operand's m or, if it divides, its d; the others are 1.
6. The epilogue runs, then SwiGLU if there is an `order`, then the cast to `out_type`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arguments import as_flag
from tiletwin.reference.base.arrays import AnyArray, dtype_of
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    FLOAT16,
    FP8_TYPES,
    OPERAND_TYPES,
    OUTPUT_TYPES,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.kernels.choice import check_config, default_config, is_config
from tiletwin.reference.kernels.config import MatmulConfig, can_multiply, default_output_type
from tiletwin.reference.scaling.quantized import FORMATS, Quantized

Operand = AnyArray | Quantized
Config = Any  # a `MatmulConfig`, or one of Blackwell's two

BLOCKWISE_FORMATS = ("fp8_1x128", "fp8_128x128")
ORDERS = ("interleaved", "gate_up", "up_gate")
PROMOTION_INTERVAL = 128
MAX_EXTENT = 2**31 - 2**16  # TMA coordinates are 32-bit, and a tile may overhang the edge


@dataclass(frozen=True, kw_only=True)
class Problem:
    """out[m, n] = a[m, k] · b[n, k]ᵀ. For SwiGLU, b is the weights and n is 2H."""

    gpu: Gpu
    batch_shape: tuple[int, ...]  # a's axes before K, which flatten to m
    n: int
    k: int
    a_type: DType  # bfloat16 for an MX or NVFP4 operand
    b_type: DType
    out_type: DType
    a_format: str | None = None  # of a `Quantized` operand
    b_format: str | None = None
    transpose_b: bool = True
    use_fast_accum: bool | None = None
    order: str | None = None  # SwiGLU's, and None for a matmul
    has_bias: bool = False
    config: Config = None  # None only while the default is being chosen

    @property
    def m(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (*self.batch_shape, self.n // 2 if self.order else self.n)

    @property
    def is_blockwise(self) -> bool:
        return self.a_format in BLOCKWISE_FORMATS

    @property
    def instruction(self) -> str:
        if isinstance(self.config, MatmulConfig):
            return "wgmma" if self.config.uses_wgmma else "mma"
        return "tcgen05"

    @property
    def promotion_interval(self) -> int | None:
        """How much of K one chain covers, if not all. By default only wgmma promotes FP8."""
        fast = self.instruction != "wgmma" if self.use_fast_accum is None else self.use_fast_accum
        return PROMOTION_INTERVAL if self.a_type in FP8_TYPES and not fast else None

    @property
    def gate_and_up(self) -> tuple[slice, slice]:
        """The rows of the weights that make the gate, and those that make the up projection."""
        if self.order == "interleaved":
            return slice(0, self.n, 2), slice(1, self.n, 2)
        first, second = slice(0, self.n // 2, 1), slice(self.n // 2, self.n, 1)
        return (first, second) if self.order == "gate_up" else (second, first)


def matmul_problem(
    a: Operand,
    b: Operand,
    config: Config = None,
    *,
    gpu: str | Gpu,
    transpose_b: bool | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
    epilogue: Epilogue | None = None,
) -> Problem:
    """Check the arguments of `matmul`, and settle what they leave open."""
    _check_is_config(config)
    if transpose_b is not None:
        transpose_b = as_flag(transpose_b, "transpose_b")
    transpose_b = bool(_agree("transpose_b", transpose_b, config, "transpose_b"))
    flip = f"transpose_b={not transpose_b}"
    flip = f"pass {flip}" if config is None else f"use a config that has {flip}"
    problem = _describe(a, b, ("a", "b"), transpose_b, gpu, flip)
    if epilogue is not None:
        if not isinstance(epilogue, Epilogue):
            raise InvalidTypeError(
                f"epilogue is a {type(epilogue).__name__}, but must be a reference.Epilogue, "
                "such as Epilogue(bias=bias, relu=True)."
            )
        epilogue.check(problem.out_shape)
        problem = replace(problem, has_bias=epilogue.bias is not None)
    return _configure(problem, config, out_dtype, use_fast_accum)


def swiglu_problem(
    x: Operand,
    w: Operand,
    bias: AnyArray | None = None,
    config: Config = None,
    *,
    gpu: str | Gpu,
    order: str | None,
    out_dtype: Any = None,
    use_fast_accum: bool | None = None,
) -> Problem:
    """Check the arguments of `swiglu`, and settle what they leave open."""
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
    problem = _describe(x, w, ("x", "w"), True, gpu, "transpose w")
    if problem.n % 2:
        raise InvalidValueError(
            f"w has {problem.n} rows, but needs a gate and an up row for each output column. "
            "Pass w as [2H, K]."
        )
    Epilogue(bias=bias).check((*problem.batch_shape, problem.n))
    problem = replace(problem, order=order, has_bias=bias is not None)
    return _configure(problem, config, out_dtype, use_fast_accum)


def _check_is_config(config: Config) -> None:
    if config is not None and not is_config(config):
        raise InvalidTypeError(
            f"config is a {type(config).__name__}, but must be a MatmulConfig or None. "
            "Take one from reference.MatmulKernels, or build it by keyword."
        )


def _describe(
    a: Operand, b: Operand, names: tuple[str, str], transpose_b: bool, gpu: str | Gpu, flip: str
) -> Problem:
    """Read the shapes and types off the operands, and refuse a pair that cannot be multiplied.

    `flip` tells the caller how to have b read the other way round.
    """
    a_name, b_name = names
    (a_type, a_format), (b_type, b_format) = _kind(a, a_name), _kind(b, b_name)
    a_shape, b_shape = tuple(a.shape), tuple(b.shape)
    shapes = f"{a_name} has shape {a_shape} and {b_name} has shape {b_shape}"
    if not a_shape or len(b_shape) != 2:
        raise InvalidValueError(
            f"{shapes}, but {a_name} must be [..., K] and {b_name} a matrix. Reshape them."
        )
    if b_format and not transpose_b:
        raise InvalidValueError(
            f"b is {b_format}, whose blocks run along its last axis, and that must be K. "
            f"Quantize it as [N, K] and {flip}."
        )
    if a_format == "fp8_128x128" and math.prod(a_shape[:-2]) > 1 and a_shape[-2] % 128:
        raise InvalidValueError(
            f"{a_name} is fp8_128x128 of shape {a_shape}, but a batch is multiplied as one matrix, "
            f"whose blocks must all be 128 rows high. Quantize {a_name} to fp8_1x128."
        )
    n, k = b_shape if transpose_b else b_shape[::-1]
    if a_shape[-1] != k:
        fix = f"Give both a K of {a_shape[-1]}"
        if a_shape[-1] == n:
            fix = f"Quantize {b_name} as [N, K]" if b_format else flip[0].upper() + flip[1:]
        stored = "[N, K]" if transpose_b else "[K, N]"
        raise InvalidValueError(f"{shapes}, read as {stored}, so they disagree on K. {fix}.")
    if max(math.prod(a_shape[:-1]), n, k) > MAX_EXTENT:
        raise InvalidValueError(
            f"{shapes}, but M, N and K are each at most {MAX_EXTENT}. Multiply in parts."
        )
    pair = f"{a_name} is {a_format or a_type} and {b_name} is {b_format or b_type}"
    if (a_format in BLOCKWISE_FORMATS) != (b_format in BLOCKWISE_FORMATS):
        raise InvalidTypeError(
            f"{pair}, but blockwise FP8 pairs only with itself. "
            f"Quantize {a_name} to fp8_1x128 and {b_name} to fp8_128x128."
        )
    if not can_multiply(a_type, b_type):
        rule = "tensor cores take one type, or two kinds of FP8. Convert one of them"
        if a_format or b_format:
            rule = "MX and NVFP4 pair with each other and with bfloat16. Convert to bfloat16"
        raise InvalidTypeError(f"{pair}, but {rule}.")
    return Problem(
        gpu=find_gpu(gpu),
        batch_shape=a_shape[:-1],
        n=n,
        k=k,
        a_type=a_type,
        b_type=b_type,
        out_type=default_output_type(a_type),
        a_format=a_format,
        b_format=b_format,
        transpose_b=transpose_b,
    )


def _kind(operand: Operand, name: str) -> tuple[DType, str | None]:
    if not isinstance(operand, Quantized):
        return dtype_of(operand, name, OPERAND_TYPES), None
    blockwise = operand.format in BLOCKWISE_FORMATS
    return FORMATS[operand.format].element if blockwise else BFLOAT16, operand.format


def _configure(problem: Problem, config: Config, out_dtype: Any, fast: bool | None) -> Problem:
    """Merge the keywords with the config, choosing the default config if there is none."""
    if out_dtype is not None:
        out_dtype = as_dtype(out_dtype, "out_dtype", OUTPUT_TYPES)
    if fast is not None:
        fast = as_flag(fast, "use_fast_accum")
    out_type = _agree("out_dtype", out_dtype, config, "c_type")
    problem = replace(
        problem,
        out_type=problem.out_type if out_type is None else out_type,
        use_fast_accum=_agree("use_fast_accum", fast, config, "use_fast_accum"),
    )
    gpu = problem.gpu
    if problem.is_blockwise and gpu.capability != 90:
        raise InvalidValueError(
            f"{problem.a_format} is multiplied with wgmma, which the {gpu.name} lacks. "
            "Use a Hopper GPU, or quantize to mxfp8."
        )
    if problem.is_blockwise and problem.use_fast_accum:
        raise InvalidValueError(
            "use_fast_accum is True, but blockwise FP8 must leave the tensor core every "
            f"{PROMOTION_INTERVAL} of K to be scaled. Leave use_fast_accum out."
        )
    if gpu.capability < 80 and problem.a_type != FLOAT16:
        raise InvalidTypeError(
            f"the operands are {problem.a_format or problem.a_type}, but the {gpu.name} multiplies "
            "only float16. Convert them, or choose a newer GPU."
        )
    problem = replace(problem, config=default_config(problem) if config is None else config)
    check_config(problem)
    return problem


def _agree(keyword: str, value: Any, config: Config, field: str) -> Any:
    """A keyword left at None takes the config's value, and may not contradict it."""
    configured = getattr(config, field, None)
    if value is not None and configured is not None and value != configured:
        raise InvalidValueError(
            f"{keyword} is {value}, but the config's {field} is {configured}. "
            f"Leave {keyword} out, or change the config with dataclasses.replace."
        )
    return configured if value is None else value
