"""One wgmma, from the four warps' parts to its result. The instructions are in `wgmma`."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import count, repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.base.element_types import Array, DType, bits
from tiletwin.reference.layouts.descriptors import Major, MatrixDescriptor
from tiletwin.reference.layouts.fragments import (
    WARP_THREADS,
    Fragment,
    wgmma_a_fragment,
    wgmma_accumulator_fragment,
)
from tiletwin.simulator.checks.phases import wgmma_agent
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import NOTHING, Clock
from tiletwin.simulator.core.doubts import Doubt
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.waits import Signal
from tiletwin.simulator.instructions.chains import (
    LARGEST_CHAIN_BYTES,
    LONGEST_CHAIN,
    Tiles,
    multiply_chain,
)
from tiletwin.simulator.instructions.operand_tiles import read_operand, undefined_rows
from tiletwin.simulator.instructions.sparsity import Sparsity, facing
from tiletwin.simulator.instructions.tensor_core import as_registers, multiply, side_by_side
from tiletwin.simulator.machine.batch import joined, stacked
from tiletwin.simulator.machine.scheduler import AsyncOperation, Machine
from tiletwin.simulator.machine.warp import Warp, WarpAccess

WARPS, ROWS = 4, 64

# The wgmma, and which of its result registers this will be. A part of its A operand has None.
InFlight: TypeAlias = tuple["Wgmma", int | None]

_ZERO = np.zeros(WARP_THREADS, np.uint32)
_decode = lru_cache(maxsize=1024)(MatrixDescriptor.decode)


@dataclass(frozen=True, eq=False)
class WgmmaOperand:
    dtype: DType
    major: Major
    negated: bool
    descriptor: int | None  # a slot, unless the operand is in `registers`
    registers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class WgmmaForm:
    """What an instruction's text fixes."""

    site: Site
    n: int
    d_type: DType
    a: WgmmaOperand
    b: WgmmaOperand
    accumulators: tuple[int, ...]
    saturate: bool
    sparsity: Sparsity | None


class Part(NamedTuple):
    """What one warp gives. `c` is None for zeros, all of an earlier result, or each register."""

    descriptors: list[int]
    a: list[Array]
    c: "Wgmma | list[Array | InFlight] | None"
    clock: Clock
    doubt: Doubt | None  # the masks [register, lane] of `a`
    columns: Array  # the k of each element of a sparse A


class Wgmma:
    """It reads its operands when it completes, but does its arithmetic only when a warp needs it.

    A chain of wgmmas into one accumulator is much quicker to work out in one go.
    """

    def __init__(self, machine: Machine, form: WgmmaForm, number: int) -> None:
        self._machine = machine
        self.form = form
        self.number = number  # in its warpgroup
        self.parts: dict[int, Part] = {}
        self.entries: list[InFlight] = list(zip(repeat(self, len(form.accumulators)), count()))
        self.tick = 0
        self.doubt: Doubt | None = None  # the sums [row, column] that undefined operands spoil
        self.is_complete = False
        self.completed = Signal()
        self._operands: tuple[Tiles, ...] = ()
        self._continues: Wgmma | None = None  # the wgmma whose whole result it adds to, or else
        self._start: list[list[Array]] | None = None  # each warp's registers that it adds to
        self._columns: Array = _ZERO  # of a sparse A
        self._chain_length = 1
        self._results: list[list[Array]] | None = None

    def complete(self, access: WarpAccess) -> None:
        form, first = self.form, self.parts[0]
        a = self._fetch(form.a, _decode(first.descriptors[0]), ROWS, "A", access)
        b = self._fetch(form.b, _decode(first.descriptors[-1]), form.n, "B", access)
        if form.sparsity:
            rest = _decode(first.descriptors[-1]).second_half(form.b.major)
            b = joined([b, self._fetch(form.b, rest, form.n, "B", access)], -1)
            self._columns = np.vstack([self.parts[x].columns for x in range(WARPS)])
        self._operands = Tiles.of(Factors(a)), Tiles.of(Factors(b))
        earlier, operand_bytes = first.c, sum(x.nbytes for x in self._operands)
        for part in self.parts.values():
            source = part.c[0] if isinstance(part.c, list) else part.c
            source = source[0] if isinstance(source, tuple) else source
            if isinstance(source, Wgmma) and source.doubt and source.form.n == form.n:
                self._spoil(source.doubt)
        if (
            isinstance(earlier, Wgmma)
            and all(part.c is earlier for part in self.parts.values())
            and _types(earlier.form) == _types(form)
            and earlier._chain_length < min(LONGEST_CHAIN, LARGEST_CHAIN_BYTES // operand_bytes)
        ):
            self._continues, self._chain_length = earlier, earlier._chain_length + 1
        else:
            self._start = [self._accumulators(warp) for warp in range(WARPS)]
        if isinstance(earlier, Wgmma):
            earlier.entries = []  # they point back at it, which would keep its operands alive
        self.parts.clear()
        self.is_complete = True
        self.completed.notify()

    def result(self, warp: int) -> list[Array]:
        """One warp's registers."""
        if self._results is None:
            self._work_out()
        assert self._results is not None
        return self._results[warp]

    def _fetch(
        self,
        operand: WgmmaOperand,
        descriptor: MatrixDescriptor,
        rows: int,
        name: str,
        access: WarpAccess,
    ) -> Array:
        itemsize = operand.dtype.itemsize
        if operand.registers:
            registers = [self.parts[warp].a for warp in range(WARPS)]
            matrix = _matrix(registers, operand.dtype, wgmma_a_fragment(8 * itemsize))
            if doubt := next(filter(None, (part.doubt for part in self.parts.values())), None):
                doubts = [self.parts[warp].doubt for warp in range(WARPS)]
                masks = [list(x.mask) if x else [_ZERO] * len(doubt.mask) for x in doubts]
                spoilt = bits(_matrix(masks, operand.dtype, wgmma_a_fragment(8 * itemsize)))
                self._spoil(Doubt(np.asarray(spoilt.any(axis=1, keepdims=True)), doubt.origin))
        else:
            shared = access.warp.cta.shared
            data = read_operand(shared, descriptor, rows, itemsize, operand.major, access, name)
            matrix = data.view(operand.dtype)
            if doubt := undefined_rows(shared, descriptor, rows, itemsize, operand.major, access):
                self._spoil(doubt._replace(mask=doubt.mask[:, None] if name == "A" else doubt.mask))
        if operand.negated:
            bits(matrix)[...] ^= 1 << 8 * itemsize - 1
        return matrix

    def _spoil(self, doubt: Doubt) -> None:
        old = self.doubt or Doubt(np.zeros((ROWS, self.form.n), bool), doubt.origin)
        self.doubt = Doubt(old.mask | doubt.mask, old.origin._replace(is_copy=False))

    @cached_property
    def masks(self) -> Array:
        """The undefined bits [register, thread] of the result, where it has a `doubt`."""
        assert self.doubt is not None
        spoilt = -self.doubt.mask.astype(f"u{self.form.d_type.itemsize}")
        return as_registers(wgmma_accumulator_fragment(self.form.n).to_registers(spoilt))

    def _accumulators(self, warp: int) -> list[Array]:
        c = self.parts[warp].c
        if c is None:
            return [_ZERO] * len(self.form.accumulators)
        if isinstance(c, Wgmma):
            return c.result(warp)
        return [resolve(x, warp) if isinstance(x, tuple) else x for x in c]

    def _work_out(self) -> None:
        chain = [self]
        while (earlier := chain[-1]._continues) is not None and earlier._results is None:
            chain.append(earlier)
        first, form = chain[-1], self.form
        start = first._start if earlier is None else earlier._results
        assert start is not None
        fragment = wgmma_accumulator_fragment(form.n)
        c = _matrix(start, form.d_type, fragment)
        links = [wgmma._operands for wgmma in reversed(chain)]
        if form.sparsity:
            for (a, b), wgmma in zip(links, reversed(chain), strict=True):
                operands = facing(a.elements, b.elements, c, wgmma._columns)
                c = multiply(*operands, self._machine.gpu, "wgmma", form.saturate)[..., 0, :]
        else:
            x, y = (Tiles.along_k(parts) for parts in zip(*links, strict=True))
            c = multiply_chain(self._machine, x, y, c, len(links), "wgmma", saturate=form.saturate)
        values = np.split(fragment.to_registers(c), WARPS, axis=-2)
        self._results, self._start = [list(as_registers(x)) for x in values], None
        self._continues, self._chain_length, self._operands = None, 0, ()


def _matrix(warps: list[list[Array]], dtype: DType, fragment: Fragment) -> Array:
    """Collect the matrix that the four warps hold in these registers."""
    threads = joined([side_by_side(stacked(registers), dtype) for registers in warps], -2)
    return fragment.to_matrix(threads)


def resolve(entry: InFlight, warp: int) -> Array:
    """The value that a register in flight will have."""
    wgmma, register = entry
    assert register is not None
    return wgmma.result(warp)[register]


def _types(form: WgmmaForm) -> tuple[object, ...]:
    return form.a.dtype, form.b.dtype, form.d_type, form.saturate, form.sparsity is None


class Warpgroup:
    """Four warps' wgmmas, which start once all four have issued them, and complete in order."""

    def __init__(self, warps: list[Warp]) -> None:
        self.warps = warps
        self.agent = wgmma_agent(warps[0])
        self._gathering: dict[int, Wgmma] = {}  # by number
        self._last: AsyncOperation | None = None
        self._clocks: list[Clock] = []
        self._common = NOTHING  # what all of `_clocks` know

    def add_part(self, warp: Warp, number: int, form: WgmmaForm, part: Part) -> Wgmma:
        if number not in self._gathering:
            self._gathering[number] = Wgmma(warp.machine, form, number)
        wgmma = self._gathering[number]
        other = next(iter(wgmma.parts.values()), part)
        if wgmma.form is not form or other.descriptors != part.descriptors:
            raise Trap(
                "divergence",
                f"{warp} differs from its warpgroup in this wgmma or its descriptors.",
                "Work descriptors out from the warpgroup's index, not from the warp's.",
            )
        wgmma.parts[warp.index % WARPS] = part
        if len(wgmma.parts) == WARPS:
            self._start(self._gathering.pop(number))
        return wgmma

    def _start(self, wgmma: Wgmma) -> None:
        leader, site = self.warps[0], wgmma.form.site
        clocks = [wgmma.parts[warp].clock for warp in range(WARPS)]
        if clocks != self._clocks:
            self._clocks, self._common = clocks, reduce(Clock.meet, clocks)
        access = leader.async_access(site, self.agent, self._common)
        wgmma.tick = access.tick
        stage = leader.cta.shared.stage_name(_decode(wgmma.parts[0].descriptors[-1]).start)
        self._last = leader.machine.issue(
            leader, site, stage, lambda: wgmma.complete(access), after=self._last
        )
