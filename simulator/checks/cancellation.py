"""An undefined integer that is added and later taken away again leaves a defined result.

CUB's exclusive scan is its inclusive one less the input, whose tail is often unset. So each
undefined value gets a random *drift*, by which it might have been different. Drifts add and
subtract as the values do, and a result with no drift depends on nothing undefined.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.doubts import Doubt, lanes_in_doubt, no_bits, set_doubt
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.views import WarpView

_SUMS = {
    f"{name}.{kind}{bits}": function
    for name, function in (("add", np.add), ("sub", np.subtract))
    for kind in "su"
    for bits in (16, 32, 64)
}
_NONE = np.zeros(WARP_THREADS, np.uint64)


class Drifts:
    """A warp's drifts. Each holds for as long as its register keeps the very same mask."""

    def __init__(self, warp: WarpView) -> None:
        self._warp, self._doubts = warp, warp.doubts
        self._known: dict[int, tuple[Array, Array]] = {}
        self._random = np.random.default_rng(0)

    def of(self, slot: int) -> Array:
        if slot not in self._doubts:
            return _NONE
        mask = self._doubts[slot].mask
        if slot not in self._known or self._known[slot][0] is not mask:
            odd = self._random.bit_generator.random_raw(WARP_THREADS) | np.uint64(1)
            self._known[slot] = mask, odd * lanes_in_doubt(mask)
        return self._known[slot][1]

    def after(self, step: Step) -> Array | None:
        """The drift of a step's result, if the step is a copy, a sum or a difference."""
        operands, instruction = step.operands or (), step.instruction
        if instruction.opcode == "mov" and len(operands) == len(step.results) == 1:
            return self.of(operands[0])
        function = _SUMS.get(instruction.name) if operands else None
        return function(*map(self.of, operands)) if function else None

    def set_doubt(self, slot: int, lanes: Lanes, doubt: Doubt, drift: Array | None) -> None:
        """Give a register undefined bits in `lanes`, but not where its drift is known to be 0."""
        if drift is None:
            self._known.pop(slot, None)
            return set_doubt(self._warp, slot, lanes, doubt)
        merged = np.where(lanes.mask, drift, self.of(slot))
        mask = np.where(drift != 0, doubt.mask, no_bits(doubt.mask))
        set_doubt(self._warp, slot, lanes, Doubt(mask, doubt.origin))
        if slot in self._doubts:
            self._known[slot] = self._doubts[slot].mask, merged
