"""The forms of mma.sync beyond m16n8 on whole bytes, each worked out as soon as it is issued.

They are sparse, block-scaled, float64, FP6, FP4, 4-bit or 1-bit integers, and the m8n8 shapes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tiletwin.reference.arithmetic import mma
from tiletwin.reference.arithmetic.table import ELEMENT_TYPES, SCALED_KINDS
from tiletwin.reference.base import ieee
from tiletwin.reference.base.element_types import (
    E2M1,
    E4M3,
    E8M0,
    FLOAT16,
    FLOAT32,
    PTX_NAMES,
    Array,
    DType,
    bits,
    narrow,
)
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.layouts.fragments import WARP_THREADS, Fragment, tile_cores
from tiletwin.reference.layouts.rare_fragments import quad_pair_fragment, scale_lanes
from tiletwin.simulator import alu
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import bytes_of, require_whole_warp, set_from_bytes
from tiletwin.simulator.instructions.sparsity import Sparsity, facing
from tiletwin.simulator.instructions.tensor_core import (
    ACCUMULATORS,
    OPERANDS,
    multiply,
    take_shape,
)
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Operand

_Multiply: TypeAlias = Callable[..., Array]

_FLOATS = {PTX_NAMES[dtype]: dtype for dtype in ELEMENT_TYPES}
_TYPES: dict[str, DType] = {
    **OPERANDS,
    **_FLOATS,
    **ACCUMULATORS,
    **dict.fromkeys(("s4", "u4", "b1"), np.dtype(np.int8)),
    "f64": np.dtype(np.float64),
}
_KINDS = tuple(f"kind::{kind}" for kind in ("f8f6f4", *SCALED_KINDS))
_SPARSE = ("sp", "sp::ordered_metadata")


def is_plain(d: Decoder) -> bool:
    """Whether an mma.sync is none of these forms."""
    rare = {*_TYPES.keys() - {*OPERANDS, *ACCUMULATORS}, *_KINDS[1:], *_SPARSE}
    return not any(word in rare or word.startswith("m8n8") for word in d.modifiers)


@dataclass(frozen=True)
class _Matrix:
    """An operand in registers. An element takes `bits` there, which may be part of a byte."""

    type: str
    bits: int
    fragment: Fragment

    @property
    def register_type(self) -> str:
        return "b64" if self.bits == 64 else "b32"

    @property
    def count(self) -> int:
        return int(self.fragment.row.shape[1]) * self.bits // max(self.bits, 32)

    def read(self, warp: Warp, slots: list[int]) -> Array:
        data, dtype = bytes_of(warp, slots, ALL_LANES, self.register_type), _TYPES[self.type]
        if self.bits < 8:
            shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
            data = (data[..., None] >> shifts & (1 << self.bits) - 1).reshape(*data.shape[:-1], -1)
            data = (data ^ 8) - 8 if self.type == "s4" else data
        elif dtype == E2M1:  # in the middle of its byte
            data = data >> 2 & 0xF
        elif self.type in ("e2m3", "e3m2"):
            data = data & 0x3F
        return self.fragment.to_matrix(data.view(dtype))

    def write(self, warp: Warp, slots: list[int], matrix: Array) -> None:
        data = np.ascontiguousarray(self.fragment.to_registers(matrix)).view(np.uint8)
        set_from_bytes(warp, slots, ALL_LANES, self.register_type, data)


@instruction("mma", batched=True)
def any_mma(d: Decoder) -> Action:
    d.ignore("sync", "aligned")
    d.whole_warp()
    shape, is_sparse = take_shape(d), d.take(*_SPARSE) is not None
    kind = (d.take(*_KINDS) or "").removeprefix("kind::") or None
    types = [d.require(*_TYPES) for _ in "dabc"]
    if kind or {"e2m1", "e2m3", "e3m2"} & set(types):
        d.needs_capability(120, 121)
    if shape == (8, 8, 4) and types[1] == "f16":
        matrices, product = _quad_pairs(d, types)
    else:
        matrices, product = _matrices(d, shape, types, kind, is_sparse), _product(d, types, kind)
    operands = list(d.operands(4 + 2 * is_sparse + 4 * (kind in SCALED_KINDS)))
    result, a, b, c = matrices
    results = [d.result(x, result.register_type) for x in d.items(operands.pop(0), result.count)]
    sources = [d.source_list(d.items(operands.pop(0), x.count), x.register_type) for x in (a, b, c)]
    sparsity = None
    if is_sparse:
        sparsity = Sparsity(d, a.bits, 8 * a.count, operands.pop(0), operands.pop(0))
    scales = _scales(d, kind, operands) if kind in SCALED_KINDS else []

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "mma.sync")
        x, y, z = (m.read(warp, slots) for m, slots in zip((a, b, c), sources, strict=True))
        factors = [read(warp) for read in scales]
        if sparsity is None:
            result.write(warp, results, product(x, y, z, *factors))
            return
        columns = sparsity.columns(warp.uniform(sparsity.slot))
        if factors:  # every row of A meets the same scales of B
            factors = [factors[0][..., None, :], factors[1][..., None, :, :].repeat(16, axis=-3)]
        result.write(warp, results, product(*facing(x, y, z, columns), *factors)[..., 0, :])

    return run


def _matrices(
    d: Decoder, shape: tuple[int, int, int], types: list[str], kind: str | None, is_sparse: bool
) -> list[_Matrix]:
    """D, A, B and C. All are tiled from core matrices, whatever their elements' width."""
    (m, n, k), (d_type, a_type, b_type, c_type) = shape, types
    d.require("row")
    d.require("col")
    is_packed = a_type in ("s4", "u4") or kind in ("mxf4", "mxf4nvf4")
    width = 4 if is_packed else 1 if a_type == "b1" else 8 * _TYPES[a_type].itemsize
    per_lane, stored = max(32 // width, 1), k // (1 + is_sparse)
    if m not in (8, 16) or n != 8 or stored not in (4 * per_lane * x for x in (1, 2, 4)):
        raise d.error(f"has a shape that no GPU has for .{a_type}.")
    if d_type != c_type:
        raise d.error("has different types for C and D, which only m8n8k4 allows.")
    d.needs_capability(90 if width == 64 and m == 16 else 80 if m == 16 or width == 64 else 75)
    cores = tile_cores(down=m // 8, across=1, per_lane=2)
    accumulator = _Matrix(c_type, 8 * _TYPES[c_type].itemsize, cores)
    a, b = (
        _Matrix(
            type,
            width,
            tile_cores(down=rows // 8, across=depth // (4 * per_lane), per_lane=per_lane),
        )
        for type, rows, depth in ((a_type, m, stored), (b_type, n, k))
    )
    return [accumulator, a, b, accumulator]


def _product(d: Decoder, types: list[str], kind: str | None) -> _Multiply:
    """What gives a·bᵀ + c, from the matrices and any scales."""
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
            product(*(np.zeros((1, 1), _TYPES[type]) for type in types[1:]))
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


def _quad_pairs(d: Decoder, types: list[str]) -> tuple[list[_Matrix], _Multiply]:
    """Only Volta and Turing have this shape in their tensor cores. Later, it is float32 code."""
    gpu, d_type = d.gpu, _TYPES[types[0]]
    a_role = "k" if d.require("row", "col") == "row" else "mn"
    b_role = "k" if d.require("row", "col") == "col" else "mn"
    matrices = [
        _Matrix(type, 8 * _TYPES[type].itemsize, quad_pair_fragment(role))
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


def _scales(d: Decoder, kind: str, operands: list[Operand]) -> list[Callable[[Warp], Array]]:
    """How to read the scales [..., rows, blocks] of A and of B."""
    d.require("block_scale")
    counts = {"mxf8f6f4": "1", "mxf4": "2", "mxf4nvf4": "24"}[kind]
    choices = [f"scale_vec::{count}X" for count in counts]
    count = int((d.require(*choices) if len(choices) > 1 else d.take(*choices) or choices[0])[-2])
    dtype = E8M0 if d.require(*("ue8m0", "ue4m3")[: 1 + (count == 4)]) == "ue8m0" else E4M3

    def reader(rows: int, data: Operand, selectors: Operand) -> Callable[[Warp], Array]:
        slot, ids = d.source(data, "b32"), d.source_list(d.items(selectors, 2), "b16")

        def read(warp: Warp) -> Array:
            byte, thread = (warp.scalar(x, ALL_LANES) for x in ids)
            if byte not in range(0, 4, count) or thread >= WARP_THREADS // rows:
                raise Trap(
                    "descriptor",
                    f"the scales of {'A' if rows == 16 else 'B'} are selected by "
                    f"{{{byte}, {thread}}}, whose meaning is undefined.",
                    f"Choose a byte in {list(range(0, 4, count))} and a thread below {32 // rows}.",
                )
            words = bytes_of(warp, [slot], ALL_LANES, "b32")
            return words[..., scale_lanes(rows, thread), byte : byte + count].copy().view(dtype)

        return read

    return [reader(16, *operands[:2]), reader(8, *operands[2:])]
