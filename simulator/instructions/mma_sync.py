"""mma.sync: one warp multiplies fragments that it holds in registers.

One of them is too little work for numpy, so a warp collects them and works a batch out at once,
as soon as any instruction touches a register that one of them will write.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.layouts.fragments import (
    Fragment,
    mma_a_fragment,
    mma_accumulator_fragment,
    mma_b_fragment,
)
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.instructions.tensor_core import (
    ACCUMULATORS,
    as_registers,
    multiply,
    side_by_side,
    take_shape,
    take_types,
)
from tiletwin.simulator.machine.warp import Action, Warp


@dataclass(frozen=True)
class _BatchForm:
    """What the instructions of one batch have in common."""

    gpu: Gpu
    inputs: tuple[tuple[int, DType, Fragment], ...]  # of A, B and C: registers, type and layout
    saturate: bool


class _Batch:
    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._form: _BatchForm | None = None
        self._sources: list[Array] = []
        self._results: list[int] = []

    def add(self, form: _BatchForm, sources: list[int], results: list[int]) -> None:
        warp = self._warp
        if self._form is not form:
            self.work_out()
        self._form = form
        self._sources += [warp.registers[slot] for slot in sources]
        self._results += results
        warp.deferred.update(results)
        warp.catch_up = self.work_out

    def work_out(self) -> None:
        form, warp = self._form, self._warp
        if form is None or not self._results:
            return
        counts = [count for count, _, _ in form.inputs]
        sources = np.array(self._sources).reshape(-1, sum(counts), len(warp.agents))
        a, b, c = (
            fragment.to_matrix(side_by_side(registers, dtype))
            for registers, (_, dtype, fragment) in zip(
                np.split(sources, np.cumsum(counts[:-1]), axis=1), form.inputs, strict=True
            )
        )
        total = multiply(a, b, c, form.gpu, "mma", form.saturate)
        values = as_registers(mma_accumulator_fragment().to_registers(total))
        for slot, value in zip(self._results, values.reshape(-1, len(warp.agents)), strict=True):
            warp.registers[slot] = value
        self._sources, self._results = [], []
        warp.deferred.clear()


_one_form = cache(_BatchForm)  # so that equal forms are the same object


@instruction("mma.sync.aligned")
def mma_sync(d: Decoder) -> Action:
    m, n, k = take_shape(d)
    d.require("row")
    d.require("col")
    saturate = d.take("satfinite") is not None
    d_type, a_type, b_type = take_types(d, "mma")
    depth_bytes = k * a_type.itemsize
    if (m, n) != (16, 8) or depth_bytes not in (16, 32):
        raise d.error("has a shape that is not modelled. Use m16n8, 16 or 32 bytes deep.")
    if ACCUMULATORS[d.require(*ACCUMULATORS)] != d_type:
        raise d.error("has different types for C and D, which is not modelled.")
    bits = 8 * a_type.itemsize
    inputs = (
        (depth_bytes // 8, a_type, mma_a_fragment(k, bits)),
        (depth_bytes // 16, b_type, mma_b_fragment(k, bits)),
        (d_type.itemsize, d_type, mma_accumulator_fragment()),
    )
    destination, *operands = d.operands(4)
    results = [d.result(item, "b32") for item in d.items(destination, d_type.itemsize)]
    sources = [
        d.source(item, "b32")
        for operand, (count, _, _) in zip(operands, inputs, strict=True)
        for item in d.items(operand, count)
    ]
    form = _one_form(d.gpu, inputs, saturate)
    d.whole_warp()

    def run(warp: Warp, lanes: Lanes) -> None:
        require_whole_warp(warp, lanes, "mma.sync")
        warp.state(_Batch).add(form, sources, results)

    return run
