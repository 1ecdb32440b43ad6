"""st.bulk: one thread fills a stretch of its CTA's shared memory with zeros."""

import numpy as np

from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.decoder import Decoder, instruction
from tiletwin.simulator.machine.addressing import find_memory
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Register

_UNIT, _MOST_BYTES = 8, 1 << 24


@instruction("st.bulk")
def fill_with_zeros(d: Decoder) -> Action:
    d.needs_capability(100)
    d.take("weak")
    space, (address, size_operand, value) = d.take_space(), d.operands(3)
    if d.integer(value) != 0:
        raise d.error("can only store 0.")
    width = TYPE_BITS[size_operand.type] if isinstance(size_operand, Register) else 64
    pointer, size_slot = d.pointer(address, space), d.source(size_operand, f"b{width}")
    site = d.site("st.bulk")

    def run(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.each():
            start, size = pointer.scalar(warp, lane), warp.scalar(size_slot, lane)
            memory, base = find_memory(warp, space, start)
            if memory is not warp.cta.shared:
                raise Trap("out-of-bounds", "st.bulk writes outside its CTA's shared memory.")
            if start % _UNIT or size % _UNIT or size > _MOST_BYTES:
                raise Trap(
                    "misaligned",
                    f"st.bulk clears {size} bytes at an address that is {start % _UNIT} mod "
                    f"{_UNIT}, but both must be multiples of {_UNIT}, and the size at most 2**24.",
                )
            if size:
                offsets = np.arange(start - base, start - base + size, _UNIT)
                zeros = np.zeros((len(offsets), _UNIT), np.uint8)
                thread = int(warp.agents[lane.first])  # the one agent of all the pieces
                access = warp.async_access(site, thread, warp.clocks.release(lane))
                warp.cta.shared.write(offsets, zeros, access)
                warp.machine.changes += 1

    return run
