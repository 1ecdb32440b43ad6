"""All of a device's global memory, and one launch's view of it."""

import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator.core.findings import Findings, SourceLine, Trap
from tiletwin.simulator.core.footprints import Footprint, Spans, TouchedSpans
from tiletwin.simulator.core.kernel import GlobalVariable
from tiletwin.simulator.machine.blocks import Block, Kind, Uninitialized
from tiletwin.simulator.machine.global_memory import RAW, Allocation, overlapping_groups
from tiletwin.simulator.machine.regions import (
    DEVICE_REGIONS,
    HOST_ADDRESSES,
    MAX_ALLOCATION_BYTES,
    PARAMETER_REGION,
    REGION_BITS,
    allocation_address,
    home_region,
    next_region,
)


class AddressSpace:
    """The blocks by region. A freed one stays, without its bytes, so that findings can name it."""

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self.variables: dict[int, GlobalVariable] = {}  # each becomes a block on its first use
        self.heap_bytes, self.heap_used = 8 << 20, 0
        self.live: dict[Block, None] = {}
        self._freed: weakref.WeakValueDictionary[Block, Array] = weakref.WeakValueDictionary()

    def free_region(self, regions: range = DEVICE_REGIONS) -> int | None:
        """The next region that holds nothing, unless all are taken."""
        for _ in regions:
            region = next_region(regions)
            block = self.blocks.get(region)
            if region not in self.variables and (block is None or block.is_freed):
                return region
        return None

    def add(
        self,
        name: str,
        kind: Kind,
        arrays: Sequence[Array],
        where: SourceLine | None = None,
        region: int | None = None,
    ) -> Block:
        region = region or self.free_region()
        if region is None:
            raise InvalidValueError(
                f"the device has {len(DEVICE_REGIONS)} allocations, which is the limit. Free some."
            )
        return self._enter(Block(name, kind, allocation_address(region), list(arrays), where))

    def adopt(self, arrays: dict[str, Array]) -> Block:
        """The block of some overlapping arrays, which is new if the device has not met them."""
        for array in arrays.values():
            if block := self.holder(array):
                if block.is_freed or block.kind != "array":
                    return block
                block.add(arrays.values())
                return self._enter(block)
        return self.add(next(iter(arrays)), "array", list(arrays.values()))

    def holder(self, array: Array) -> Block | None:
        """The block that has some of an array's bytes, or had them until it was freed."""
        low, high = byte_bounds(array)
        for block in *self.live, *self._freed:
            if low < block.origin + block.size and block.origin < high:
                ours = block.arrays or [self._freed[block]]
                if any(np.may_share_memory(array, other) for other in ours):
                    return block
        return None

    def find(self, address: int) -> Block | None:
        """The block that an address is in or near."""
        region = home_region(address)
        if region not in self.blocks and (variable := self.variables.get(region)):
            self.place(variable, np.zeros(variable.size, np.uint8))
        return self.blocks.get(region)

    def place(self, variable: GlobalVariable, data: Array) -> Block:
        self.variables[variable.region] = variable
        data[: len(variable.initial)] = variable.initial
        kind: Kind = "constant" if variable.is_constant else "variable"
        return self.add(variable.name, kind, [data.view(RAW)], region=variable.region)

    def reset_variables(self) -> None:
        """Let each variable start again from its initialiser."""
        for block in [x for x in self.live if x.kind in ("variable", "constant")]:
            initial = self.variables[home_region(block.address)].initial
            block.data[: len(initial)], block.data[len(initial) :] = initial, 0

    def free(self, block: Block, where: SourceLine | None) -> None:
        owner = block.arrays[0].base
        if block.kind != "array" and isinstance(owner, np.ndarray):
            self._freed[block] = owner  # for as long as the caller keeps a view of it
        del self.live[block]
        block.is_freed, block.freed_at, block.written = True, where, None
        block.arrays, block.data = [], np.empty(0, np.uint8)

    def _enter(self, block: Block) -> Block:
        if block.size > MAX_ALLOCATION_BYTES:
            raise InvalidValueError(
                f"{block.name} spans {block.size} bytes, and the limit is {MAX_ALLOCATION_BYTES}."
            )
        self.blocks[home_region(block.address)] = block
        self.live[block] = None
        return block


class LaunchMemory(dict[int, Allocation]):
    """A launch's allocations by region. Each is opened on first use, as a device may own thousands.

    on_end: is given what the launch touched, which is recorded only if there is someone to ask.
    in_use: what the previous kernel writes, if that is known. A dependent launch must wait for it.
    """

    def __init__(
        self,
        space: AddressSpace | None = None,
        on_end: Callable[[Mapping[Block, Sequence[TouchedSpans]], Findings], None] | None = None,
        in_use: Mapping[Block, Spans] | None = None,
    ) -> None:
        self.space = space or AddressSpace()
        self._on_end, self._in_use = on_end, in_use
        self._arguments: dict[Block, dict[str, Array]] = {}
        self._markers: list[tuple[Block, Uninitialized]] = []
        self._opened: dict[Block, Allocation] = {}

    def place(self, arrays: dict[str, Array], markers: Sequence[Uninitialized]) -> dict[str, int]:
        """Return the address of each of the launch's own arrays."""
        blocks: dict[str, Block] = {}
        for group in overlapping_groups(arrays):
            block = self.space.adopt(group)
            self._arguments.setdefault(block, {}).update(group)
            blocks |= dict.fromkeys(group, block)
        for marker in markers:
            self._mark(marker)
        return {name: block.address_of(arrays[name]) for name, block in blocks.items()}

    def provide(self, region: int, name: str, data: Array) -> None:
        """Add memory that the driver gives a launch, such as its parameters."""
        self[region] = Allocation(allocation_address(region), {name: data})
        self[region].footprint = Footprint(0, data.nbytes) if self._on_end else None

    def parameters_read(self) -> list[Spans]:
        """The offsets in the parameters that the launch has read."""
        footprint = self[PARAMETER_REGION].footprint
        return [touch.spans for touch in footprint.touches()] if footprint else []

    def get(self, region: int) -> Allocation | None:  # type: ignore[override]
        return super().get(region) or self._open(region)

    def free(self, block: Block, where: SourceLine) -> None:
        """Free memory while the launch runs."""
        self.space.free(block, where)
        if allocation := self._opened.get(block):
            for region in [region for region, each in self.items() if each is allocation]:
                del self[region]

    def missing(self, address: int, who: object) -> Trap:
        """Say why an address reaches nothing."""
        block, used = self.space.find(address), f"{who} uses the address {address % 2**64:#x}"
        if block is not None:
            freed = f"was freed at {block.freed_at}" if block.freed_at else "has been freed"
            return Trap(
                "use-after-free",
                f"{who} uses byte {address - block.address} of {block.name}, which {freed}.",
                "Free it only after the last kernel that uses it.",
            )
        if address in HOST_ADDRESSES:
            return Trap(
                "host-pointer",
                f"{used}, which is in the host's memory.",
                "Copy the data to memory on the device, and pass that pointer.",
            )
        what = "in none of the kernel's arrays"
        fix = "Check the pointer and its state space. A kernel reaches only the device's memory."
        if address == 0:
            what = "a null pointer"
        elif 0 < address < 1 << 32:
            what = "an offset from a null pointer, or a shared address that is not generic"
        elif home_region(address) in DEVICE_REGIONS:
            fix += " To keep a pointer from one launch to the next, use one simulator.Device."
        return Trap("out-of-bounds", f"{used}, which is {what}.", fix)

    def end(self, findings: Findings) -> None:
        """Hand what the launch has written on to those who follow it."""
        for block, marker in self._markers:
            marker.written[...] = True if block.written is None else block.flags_of(marker.array)
        if self._on_end is not None:
            prints = {block: allocation.footprint for block, allocation in self._opened.items()}
            touched = {block: each.touches() for block, each in prints.items() if each}
            self._on_end({block: each for block, each in touched.items() if each}, findings)

    def _mark(self, marker: Uninitialized) -> None:
        array = marker.array
        block = self.space.holder(array)
        if block is None or block.is_freed:
            return
        if not block.holds(array):
            block.add([array])
        if array.flags.c_contiguous and array.nbytes == block.size:
            block.written = marker.written.reshape(-1)  # shared, since it may be huge
        else:
            block.flags_of(array)[...] = marker.written
            self._markers.append((block, marker))

    def _open(self, region: int) -> Allocation | None:
        block = self.space.find(region << REGION_BITS)
        if block is None or block.is_freed:
            return None
        if block not in self._opened:
            block.notice_writes()
            arrays = block.named(self._arguments.get(block, {}))
            if block.kind == "constant":
                arrays = {name: np.broadcast_to(x, x.shape) for name, x in arrays.items()}
            allocation = self._opened[block] = Allocation(block.address, arrays, block.written)
            allocation.footprint = Footprint(block.address, block.size) if self._on_end else None
            allocation.is_argument = block in (
                self._arguments if self._in_use is None else self._in_use
            )
            allocation.being_written = (self._in_use or {}).get(block)
        self[region] = self._opened[block]
        return self[region]
