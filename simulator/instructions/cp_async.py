"""cp.async: each thread copies a few bytes from global to shared memory, in the background."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES
from tiletwin.simulator.core.clocks import ORDERED, RELAXED
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.instructions.mbarriers import barriers_of
from tiletwin.simulator.machine.addressing import (
    check_alignment,
    find_allocation,
    find_shared,
    split,
)
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.mbarrier import MBarrier
from tiletwin.simulator.machine.memory import copy_bytes
from tiletwin.simulator.machine.regions import REGION_BITS
from tiletwin.simulator.machine.scheduler import AsyncOperation
from tiletwin.simulator.machine.warp import Action, Warp, WarpAccess
from tiletwin.simulator.ptx.syntax import Not, Register

_ADVICE = (
    "Wait for the copy with cp.async.wait_group, then pass a barrier, since a wait covers only its "
    "own thread's copies. wait_group N leaves the newest N groups pending."
)


@dataclass
class _Group:
    lanes: int  # the bits of those that committed it and have not yet waited for it
    tick: int


@dataclass
class _Copies:
    """One warp's cp.async work. Each lane has its own agent, and its own count of groups."""

    warp: Warp
    groups: deque[_Group] = field(default_factory=deque)
    pending: deque[tuple[int, AsyncOperation]] = field(default_factory=deque)  # with their ticks

    def __post_init__(self) -> None:
        first = self.warp.cta.cluster.agent(("cp.async", self.warp.id), WARP_THREADS)
        self.agents = first + np.arange(WARP_THREADS)

    def complete_until(self, tick: int) -> None:
        while self.pending and self.pending[0][0] <= tick:
            self.warp.machine.complete(self.pending.popleft()[1])

    def commit(self, lanes: Lanes) -> None:
        self.groups.append(_Group(lanes.bits, self.warp.machine.history.now()))

    def wait(self, lanes: Lanes, keep: int) -> None:
        """Retire, in each of `lanes`, all but its newest `keep` groups."""
        seen = [lanes.bits] + [0] * keep  # seen[n]: the lanes that have n newer groups, or more
        retired = 0
        for group in reversed(self.groups):
            if due := group.lanes & seen[keep] & ~retired:
                self.complete_until(group.tick)
                mine = lanes_of(due)
                self.warp.clocks.observe_own(mine, self.agents.item(0), group.tick)
                retired |= due
            members, group.lanes = group.lanes, group.lanes & ~retired
            for newer in range(keep, 0, -1):
                seen[newer] |= seen[newer - 1] & members
        self.groups = deque(group for group in self.groups if group.lanes)


@instruction("cp.async", batched=True)
def copy(d: Decoder) -> Action:
    d.needs_capability(80)
    sizes = (4, 8, 16) if d.require("ca", "cg") == "ca" else (16,)
    d.require("shared", "shared::cta")
    d.require("global")
    has_policy = d.take("L2::cache_hint") is not None
    d.ignore("L2::")
    target_operand, source_operand, size_operand, *rest = d.operands(3 + has_policy, 4 + has_policy)
    target, source = d.pointer(target_operand, "shared"), d.pointer(source_operand, "global")
    size = d.integer(size_operand)
    if size not in sizes:
        raise d.error(f"copies {size} bytes, but can copy only {' or '.join(map(str, sizes))}.")
    # The fourth operand says how many of the bytes to read, or that none is. The rest become zero.
    limit = rest[0] if len(rest) > has_policy else size_operand
    is_flag = isinstance(limit, Not) or (isinstance(limit, Register) and limit.type == "pred")
    ignores, count = (d.predicate(limit), 0) if is_flag else (None, d.source(limit, "u32"))
    site = d.site("cp.async", asynchronous=True, follows_values=True, advice=_ADVICE)
    feeds_descriptors = size == CHUNK_BYTES and d.gpu.family_capability in (90, 100)

    def run(warp: Warp, lanes: Lanes) -> None:
        copies = warp.state(_Copies)
        wanted = lanes.pick(np.where(ignores(warp), 0, size) if ignores else warp.registers[count])
        wanted, targets = warp.agree(wanted), warp.agree(target.addresses(warp, lanes))
        sources = source.addresses(warp, lanes)
        access = warp.access(site, lanes)
        access.agents, access.past = lanes.pick(copies.agents), warp.clocks.snapshot()
        cta, offset = find_shared(warp, int(targets[0]))
        offsets = np.empty_like(targets)
        for _, pieces, found, _ in split("shared", targets, size, access):
            offsets[pieces] = found

        def land() -> None:
            copy_bytes(
                partial(_fetch, sources, wanted, size), partial(cta.shared.write, offsets), access
            )
            if feeds_descriptors:
                cta.shared.note_origins(offsets, np.where(wanted, sources, 0))

        subject = cta.shared.layout.locate(offset)[0]
        copies.pending.append((access.tick, warp.machine.issue(warp, site, subject, land)))

    return run


def _fetch(addresses: Array, wanted: Array, size: int, access: WarpAccess) -> Array:
    """Read the first `wanted` bytes of each piece. A piece that wants none may point anywhere."""
    whole = wanted == size
    if np.count_nonzero(whole) == len(whole):
        check_alignment(leading(addresses), size, access, "global")
        return _read_global(addresses, size, access)
    if np.count_nonzero(wanted > size):
        raise Trap(
            "out-of-bounds", f"this cp.async of {size} bytes is told to read {wanted.max()}."
        )
    check_alignment(np.where(wanted, leading(addresses), 0), size, access)
    data = np.zeros((*addresses.shape, size), np.uint8)
    if np.count_nonzero(whole):
        found = _read_global(addresses[..., whole], size, access.part(None, whole))
        data[..., whole, :] = found
    if np.count_nonzero(cut := wanted % size):
        access.warp.agree(np.where(cut, addresses % size, 0))
        piece, byte = np.nonzero(np.arange(size) < cut[:, None])
        found = _read_global(addresses[..., piece] + byte, 1, access.part(None, piece))
        data[..., piece, byte] = found[..., 0]
    return data


def _read_global(addresses: Array, size: int, access: WarpAccess) -> Array:
    first = addresses.item(0)
    allocation = find_allocation(access.warp, first)
    elsewhere = (leading(addresses) ^ first) >> REGION_BITS != 0
    if not np.count_nonzero(elsewhere):
        return allocation.read(addresses - allocation.address, size, access)
    data = np.empty((*addresses.shape, size), np.uint8)
    for pieces in (~elsewhere, elsewhere):
        data[..., pieces, :] = _read_global(addresses[..., pieces], size, access.part(None, pieces))
    return data


@instruction("cp.async.commit_group")
def commit(d: Decoder) -> Action:
    d.operands(0)
    return lambda warp, lanes: warp.state(_Copies).commit(lanes)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def wait(d: Decoder) -> Action:
    commits = d.name.endswith("all")
    keep = 0 if commits else pending_limit(d)

    def run(warp: Warp, lanes: Lanes) -> None:
        copies = warp.state(_Copies)
        if commits:
            copies.commit(lanes)
        copies.wait(lanes, keep)

    return run


def pending_limit(d: Decoder) -> int:
    """The N of a `wait_group N`."""
    keep = d.integer(d.operands(1)[0])
    if not 0 <= keep < 256:
        raise d.error(f"lets {keep} groups stay pending, but the number must be 0 to 255.")
    return keep


@instruction("cp.async.mbarrier.arrive")
def arrive_when_copied(d: Decoder) -> Action:
    """Without .noinc the barrier first expects one more arrival, so its count stays as it is."""
    counted = d.take("noinc") is not None
    d.require("b64")
    pointer = d.pointer(d.operands(1)[0], d.take_space())
    site = d.site("cp.async arrival", asynchronous=True)

    def run(warp: Warp, lanes: Lanes) -> None:
        copies = warp.state(_Copies)
        for barrier, users, access in barriers_of(warp, lanes, pointer, site):
            if not counted:
                barrier.pending += users.count
            # The arrival hands on the copies, and shows that this line ran, but releases nothing.
            clock = warp.clocks.release(users).sent(RELAXED, leaves_cta=False)
            access.clock = clock.after(copies.agents[users.index], access.tick, ORDERED)
            warp.machine.issue(warp, site, barrier, partial(_arrive, copies, barrier, access))

    return run


def _arrive(copies: _Copies, barrier: MBarrier, access: WarpAccess) -> None:
    assert access.clock is not None and access.lanes is not None
    copies.complete_until(access.tick)
    barrier.arrive(access, access.clock, access.lanes.count)
