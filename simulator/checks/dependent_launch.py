"""A programmatic dependent launch starts while the kernel before it may still be running."""

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import AccessCheck
from tiletwin.simulator.core.footprints import Spans
from tiletwin.simulator.core.views import (
    MachineView,
    MemoryView,
    WarpView,
)


def previous_kernel_agent(warp: WarpView) -> int:
    return warp.cta.cluster.agent("previous kernel")


class DependentLaunch(AccessCheck):
    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return machine.overlaps_previous

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        warp = access.warp
        is_exposed = memory.is_argument and offsets.size
        if is_exposed and not access.known.knows(previous_kernel_agent(warp), 1):
            written, used = memory.being_written, Spans.of(memory.address + offsets, size)
            collides = written is not None and written.first_shared(used) is not None
            self.machine.findings.add(
                "race",
                "error" if collides else "warning",  # else that kernel may leave these bytes alone
                access.site.where,
                f"this {access.site.name} by {warp} uses {memory.name} while the previous kernel "
                "may still be running.",
                fix="Run griddepcontrol.wait first, unless that kernel never touches the array.",
            )
