"""`mma`: the checked entrance to the tensor-core arithmetic."""

from typing import NamedTuple

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors, accumulate
from tiletwin.reference.arithmetic.sums import FEW_OUTPUTS, sum_products
from tiletwin.reference.arithmetic.table import Arithmetic, arithmetic_of
from tiletwin.reference.base.arrays import AnyArray, dtype_of, like, takes_arrays, to_numpy
from tiletwin.reference.base.autograd import follows_autograd
from tiletwin.reference.base.element_types import (
    E2M1,
    E4M3,
    E8M0,
    FLOAT32,
    Array,
    DType,
    as_dtype,
    bits,
    narrow,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.integers import cdiv, round_up

# The scale types of each kind, with the numbers of elements that one scale may cover.
_BLOCKS: dict[str, dict[DType, tuple[int, ...]]] = {
    "mxf8f6f4": {E8M0: (32,)},
    "mxf4": {E8M0: (32,)},
    "mxf4nvf4": {E8M0: (32, 16), E4M3: (16,)},
}


@follows_autograd("reference")
@takes_arrays
def mma(
    a: AnyArray,
    b: AnyArray,
    c: AnyArray,
    *,
    gpu: str | Gpu,
    instruction: str,
    kind: str | None = None,
    scale_a: AnyArray | None = None,
    scale_b: AnyArray | None = None,
) -> AnyArray:
    """Return a·bᵀ + c with the bits of one "mma", "wgmma" or "tcgen05" instruction.

    The shapes are a[..., m, k], b[..., n, k] and c[..., m, n], for any m and n. A short k counts as
    padded with zeros. Elements are unpacked, and the result has c's type: float32 or float16.
    The block-scaled kinds take scales [..., rows, blocks]. FP4 operands need a `kind`.

    Hopper keeps 13 bits of an FP8 sum, so 16384 swallows a product of 1:

    >>> import ml_dtypes
    >>> one, c = np.ones((1, 1), ml_dtypes.float8_e4m3fn), np.float32([[16384]])
    >>> mma(one, one, c, gpu="h100", instruction="wgmma").item()
    16384.0
    >>> mma(one, one, c, gpu="b200", instruction="tcgen05").item()
    16385.0
    """
    call = check_instruction(a, b, c, gpu, instruction, kind, scale_a, scale_b)
    if call.c.ndim == 2 and call.c.size >= FEW_OUTPUTS and call.c.dtype == FLOAT32:
        return like(narrow(sum_products(*call), FLOAT32), c)  # the same bits, sooner
    return like(accumulate(*call), c)


class Instruction(NamedTuple):
    """A checked call, with the same leading axes on every array."""

    arithmetic: Arithmetic
    a: Factors
    b: Factors
    c: Array


def check_instruction(
    a: AnyArray,
    b: AnyArray,
    c: AnyArray,
    gpu: str | Gpu,
    instruction: str,
    kind: str | None,
    scale_a: AnyArray | None,
    scale_b: AnyArray | None,
) -> Instruction:
    """Check the arguments of `mma`, and find the arithmetic that they call for."""
    c = to_numpy(c, "c")
    arithmetic, a, b = _check_operands(a, b, c.dtype, gpu, instruction, kind, scale_a, scale_b)
    (*a_batch, m, k), (*b_batch, n, _) = a.elements.shape, b.elements.shape
    if not 1 <= k <= arithmetic.depth:
        raise InvalidValueError(
            f"k is {k}, but one {instruction} on {a.elements.dtype.name} takes 1 to "
            f"{arithmetic.depth}. Use matmul for a whole sum."
        )
    if a_batch == b_batch and c.shape == (*a_batch, m, n):
        return Instruction(arithmetic, a, b, c)
    try:
        batch = np.broadcast_shapes(tuple(a_batch), tuple(b_batch), c.shape[:-2])
        c = np.broadcast_to(c, (*batch, m, n))
    except ValueError:
        raise InvalidValueError(
            f"a is {a.elements.shape}, b is {b.elements.shape} and c is {c.shape}, but they must "
            f"be [..., m, k], [..., n, k] and [..., m, n], here [..., {m}, {n}]."
        ) from None
    return Instruction(arithmetic, _broadcast(a, batch), _broadcast(b, batch), c)


def _broadcast(x: Factors, batch: tuple[int, ...]) -> Factors:
    elements = np.broadcast_to(x.elements, batch + x.elements.shape[-2:])
    scales = None if x.scales is None else np.broadcast_to(x.scales, batch + x.scales.shape[-2:])
    return Factors(elements, scales, x.block)


def _check_operands(
    a: AnyArray,
    b: AnyArray,
    c_type: DType,
    gpu: str | Gpu,
    instruction: str,
    kind: str | None,
    scale_a: AnyArray | None,
    scale_b: AnyArray | None,
) -> tuple[Arithmetic, Factors, Factors]:
    a, b = to_numpy(a, "a"), to_numpy(b, "b")
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-1]:
        raise InvalidValueError(
            f"a is {a.shape} and b is {b.shape}, but they must be [..., m, k] and [..., n, k]. "
            "If b is [k, n], pass b.T."
        )
    scaled = scale_a is not None or scale_b is not None
    if scaled and kind is None and E2M1 not in (a.dtype, b.dtype):
        kind = "mxf8f6f4"
    arithmetic = arithmetic_of(find_gpu(gpu), str(instruction), a.dtype, b.dtype, c_type, kind)
    if arithmetic.kind is None:
        if scaled:
            raise InvalidValueError(
                f"kind is {kind!r}, which takes no scales. Use one of {', '.join(_BLOCKS)}."
            )
        return arithmetic, Factors(a), Factors(b)

    left = _with_scales(a, scale_a, "scale_a", arithmetic)
    right = _with_scales(b, scale_b, "scale_b", arithmetic)
    if (dtype_of(scale_a, "scale_a"), left.block) != (dtype_of(scale_b, "scale_b"), right.block):
        raise InvalidValueError(
            "scale_a and scale_b differ in their type or their number of blocks, but one "
            "instruction has one scale format. Quantize both operands alike."
        )
    return arithmetic, left, right


def _with_scales(x: Array, scales: AnyArray | None, what: str, arithmetic: Arithmetic) -> Factors:
    """Check one operand's scales, and work out from their number how many elements each covers."""
    if scales is None:
        raise InvalidValueError(
            f"{what} is missing, but kind {arithmetic.kind} scales both operands. "
            "Pass it as [..., rows, blocks]."
        )
    blocks_by_type = _BLOCKS[str(arithmetic.kind)]
    scales = to_numpy(scales, what)
    sizes = blocks_by_type[as_dtype(scales.dtype, f"the type of {what}", tuple(blocks_by_type))]
    if scales.dtype == E4M3:
        scales = (bits(scales) & 0x7F).view(E4M3)  # ue4m3 has no sign bit

    # Scales may be given for the padding of a short k, or left out.
    for k in (round_up(x.shape[-1], arithmetic.depth), x.shape[-1]):
        for block in sizes:
            if scales.shape == (*x.shape[:-1], cdiv(k, block)):
                return Factors(x, scales, block)
    expected = " or ".join(str((*x.shape[:-1], cdiv(x.shape[-1], block))) for block in sizes)
    raise InvalidValueError(
        f"{what} is {scales.shape}, but with elements {x.shape} under {arithmetic.kind} it must "
        f"be {expected}: one scale for each block of a row."
    )
