"""The forms of mma.sync that are worked out as soon as they are issued.

They are the sparse ones, float64, 4-bit and 1-bit integers, and the m8n8 shapes.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from tiletwin.reference.arithmetic import mma
from tiletwin.reference.arithmetic.table import SCALED_KINDS
from tiletwin.reference.base import ieee
from tiletwin.reference.base.element_types import (
    FLOAT16,
    FLOAT32,
    Array,
    bits,
    narrow,
)
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.rare_fragments import quad_pair_fragment
from tiletwin.simulator import alu
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp, set_from_bytes
from tiletwin.simulator.instructions.mma_operands import (
    TYPES,
    Matrix,
    ScaleFormat,
    scale_sources,
    selected_words,
    take_kind_and_types,
    take_matrices,
)
from tiletwin.simulator.instructions.sparsity import Sparsity, facing
from tiletwin.simulator.instructions.tensor_core import (
    multiply,
    take_shape,
)
from tiletwin.simulator.machine.batch import stacked
from tiletwin.simulator.machine.warp import Action, Warp

_Multiply: TypeAlias = Callable[..., Array]

_SPARSE = ("sp", "sp::ordered_metadata")


def is_rare(d: Decoder) -> bool:
    """Whether an mma.sync is one of these forms."""
    return any(x in (*_SPARSE, "f64", "s4", "u4", "b1") or x[:4] == "m8n8" for x in d.modifiers)


@instruction("mma", batched=True)
def any_mma(d: Decoder) -> Action:
    d.ignore("sync", "aligned")
    d.whole_warp()
    shape, is_sparse = take_shape(d), d.take(*_SPARSE) is not None
    kind, types = take_kind_and_types(d)
    if shape == (8, 8, 4) and types[1] == "f16":
        (result, a, b, c), product = _quad_pairs(d, types)
    else:
        a, b, c = take_matrices(d, shape, types, kind, is_sparse)
        result, product = c, tensor_product(d, types, kind)
    format = ScaleFormat.take(d, kind) if kind in SCALED_KINDS else None
    operands = list(d.operands(4 + 2 * is_sparse + 4 * (format is not None)))
    results = [d.result(x, result.register_type) for x in d.items(operands.pop(0), result.count)]
    sources = [d.source_list(d.items(operands.pop(0), x.count), x.register_type) for x in (a, b, c)]
    sparsity = None
    if is_sparse:
        sparsity = Sparsity(d, a.bits, 8 * a.count, operands.pop(0), operands.pop(0))
    scales = [(format, x) for x in scale_sources(d, format, operands)] if format else []

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "mma.sync")
        registers = warp.registers
        x, y, z = (
            matrix.of(stacked([registers[slot] for slot in slots]))
            for matrix, slots in zip((a, b, c), sources, strict=True)
        )
        factors = [f.of(selected_words(registers[s.slot], *s.selection(warp))) for f, s in scales]
        if sparsity is None:
            total = product(x, y, z, *factors)
        else:
            if factors:  # every row of A meets the same scales of B
                factors = [factors[0][..., None, :], factors[1][..., None, :, :].repeat(16, -3)]
            columns = sparsity.columns(warp.uniform(sparsity.slot))
            total = product(*facing(x, y, z, columns), *factors)[..., 0, :]
        data = np.ascontiguousarray(result.fragment.to_registers(total)).view(np.uint8)
        set_from_bytes(warp, results, lanes, result.register_type, data)

    return run


def tensor_product(d: Decoder, types: list[str], kind: str | None) -> _Multiply:
    """What gives a·bᵀ + c, with any scales. Types that the GPU lacks are refused."""
    gpu = d.gpu
    if types[1] == "f64":
        return _fma_chain(alu.lanewise(f"fma.{d.take('rn', 'rz', 'rm', 'rp') or 'rn'}.f64"))
    if types[1] == "b1":
        d.require("popc")
        combine = {"and": np.bitwise_and, "xor": np.bitwise_xor}[d.require("and", "xor")]
        return lambda a, b, c: c + combine(a[..., None, :], b[..., None, :, :]).sum(-1, np.int32)
    if types[0] == "s32":
        saturate = d.take("satfinite") is not None
        return lambda a, b, c: multiply(a, b, c, gpu, "mma", saturate)

    def product(a: Array, b: Array, c: Array, *scales: Array) -> Array:
        named = dict(zip(("scale_a", "scale_b"), scales, strict=False))
        result: Array = mma(a, b, c, gpu=gpu, instruction="mma", kind=kind, **named)
        return result

    if kind not in SCALED_KINDS:
        try:
            product(*(np.zeros((1, 1), TYPES[type]) for type in types[1:]))
        except TiletwinError as error:
            raise d.error(f"cannot run: {error}") from None
    return product


def _fma_chain(fma: _Multiply) -> _Multiply:
    """A float64 tensor core is as exact as ordinary instructions: one fma for each k, in order."""

    def product(a: Array, b: Array, c: Array) -> Array:
        for k in range(a.shape[-1]):
            terms = np.broadcast_arrays(a[..., k, None], b[..., None, :, k], c)
            c = fma(*(bits(x.ravel()) for x in terms)).view(np.float64).reshape(terms[0].shape)
        return c

    return product


def _quad_pairs(d: Decoder, types: list[str]) -> tuple[list[Matrix], _Multiply]:
    """Only Volta and Turing have this shape in their tensor cores. Later, it is float32 code."""
    gpu, d_type = d.gpu, TYPES[types[0]]
    a_role = "k" if d.require("row", "col") == "row" else "mn"
    b_role = "k" if d.require("row", "col") == "col" else "mn"
    matrices = [
        Matrix(type, 8 * TYPES[type].itemsize, quad_pair_fragment(role))
        for type, role in zip(types, (types[0], a_role, b_role, types[3]), strict=True)
    ]

    def chain(a: Array, b: Array, depths: Iterable[int], zero: float) -> Array:
        total = np.array(zero, FLOAT32)
        for k in depths:
            total = ieee.fma(a[..., k, None], b[..., None, :, k], total)
        return total

    def product(*stacks: Array) -> Array:
        a, b, c = (x.reshape(*x.shape[:-2], 4, 8, -1) for x in stacks)
        if gpu.capability < 80:
            total = mma(a, b, c.astype(d_type), gpu=gpu, instruction="mma")
        elif d_type == FLOAT16:
            total = narrow(c + chain(a, b, (0, 1), -0.0) + chain(a, b, (2, 3), -0.0), FLOAT16)
        else:
            total = narrow(c + chain(a, b, range(4), 0.0), FLOAT32)
        stacked: Array = total.reshape(*total.shape[:-3], WARP_THREADS, 8)
        return stacked

    return matrices, product
