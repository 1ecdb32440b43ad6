"""An index that runs off one array lands in the next, where no bound of the memory sees it."""

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.kernel import LocalArray
from tiletwin.simulator.core.shared_layout import SHARED_TAG_SHIFT


class Overruns(Check):
    def index_shared(self, array: Buffer, offsets: Array, size: int, access: Access) -> None:
        low, high, _ = extent_of(offsets)
        if low < array.offset or high + size > array.offset + array.size:
            is_dynamic = array.size >> SHARED_TAG_SHIFT
            name = array.name + f", which has {array.size} bytes of shared memory" * (
                not is_dynamic
            )
            raise _overrun(name, offsets - array.offset, array.size, size, access)

    def index_local(self, array: LocalArray, offsets: Array, size: int, access: Access) -> None:
        low, high, _ = extent_of(offsets)
        bases = [frame.base for frame in access.warp.path.stack if frame.callee is array.routine]
        starts = [base + array.offset for base in bases or [0]]
        if not any(start <= low and high + size <= start + array.size for start in starts):
            name = f"an array of its own, which has {array.size} bytes of local memory"
            raise _overrun(name, offsets - starts[-1], array.size, size, access)

    def end_launch(self) -> None:
        kernel = self.machine.kernel
        if kernel.untagged_shared:
            self.machine.findings.add(
                "unchecked",
                "note",
                kernel.steps[kernel.entry.start].where,
                f"an index that runs from {' or '.join(kernel.untagged_shared)} into another "
                "shared array may go unnoticed: the simulator cannot mark these addresses.",
                fix="Mask the address in a descriptor, as (address & 0x3FFFF) >> 4.",
            )


def _overrun(name: str, offsets: Array, length: int, size: int, access: Access) -> Trap:
    piece = int(((offsets < 0) | (offsets > length - size)).argmax())
    offset = offsets.item(piece)
    place = f"byte {offset} of" if offset >= 0 else f"{-offset} bytes before the start of"
    return Trap(
        "out-of-bounds",
        f"this {access.site.name} by {access.who(piece)} touches {size} bytes at {place} {name}.",
        "Check the index, or make the array larger.",
    )
