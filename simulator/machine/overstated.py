"""Loads and stores that only some clusters make, as in `if (x[i] < 0) x[i] = 0`.

Every cluster makes the access in every lane that any of them wants. Where it does not want to, it
drops what it loads, or stores what was there. If all those accesses together have no race, then
neither has any cluster's true share of them. If they have one, `replay.rounds` starts again.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.banks import cost_of
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.kernel import Reach, Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shared_layout import SHARED_TAG_SHIFT
from tiletwin.simulator.machine.batch import Batch, leading
from tiletwin.simulator.machine.memory import Memory, as_pieces
from tiletwin.simulator.machine.regions import REGION_BITS
from tiletwin.simulator.machine.warp import Warp

# So few ways through a branch are likely a grid's ragged edges, whose spare lanes have the
# addresses of other clusters. It is cheaper to give each way a leader.
_KINDS_OF_EDGE = 4


def run_overstated(warp: Warp, step: Step, lanes: Lanes, mask: Array) -> bool:
    """Run an access in `lanes`, which hold all of `mask`. Return False if that is not harmless."""
    batch, registers, reach = warp.machine.batch, warp.registers, step.reach
    assert batch is not None
    if reach is None or not batch.may_overstate:
        return False
    if reach.writes and (len(step.carried) != 1 or reach.size > 8):
        return False
    if not batch.has_overstated and len(set(map(bytes, mask[batch.staying]))) <= _KINDS_OF_EDGE:
        return False
    addresses = lanes.pick(registers[reach.slot]).astype(np.int64) + reach.offset
    locate = _in_shared if reach.space == "shared" else _in_global
    if (place := locate(warp, batch, reach, addresses, lanes)) is None:
        return False
    memory, offsets = place
    own = leading(offsets)
    if warp.machine.is_checked and memory.undefined(own, reach.size) is not None:
        return False
    values = {slot: registers[slot] for slot in step.carried}
    for slot, value in values.items():
        if len(set(own.tolist())) < len(own):
            return False
        warp.write_packed(
            slot, as_pieces(memory.peek(offsets, reach.size)).astype(value.dtype), lanes
        )
        registers[slot] = np.where(mask, value, registers[slot])
    batch.wanted = lanes.pick(mask)
    try:
        step.run(warp, lanes)
    except Trap:  # whoever has the fault finds it, when it runs the step in earnest
        return False
    finally:
        batch.wanted = None
        for slot, value in values.items():
            registers[slot] = value
    batch.has_overstated = True
    if reach.space == "shared":
        batch.spared_wavefronts[step.where] += ~mask.any(axis=1)
    return True


def _in_shared(
    warp: Warp, batch: Batch, reach: Reach, addresses: Array, lanes: Lanes
) -> tuple[Memory, Array] | None:
    """Any share of an access that takes one wavefront takes one too, so they can be counted."""
    shared = warp.cta.shared
    if len(warp.cta.cluster.ctas) > 1 or warp.machine.kernel.is_asynchronous or reach.size > 4:
        return None
    offsets = leading(addresses) % (1 << SHARED_TAG_SHIFT)
    low, high, bits = extent_of(offsets)
    if low < shared.layout.start or high + reach.size > shared.layout.end or bits & reach.size - 1:
        return None
    is_simple = cost_of(offsets.tobytes(), reach.size, lanes.bits, reach.writes, False).count == 1
    return (shared, offsets) if is_simple else None


def _in_global(
    warp: Warp, batch: Batch, reach: Reach, addresses: Array, lanes: Lanes
) -> tuple[Memory, Array] | None:
    machine, size = warp.machine, reach.size
    allocation = machine.allocations.get(addresses.item(0) >> REGION_BITS)
    if allocation is None or addresses.ndim == 1 or machine.overlaps_previous:
        return None
    offsets = addresses - allocation.address
    if not allocation.surely_allows(offsets[0], size, reach.writes):
        return None
    offsets = batch.confine(allocation, offsets, size, reach.writes)
    if allocation.written is not None:  # a store of what was there must not count as a first one
        unwritten = ~allocation.written[offsets[..., None] + np.arange(size)]
        if leading(unwritten, 2).any():
            return None
        batch.peel(unwritten)
    return allocation, offsets
