"""Shared atomics at addresses that depend on data, as in a histogram.

A follower's shared addresses must be its leader's, or it might have other races. These may differ
all the same, as long as nothing but such atomics touches their bytes between two barriers of the
whole CTA. Then no address that they could have is in a race.
"""

from itertools import pairwise

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import AccessCheck
from tiletwin.simulator.core.extents import extent_of
from tiletwin.simulator.core.views import CtaView, MachineView, MemoryView
from tiletwin.simulator.machine.batch import Batch
from tiletwin.simulator.machine.warp import Warp


class _Epoch:
    """The spans of a CTA's shared memory that are in use since its threads last all met."""

    def __init__(self, cta: CtaView) -> None:
        self.spans: dict[int, tuple[int, int]] = {}  # by the size of an atomic, or 0 for the rest
        self.batch: Batch | None = None  # once it has scattered

    def add(self, kind: int, start: int, stop: int) -> None:
        low, high = self.spans.get(kind, (start, stop))
        self.spans[kind] = min(low, start), max(high, stop)
        if self.batch is not None:
            spans = sorted(self.spans.values())
            if any(one[1] > other[0] for one, other in pairwise(spans)):
                self.batch.dismiss()


class Scatters(AccessCheck):
    """It finds no fault. It sends the followers away where one of them might have one."""

    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return any(
            step.instruction.opcode in ("atom", "red") and "shared" in step.instruction.name
            for step in machine.kernel.steps
        )

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if memory.cta is not None:
            (low, high, _), site = extent_of(offsets), access.site
            kind = size if site.updates and not site.observes else 0
            memory.cta.state(_Epoch).add(kind, low, high + size)

    def all_met(self, cta: CtaView) -> None:
        cta.states.pop(_Epoch, None)


def scattered_offsets(warp: Warp, addresses: Array, start: int, size: int) -> Array | None:
    """The offsets [cluster, piece] of an atomic, or None if followers must agree on them."""
    cta, machine, batch = warp.cta, warp.machine, warp.machine.batch
    assert batch is not None
    if len(cta.cluster.ctas) > 1 or machine.kernel.is_asynchronous or not batch.followers:
        return None
    offsets, layout = addresses - start, cta.shared.layout
    spans = [(x.offset, x.end) for x in layout.variables] + [(layout.dynamic_start, layout.end)]
    first, end = next(((a, b) for a, b in spans if a <= offsets.item(0) < b), (0, 0))
    strays = (offsets < first) | (offsets > end - size) | (offsets & size - 1 != 0)
    if np.count_nonzero(strays[0]) or not np.count_nonzero(offsets != offsets[0]):
        return None
    batch.peel(strays)
    offsets = np.where(batch.staying[:, None], offsets, offsets[0])
    low, high, _ = extent_of(offsets)
    if machine.is_checked and np.count_nonzero(cta.shared.masks.bits[low : high + size]):
        return None
    epoch = cta.state(_Epoch)
    epoch.batch = batch
    epoch.add(size, low, high + size)
    return offsets
