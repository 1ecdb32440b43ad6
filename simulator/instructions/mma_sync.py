"""mma.sync: one warp multiplies fragments that it holds in registers.

One of them is too little work for numpy, so a warp collects them, and works them all out as soon as
any other instruction touches a register that one of them will write.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.layouts.fragments import (
    Fragment,
    mma_a_fragment,
    mma_accumulator_fragment,
    mma_b_fragment,
)
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.chains import (
    LARGEST_CHAIN_BYTES,
    LONGEST_CHAIN,
    multiply_chain,
)
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.instructions.mma_forms import any_mma, is_plain
from tiletwin.simulator.instructions.tensor_core import (
    ACCUMULATORS,
    as_registers,
    side_by_side,
    take_shape,
    take_types,
)
from tiletwin.simulator.machine.batch import stacked
from tiletwin.simulator.machine.warp import Action, Warp


@dataclass(frozen=True)
class _Fragments:
    """What the instructions that are worked out together have in common."""

    inputs: tuple[tuple[int, DType, Fragment], ...]  # of A, B and C: registers, type and layout
    saturate: bool


@dataclass
class _Chain:
    """The operands of instructions that each add to the result of the one before."""

    a: list[Array]
    b: list[Array]
    c: list[Array]


class _Pending:
    """A warp's instructions whose arithmetic has been put off."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._form: _Fragments | None = None
        self._chains: dict[tuple[int, ...], _Chain] = {}  # by the slots of the result

    def add(self, form: _Fragments, operands: list[tuple[int, ...]], d: tuple[int, ...]) -> None:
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

    def _is_full(self, chain: _Chain, registers_per_link: int) -> bool:
        held = len(chain.a) * chain.a[0].nbytes * len(self._chains) * len(self._warp.cta.warps)
        return len(chain.a) >= LONGEST_CHAIN * registers_per_link or held > 8 * LARGEST_CHAIN_BYTES

    def work_out(self) -> None:
        """Chains with the same B are stacked, and stacks with the same As put side by side."""
        stacks: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for slots, chain in self._chains.items():
            stacks.setdefault(tuple(map(id, chain.b)), []).append(slots)
        blocks: dict[tuple[int, ...], list[list[tuple[int, ...]]]] = {}
        for stack in stacks.values():
            key = (len(stack), *(id(x) for slots in stack for x in self._chains[slots].a))
            blocks.setdefault(key, []).append(stack)
        for block in blocks.values():
            self._multiply(block)
        self._chains.clear()
        self._warp.deferred.clear()

    def _multiply(self, block: list[list[tuple[int, ...]]]) -> None:
        form, chains, warp = self._form, self._chains, self._warp
        assert form is not None
        grid = [slots for row in zip(*block, strict=True) for slots in row]
        a = _matrix([chains[slots].a for slots in block[0]], *form.inputs[0])
        b = _matrix([chains[stack[0]].b for stack in block], *form.inputs[1])
        rows = [[x for slots in row for x in chains[slots].c] for row in zip(*block, strict=True)]
        c = _matrix(rows, *form.inputs[2])
        links = len(chains[grid[0]].a) // form.inputs[0][0]
        total = multiply_chain(
            warp.machine, Factors(a), Factors(b), c, links, "mma", saturate=form.saturate
        )
        fragment = form.inputs[2][2]
        height, width = fragment.shape
        tiles = total.reshape(*total.shape[:-2], len(rows), height, -1, width).swapaxes(-3, -2)
        values = as_registers(
            fragment.to_registers(tiles.reshape(*tiles.shape[:-4], -1, height, width))
        )
        for tile, slots in enumerate(grid):
            for slot, value in zip(slots, values, strict=True):
                warp.registers[slot] = np.ascontiguousarray(value[..., tile, :])


def _matrix(rows: list[list[Array]], count: int, dtype: DType, fragment: Fragment) -> Array:
    """Put together the matrix that has these rows of fragments, of `count` registers each."""
    registers = stacked([register for row in rows for register in row])
    *clusters, _, lanes = registers.shape
    tiles = fragment.to_matrix(
        side_by_side(registers.reshape(*clusters, len(rows), -1, count, lanes), dtype)
    )
    return tiles.swapaxes(-3, -2).reshape(*clusters, len(rows) * fragment.shape[0], -1)


_one_form = cache(_Fragments)  # so that equal forms are the same object


@instruction("mma.sync.aligned", batched=True)
def mma_sync(d: Decoder) -> Action:
    if not is_plain(d):
        return any_mma(d)
    if d.take("kind::f8f6f4"):  # FP8 under this name is the same instruction
        d.needs_capability(120, 121)
    m, n, k = take_shape(d)
    d.require("row")
    d.require("col")
    saturate = d.take("satfinite") is not None
    d_type, a_type, b_type = take_types(d, "mma")
    depth_bytes = k * a_type.itemsize
    if (m, n) != (16, 8) or depth_bytes not in (16, 32):
        raise d.error("has a shape that no GPU has. Use m16n8, 16 or 32 bytes deep.")
    if ACCUMULATORS[d.require(*ACCUMULATORS)] != d_type:
        raise d.error("has different types for C and D, which only m8n8k4 allows.")
    bits = 8 * a_type.itemsize
    inputs = (
        (depth_bytes // 8, a_type, mma_a_fragment(k, bits)),
        (depth_bytes // 16, b_type, mma_b_fragment(k, bits)),
        (d_type.itemsize, d_type, mma_accumulator_fragment()),
    )
    destination, *operands = d.operands(4)
    results = tuple(d.result(item, "b32") for item in d.items(destination, d_type.itemsize))
    sources = [
        tuple(d.source_list(d.items(operand, count), "b32"))
        for operand, (count, _, _) in zip(operands, inputs, strict=True)
    ]
    d.defers = True
    form = _one_form(inputs, saturate)
    d.whole_warp()

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "mma.sync")
        warp.state(_Pending).add(form, sources, results)

    return run
