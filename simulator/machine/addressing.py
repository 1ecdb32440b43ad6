"""From an address in a state space to the memory that it names.

A shared address is `rank << 24 | offset`, as on the hardware. Global, constant and parameter
addresses are generic addresses as they stand.
"""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import lanes_of
from tiletwin.simulator.core.shared_layout import LOCAL_TAG_SHIFT, RANK_SHIFT, SHARED_TAG_SHIFT
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.cta import Cta
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.memory import LocalMemory, Memory
from tiletwin.simulator.machine.regions import LOCAL_REGION, REGION_BITS, SHARED_REGION
from tiletwin.simulator.machine.shared_memory import SharedMemory
from tiletwin.simulator.machine.warp import Warp, WarpAccess

# What to add to an address in each space to make it generic.
WINDOWS = {
    "generic": 0,
    "global": 0,
    "const": 0,
    "param": 0,
    "shared": SHARED_REGION << REGION_BITS,
    "local": LOCAL_REGION << REGION_BITS,
}
_WHOLE = slice(None)


def find_memory(warp: Warp, space: str, address: int) -> tuple[Memory | LocalMemory, int]:
    """Return the memory at an address, and the address at which that memory starts."""
    if space == "local":
        return warp.local, 0
    if space == "shared":
        cta, offset = find_shared(warp, address)
        return cta.shared, address - offset
    region = address >> REGION_BITS
    if region in (SHARED_REGION, LOCAL_REGION) and space == "generic":
        inner = "shared" if region == SHARED_REGION else "local"
        memory, start = find_memory(warp, inner, address - WINDOWS[inner])
        return memory, start + WINDOWS[inner]
    allocation = find_allocation(warp, address)
    return allocation, allocation.address


def find_allocation(warp: Warp, address: int) -> Allocation:
    if allocation := warp.machine.allocations.get(address >> REGION_BITS):
        return allocation
    raise warp.machine.allocations.missing(address, warp)


def find_shared(warp: Warp, address: int) -> tuple[Cta, int]:
    """Split a shared address into the CTA that owns it and the offset there."""
    ctas = warp.cta.cluster.ctas
    rank, offset = divmod(address, 1 << RANK_SHIFT)
    if not 0 <= rank < len(ctas):
        raise Trap(
            "out-of-bounds",
            f"{warp} uses the shared address {address % 2**64:#x}, which would be in the CTA of "
            f"rank {rank}, but the cluster has {len(ctas)}.",
            "Check the index, and that a pointer went through cvta.to.shared.",
        )
    is_tagged = 0 < offset >> SHARED_TAG_SHIFT <= len(warp.machine.kernel.tagged_shared)
    return ctas[rank], offset % (1 << SHARED_TAG_SHIFT) if is_tagged else offset


def announce_array(offsets: Array, start: int, size: int, access: WarpAccess) -> None:
    """Say which array some shared offsets come from, if their site or the tag in `start` tells."""
    machine, tag = access.warp.machine, start % (1 << RANK_SHIFT) >> SHARED_TAG_SHIFT
    if array := machine.kernel.tagged_shared[tag - 1] if tag else access.site.array:
        machine.checks.index_shared(array, offsets, size, access)


def check_alignment(addresses: Array, size: int, access: WarpAccess, space: str = "") -> None:
    """Given the addresses' `space`, a finding names the array and not the bare address."""
    if extent_of(addresses).bits & size - 1:
        piece = int((addresses & size - 1 != 0).argmax())
        address = int(addresses[piece])
        memory, start = find_memory(access.warp, space, address) if space else (None, 0)
        place = memory.describe(address - start) if isinstance(memory, Memory) else hex(address)
        raise Trap(
            "misaligned",
            f"this {access.site.name} by {access.who(piece)} moves {size} bytes at {place}, an "
            f"address that is {address % size} past a multiple of {size}.",
            f"Align the buffer and the index to {size} bytes, or use narrower accesses.",
        )


def split(
    space: str, addresses: Array, size: int, access: WarpAccess
) -> list[tuple[Memory | LocalMemory, Array | slice, Array, WarpAccess]]:
    """Cut an access by lanes into (memory, which pieces, their offsets, their access).

    The leader's addresses decide. Only in global memory may a follower have offsets of its own.
    """
    warp, own = access.warp, leading(addresses)
    low, high, bits = extent_of(own)
    if bits & size - 1:
        check_alignment(own, size, access, space)
    is_shared = space == "shared" or low >> REGION_BITS == SHARED_REGION
    if not (low ^ high) >> (SHARED_TAG_SHIFT if is_shared else REGION_BITS):
        memory, start = find_memory(warp, space, own.item(0))
        return [(memory, _WHOLE, _offsets_in(memory, addresses, start, size, access), access)]
    assert access.lanes is not None
    places, parts = [find_memory(warp, space, address) for address in own.tolist()], []
    for memory, start in dict.fromkeys(places):
        pieces = np.array([place == (memory, start) for place in places])
        lanes = lanes_of(int((1 << access.lanes.index[pieces]).sum()))
        part = access.part(lanes, pieces)
        parts.append(
            (memory, pieces, _offsets_in(memory, addresses[..., pieces], start, size, part), part)
        )
    return [*parts]


def _offsets_in(
    memory: Memory | LocalMemory, addresses: Array, start: int, size: int, access: WarpAccess
) -> Array:
    offsets = addresses - start if start else addresses
    if offsets.ndim > 1 and not isinstance(memory, Allocation):
        offsets = access.warp.agree(offsets)
    if isinstance(memory, SharedMemory) and (start or access.site.array):
        announce_array(offsets, start, size, access)
    return offsets


def local_index(access: WarpAccess, offsets: Array, size: int) -> tuple[Array, Array]:
    """Index the warp's local memory, which ends where the running function's variables do."""
    warp = access.warp
    assert access.lanes is not None
    stack, arrays = warp.path.stack, warp.machine.kernel.tagged_local
    if arrays:
        tags = offsets + (1 << LOCAL_TAG_SHIFT - 1) >> LOCAL_TAG_SHIFT  # an index may be negative
        for tag in set(tags.tolist()).intersection(range(1, len(arrays) + 1)):
            pieces = tags == tag
            offsets = np.where(pieces, offsets - (tag << LOCAL_TAG_SHIFT), offsets)
            part = access if pieces.all() else access.part(None, pieces)
            warp.machine.checks.index_local(arrays[tag - 1], offsets[pieces], size, part)
    top = stack[-1].base + stack[-1].callee.frame_bytes if stack else 0
    return warp.local.index(
        access.lanes.index, offsets, size, top or warp.machine.kernel.entry.frame_bytes
    )
