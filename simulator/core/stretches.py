"""Run a stretch of arithmetic once for each set of inputs, and afterwards look its results up.

Most of a kernel's instructions work out addresses, and every warp, stage and CTA repeats the same
few. A stretch that works on data never meets the same inputs again, and soon stops trying.
"""

from collections.abc import Container, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.lanes import Lanes

if TYPE_CHECKING:
    from tiletwin.simulator.core.kernel import Step
    from tiletwin.simulator.core.views import WarpView

_MOST_REMEMBERED = 512  # registers' values are 256 bytes at most, so this is a few MiB a stretch
_LONGEST = 64  # steps; it bounds the size of a key
_PATIENCE = 96  # the misses, beyond its hits, after which a stretch gives up


class Memo:
    """What one stretch has worked out in one launch."""

    def __init__(self) -> None:
        self.results: dict[bytes, list[tuple[int, Array]]] = {}
        self.credit = _PATIENCE


class Stretch:
    """Neighbouring steps, with no guard, whose results depend on their operands alone."""

    def __init__(self, steps: Sequence["Step"], constants: Container[int]) -> None:
        self.steps = steps
        self.length = len(steps)
        self.registers = frozenset(slot for step in steps for slot in step.registers)
        self._actions = [step.run for step in steps]
        inputs: dict[int, None] = {}
        copied_from: dict[int, int | None] = {}  # for each result: an input, or None if it is new
        for step in steps:
            assert step.operands is not None
            inputs |= dict.fromkeys(slot for slot in step.operands if slot not in copied_from)
            is_copy = step.instruction.opcode == "mov" and len(step.operands + step.results) == 2
            source = copied_from.get(step.operands[0], step.operands[0]) if is_copy else None
            copied_from |= dict.fromkeys(step.results, source)
        self._inputs = [slot for slot in inputs if slot not in constants]
        self._results = list(copied_from)
        self._new = [slot for slot, source in copied_from.items() if source is None]
        # A copy stays the very same array, which is how the check of wgmma.fence knows it for one.
        self._copies = [(slot, x) for slot, x in copied_from.items() if x is not None]

    def run(self, warp: "WarpView", lanes: Lanes) -> None:
        registers, memo = warp.registers, warp.machine.memos[self]
        if memo.credit < 0:
            for action in self._actions:
                action(warp, lanes)
            return
        # Where some lanes sit out, the results keep those lanes' old values.
        is_whole = lanes.bits == warp.live
        written = self._new if is_whole else self._results
        key = b"" if is_whole else lanes.mask.tobytes()
        for slot in self._inputs if is_whole else self._inputs + written:
            if (value := registers[slot]).ndim > 1:  # a batch's rows are seldom met again
                for action in self._actions:
                    action(warp, lanes)
                return
            key += value.tobytes()
        known = memo.results.get(key)
        if known is None:
            for action in self._actions:
                action(warp, lanes)
            memo.credit -= 1
            if memo.credit < 0 or len(memo.results) == _MOST_REMEMBERED:
                memo.results.clear()
            memo.results[key] = [(slot, registers[slot]) for slot in written]
            return
        memo.credit += 1
        if is_whole and self._copies:
            known = known + [(slot, registers[source]) for slot, source in self._copies]
        for slot, value in known:
            registers[slot] = value


def mark_stretches(steps: Sequence["Step"], constants: Container[int]) -> None:
    """Hang each stretch on its first step. None crosses the end of a basic block."""
    for end, group in groupby(
        steps, lambda step: step.guard is None and step.operands is not None and step.block_end
    ):
        members = list(group)
        for start in range(0, len(members) - 1, _LONGEST) if end else ():
            members[start].stretch = Stretch(members[start : start + _LONGEST], constants)
