"""What mma.sync and wgmma share: their type names, and the call into the reference arithmetic."""

import re

import numpy as np

from tiletwin.reference.arithmetic import mma
from tiletwin.reference.base.element_types import (
    FLOAT16,
    FLOAT32,
    OPERAND_TYPES,
    PTX_NAMES,
    Array,
    DType,
)
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator.instructions.decoder import Decoder

_INT32: DType = np.dtype(np.int32)
OPERANDS: dict[str, DType] = {
    **{PTX_NAMES[dtype]: dtype for dtype in OPERAND_TYPES},
    **{"s8": np.dtype(np.int8), "u8": np.dtype(np.uint8)},
}
ACCUMULATORS = {"f32": FLOAT32, "f16": FLOAT16, "s32": _INT32}


def take_shape(d: Decoder) -> tuple[int, int, int]:
    for modifier in d.modifiers:
        if shape := re.fullmatch(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})", modifier):
            d.take(modifier)
            return int(shape[1]), int(shape[2]), int(shape[3])
    raise d.error("needs a shape, such as .m16n8k16.")


def take_types(d: Decoder, instruction: str) -> tuple[DType, DType, DType]:
    """Take the types of D, A and B, and refuse those that this GPU's tensor core lacks."""
    d_type = ACCUMULATORS[d.require(*ACCUMULATORS)]
    a_type, b_type = OPERANDS[d.require(*OPERANDS)], OPERANDS[d.require(*OPERANDS)]
    if len({dtype.kind in "iu" for dtype in (a_type, b_type, d_type)}) > 1:
        raise d.error("mixes integer and float types.")
    try:
        a, b, c = (np.zeros((1, 1), dtype) for dtype in (a_type, b_type, d_type))
        multiply(a, b, c, d.gpu, instruction)
    except TiletwinError as error:
        raise d.error(f"cannot run: {error}") from None
    return d_type, a_type, b_type


def multiply(
    a: Array,
    b: Array,
    c: Array,
    gpu: Gpu,
    instruction: str,
    saturate: bool = False,
    kind: str | None = None,
) -> Array:
    """Return a·bᵀ + c as the tensor core does. Integer sums are exact until they wrap."""
    if c.dtype != _INT32:
        result: Array = mma(a, b, c, gpu=gpu, instruction=instruction, kind=kind)
        return result
    products = a.astype(np.float64) @ b.astype(np.float64).swapaxes(-1, -2)  # exact, and in BLAS
    total: Array = products.astype(np.int64) + c
    return (total.clip(-(2**31), 2**31 - 1) if saturate else total).astype(_INT32)


def side_by_side(registers: Array, dtype: DType) -> Array:
    """Turn registers [..., register, lane] into each lane's elements [..., lane, value]."""
    return np.ascontiguousarray(registers.swapaxes(-1, -2)).view(dtype)


def as_registers(values: Array) -> Array:
    """Turn each lane's elements [..., lane, value] into registers [register, ..., lane]."""
    return np.ascontiguousarray(np.moveaxis(values.view(np.uint32), -1, 0))
