"""An index that runs off one shared array lands in the next, where no bound of the CTA sees it."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shared_layout import RANK_SHIFT
from tiletwin.simulator.core.views import WarpView

_WINDOW = 1 << RANK_SHIFT


def check_within(
    variable: Buffer, addresses: Array, size: int, name: str, warp: WarpView, lanes: Lanes
) -> None:
    """Trap unless every piece lies in the variable that its address comes from."""
    low, high, _ = extent_of(addresses)
    if (low - variable.offset) % _WINDOW <= variable.size - size - (high - low):
        return
    offsets = (addresses - variable.offset) & _WINDOW - 1
    outside = offsets > variable.size - size
    if not np.count_nonzero(outside):
        return
    piece = int(outside.argmax())
    thread, offset = warp.index * WARP_THREADS + lanes.index[piece], int(offsets[piece])
    array = f"{variable.name}, which has {variable.size} bytes of shared memory"
    place = f"byte {offset} of {array}"
    if offset > _WINDOW // 2:
        place = f"{_WINDOW - offset} bytes before the start of {array}"
    raise Trap(
        "out-of-bounds",
        f"this {name} by thread {thread} ({warp}) touches {size} bytes at {place}.",
        "Check the index, or make the array larger.",
    )
