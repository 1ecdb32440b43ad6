"""What mma.sync holds in registers: matrices of any element width, and block scales."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tiletwin.reference.arithmetic.table import ELEMENT_TYPES, SCALED_KINDS
from tiletwin.reference.base.element_types import E2M1, E4M3, E8M0, PTX_NAMES, Array, DType
from tiletwin.reference.layouts.fragments import WARP_THREADS, Fragment, tile_cores
from tiletwin.reference.layouts.rare_fragments import scale_lanes
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import ALL_LANES
from tiletwin.simulator.instructions.decoder import Decoder
from tiletwin.simulator.instructions.tensor_core import ACCUMULATORS, OPERANDS, side_by_side
from tiletwin.simulator.machine.warp import Warp
from tiletwin.simulator.ptx.syntax import Operand

TYPES: dict[str, DType] = {
    **OPERANDS,
    **{PTX_NAMES[dtype]: dtype for dtype in ELEMENT_TYPES},
    **ACCUMULATORS,
    **dict.fromkeys(("s4", "u4", "b1"), np.dtype(np.int8)),
    "f64": np.dtype(np.float64),
}
_KINDS = tuple(f"kind::{kind}" for kind in ("f8f6f4", *SCALED_KINDS))


@dataclass(frozen=True)
class Matrix:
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

    def of(self, registers: Array) -> Array:
        """Collect `registers[..., register, lane]` into `[..., rows, columns]`."""
        data, dtype = side_by_side(registers, np.dtype(np.uint8)), TYPES[self.type]
        if self.bits < 8:
            shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
            data = (data[..., None] >> shifts & (1 << self.bits) - 1).reshape(*data.shape[:-1], -1)
            data = (data ^ 8) - 8 if self.type == "s4" else data
        elif dtype == E2M1:  # in the middle of its byte
            data = data >> 2 & 0xF
        elif self.type in ("e2m3", "e3m2"):
            data = data & 0x3F
        return self.fragment.to_matrix(data.view(dtype))


def take_kind_and_types(d: Decoder) -> tuple[str | None, list[str]]:
    """The kind, which only consumer Blackwell has, and the types of D, A, B and C."""
    kind = (d.take(*_KINDS) or "").removeprefix("kind::") or None
    types = [d.require(*TYPES) for _ in "dabc"]
    if kind or {"e2m1", "e2m3", "e3m2"} & set(types):
        d.needs_capability(120, 121)
    return kind, types


def take_matrices(
    d: Decoder, shape: tuple[int, int, int], types: list[str], kind: str | None, is_sparse: bool
) -> tuple[Matrix, Matrix, Matrix]:
    """A, B and C. All are tiled from core matrices, whatever their elements' width."""
    (m, n, k), (d_type, a_type, b_type, c_type) = shape, types
    d.require("row")
    d.require("col")
    is_packed = a_type in ("s4", "u4") or kind in ("mxf4", "mxf4nvf4")
    width = 4 if is_packed else 1 if a_type == "b1" else 8 * TYPES[a_type].itemsize
    per_lane, stored = max(32 // width, 1), k // (1 + is_sparse)
    depths = (1, 2, 4) if width == 64 else (1, 2)
    if m not in (8, 16) or n != 8 or stored not in (4 * per_lane * x for x in depths):
        raise d.error(f"has a shape that no GPU has for .{a_type}.")
    if d_type != c_type:
        raise d.error("has different types for C and D, which only m8n8k4 allows.")
    if len({TYPES[type].kind in "iu" for type in types}) > 1:
        raise d.error("mixes integer and float types.")
    d.needs_capability((80 if m == 8 else 90) if width == 64 else 80 if is_sparse else 75)
    return (
        _tiled(a_type, width, m, stored, per_lane),
        _tiled(b_type, width, n, k, per_lane),
        _tiled(c_type, 8 * TYPES[c_type].itemsize, m, n, 2),
    )


@cache
def _tiled(type: str, bits: int, rows: int, columns: int, per_lane: int) -> Matrix:
    fragment = tile_cores(down=rows // 8, across=columns // (4 * per_lane), per_lane=per_lane)
    return Matrix(type, bits, fragment)


@dataclass(frozen=True)
class ScaleFormat:
    """A row has `count` scales, in the low bytes of one word."""

    dtype: DType
    count: int

    @classmethod
    def take(cls, d: Decoder, kind: str) -> "ScaleFormat":
        d.require("block_scale")
        counts = {"mxf8f6f4": "1", "mxf4": "2", "mxf4nvf4": "24"}[kind]
        choices = [f"scale_vec::{count}X" for count in counts]
        chosen = d.require(*choices) if len(choices) > 1 else d.take(*choices) or choices[0]
        count = int(chosen[-2])
        type = d.require(*("ue8m0", "ue4m3")[: 1 + (count == 4)])
        return cls(E8M0 if type == "ue8m0" else E4M3, count)

    def of(self, words: Array) -> Array:
        """Turn `words[..., row]` into `[..., row, block]`."""
        data = np.ascontiguousarray(words)[..., None].view(np.uint8)[..., : self.count]
        return (data & (0x7F if self.dtype == E4M3 else 0xFF)).view(self.dtype)


class ScaleSource:
    """The register with the scales of A's 16 rows or B's 8, and its {byte, thread} selector."""

    def __init__(
        self, d: Decoder, format: ScaleFormat, rows: int, data: Operand, selector: Operand
    ) -> None:
        self.slot = d.source(data, "b32")
        self._selector = d.source_list(d.items(selector, 2), "b16")
        self._rows, self._bytes = rows, range(0, 4, format.count)

    def selection(self, warp: Warp) -> tuple[int, int, int]:
        """The arguments of `selected_words`."""
        byte, thread = (warp.scalar(slot, ALL_LANES) for slot in self._selector)
        if byte not in self._bytes or thread >= WARP_THREADS // self._rows:
            raise Trap(
                "descriptor",
                f"the scales of {'A' if self._rows == 16 else 'B'} are selected by "
                f"{{{byte}, {thread}}}, whose meaning is undefined.",
                f"Choose a byte in {list(self._bytes)}, and a thread below {32 // self._rows}.",
            )
        return self._rows, byte, thread


def selected_words(register: Array, rows: int, byte: int, thread: int) -> Array:
    words: Array = register[..., scale_lanes(rows, thread)] >> 8 * byte
    return words


def scale_sources(d: Decoder, format: ScaleFormat, operands: list[Operand]) -> list[ScaleSource]:
    return [ScaleSource(d, format, 16, *operands[:2]), ScaleSource(d, format, 8, *operands[2:])]
