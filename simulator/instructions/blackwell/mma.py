"""`tcgen05.mma`: fetch the operands of one or two CTAs, and update D in tensor memory.

The arithmetic is the reference's. This file only finds the numbers that go into it.
"""

from dataclasses import dataclass, field
from functools import lru_cache, reduce

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.instructions import check_instruction
from tiletwin.reference.base.element_types import E4M3, Array, bits
from tiletwin.reference.base.errors import InvalidValueError, TiletwinError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv, spans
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
from tiletwin.reference.layouts.narrow import unpack_chunks
from tiletwin.reference.scaling.quantized import unpack_nibbles
from tiletwin.simulator.core.doubts import Doubt
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.tensor_accesses import (
    BAND_LANES,
    MMA,
    Region,
)
from tiletwin.simulator.instructions.blackwell.stream import (
    COMMIT_ADVICE,
    TensorCoreWork,
    decode_descriptor,
    for_each_lane,
    issue,
)
from tiletwin.simulator.instructions.blackwell.tensor_memory import (
    ALL_BANDS,
    Index,
    TensorMemory,
    columns_from,
    split_address,
    take_cta_group,
)
from tiletwin.simulator.instructions.chains import (
    LARGEST_CHAIN_BYTES,
    LONGEST_CHAIN,
    Tiles,
    multiply_chain,
)
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.operand_tiles import read_operand, undefined_rows
from tiletwin.simulator.machine.batch import joined, leading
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


@instruction("tcgen05.mma", batched=True)
def mma(d: Decoder) -> Action:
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
    site = d.site(
        MMA, asynchronous=True, async_proxy=True, follows_values=True, advice=COMMIT_ADVICE
    )

    def run_one(warp: Warp, lane: Lanes) -> None:
        words = np.array([warp.scalar(word, lane) for word in mask_words], np.uint32)
        operation = _Mma(
            fields=_checked_fields(warp.scalar(fields_word, lane), kind, group, per_row),
            d=d_pointer.scalar(warp, lane),
            a=decode_descriptor(warp.scalar(a_source, lane))
            if isinstance(a_source, int)
            else a_source.scalar(warp, lane),
            b=decode_descriptor(warp.scalar(b_word, lane)),
            scales=[pointer.scalar(warp, lane) for pointer in scales],
            scales_per_row=per_row,
            accumulates=bool(warp.agree(lane.pick(accumulates(warp)))[0]),
            halvings=halvings,
            skipped_lanes=np.unpackbits(words.view(np.uint8), bitorder="little").view(bool),
        )
        if (column := split_address(operation.d)[1]) % 2:
            warp.machine.findings.add(
                "misaligned",
                "warning",  # we know of no kernel that does it, and could not try it on a GPU
                site.where,
                f"this tcgen05.mma has its D at the odd column {column} of tensor memory, and what "
                "a GPU does with that is not known.",
                fix="Start each accumulator at a multiple of its width.",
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
    elif any(is_mn and element_bits(dtype) in (4, 6) for is_mn, dtype in majors):
        problem = "an MN-major operand, but FP6 and FP4 are not modelled that way"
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

    fields: InstructionDescriptor
    d: int
    a: MatrixDescriptor | int
    b: MatrixDescriptor
    scales: list[int]
    scales_per_row: int
    accumulates: bool
    halvings: int  # of the old D
    skipped_lanes: Array  # of the whole group, or empty
    # The sums that undefined operands spoil, as masks that broadcast to one CTA's [row, column].
    _doubts: list[Doubt] = field(default_factory=list)

    def run(self, work: TensorCoreWork) -> None:
        """Each CTA holds its own rows of A and of D, but needs the rows of B from both."""
        fields, group = self.fields, len(work.ctas)
        b_halves = [
            self._from_shared(cta, work, self.b, fields.n // group, "B") for cta in work.ctas
        ]
        b = joined(b_halves, -2)
        of_b = len(self._doubts)
        for rank, cta in enumerate(work.ctas):
            del self._doubts[of_b:]
            self._update(cta, work, -b if fields.negate_b else b, rank)

    def _update(self, cta: Cta, work: TensorCoreWork, b: Array, rank: int) -> None:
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

        left, right = self._factors(-a if fields.negate_a else a, b, memory, work)
        self._spoil(memory, index, work)
        chain, skips = memory.postponed, self.skipped_lanes.any()
        continues = self.accumulates and not (self.halvings or skips)
        if not (continues and isinstance(chain, _Chain) and chain.takes(self, right)):
            memory.catch_up()
            old = memory.peek(index, region.columns)
            chain = memory.postponed = _Chain(self, memory, index, region.columns, old)
        chain.links.append((Tiles.of(left), list(map(Tiles.of, right))))
        if len(chain.links) == 1 and fields.kind != "i8":
            _check_types(cta.machine.gpu, fields, left, right[0])
        if skips:
            lanes = accumulator_cells(rows, fields.n, group)[0] + split_address(self.d)[0]
            skipped = self.skipped_lanes[LANES * rank + lanes]
            new = np.where(skipped, chain.old, memory.peek(index, region.columns))
            memory.poke(index, region.columns, new)

    def _spoil(self, memory: TensorMemory, index: Index, work: TensorCoreWork) -> None:
        old = (
            memory.doubt_at(index, work.tensor, 256**self.fields.d_type.itemsize - 1)
            if self.accumulates
            else None
        )
        doubts = [*filter(None, [old]), *self._doubts]
        if doubts:
            spoilt = reduce(np.logical_or, [doubt.mask != 0 for doubt in doubts])
            origin = doubts[0].origin._replace(is_copy=False)
            memory.put_doubt(index, Doubt(-spoilt.astype(np.uint32), origin))
        elif not self.accumulates:
            memory.put_doubt(index, None)

    def _factors(
        self, a: Array, b: Array, memory: TensorMemory, work: TensorCoreWork
    ) -> tuple[Factors, list[Factors]]:
        """A, and B either once or as each quarter of the lanes scales it."""
        fields = self.fields
        if not self.scales:
            return Factors(a), [Factors(b)]
        # Inferred: each quarter of the lanes scales its 32 rows from its own copy.
        sfa = self._scales(memory, work, self.scales[0], fields.a_scale_id, "A")
        sfb = self._scales(memory, work, self.scales[1], fields.b_scale_id, "B")
        scale_a = sfa[..., np.arange(LANES) // QUARTER_LANES, np.arange(LANES), :]
        copies = 1 if (bits(sfb) == bits(sfb[..., :1, :, :])).all() else QUARTERS
        block = a.shape[-1] // self.scales_per_row
        return Factors(a, scale_a, block), [
            Factors(b, sfb[..., q, :, :], block) for q in range(copies)
        ]

    def _from_shared(
        self, cta: Cta, work: TensorCoreWork, descriptor: MatrixDescriptor, rows: int, operand: str
    ) -> Array:
        fields = self.fields
        dtype, is_mn_major = {
            "A": (fields.a_type, fields.a_is_mn_major),
            "B": (fields.b_type, fields.b_is_mn_major),
        }[operand]
        major: Major = "mn" if is_mn_major else "k"
        if (descriptor.atom_bytes == 32) != (is_mn_major and dtype.itemsize == 4):
            raise Trap(
                "descriptor",
                f"{operand} is {major.upper()}-major {dtype}, and its descriptor's swizzle has "
                f"atoms of {descriptor.atom_bytes} bytes.",
                "Use swizzle mode 1 for MN-major TF32, and for nothing else.",
            )
        data = read_operand(
            cta.shared, descriptor, rows, dtype.itemsize, major, work.shared, operand
        )
        if doubt := undefined_rows(
            cta.shared, descriptor, rows, dtype.itemsize, major, work.shared
        ):
            columns = np.concatenate([doubt.mask & (peer is cta) for peer in work.ctas])
            self._doubts.append(
                doubt._replace(mask=doubt.mask[:, None] if operand == "A" else columns)
            )
        if self.fields.kind in PACKED_KINDS:
            data = unpack_nibbles(data)
        elif element_bits(dtype) < 8:
            data = unpack_chunks(data, element_bits(dtype))
        return data.view(dtype)

    def _a_from_tensor_memory(self, memory: TensorMemory, work: TensorCoreWork, rows: int) -> Array:
        """A row of A lies in the lane that holds that row of D, packed from the lowest bits up."""
        assert isinstance(self.a, int)
        columns, dtype = INSTRUCTION_DEPTH_BYTES // 4, self.fields.a_type
        # A pair with M = 128 keeps a second copy in the upper lanes, for D's right half.
        is_folded = (rows, len(work.ctas)) == (64, 2)
        index, region = _place(self.a, LANES if is_folded else rows, columns, 1)
        memory.read(region, work.tensor)
        if doubt := memory.doubt_at(index, work.tensor):
            spoilt = np.asarray(doubt.mask[:rows].any(axis=1, keepdims=True))
            self._doubts.append(doubt._replace(mask=spoilt))
        data: Array = memory.peek(index, region.columns)[..., :rows, :].view(np.uint8)
        if self.fields.kind in PACKED_KINDS:
            data = unpack_nibbles(data)
        elif element_bits(dtype) < 8:  # FP6 is in bits 0 to 5, and FP4 (inferred) in 2 to 5
            data = (data & 0x3F) >> 6 - element_bits(dtype)
        return data.view(dtype)

    def _scales(
        self, memory: TensorMemory, work: TensorCoreWork, address: int, byte: int, operand: str
    ) -> Array:
        """Return every quarter's copy, as [quarter, row, scale]."""
        (_, first), rows = split_address(address), LANES if operand == "A" else self.fields.n
        region = columns_from(first, cdiv(rows, QUARTER_LANES))
        memory.read(region, work.tensor)
        lane, column = scale_cells(rows)
        index = lane + QUARTER_LANES * np.arange(QUARTERS)[:, None], first + column
        if doubt := memory.doubt_at(index, work.tensor, 256**self.scales_per_row - 1 << 8 * byte):
            spoilt = doubt.mask.repeat(QUARTER_LANES, axis=0)  # as each lane's own copy has them
            self._doubts.append(
                doubt._replace(mask=spoilt.diagonal()[:, None] if operand == "A" else spoilt)
            )
        scales = memory.peek(index, region.columns)[..., None].view(np.uint8)
        scales = scales[..., byte : byte + self.scales_per_row]
        assert self.fields.scale_type is not None
        is_unsigned = self.fields.scale_type == E4M3
        return (scales & 0x7F if is_unsigned else scales).view(self.fields.scale_type)


@dataclass
class _Chain:
    """Instructions that add to one D in turn, whose arithmetic waits until its cells are needed."""

    first: _Mma
    memory: TensorMemory
    index: Index
    columns: slice
    old: Array  # the cells before the first
    links: list[tuple[Tiles, list[Tiles]]] = field(default_factory=list)

    def takes(self, mma: _Mma, b: list[Factors]) -> bool:
        a_before, b_before = self.links[0]
        held = len(self.links) * (a_before.nbytes + b_before[0].nbytes)
        return (
            _arithmetic_of(mma) == _arithmetic_of(self.first)
            and len(b) == len(b_before)
            and len(self.links) < LONGEST_CHAIN
            and held < LARGEST_CHAIN_BYTES
        )

    def work_out(self) -> None:
        first, fields = self.first, self.first.fields
        # A float16 takes the low half of its cell.
        c = self.old.astype(f"u{fields.d_type.itemsize}").view(fields.d_type)
        if not first.accumulates:
            c = np.zeros(c.shape[-2:], c.dtype)
        elif first.halvings:
            c = c * fields.d_type.type(2.0**-first.halvings)
        a = Tiles.along_k([left for left, _ in self.links])
        copies = [Tiles.along_k(x) for x in zip(*(right for _, right in self.links), strict=True)]
        parts = [
            multiply_chain(
                self.memory.cta.machine,
                a._replace(distinct=a.distinct.rows(rows)),
                b,
                c[..., rows, :],
                len(self.links),
                "tcgen05",
                kind=fields.kind,
                saturate=fields.saturate,
            )
            for rows, b in zip(spans(c.shape[-2], c.shape[-2] // len(copies)), copies, strict=True)
        ]
        self.memory.poke(self.index, self.columns, bits(joined(parts, -2)))


def _check_types(gpu: Gpu, fields: InstructionDescriptor, a: Factors, b: Factors) -> None:
    x, y = (leading(f.elements, 2)[:1] for f in (a, b))
    scales = [None if f.scales is None else leading(f.scales, 2)[:1] for f in (a, b)]
    try:
        check_instruction(
            x, y, np.zeros((1, 1), fields.d_type), gpu, "tcgen05", fields.kind, *scales
        )
    except TiletwinError as error:
        raise Trap("descriptor", f"no tcgen05.mma has these types: {error}") from None


def _arithmetic_of(mma: _Mma) -> tuple[object, ...]:
    x = mma.fields
    types = x.a_type, x.b_type, x.d_type, x.scale_type
    return mma.d, mma.scales_per_row, x.m, x.n, x.kind, x.saturate, *types


def _place(address: int, rows: int, n: int, group: int) -> tuple[Index, Region]:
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
