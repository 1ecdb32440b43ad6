"""Run one step of a detour, in lanes that differ from cluster to cluster.

The instruction itself knows only one set of lanes. So it runs in every lane that any cluster wants,
with a harmless operand where a cluster does not, and the results there are thrown away.
"""

from functools import cached_property

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.kernel import Reach, Step
from tiletwin.simulator.core.lanes import LANE_IDS, Lanes, lanes_where
from tiletwin.simulator.core.shared_layout import LOCAL_TAG_SHIFT
from tiletwin.simulator.core.views import MachineView
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.overstated import run_overstated
from tiletwin.simulator.machine.regions import LOCAL_REGION, REGION_BITS
from tiletwin.simulator.machine.warp import Warp


class Crowd:
    """The lanes [cluster, lane] that are at one step."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask

    @cached_property
    def lanes(self) -> Lanes:
        """Those that are here in any cluster."""
        return lanes_where(np.logical_or.reduce(self.mask))

    @cached_property
    def _first_rows(self) -> Array:
        rows: Array = self.mask.argmax(axis=0)
        return rows

    def filled(self, register: Array) -> Array:
        """A register in which each absent lane has the value of a cluster that has that lane."""
        if register.ndim == 1:
            return register
        return np.where(self.mask, register, register[self._first_rows, LANE_IDS])


class _Temporaries:
    """Registers that no guard spares, and that are read only after a write in the same block.

    Lanes that sat that write out never read it, so they need not keep their old values.
    """

    def __init__(self, machine: MachineView) -> None:
        written_in: dict[int, int] = {}  # the block of the latest write
        lasting: set[int | None] = set()
        for step in machine.kernel.steps:
            read = (*step.sources, *step.async_sources, step.guard)
            lasting.update(x for x in read if x is not None and written_in.get(x) != step.block_end)
            lasting.update(step.results if step.guard is not None else ())
            written_in |= dict.fromkeys(step.results, step.block_end)
        # Calls and tensor cores use registers that their steps do not list.
        has_others = len(machine.kernel.routines) > 1 or machine.kernel.is_asynchronous
        self.slots = set() if has_others else written_in.keys() - lasting


def is_unheard(warp: Warp, step: Step) -> bool:
    """Whether a step is of a kind that may run under a mask, on registers that no check follows."""
    if step.operands is None and not (step.reach or _divides(step)):
        return step.instruction.opcode == "bra" and step.guard not in warp.doubts
    for followed in (warp.doubts, warp.in_flight, warp.deferred):
        if followed and any(slot in followed for slot in (*step.registers, step.guard)):
            return False
    return True


def _divides(step: Step) -> bool:
    instruction = step.instruction
    return instruction.opcode in ("div", "rem") and instruction.modifiers[-1][0] in "su"


def run_masked(warp: Warp, step: Step, crowd: Crowd) -> bool:
    """Run an unheard step. Return False, with nothing done, if a check would object to it."""
    registers = warp.registers
    before = [registers[slot] for slot in step.results]
    if step.operands is not None:
        step.run(warp, warp.path.lanes)
    elif crowd.lanes.bits and not (
        _run_filled(warp, step, crowd) or run_overstated(warp, step, crowd.lanes, crowd.mask)
    ):
        return False
    temporaries = warp.machine.state(_Temporaries).slots
    for slot, old in zip(step.results, before, strict=True):
        if slot not in temporaries:
            registers[slot] = np.where(crowd.mask, registers[slot], old)
    return True


def _run_filled(warp: Warp, step: Step, crowd: Crowd) -> bool:
    """Run an access or a division. Absent lanes borrow another cluster's address or divisor."""
    registers, slot = warp.registers, step.reach.slot if step.reach else step.sources[-1]
    operand = registers[slot]
    registers[slot] = crowd.filled(operand)
    if step.reach:
        has_run = _run_access(warp, step, step.reach, crowd)
    elif has_run := bool(crowd.lanes.pick(registers[slot]).all()):
        step.run(warp, crowd.lanes)
    if not (has_run and slot in step.results):
        registers[slot] = operand
    return has_run


def _run_access(warp: Warp, step: Step, reach: Reach, crowd: Crowd) -> bool:
    machine, lanes = warp.machine, crowd.lanes
    addresses = lanes.pick(leading(warp.registers[reach.slot])).astype(np.int64) + reach.offset
    region = addresses.item(0) >> REGION_BITS
    if reach.space == "local" or (reach.space == "generic" and region == LOCAL_REGION):
        is_one_space = reach.space == "local" or (addresses >> REGION_BITS == region).all()
        return bool(is_one_space) and _run_on_stack(warp, step, reach, crowd)
    if reach.writes or reach.space == "shared" or machine.overlaps_previous:
        return False
    allocation, batch = machine.allocations.get(region), machine.batch
    assert batch is not None
    if allocation is None or allocation in batch.watched:
        return False
    offsets = addresses - allocation.address
    if not allocation.surely_allows(offsets, reach.size, writes=False):
        return False
    if machine.is_checked and allocation.undefined(offsets, reach.size) is not None:
        return False
    # The checks hear of reads that the leader never made, which is harmless only while nothing
    # writes there. If something does, the ledger starts the launch again.
    batch.unlogged.add(allocation)
    step.run(warp, lanes)
    return True


def _run_on_stack(warp: Warp, step: Step, reach: Reach, crowd: Crowd) -> bool:
    """All clusters share the masks of undefined bytes, so the access must involve none."""
    local, lanes = warp.local, crowd.lanes
    addresses = lanes.pick(warp.registers[reach.slot]).astype(np.int64) + reach.offset
    starts = leading(addresses) % (1 << LOCAL_TAG_SHIFT)
    if starts.max() + reach.size > local.data.shape[-1]:
        return False
    index = lanes.index[:, None], starts[:, None] + np.arange(reach.size)
    if np.count_nonzero(local.masks.bits[index]):
        return False
    old = local.data[..., index[0], index[1]] if reach.writes else None
    try:
        step.run(warp, lanes)
    except Trap:  # whoever has the fault finds it, when it runs the step in earnest
        return False
    if old is not None:
        new = local.data[..., index[0], index[1]]
        local.poke(index, np.where(lanes.pick(crowd.mask)[..., None], new, old))
    return True
