"""Random normal operands on the GPU, and the check that comes before any timing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tiletwin import hw
from tiletwin.bench.timing import require_torch
from tiletwin.reference import Quantized
from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import OPERAND_TYPES, as_dtype, bits
from tiletwin.reference.problem import Operand
from tiletwin.reference.scaling.formats import FORMATS

CHECKED_ROWS = 256  # of each operand: enough to cross a tile's edge and a block of scales


def normal(kind: str, rows: int, k: int) -> Operand:
    """Return [rows, k] of an element type, or quantized to a block format."""
    torch = require_torch()
    if kind.lower() in FORMATS:
        return hw.quantize(normal("bfloat16", rows, k), kind)
    dtype = getattr(torch, as_dtype(kind, "the operand type", OPERAND_TYPES).name)
    return torch.randn(rows, k, device="cuda").to(dtype)


def has_reference_bits(
    result: AnyArray, oracle: Callable[..., Any], a: Operand, b: Any, transpose_b: bool = True
) -> bool:
    """Compare the corner of a result that the first rows of a and b make."""
    b = _first_rows(b) if transpose_b else b[:, :CHECKED_ROWS]
    expected = to_numpy(oracle(_first_rows(a), b, gpu=hw.current_gpu()))
    corner = to_numpy(result[: expected.shape[0], : expected.shape[1]])
    return np.array_equal(bits(corner), bits(expected))


def _first_rows(x: Operand) -> Operand:
    if not isinstance(x, Quantized):
        return x[:CHECKED_ROWS]
    if x.block_format.block_rows == 1:
        return x[:CHECKED_ROWS]
    data, scales = x.data[:CHECKED_ROWS], x.scales[: CHECKED_ROWS // x.block_format.block_rows]
    return replace(x, data=data, scales=scales, shape=(len(data), x.shape[1]))
