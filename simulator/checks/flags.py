"""Synchronising through memory: a strong write carries its thread's past to whoever reads it.

This finds no fault itself. It keeps the clocks that `races` judges by, and so listens before it.
"""

from collections.abc import Callable

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.core.releases import ReleaseSequence, StrongWrite
from tiletwin.simulator.core.views import ClusterView, MachineView, MemoryView


class Flags(Check):
    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self._sequences: dict[MemoryView, dict[int, ReleaseSequence]] = {}  # by offset

    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return machine.kernel.may_release

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        site, clocks = access.site, access.warp.clocks
        if not (site.observes or site.acquires):
            return
        assert access.lanes is not None
        sequences = self._sequences.get(memory, {})
        for offset, lanes in _lanes_by_place(offsets, access.lanes) if sequences else ():
            sequence = sequences.get(offset)
            if sequence and (heard := sequence.read(access.warp.id, site.atomic_scope)):
                clocks.acquire(lanes, site.acquires, heard)
        if site.acquires:
            clocks.acquire(access.lanes, site.acquires)

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        site, warp = access.site, access.warp
        if access.lanes is None or site.asynchronous:
            return
        if not site.atomic_scope:
            if sequences := self._sequences.get(memory):
                for offset in sequences.keys() & offsets.tolist():
                    sequences[offset].end()
            return
        sequences = self._sequences.setdefault(memory, {})
        clocks, tick = warp.clocks.snapshot(), warp.clocks.mark(access.lanes)
        places = _lanes_by_place(offsets, access.lanes)
        for offset, lanes in places:
            write = StrongWrite(warp.id, lanes, clocks, tick, site.atomic_scope, site.releases)
            sequence = sequences.get(offset) or sequences.setdefault(offset, ReleaseSequence())
            sequence.add(write, is_atomic=site.updates)
        if site.updates and len(places) < len(offsets):  # lanes that take turns hear each other
            self.read(memory, offsets, data.shape[-1], access)

    def end_cluster(self, cluster: ClusterView) -> None:
        for cta in cluster.ctas:
            self._sequences.pop(cta.shared, None)


def _lanes_by_place(offsets: Array, lanes: Lanes) -> list[tuple[int, Lanes]]:
    places: dict[int, int] = {}
    for lane, offset in zip(lanes.index.tolist(), offsets.tolist(), strict=True):
        places[offset] = places.get(offset, 0) | 1 << lane
    return [(offset, lanes_of(bits)) for offset, bits in places.items()]
