"""`tcgen05.alloc`, `dealloc` and `relinquish_alloc_permit`. A whole warp runs each of them."""

from collections import Counter

import numpy as np

from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import NOTHING
from tiletwin.simulator.core.findings import SourceLine, Trap
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes, lanes_of
from tiletwin.simulator.core.tensor_accesses import (
    TensorAccess,
    warp_agent,
)
from tiletwin.simulator.core.waits import Obstacle, Signal, Wait, Waits
from tiletwin.simulator.instructions.blackwell.tensor_memory import (
    AllocatedColumns,
    TensorMemory,
    ctas_of_group,
    take_cta_group,
)
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.loads import require_whole_warp
from tiletwin.simulator.machine.addressing import check_alignment, find_shared
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.warp import Action, Warp

SIZES = (32, 64, 128, 256, 512)


def take_sync_aligned(d: Decoder) -> None:
    d.needs_capability(100, 110)
    d.require("sync")
    d.require("aligned")
    d.whole_warp()


@instruction("tcgen05.alloc")
def allocate(d: Decoder) -> Action:
    group = take_cta_group(d)
    take_sync_aligned(d)
    space = d.take_space()
    d.require("b32")
    result, size = d.operands(2)
    pointer, count = d.pointer(result, space), d.source(size, "b32")
    site = d.site("tcgen05.alloc", collective=True)

    def run(warp: Warp, lanes: Lanes) -> Waits:
        require_whole_warp(warp, lanes, d.name)
        memory, columns = warp.cta.state(TensorMemory), warp.scalar(count, lanes)
        _check_request(memory, columns)
        _check_peer_started(warp, group, d.where)
        while (first := memory.first_fit(columns)) is None:
            yield Wait(memory.freed, "tensor memory", lambda: _no_room(memory, columns))
        memory.allocate(first, AllocatedColumns(columns, d.where))
        yield from _meet_peer(warp, group, d.name)
        _publish(warp, site, pointer.scalar(warp, lanes) % 2**32, first)

    return run


@instruction("tcgen05.dealloc")
def free(d: Decoder) -> Action:
    group = take_cta_group(d)
    take_sync_aligned(d)
    d.require("b32")
    address, count = d.source_list(d.operands(2), "b32")
    site = d.site("tcgen05.dealloc")

    def run(warp: Warp, lanes: Lanes) -> Waits:
        require_whole_warp(warp, lanes, d.name)
        memory = warp.cta.state(TensorMemory)
        first, columns = warp.scalar(address, lanes), warp.scalar(count, lanes)
        if first not in memory.blocks or memory.blocks[first].columns != columns:
            held = [f"{block.columns} at {at:#x}" for at, block in memory.blocks.items()]
            raise Trap(
                "tensor-memory",
                f"{warp} frees {columns} columns at {first:#x}, but its CTA holds "
                f"{', '.join(held) or 'none'}.",
                "Free each allocation once, with the address and the size that it had.",
            )
        yield from _meet_peer(warp, group, d.name)
        agent = warp_agent(warp.cta.cluster, warp.id, d.name)
        tick = warp.machine.history.tick(site, warp.id)
        memory.free(first, TensorAccess(site, warp, agent, tick, warp.clocks.known(), NOTHING))
        warp.clocks.observe(lanes, agent, tick)
        warp.machine.changes += 1

    return run


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(d: Decoder) -> Action:
    group = take_cta_group(d)
    take_sync_aligned(d)
    d.operands(0)

    def run(warp: Warp, lanes: Lanes) -> Waits:
        require_whole_warp(warp, lanes, d.name)
        yield from _meet_peer(warp, group, d.name)
        warp.cta.state(TensorMemory).may_allocate = False

    return run


def _check_request(memory: TensorMemory, columns: int) -> None:
    if columns not in SIZES:
        problem, fix = f"a size is a power of two from 32 to {COLUMNS}", "Round the size up."
    elif not memory.may_allocate:
        problem, fix = "it has given up its permit", "Relinquish the permit after the last request."
    elif columns > memory.smallest_request:
        problem = f"it asked for {memory.smallest_request} before, and requests may not grow"
        fix = "Make the largest request first."
    else:
        memory.smallest_request = columns
        return
    raise Trap("tensor-memory", f"{memory.cta} asks for {columns} columns, but {problem}.", fix)


def _no_room(memory: TensorMemory, columns: int) -> Obstacle:
    taken = sum(block.columns for block in memory.blocks.values())
    return Obstacle(
        f"{columns} free columns of tensor memory",
        f"Its CTA already holds {taken} of the {COLUMNS}.",
        "Free some first, or ask for fewer.",
        [
            (f"{block.columns} columns, allocated at", block.where)
            for block in memory.blocks.values()
        ],
    )


def _publish(warp: Warp, site: Site, address: int, first_column: int) -> None:
    """Store the address in shared memory, where the whole warp can read it straight away."""
    cta, offset = find_shared(warp, address)
    access = warp.access(site, lanes_of(1))
    check_alignment(np.array([offset]), 4, access)
    cta.shared.write(
        np.array([offset]), np.array([[first_column]], np.uint32).view(np.uint8), access
    )
    warp.clocks.synchronize(ALL_LANES, warp.clocks.release(ALL_LANES))
    warp.machine.changes += 1


class _Meetings:
    """How often a CTA has reached each of the instructions that a pair runs together."""

    def __init__(self, cta: Cta) -> None:
        self.counts: Counter[str] = Counter()
        self.reached = Signal()


def _meet_peer(warp: Warp, group: int, name: str) -> Waits:
    """The first of a pair's warps may block until the other comes, so here it always does.

    It also may not, so the meeting orders nothing.
    """
    peer = _peer(warp, group)
    if peer is None:
        return
    ours, theirs = warp.cta.state(_Meetings), peer.state(_Meetings)
    ours.counts[name] += 1
    ours.reached.notify()
    warp.machine.changes += 1
    obstacle = Obstacle(
        f"a warp of {peer} to run {name} too",
        fix="With cta_group::2, run it in both CTAs, on the same side of every barrier.",
        suppliers=peer.warps,
    )
    while theirs.counts[name] < ours.counts[name]:
        yield Wait(theirs.reached, f"{name} in {peer}", lambda: obstacle)


def _check_peer_started(warp: Warp, group: int, where: SourceLine) -> None:
    peer = _peer(warp, group)
    if peer is None:
        return
    first, threads = peer.warps[0].id.first_agent, len(peer.warps) * WARP_THREADS
    if not warp.clocks.known().knows_any(first, threads, 1):
        warp.machine.findings.add(
            "lifetime",
            "note",  # Triton has no such barrier
            where,
            f"{warp} allocates together with {peer}, which may not have started yet.",
            fix="Put a cluster barrier before tcgen05.alloc.",
        )


def _peer(warp: Warp, group: int) -> Cta | None:
    return next((cta for cta in ctas_of_group(warp, group) if cta is not warp.cta), None)
