"""Notice a CTA that goes round in circles: it stores nothing that it has not stored before.

This reports nothing itself. `machine.limits` gives such a CTA up long before its last step.
"""

from collections.abc import Callable

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.views import CtaView, MachineView, MemoryView

_SETTLED_STEPS = 2000  # of a warp. Most end sooner, and so pay nothing
_MOST_REMEMBERED = 1 << 16


class Rut:
    """The accesses that a CTA has made, and how many stores in a row have been among them."""

    def __init__(self, cta: CtaView) -> None:
        self.repeats = 0
        self._seen: set[int] = set()

    def is_new(self, *access: object) -> bool:
        if (key := hash(access)) in self._seen:
            return False
        if len(self._seen) == _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return True


class RepeatedStores(Check):
    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return not machine.kernel.is_asynchronous

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if memory.cta is None and access.warp.steps > _SETTLED_STEPS:
            rut = access.warp.cta.state(Rut)
            if rut.is_new(memory, offsets.tobytes()) or access.site.observes:
                rut.repeats = 0  # one that polls may be waiting for another CTA

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        if access.warp.steps > _SETTLED_STEPS:
            rut, own = access.warp.cta.state(Rut), data if data.ndim == 2 else data[0]
            is_new = rut.is_new(memory, offsets.tobytes(), own.tobytes())
            rut.repeats = 0 if is_new else rut.repeats + 1
