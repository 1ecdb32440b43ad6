"""st.async and red.async: write a peer's shared memory, and credit the bytes to its mbarrier."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu import storage
from tiletwin.simulator.core.clocks import CLUSTER
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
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
        for lane in lanes.each():
            cta, offset = find_shared(warp, target.scalar(warp, lane) % 2**32)
            barrier_cta, barrier_offset = barrier_place(warp, barrier.scalar(warp, lane))
            if barrier_cta is not cta:
                raise Trap("mbarrier", f"this store lands in {cta}, but signals {barrier_cta}.")
            begin = partial(warp.async_access, site, 0, issued)
            data = bytes_of(warp, sources, lane, type)
            land = partial(_land, begin, cta, offset, barrier_offset, data, combine, type)
            warp.machine.issue(warp, site, cta.shared.stage_name(offset), land)

    return run


def _land(
    begin: Callable[[], WarpAccess],
    cta: Cta,
    offset: int,
    barrier_offset: int,
    data: Array,
    combine: Combine | None,
    type: str,
) -> None:
    access, offsets, size = begin(), np.array([offset]), data.size
    assert access.clock is not None
    barrier = find_barrier(cta, barrier_offset, access)
    access.agents = barrier.agent
    check_alignment(offsets, size, access)
    if combine is not None:
        old = cta.shared.read(offsets, size, access)
        data = combine(old.view(storage(type))[0], data.view(storage(type))[0]).view(np.uint8)[None]
    cta.shared.write(offsets, data, access)
    barrier.deliver(access, access.clock, size)
