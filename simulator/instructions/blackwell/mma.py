"""`tcgen05.mma`: fetch the operands of one or two CTAs, and update D in tensor memory.

The arithmetic is the reference's `mma`. This file only finds the numbers that go into it.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tiletwin.reference.arithmetic import mma as reference_mma
from tiletwin.reference.base.element_types import E4M3, Array, bits
from tiletwin.reference.base.errors import InvalidValueError, TiletwinError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.blackwell.descriptors import (
    INT32,
    PACKED_KINDS,
    SCALED_KINDS,
    TYPE_CODES,
    InstructionDescriptor,
    check_mma_shape,
    element_bits,
)
from tiletwin.reference.kernels.blackwell.tensor_memory import (
    LANES,
    QUARTER_LANES,
    accumulator_cells,
    scale_cells,
)
from tiletwin.reference.layouts.descriptors import INSTRUCTION_DEPTH_BYTES, Major, MatrixDescriptor
from tiletwin.reference.scaling.quantized import unpack_nibbles
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.blackwell.ordering import MMA
from tiletwin.simulator.instructions.blackwell.stream import (
    COMMIT_ADVICE,
    Work,
    decode_descriptor,
    for_each_lane,
    issue,
    unpack_chunks,
)
from tiletwin.simulator.instructions.blackwell.tensor_memory import (
    ALL_BANDS,
    BAND_LANES,
    Region,
    TensorMemory,
    columns_from,
    split_address,
    take_cta_group,
)
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.operand_tiles import read_operand
from tiletwin.simulator.instructions.tensor_core import multiply
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import Address, Vector

QUARTERS = LANES // QUARTER_LANES

# The scales that one instruction takes from each row, by kind and qualifier.
_SCALES_PER_ROW: dict[str, dict[str | None, int]] = {
    "mxf8f6f4": {"scale_vec::1X": 1, "block32": 1, None: 1},
    "mxf4": {"scale_vec::2X": 2, "block32": 2, None: 2},
    "mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}


@instruction("tcgen05.mma")
def mma(d: Decoder) -> Action:
    if left_out := d.take("sp", "ws", "ashift"):
        raise d.error(f"has .{left_out}, which the simulator does not model.")
    group = take_cta_group(d)
    kind = d.require(*(f"kind::{kind}" for kind in TYPE_CODES)).removeprefix("kind::")
    per_row = _take_scales_per_row(d, kind)
    d.ignore("collector::")  # it only allows the tensor core to keep an A that it has just read

    target, a, b, fields, *rest = d.operands(7) if per_row else d.operands(5, 7)
    scales = [d.pointer(rest.pop(0), "tensor") for _ in range(2 if per_row else 0)]
    mask = d.items(rest.pop(0), 4 * group) if isinstance(rest[0], Vector) else ()
    if not 1 <= len(rest) <= (2 if kind in ("f16", "tf32") else 1):
        raise d.error("must end with a predicate or, for kinds f16 and tf32, that and a scale.")
    accumulates, halvings = d.predicate(rest[0]), sum(map(d.integer, rest[1:]))
    if not 0 <= halvings <= 15:
        raise d.error(f"scales D by 2^-{halvings}, but the exponent must be from 0 to 15.")
    d_pointer, mask_words = d.pointer(target, "tensor"), d.source_list(mask, "b32")
    a_source = d.pointer(a, "tensor") if isinstance(a, Address) else d.source(a, "b64")
    b_word, fields_word = d.source(b, "b64"), d.source(fields, "b32")
    site = d.site(MMA, asynchronous=True, async_proxy=True, advice=COMMIT_ADVICE)

    def run_one(warp: Warp, lane: Lanes) -> None:
        words = np.array([warp.scalar(word, lane) for word in mask_words], np.uint32)
        operation = _Mma(
            gpu=d.gpu,
            fields=_checked_fields(warp.scalar(fields_word, lane), kind, group, per_row),
            d=d_pointer.scalar(warp, lane),
            a=decode_descriptor(warp.scalar(a_source, lane))
            if isinstance(a_source, int)
            else a_source.scalar(warp, lane),
            b=decode_descriptor(warp.scalar(b_word, lane)),
            scales=[pointer.scalar(warp, lane) for pointer in scales],
            scales_per_row=per_row,
            accumulates=bool(accumulates(warp)[lane.first]),
            halvings=halvings,
            skipped_lanes=np.unpackbits(words.view(np.uint8), bitorder="little").view(bool),
        )
        issue(warp, lane, group, site, operation.b.start, operation.run)

    return for_each_lane(run_one)


def _take_scales_per_row(d: Decoder, kind: str) -> int:
    if kind not in SCALED_KINDS:
        return 0
    d.require("block_scale")
    choices = _SCALES_PER_ROW[kind]
    return choices[(d.take if None in choices else d.require)(*filter(None, choices))]


@lru_cache(maxsize=1024)
def _checked_fields(word: int, kind: str, group: int, per_row: int) -> InstructionDescriptor:
    try:
        fields = InstructionDescriptor.decode(word, kind)
        check_mma_shape(fields.m, fields.n, group)
    except InvalidValueError as error:
        raise Trap("descriptor", str(error)) from None
    majors = [(fields.a_is_mn_major, fields.a_type), (fields.b_is_mn_major, fields.b_type)]
    if per_row and fields.m != LANES * group:
        problem = f"an M of {fields.m}, but block scales are modelled only for 128 rows a CTA"
    elif per_row and (fields.a_scale_id % per_row or fields.b_scale_id % per_row):
        problem = f"a scale id that is not a multiple of {per_row}, the scales of one row"
    elif fields.scale_type == E4M3 and per_row != 4:
        problem = "ue4m3 scales, which need kind::mxf4nvf4 with .block16"
    elif any(is_mn and element_bits(dtype) in (4, 6, 32) for is_mn, dtype in majors):
        problem = "an MN-major operand, but only types of 8 and 16 bits are modelled that way"
    elif (fields.d_type == INT32) != (kind == "i8"):
        problem = f"a D of {fields.d_type}, which kind::{kind} cannot have"
    elif fields.n % _n_step(fields, group):
        problem = f"an N of {fields.n}, but this B needs a multiple of {_n_step(fields, group)}"
    else:
        return fields
    raise Trap("descriptor", f"the instruction descriptor {word:#010x} has {problem}.")


def _n_step(fields: InstructionDescriptor, group: int) -> int:
    transposes_bytes = fields.b_is_mn_major and fields.b_type.itemsize == 1
    wide_integers = fields.kind == "i8" and (group == 2 or fields.n > 32)
    return (16 if transposes_bytes or wide_integers else 8) * group


@dataclass(frozen=True, kw_only=True)
class _Mma:
    """One issued instruction. `d`, `scales` and perhaps `a` are addresses in tensor memory."""

    gpu: Gpu
    fields: InstructionDescriptor
    d: int
    a: MatrixDescriptor | int
    b: MatrixDescriptor
    scales: list[int]
    scales_per_row: int
    accumulates: bool
    halvings: int  # of the old D
    skipped_lanes: Array  # of the whole group, or empty

    def run(self, work: Work) -> None:
        """Each CTA holds its own rows of A and of D, but needs the rows of B from both."""
        fields, group = self.fields, len(work.ctas)
        b_halves = [
            self._from_shared(cta, work, self.b, fields.n // group, "B") for cta in work.ctas
        ]
        b = np.concatenate(b_halves)
        for rank, cta in enumerate(work.ctas):
            self._update(cta, work, -b if fields.negate_b else b, rank)

    def _update(self, cta: Cta, work: Work, b: Array, rank: int) -> None:
        fields, group, memory = self.fields, len(work.ctas), cta.state(TensorMemory)
        rows = fields.m // group
        if isinstance(self.a, int):
            a = self._a_from_tensor_memory(memory, work, rows)
        else:
            a = self._from_shared(cta, work, self.a, rows, "A")
        index, region = _place(self.d, rows, fields.n, group)
        if self.accumulates:
            memory.read(region, work.tensor)
        memory.write(region, work.tensor)

        old = memory.cells[index]
        # A float16 takes the low half of its cell.
        c = old.astype(f"u{fields.d_type.itemsize}").view(fields.d_type)
        if not self.accumulates:
            c = np.zeros_like(c)
        elif self.halvings:
            c = c * fields.d_type.type(2.0**-self.halvings)
        new = bits(self._multiply(-a if fields.negate_a else a, b, c, memory, work))
        if self.skipped_lanes.any():
            lanes = accumulator_cells(rows, fields.n, group)[0] + split_address(self.d)[0]
            new = np.where(self.skipped_lanes[LANES * rank + lanes], old, new)
        memory.cells[index] = new

    def _multiply(self, a: Array, b: Array, c: Array, memory: TensorMemory, work: Work) -> Array:
        fields = self.fields
        if fields.kind == "i8":
            return multiply(a, b, c, self.gpu, "tcgen05", fields.saturate)
        scale_a = scale_b = None
        if self.scales:
            # Inferred: each quarter of the lanes scales its 32 rows from its own copy.
            sfa = self._scales(memory, work, self.scales[0], fields.a_scale_id, LANES)
            scale_b = self._scales(memory, work, self.scales[1], fields.b_scale_id, fields.n)
            scale_a = sfa[np.arange(LANES) // QUARTER_LANES, np.arange(LANES)]
            if (bits(scale_b) == bits(scale_b[0])).all():
                scale_b = scale_b[0]
            else:
                a, c, scale_a = (x.reshape(QUARTERS, QUARTER_LANES, -1) for x in (a, c, scale_a))
                b = np.broadcast_to(b, (QUARTERS, *b.shape))
        try:
            d: Array = reference_mma(
                a,
                b,
                c,
                gpu=self.gpu,
                instruction="tcgen05",
                kind=fields.kind,
                scale_a=scale_a,
                scale_b=scale_b,
            )
        except TiletwinError as error:
            raise Trap("descriptor", f"no tcgen05.mma has these types: {error}") from None
        return d.reshape(-1, fields.n)

    def _from_shared(
        self, cta: Cta, work: Work, descriptor: MatrixDescriptor, rows: int, operand: str
    ) -> Array:
        fields = self.fields
        dtype, is_mn_major = {
            "A": (fields.a_type, fields.a_is_mn_major),
            "B": (fields.b_type, fields.b_is_mn_major),
        }[operand]
        major: Major = "mn" if is_mn_major else "k"
        data = read_operand(
            cta.shared, descriptor, rows, dtype.itemsize, major, work.shared, operand
        )
        if self.fields.kind in PACKED_KINDS:
            data = unpack_nibbles(data)
        elif element_bits(dtype) < 8:
            data = unpack_chunks(data, element_bits(dtype))
        return data.view(dtype)

    def _a_from_tensor_memory(self, memory: TensorMemory, work: Work, rows: int) -> Array:
        """A row of A lies in the lane that holds that row of D, packed from the lowest bits up."""
        assert isinstance(self.a, int)
        columns, dtype = INSTRUCTION_DEPTH_BYTES // 4, self.fields.a_type
        # A pair with M = 128 keeps a second copy in the upper lanes, for D's right half.
        is_folded = (rows, len(work.ctas)) == (64, 2)
        index, region = _place(self.a, LANES if is_folded else rows, columns, 1)
        memory.read(region, work.tensor)
        data: Array = np.ascontiguousarray(memory.cells[index][:rows]).view(np.uint8)
        if self.fields.kind in PACKED_KINDS:
            data = unpack_nibbles(data)
        elif element_bits(dtype) < 8:  # FP6 is in bits 0 to 5, and FP4 (inferred) in 2 to 5
            data = (data & 0x3F) >> 6 - element_bits(dtype)
        return data.view(dtype)

    def _scales(
        self, memory: TensorMemory, work: Work, address: int, byte: int, rows: int
    ) -> Array:
        """Return every quarter's copy, as [quarter, row, scale]."""
        _, first = split_address(address)
        region = columns_from(first, cdiv(rows, QUARTER_LANES))
        memory.read(region, work.tensor)
        lane, column = scale_cells(rows)
        cells = memory.cells.reshape(QUARTERS, QUARTER_LANES, -1)[:, lane, first + column]
        scales = np.ascontiguousarray(cells)[..., None].view(np.uint8)
        assert self.fields.scale_type is not None
        return scales[..., byte : byte + self.scales_per_row].view(self.fields.scale_type)


def _place(
    address: int, rows: int, n: int, group: int
) -> tuple[tuple[Array | slice, Array | slice], Region]:
    """Find a matrix [rows, n] in tensor memory: an index into the cells, and its region."""
    first_lane, first_column = split_address(address)
    half_lanes = (rows, group) == (64, 1)
    if first_lane not in ((0, BAND_LANES) if half_lanes else (0,)):
        raise Trap(
            "misaligned",
            f"this tcgen05.mma has a matrix that starts at lane {first_lane} of tensor memory.",
            "Start at lane 0. Only an M of 64 may start at lane 16 instead.",
        )
    bands = slice(first_lane // BAND_LANES, None, 2) if half_lanes else ALL_BANDS
    region = columns_from(first_column, n if half_lanes else n * rows // LANES, bands)
    if rows == LANES:
        return (slice(None), region.columns), region
    lane, column = accumulator_cells(rows, n, group)
    return (first_lane + lane, first_column + column), region
