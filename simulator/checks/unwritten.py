"""Follow a value that was read from unwritten memory, to see whether anything depends on it.

Working kernels read such bytes and then discard them: a compiler hoists a load above its guard, or
a tile hangs over an edge. So the read alone is a warning. The warp then carries a second value for
the register, with those bytes inverted, and computes with both, through shared and local memory
too. Where the two still differ when one is stored to global memory, branched on or used as an
address, the kernel is wrong.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.doubts import Doubt, UnwrittenRead
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.views import WarpView

_ONLY_REGISTERS = OPCODES | {"shfl", "vote", "mma", "movmatrix", "cvta"}
_USES = {"st": "store", "ld": "load", "bra": "branch", "atom": "atomic", "red": "atomic"}


class ParkedDoubts:
    """The bytes of a shared memory that were stored from registers in doubt."""

    def __init__(self, size: int) -> None:
        self._masks = np.zeros(size, np.uint8)
        self._origins = np.empty(size, object)

    def note(self, offsets: Array, size: int, doubted: UnwrittenRead | None) -> None:
        index = offsets[:, None] + np.arange(size)
        self._masks[index] = 0 if doubted is None else doubted.mask
        if doubted is not None:
            origin = np.empty((), object)  # numpy would unpack a bare tuple
            origin[()] = doubted
            self._origins[index] = origin

    def recall(self, offsets: Array, size: int, access: Access) -> None:
        index = offsets[:, None] + np.arange(size)
        mask = self._masks[index]
        if np.count_nonzero(mask):
            origin = self._origins[index[mask != 0][0]]
            if access.unwritten is not None:
                mask |= access.unwritten.mask
            access.unwritten = origin._replace(mask=mask)


def doubts_in(
    warp: WarpView, slots: Sequence[int], to_bytes: Callable[[], Array]
) -> UnwrittenRead | None:
    """Which bits of some registers, as `to_bytes` lays them out, depend on unwritten memory."""
    doubts = {slot: warp.doubts[slot] for slot in slots if slot in warp.doubts}
    if not doubts:
        return None
    before, real = warp.registers.copy(), to_bytes()
    _take_other_values(warp, doubts)
    mask = warp.agree(real ^ to_bytes(), 2)
    warp.registers[:] = before
    return next(iter(doubts.values())).origin._replace(mask=mask)


def _take_other_values(warp: WarpView, doubts: dict[int, Doubt]) -> None:
    for slot, doubt in doubts.items():
        mask = lanes_of(doubt.lanes).mask
        warp.registers[slot] = np.where(mask, doubt.other, warp.registers[slot])


def run_both_ways(
    warp: WarpView,
    results: Sequence[int],
    lanes: Lanes,
    origin: UnwrittenRead,
    run_other: Callable[[], object],
    run_real: Callable[[], object],
) -> None:
    """Put in doubt the results on which two runs differ, and leave the registers as they were."""
    outcomes = []
    warp.catch_up()
    before = warp.registers.copy()
    for run in (run_other, run_real):
        run()
        warp.catch_up()
        outcomes.append([warp.registers[slot] for slot in results])
        warp.registers[:] = before
    for slot, other, real in zip(results, *outcomes, strict=True):
        _forget(warp, slot, lanes)
        if differing := lanes_where(warp.agree((other != real) & lanes.mask)).bits & lanes.bits:
            if old := warp.doubts.get(slot):
                other, differing = np.where(lanes.mask, other, old.other), differing | old.lanes
            warp.doubts[slot] = Doubt(other, differing, origin)


def follow_doubts(warp: WarpView, step: Step, lanes: Lanes) -> None:
    """`lanes` are about to run `step`, or to test its guard, and some register is in doubt."""
    doubts = warp.doubts
    if step.guard in doubts and doubts[step.guard].lanes & warp.path.lanes.bits:
        report_use(warp, step, doubts[step.guard].origin)
    if not lanes.bits:
        return
    sources = {slot: doubts[slot] for slot in step.sources if slot in doubts}
    sources = {slot: doubt for slot, doubt in sources.items() if doubt.lanes & lanes.bits}
    if sources and step.instruction.opcode in _ONLY_REGISTERS:

        def run_other() -> None:
            _take_other_values(warp, sources)
            step.run(warp, lanes)

        origin = next(iter(sources.values())).origin
        run_both_ways(warp, step.results, lanes, origin, run_other, lambda: step.run(warp, lanes))
        return
    # A value that is only parked on the chip may yet be discarded.
    is_parked = step.instruction.opcode in ("st", "stmatrix") and any(
        modifier.startswith(("shared", "local", "param")) for modifier in step.instruction.modifiers
    )
    for doubt in () if is_parked else sources.values():
        report_use(warp, step, doubt.origin)
    for slot in step.results:
        _forget(warp, slot, lanes)


def _forget(warp: WarpView, slot: int, lanes: Lanes) -> None:
    doubt = warp.doubts.pop(slot, None)
    if doubt is not None and doubt.lanes & ~lanes.bits:
        warp.doubts[slot] = doubt._replace(lanes=doubt.lanes & ~lanes.bits)


def report_use(warp: WarpView, step: Step, origin: UnwrittenRead) -> None:
    use = _USES.get(step.instruction.opcode, step.instruction.opcode)
    related = [(f"this {use} depends on it", step.where)]
    where, message, _, severity, fix = origin
    warp.machine.findings.add("uninitialized", severity, where, message, related=related, fix=fix)
