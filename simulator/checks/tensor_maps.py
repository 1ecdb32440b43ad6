"""TMA reads a tensor map through a cache of its own, which only tensormap fences refresh.

That a map is not rewritten under a copy in flight is for `races`, which hears of the same reads.
"""

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.races import Races
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shadow import TICK_SHIFT
from tiletwin.simulator.core.views import CtaView, MachineView, MemoryView, WarpView

MAP_READ = "read of the tensor map"


class _Acquires:
    """By a map's address: the ticks of a CTA's last acquire of it, and of the release before."""

    def __init__(self, cta: CtaView) -> None:
        self.latest: dict[int, tuple[int, int]] = {}


class TensorMaps(Check):
    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self._released = 0  # the tick of the latest release

    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return machine.kernel.is_asynchronous

    def fence_tensor_map(self, warp: WarpView, lanes: Lanes, address: int | None) -> None:
        if address is None:
            self._released = self.machine.history.now()
        else:
            warp.cta.state(_Acquires).latest[address] = self.machine.history.now(), self._released

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if access.site.name != MAP_READ:
            return
        shadow = self.machine.state(Races).shadow_of(memory)
        written = int(shadow.writes(offsets, size).max()) >> TICK_SHIFT
        address = memory.address + offsets.item(0)
        acquired, released = access.warp.cta.state(_Acquires).latest.get(address, (0, 0))
        if released >= written:
            return
        lacking = "release" if acquired >= written or self._released < written else "acquire"
        site, _ = self.machine.history[written]
        self.machine.findings.add(
            "tma",
            "error",
            access.site.where,
            f"{access.warp} uses a tensor map that this launch wrote, at "
            f"{memory.describe(offsets.item(0))}, with no tensormap {lacking} fence since. TMA may "
            "go by the old map.",
            related=[(f"the {site.name}", site.where)],
            fix="Publish the map with tensormap.cp_fenceproxy, or follow the write with "
            "fence.proxy.tensormap::generic.release. Then run that fence's .acquire form on the "
            "map, in each CTA that uses it.",
        )
