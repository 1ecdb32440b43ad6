"""The shapes and types of a matmul or a SwiGLU, checked once for all three sides."""

import math
from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, check_size
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    INT8,
    OUTPUT_TYPES,
    DType,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.grouping import Grouping, check_ends_array
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.reference.scaling.pairing import MAX_INT8_DEPTH, multiplied_types
from tiletwin.reference.scaling.quantized import Quantized

Operand = AnyArray | Quantized

BLOCKWISE_FORMATS = tuple(name for name, format in FORMATS.items() if format.is_blockwise)
ORDERS = ("interleaved", "gate_up", "up_gate")
MAX_EXTENT = 2**31 - 2**16  # TMA coordinates are 32-bit, and a tile may overhang the edge


@dataclass(frozen=True, kw_only=True)
class Problem:
    """out[m, n] = a[m, k] · b[n, k]ᵀ. For SwiGLU, b is the weights and n is 2H."""

    gpu: Gpu
    batch_shape: tuple[int, ...]  # the output's axes before N, which flatten to m
    n: int
    k: int
    a_type: DType  # as the tensor cores get it: 16 bits, for an operand that is widened
    b_type: DType
    out_type: DType
    a_format: str | None = None  # of a `Quantized` operand
    b_format: str | None = None
    b_scale_type: DType | None = None
    b_has_zero_points: bool = False
    transpose_b: bool = True
    use_fast_accum: bool | None = None
    order: str | None = None  # SwiGLU's, and None for a matmul
    activation: str = "silu"
    has_bias: bool = False
    grouping: Grouping | None = None  # if b is a stack of matrices
    batch_invariant: bool = True

    @property
    def m(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (*self.batch_shape, self.n // 2 if self.order else self.n)

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """b's leading axes."""
        return self.grouping.stack_shape if self.grouping else ()

    @property
    def is_ragged(self) -> bool:
        return self.grouping is not None and self.grouping.is_ragged

    @property
    def typical_groups(self) -> tuple[int, int]:
        """(groups, rows in each), which is all that a choice of config can go by."""
        return self.grouping.typical if self.grouping else (1, self.m)

    def most_slabs(self, height: int) -> int:
        """Count the tiles along m, at `height` rows each, that a kernel must be ready for."""
        return self.grouping.most_slabs(height) if self.grouping else cdiv(self.m, height)

    @property
    def is_blockwise(self) -> bool:
        return self.a_format in BLOCKWISE_FORMATS

    @property
    def widens(self) -> bool:
        """Whether quantized operands become 16-bit, where no instruction applies their scales."""
        return self.a_type.itemsize == 2

    @property
    def merges_scales(self) -> bool:
        """Two scales of whole tensors are multiplied together first, as cuBLAS does."""
        return self.a_format == self.b_format == "fp8_tensor"

    @property
    def gate_and_up(self) -> tuple[slice, slice]:
        """The rows of the weights that make the gate, and those that make the up projection."""
        if self.order == "interleaved":
            return slice(0, self.n, 2), slice(1, self.n, 2)
        first, second = slice(0, self.n // 2, 1), slice(self.n // 2, self.n, 1)
        return (first, second) if self.order == "gate_up" else (second, first)


def default_output_type(operand_type: DType) -> DType:
    """The output has the operands' type, or bfloat16 where they are narrower than that."""
    return operand_type if operand_type in OUTPUT_TYPES else BFLOAT16


def describe(
    a: Operand,
    b: Operand,
    ends: AnyArray | None,
    names: tuple[str, str],
    transpose_b: bool,
    gpu: str | Gpu,
    flip: str,
) -> Problem:
    """Read the shapes and types off the operands, and refuse a pair that cannot be multiplied.

    `flip` tells the caller how to have b read the other way round.
    """
    a_name, b_name = names
    a_type, b_type = multiplied_types(a, b, names)
    a_format, b_format = (x.format if isinstance(x, Quantized) else None for x in (a, b))
    a_shape, b_shape = tuple(a.shape), tuple(b.shape)
    shapes = f"{a_name} has shape {a_shape} and {b_name} has shape {b_shape}"
    if not a_shape or len(b_shape) < 2:
        raise InvalidValueError(
            f"{shapes}, but {a_name} must be [..., K] and {b_name} a matrix, or a stack of them. "
            "Reshape them."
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
    n, k = b_shape[-2:] if transpose_b else b_shape[:-3:-1]
    if a_shape[-1] != k:
        fix = f"Give both a K of {a_shape[-1]}"
        if a_shape[-1] == n:
            fix = f"Quantize {b_name} as [N, K]" if b_format else flip[0].upper() + flip[1:]
        stored = "[N, K]" if transpose_b else "[K, N]"
        raise InvalidValueError(f"{shapes}, read as {stored}, so they disagree on K. {fix}.")
    batch_shape, grouping = _groups(a_shape, b_shape, ends, names, shapes)
    check_size((*batch_shape, n), "the product")
    if a_format == "fp8_128x128" and ends is not None:
        raise InvalidValueError(
            f"{a_name} is fp8_128x128, but a group may end inside a block of 128 rows. "
            f"Quantize {a_name} to fp8_1x128."
        )
    if max(math.prod(batch_shape), math.prod(b_shape[:-2]), n, k) > MAX_EXTENT:
        raise InvalidValueError(
            f"{shapes}, but the rows of all matrices together, N and K are each at most "
            f"{MAX_EXTENT}. Multiply in parts."
        )
    if a_type == INT8 and k > MAX_INT8_DEPTH:
        raise InvalidValueError(
            f"{shapes}, but int8 sums in int32, which holds a K of at most {MAX_INT8_DEPTH}. "
            "Multiply in parts."
        )
    if isinstance(a, Quantized) and a.has_a_scale_a_matrix:
        raise InvalidValueError(
            f"each matrix of {a_name} has a tensor scale of its own, but a batch is multiplied as "
            f"one matrix. Give {a_name} one scale, or multiply its matrices one at a time."
        )
    return Problem(
        gpu=find_gpu(gpu),
        batch_shape=batch_shape,
        grouping=grouping,
        n=n,
        k=k,
        a_type=a_type,
        b_type=b_type,
        out_type=default_output_type(a_type),
        a_format=a_format,
        b_format=b_format,
        b_scale_type=b.scale_type if isinstance(b, Quantized) else None,
        b_has_zero_points=isinstance(b, Quantized) and b.zero_points is not None,
        transpose_b=transpose_b,
    )


def _groups(
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    ends: AnyArray | None,
    names: tuple[str, str],
    shapes: str,
) -> tuple[tuple[int, ...], Grouping | None]:
    """Return the output's axes before N, and the groups. As in numpy, a vector is one row."""
    a_name, b_name = names
    a_stack, rows, b_stack = a_shape[:-2], a_shape[-2:-1], b_shape[:-2]
    if ends is not None:
        check_ends_array(ends)
        if (len(a_shape), len(b_shape)) != (2, 3):
            raise InvalidValueError(
                f"{shapes}, but in a grouped call {a_name} is [T, K] and {b_name} has one matrix "
                "for each group. Reshape them to two axes and three."
            )
        if tuple(ends.shape) != b_stack:
            raise InvalidValueError(
                f"ends has {ends.shape[0]} values, but {b_name} has {b_stack[0]} matrices. Pass "
                "one end for each, with no 0 in front."
            )
        return rows, Grouping(stack_shape=b_stack, rows=rows[0])
    if not b_stack:
        return a_shape[:-1], None
    try:
        stack = np.broadcast_shapes(a_stack, b_stack)
    except ValueError:
        raise InvalidValueError(
            f"{shapes}, but their leading axes {a_stack} and {b_stack} do not broadcast. "
            "Counting from the last, make each pair equal, or one of them 1."
        ) from None
    return (*stack, *rows), Grouping.batch(a_stack, b_stack, math.prod(rows))
