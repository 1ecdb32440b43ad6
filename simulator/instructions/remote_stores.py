"""st.async and red.async: write a peer's shared memory, and credit the bytes to its mbarrier."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu import storage
from tiletwin.simulator.core.clocks import CLUSTER
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shared_layout import RANK_SHIFT
from tiletwin.simulator.instructions.atomics import OPERATIONS
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import bytes_of, take_vector
from tiletwin.simulator.instructions.mbarriers import barrier_place
from tiletwin.simulator.instructions.updates import Combine, combiner
from tiletwin.simulator.machine.addressing import check_alignment, find_shared
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.mbarrier import find_barrier
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess

_ADVICE = "Wait on the mbarrier that it signals before using the bytes."


@instruction("st.async", "red.async")
def remote_store(d: Decoder) -> Action:
    d.needs_capability(90)
    d.require("mbarrier::complete_tx::bytes")
    d.ignore("weak", "relaxed", "cluster", "shared::cluster")
    operation = d.require(*OPERATIONS[:-2]) if d.name == "red.async" else None
    count, type = take_vector(d), d.take_type()
    try:
        combine = combiner(operation, type, in_global=False) if operation else None
    except KeyError:
        raise d.error(f"cannot {operation} values of type .{type}.") from None
    target_operand, values, barrier_operand = d.operands(3)
    target, barrier = d.pointer(target_operand, "shared"), d.pointer(barrier_operand, "shared")
    sources = d.source_list(d.items(values, count), type)
    site = d.site(
        d.name,
        asynchronous=True,
        atomic_scope=CLUSTER * bool(operation),
        updates=bool(operation),
        advice=_ADVICE,
    )

    def run(warp: Warp, lanes: Lanes) -> None:
        issued = warp.clocks.release(lanes)
        begin = partial(warp.async_access, site, 0, issued)
        addresses, barriers = (
            warp.agree(x.addresses(warp, lanes)) % 2**32 for x in (target, barrier)
        )
        data = warp.agree(bytes_of(warp, sources, lanes, type), 2)
        for pieces in _landing_together(addresses, barriers):
            first = int(addresses[pieces][0])
            cta, offset = find_shared(warp, first)
            barrier_cta, barrier_offset = barrier_place(warp, int(barriers[pieces][0]))
            if barrier_cta is not cta:
                raise Trap("mbarrier", f"this store lands in {cta}, but signals {barrier_cta}.")
            offsets = addresses[pieces] - (first - offset)
            land = partial(_land, begin, cta, offsets, barrier_offset, data[pieces], combine, type)
            warp.machine.issue(warp, site, cta.shared.stage_name(offset), land)

    return run


def _landing_together(addresses: Array, barriers: Array) -> list[slice]:
    """Each lane's store lands by itself, unless all go to places of their own in one CTA."""
    apart = len(np.unique(addresses)) == len(addresses)
    if apart and np.ptp(addresses >> RANK_SHIFT) == 0 == np.ptp(barriers):
        return [slice(None)]
    return [slice(lane, lane + 1) for lane in range(len(addresses))]


def _land(
    begin: Callable[[], WarpAccess],
    cta: Cta,
    offsets: Array,
    barrier_offset: int,
    data: Array,
    combine: Combine | None,
    type: str,
) -> None:
    access, size = begin(), data.shape[-1]
    assert access.clock is not None
    barrier = find_barrier(cta, barrier_offset, access)
    access.agents = barrier.agent
    check_alignment(offsets, size, access)
    if combine is not None:
        old = cta.shared.read(offsets, size, access)
        data = combine(old.view(storage(type)), data.view(storage(type))).view(np.uint8)
    cta.shared.write(offsets, data, access)
    barrier.deliver(access, access.clock, data.size)
