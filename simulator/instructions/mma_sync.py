"""mma.sync: one warp multiplies fragments that it holds in registers.

One of them is too little work for numpy, so a warp collects them, and works them all out as soon as
any other instruction touches a register that one of them will write.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.table import SCALED_KINDS
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.chains import (
    LARGEST_CHAIN_BYTES,
    LONGEST_CHAIN,
    Tiles,
    multiply_chain,
)
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.instructions.mma_forms import any_mma, is_rare, tensor_product
from tiletwin.simulator.instructions.mma_operands import (
    Matrix,
    ScaleFormat,
    ScaleSource,
    scale_sources,
    selected_words,
    take_kind_and_types,
    take_matrices,
)
from tiletwin.simulator.instructions.tensor_core import (
    as_registers,
    take_shape,
)
from tiletwin.simulator.machine.batch import stacked
from tiletwin.simulator.machine.warp import Action, Warp


@dataclass(frozen=True)
class _Fragments:
    """What the instructions that are worked out together have in common."""

    a: Matrix
    b: Matrix
    c: Matrix
    kind: str | None
    scales: ScaleFormat | None
    saturate: bool


@dataclass
class _Chain:
    """The operands of instructions that each add to the result of the one before."""

    a: list[Array]
    b: list[Array]
    c: list[Array]
    a_scales: list[Array] = field(default_factory=list)  # a word for each row
    b_scales: list[Array] = field(default_factory=list)


class _Pending:
    """A warp's instructions whose arithmetic has been put off."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._form: _Fragments | None = None
        self._chains: dict[tuple[int, ...], _Chain] = {}  # by the slots of the result
        # Each scale register with the words of each selection, so that equal ones are one array.
        self._words: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def add(
        self,
        form: _Fragments,
        operands: list[tuple[int, ...]],
        scales: list[ScaleSource],
        d: tuple[int, ...],
    ) -> None:
        warp, (a, b, c) = self._warp, operands
        chain = self._chains.get(d) if c == d and self._form is form else None
        if chain is not None and self._is_full(chain, len(a)):
            chain = None
        if self._form is not form or not warp.deferred.isdisjoint(
            a + b if chain else a + b + c + d
        ):
            self.work_out()
            chain = None
        registers, self._form = warp.registers, form
        if chain is None:
            chain = self._chains[d] = _Chain([], [], [registers[slot] for slot in c])
            warp.deferred.update(d)
            warp.catch_up = self.work_out
        chain.a += [registers[slot] for slot in a]
        chain.b += [registers[slot] for slot in b]
        if scales:
            chain.a_scales.append(self._selected(scales[0]))
            chain.b_scales.append(self._selected(scales[1]))

    def _selected(self, source: ScaleSource) -> Array:
        register, selection = self._warp.registers[source.slot], source.selection(self._warp)
        key = id(register), *selection
        if key not in self._words:
            self._words[key] = register, selected_words(register, *selection)
        return self._words[key][1]

    def _is_full(self, chain: _Chain, registers_per_link: int) -> bool:
        held = len(chain.a) * chain.a[0].nbytes * len(self._chains) * len(self._warp.cta.warps)
        return len(chain.a) >= LONGEST_CHAIN * registers_per_link or held > 8 * LARGEST_CHAIN_BYTES

    def work_out(self) -> None:
        """Chains with the same B are stacked, and stacks with the same As put side by side."""
        stacks: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for slots, chain in self._chains.items():
            stacks.setdefault(tuple(map(id, chain.b + chain.b_scales)), []).append(slots)
        blocks: dict[tuple[int, ...], list[list[tuple[int, ...]]]] = {}
        for stack in stacks.values():
            chains = [self._chains[slots] for slots in stack]
            key = (len(stack), *(id(x) for chain in chains for x in chain.a + chain.a_scales))
            blocks.setdefault(key, []).append(stack)
        for block in blocks.values():
            self._multiply(block)
        self._chains.clear()
        self._words.clear()
        self._warp.deferred.clear()

    def _multiply(self, block: list[list[tuple[int, ...]]]) -> None:
        form, chains, warp = self._form, self._chains, self._warp
        assert form is not None
        grid = [slots for row in zip(*block, strict=True) for slots in row]
        left, right = [chains[x] for x in block[0]], [chains[stack[0]] for stack in block]
        a = _factors([x.a for x in left], [x.a_scales for x in left], form.a, form.scales)
        b = _factors([x.b for x in right], [x.b_scales for x in right], form.b, form.scales)
        rows = [[x for slots in row for x in chains[slots].c] for row in zip(*block, strict=True)]
        c, links = _matrix(rows, form.c), len(left[0].a) // form.a.count
        total = multiply_chain(
            warp.machine,
            Tiles.of(a),
            Tiles.of(b),
            c,
            links,
            "mma",
            kind=form.kind,
            saturate=form.saturate,
        )
        fragment = form.c.fragment
        height, width = fragment.shape
        tiles = total.reshape(*total.shape[:-2], len(rows), height, -1, width).swapaxes(-3, -2)
        values = as_registers(
            fragment.to_registers(tiles.reshape(*tiles.shape[:-4], -1, height, width))
        )
        for tile, slots in enumerate(grid):
            for slot, value in zip(slots, values, strict=True):
                warp.registers[slot] = np.ascontiguousarray(value[..., tile, :])


def _factors(
    rows: list[list[Array]], words: list[list[Array]], matrix: Matrix, format: ScaleFormat | None
) -> Factors:
    if format is None:
        return Factors(_matrix(rows, matrix))
    scales = format.of(stacked([word for row in words for word in row]))
    return Factors(
        _matrix(rows, matrix), _abreast(scales, len(rows)), matrix.fragment.shape[1] // format.count
    )


def _matrix(rows: list[list[Array]], matrix: Matrix) -> Array:
    """Put together the matrix that has these rows of fragments."""
    registers = stacked([register for row in rows for register in row])
    *clusters, _, lanes = registers.shape
    return _abreast(matrix.of(registers.reshape(*clusters, -1, matrix.count, lanes)), len(rows))


def _abreast(tiles: Array, rows: int) -> Array:
    """Join `tiles[..., tile, height, width]`, which are given row by row."""
    *clusters, _, height, width = tiles.shape
    grid = tiles.reshape(*clusters, rows, -1, height, width)
    return grid.swapaxes(-3, -2).reshape(*clusters, rows * height, -1)


_one_form = cache(_Fragments)  # so that equal forms are the same object


@instruction("mma.sync.aligned", batched=True)
def mma_sync(d: Decoder) -> Action:
    if is_rare(d):
        return any_mma(d)
    shape, saturate = take_shape(d), "satfinite" in d.modifiers
    kind, types = take_kind_and_types(d)
    a, b, c = take_matrices(d, shape, types, kind, is_sparse=False)
    tensor_product(d, types, kind)  # for its refusals: chains are worked out in bulk
    format = ScaleFormat.take(d, kind) if kind in SCALED_KINDS else None
    destination, *operands = d.operands(4 if format is None else 8)
    results = tuple(d.result(item, "b32") for item in d.items(destination, c.count))
    sources = [
        tuple(d.source_list(d.items(operand, matrix.count), "b32"))
        for operand, matrix in zip(operands[:3], (a, b, c), strict=True)
    ]
    scales = scale_sources(d, format, operands[3:]) if format else []
    d.defers = True
    form = _one_form(a, b, c, kind, format, saturate)
    d.whole_warp()

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "mma.sync")
        warp.state(_Pending).add(form, sources, scales, results)

    return run
