"""`malloc` and `free` in a kernel, and so `new` and `delete`."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.control import BUILTINS
from tiletwin.simulator.machine.global_memory import RAW
from tiletwin.simulator.machine.warp import Warp


def _malloc(warp: Warp, lanes: Lanes, arguments: list[Array]) -> Array:
    space, where = warp.machine.allocations.space, warp.step_of(warp.path).where
    pointers = np.zeros((len(lanes.mask), 1), np.uint64)
    for lane in lanes.index.tolist():
        size = int.from_bytes(arguments[0][lane].tobytes(), "little")
        if 0 < size <= space.heap_bytes - space.heap_used:
            block = space.add(
                f"the memory allocated at {where}", "heap", [np.zeros(size, RAW)], where
            )
            block.blank(host_may_write=False)
            space.heap_used += size
            pointers[lane] = block.address
    return pointers.view(np.uint8)


def _free(warp: Warp, lanes: Lanes, arguments: list[Array]) -> None:
    memory = warp.machine.allocations
    for lane in lanes.index.tolist():
        if not (address := int.from_bytes(arguments[0][lane].tobytes(), "little")):
            continue
        block, who = memory.space.find(address), f"lane {lane} of {warp}"
        if block is None or block.kind != "heap" or block.address != address:
            raise Trap("invalid-free", f"{who} frees {address:#x}, which malloc did not return.")
        if block.is_freed:
            raise Trap("double-free", f"{who} frees {block.name}, as {block.freed_at} already has.")
        memory.space.heap_used -= block.size
        memory.free(block, warp.step_of(warp.path).where)


BUILTINS.update(malloc=_malloc, free=_free)
