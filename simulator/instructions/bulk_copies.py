"""TMA: bulk copies, with a tensor map or without. One thread issues each.

A copy into shared memory reports to an mbarrier. A copy out of it joins its thread's bulk group,
and completes in two steps: first its source is free, and later its destination is written.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from tiletwin.hw.program.tensor_map import TENSOR_MAP_BYTES
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.checks.tensor_maps import MAP_READ
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import GPU, NOTHING, Clock
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.instructions.atomics import OPERATIONS
from tiletwin.simulator.instructions.boxes import (
    Box,
    Span,
    agreed_map_address,
    span_offsets,
)
from tiletwin.simulator.instructions.bulk_reductions import reduce_into, reduced_type
from tiletwin.simulator.instructions.cp_async import pending_limit
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.mbarriers import barrier_place
from tiletwin.simulator.machine.addressing import (
    announce_array,
    find_allocation,
    find_memory,
    find_shared,
)
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.mbarrier import find_barrier
from tiletwin.simulator.machine.memory import Memory, copy_bytes
from tiletwin.simulator.machine.scheduler import AsyncOperation
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Address, Operand

_LOAD_ADVICE = (
    "Wait on the copy's mbarrier before using its tile, and let every reader release the stage "
    "before it is refilled."
)
_SOURCE_ADVICE = (
    "Before the source is reused, the issuing thread must commit the store and retire it with "
    "cp.async.bulk.wait_group.read, and the other threads must follow that through a barrier. "
    "wait_group N leaves the newest N groups pending."
)
_TARGET_ADVICE = (
    "Wait with cp.async.bulk.wait_group, without .read: that form frees the source, but leaves "
    "the global write unfinished."
)
_FarEnd: TypeAlias = Callable[[Warp, Lanes], Box | Span]


def _tensor_end(d: Decoder, operand: Operand, site: Site, *, stores: bool) -> _FarEnd:
    rank = int(d.require(*(f"{rank}d" for rank in range(1, 6)))[0])
    by_rows = d.take("tile::scatter4" if stores else "tile::gather4") is not None
    if by_rows:
        d.needs_capability(100, 110 if stores else 999)
    else:
        d.take("tile")
    count = 5 if by_rows else rank
    if not isinstance(operand, Address) or len(operand.coordinates) != count:
        raise d.error(f"needs a tensor map and {count} coordinates, as [map, {{x, y}}].")
    pointer, coordinates = d.pointer(operand, "generic"), d.source_list(operand.coordinates, "s32")

    def box_at(warp: Warp, lane: Lanes, slots: list[int]) -> Box:
        starts = [lane.pick(warp.registers[x]).view(np.int32).astype(int) for x in slots]
        corner = [start.item(0) for start in starts]
        if stores and min(corner) < 0:
            raise Trap("tma", f"this store starts at {corner}, but only a load may start below 0.")
        box = Box.at(warp, agreed_map_address(warp, pointer.of_lane(warp, lane)), corner, site)
        box.check_direction(stores=stores)
        box.spread(warp, starts)
        return box

    def locate(warp: Warp, lane: Lanes) -> Box:
        if not by_rows:
            return box_at(warp, lane, coordinates)
        return Box.of_rows([box_at(warp, lane, [coordinates[0], row]) for row in coordinates[1:]])

    return locate


def _span_end(
    d: Decoder, operand: Operand, size_operand: Operand, space: str, site: Site
) -> _FarEnd:
    pointer, size = d.pointer(operand, space), d.source(size_operand, "u32")

    def locate(warp: Warp, lane: Lanes) -> Span:
        addresses = pointer.of_lane(warp, lane)
        address = addresses.item(0)
        memory, start = find_memory(warp, space, address)
        assert isinstance(memory, Memory)
        offsets = span_offsets(address - start, warp.scalar(size, lane), site)
        return Span(memory, offsets + (addresses - address))

    return locate


def _map_site(d: Decoder) -> Site:
    advice = (
        "Before a tensor map is rewritten, wait for the copies that use it: on their mbarrier, or "
        "with cp.async.bulk.commit_group and wait_group.read."
    )
    return d.site(MAP_READ, asynchronous=True, advice=advice)


def _read_map(
    warp: Warp, lane: Lanes, end: Box | Span, site: Site, issued: Clock
) -> WarpAccess | None:
    """Tell the checks that a copy reads a map that the kernel could rewrite, until it completes."""
    memory = find_allocation(warp, end.map_address) if isinstance(end, Box) else None
    if memory is None or isinstance(end, Span) or not memory.is_writeable:
        return None
    access = warp.async_access(site, _groups_of(warp, lane).map_reader, issued)
    offsets = end.map_address - memory.address + np.arange(0, TENSOR_MAP_BYTES, CHUNK_BYTES)
    warp.machine.checks.read(memory, offsets, CHUNK_BYTES, access)
    return access


def _near_offsets(warp: Warp, end: Box | Span, start: int, ctas: list[Cta], site: Site) -> Array:
    """Where the pieces of a copy lie in shared memory."""
    if isinstance(end, Span):
        return span_offsets(start, end.size, site)
    tile, offsets = end.place(warp, start, site)
    for cta in ctas:
        cta.shared.add_tile(tile)
    return offsets


@instruction("cp.async.bulk", "cp.async.bulk.tensor", batched=True)
@instruction("cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor", batched=True)
def bulk_copy(d: Decoder) -> Action:
    d.needs_capability(90)
    target_space, source_space = d.take_space(), d.take_space()
    if target_space == "shared" and source_space in ("global", "shared") and "reduce" not in d.name:
        return _load(d, source_space)
    if (target_space, source_space) == ("global", "shared"):
        return _store(d)
    raise d.error(f"goes from {source_space} to {target_space}, which is not modelled.")


def _load(d: Decoder, source_space: str) -> Action:
    is_tensor = d.name.endswith("tensor")
    d.require("mbarrier::complete_tx::bytes")
    multicasts, has_policy = (
        d.take(m) is not None for m in ("multicast::cluster", "L2::cache_hint")
    )
    to_pair = d.take("cta_group::1", "cta_group::2") == "cta_group::2"
    operands = list(d.operands(3 + (not is_tensor) + multicasts + has_policy))
    name = "TMA load" if is_tensor else "bulk copy"
    site = d.site(
        name, asynchronous=True, async_proxy=True, follows_values=True, advice=_LOAD_ADVICE
    )
    map_site = _map_site(d)
    target, source = d.pointer(operands.pop(0), "shared"), operands.pop(0)
    if is_tensor:
        far_end = _tensor_end(d, source, site, stores=False)
    else:
        far_end = _span_end(d, source, operands.pop(0), source_space, site)
    barrier = d.pointer(operands.pop(0), "shared")
    mask = d.source(operands.pop(0), "b16") if multicasts else None

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            address = target.scalar(warp, lane)
            home, start = find_shared(warp, address)
            barrier_home, barrier_offset = barrier_place(warp, barrier.scalar(warp, lane))
            ctas = [home] if mask is None else ctas_in_mask(warp, warp.scalar(mask, lane))
            if mask is None and barrier_home.rank | to_pair != home.rank | to_pair:
                raise Trap("tma", f"this copy lands in {home}, but signals {barrier_home}.")
            end = far_end(warp, lane)
            offsets = _near_offsets(warp, end, start, ctas, site)
            if not len(offsets):
                continue
            if address != start:
                announce_array(
                    offsets, address - start, CHUNK_BYTES, warp.async_access(site, 0, NOTHING)
                )
            issued = warp.clocks.release(lane)
            map_read = _read_map(warp, lane, end, map_site, issued)
            for cta in ctas:
                # With cta_group::2, both CTAs of a pair may report to the barrier of one.
                rank = cta.rank & ~1 | barrier_home.rank & 1 if to_pair else cta.rank
                signalled = warp.cta.cluster.ctas[rank]
                landing = _Landing(
                    warp, site, issued, end, cta, offsets, signalled, barrier_offset, map_read
                )
                warp.machine.issue(warp, site, _subject(cta, start), landing.complete)

    return run


def ctas_in_mask(warp: Warp, mask: int) -> list[Cta]:
    ctas = warp.cta.cluster.ctas
    if not 0 < mask < 1 << len(ctas):
        raise Trap(
            "out-of-bounds",
            f"the multicast mask is {mask:#b}, but the cluster has {len(ctas)} CTAs to name.",
        )
    return [cta for cta in ctas if mask >> cta.rank & 1]


def _subject(cta: Cta, start: int) -> str:
    return cta.shared.stage_name(start) + cta.shared.owner


@dataclass(slots=True)
class _Landing:
    """A copy's arrival in one CTA. Those of a multicast complete one by one, in any order."""

    warp: Warp
    site: Site
    issued: Clock
    source: Box | Span
    cta: Cta
    offsets: Array
    barrier_cta: Cta
    barrier_offset: int
    map_read: WarpAccess | None

    def complete(self) -> None:
        access = self.warp.async_access(self.site, 0, self.issued)
        barrier = find_barrier(self.barrier_cta, self.barrier_offset, access)
        access.agents = barrier.agent
        copy_bytes(self.source.load, partial(self.cta.shared.write, self.offsets), access)
        if read := self.map_read:
            barrier.phase.clock = barrier.phase.clock.after(read.agents, read.tick)
        barrier.deliver(access, self.issued, self.source.size)


@dataclass(frozen=True)
class _Store:
    reading: AsyncOperation
    writing: AsyncOperation


class _BulkGroups:
    """One thread's stores. One agent reads their maps, one their sources, and one writes."""

    def __init__(self, warp: Warp, lane: Lanes) -> None:
        key = warp.id, lane.first
        self.map_reader = warp.cta.cluster.agent(("tensor map", key))
        self.reader = warp.cta.cluster.agent(("bulk source", key))
        self.writer = warp.cta.cluster.agent(("bulk target", key))
        self.uncommitted: list[_Store] = []
        self.groups: deque[tuple[int, list[_Store]]] = deque()  # with the tick of the commit


class _BulkThreads:
    def __init__(self, warp: Warp) -> None:
        self.by_lane: dict[int, _BulkGroups] = {}


def _groups_of(warp: Warp, lane: Lanes) -> _BulkGroups:
    threads = warp.state(_BulkThreads).by_lane
    if lane.first not in threads:
        threads[lane.first] = _BulkGroups(warp, lane)
    return threads[lane.first]


def _store(d: Decoder) -> Action:
    is_tensor = d.name.endswith("tensor")
    d.require("bulk_group")
    has_policy = d.take("L2::cache_hint") is not None
    operation = d.require(*OPERATIONS[:-2]) if "reduce" in d.name else None
    d.take("noftz")
    span_type = d.take_type() if operation and not is_tensor else ""
    target, source_operand, *rest = d.operands(2 + (not is_tensor) + has_policy)
    name = "TMA store" if is_tensor else "bulk store"
    traits = {"asynchronous": True, "async_proxy": True}
    reads = d.site(name, advice=_SOURCE_ADVICE, follows_values=True, **traits)
    writes = d.site(
        name,
        advice=_TARGET_ADVICE,
        atomic_scope=GPU if operation else 0,
        updates=bool(operation),
        reduces=bool(operation),
        **traits,
    )
    source, map_site = d.pointer(source_operand, "shared"), _map_site(d)
    if is_tensor:
        far_end = _tensor_end(d, target, reads, stores=True)
    else:
        far_end = _span_end(d, target, rest[0], "global", reads)

    def issue(warp: Warp, lane: Lanes) -> None:
        groups, end, issued = _groups_of(warp, lane), far_end(warp, lane), warp.clocks.release(lane)
        address = source.scalar(warp, lane)
        cta, start = find_shared(warp, address)
        offsets = _near_offsets(warp, end, start, [cta], reads)
        if not len(offsets):
            return
        _read_map(warp, lane, end, map_site, issued)
        reading = warp.async_access(reads, groups.reader, issued)
        announce_array(offsets, address - start, CHUNK_BYTES, reading)
        writing = warp.async_access(writes, groups.writer, issued)
        taken: list[Array] = []

        def read() -> None:
            taken.append(cta.shared.read(offsets, CHUNK_BYTES, reading))
            if origin := reading.undefined:
                taken.append(cta.shared.read(offsets, CHUNK_BYTES, reading.for_masks(origin)))

        def write() -> None:
            data = taken.pop(0)
            if operation:
                type = reduced_type(end, operation) if isinstance(end, Box) else span_type
                reduce_into(operation, type, end, data, writing)
            else:
                end.write(data, writing)
            if origin := reading.undefined:
                end.write(taken.pop(), writing.for_masks(origin))

        first = warp.machine.issue(warp, reads, _subject(cta, start), read)
        second = warp.machine.issue(warp, writes, None, write, after=first)
        groups.uncommitted.append(_Store(first, second))

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            issue(warp, lane)

    return run


def _groups_in(warp: Warp, lanes: Lanes) -> list[tuple[Lanes, _BulkGroups]]:
    """Threads that have never stored have only empty groups, which are always complete."""
    threads = warp.state(_BulkThreads).by_lane
    return [(lanes_of(1 << i), groups) for i, groups in threads.items() if lanes.bits >> i & 1]


@instruction("cp.async.bulk.commit_group")
def commit(d: Decoder) -> Action:
    d.operands(0)

    def run(warp: Warp, lanes: Lanes) -> None:
        for _, groups in _groups_in(warp, lanes):
            groups.groups.append((warp.machine.history.now(), groups.uncommitted))
            groups.uncommitted = []

    return run


@instruction("cp.async.bulk.wait_group")
def wait(d: Decoder) -> Action:
    only_reads, keep = d.take("read") is not None, pending_limit(d)

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane, thread in _groups_in(warp, lanes):
            due = list(thread.groups)[: max(len(thread.groups) - keep, 0)]
            for _, stores in due:
                for store in stores:
                    warp.machine.complete(store.reading if only_reads else store.writing)
            if due:
                warp.clocks.observe(lane, thread.map_reader, due[-1][0])
                warp.clocks.observe(lane, thread.reader, due[-1][0])
                if not only_reads:
                    warp.clocks.observe(lane, thread.writer, due[-1][0])
            # The newest of them stays, so that a later, full wait can still retire it.
            while len(thread.groups) > keep + 1 and _is_written(thread.groups[0][1]):
                thread.groups.popleft()

    return run


def _is_written(stores: list[_Store]) -> bool:
    return all(store.writing.effect is None for store in stores)
