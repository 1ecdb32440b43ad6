"""Listen to the machine for what a step does to other warps, and keep what it overwrites."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.views import BarrierView, MachineView, MemoryView, WarpView
from tiletwin.simulator.machine.global_memory import Allocation


class Transfer(NamedTuple):
    """Pieces of `size` bytes, at global addresses or at offsets in shared memory."""

    is_global: bool
    addresses: Array
    size: int
    writes: bool


class Signalled(NamedTuple):
    """`what` is one round of a barrier, or one phase of an mbarrier."""

    what: Hashable


class Awaited(NamedTuple):
    what: Hashable


Effect: TypeAlias = Transfer | Signalled | Awaited


class Recorder(Check):
    """Adds to `effects`, while there is such a list."""

    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self.effects: list[Effect] | None = None
        self.last_rounds: dict[tuple[WarpView, bool], object] = {}  # by whether of the cluster
        self._overwritten: list[tuple[Array, Array, Array]] = []

    def undo(self) -> None:
        """Put global memory back as it was."""
        for plane, index, values in reversed(self._overwritten):
            plane[index] = values

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        self._move(memory, offsets, size, writes=False)

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        self._move(memory, offsets, data.shape[-1], writes=True)
        if isinstance(memory, Allocation):
            index = offsets[:, None] + np.arange(data.shape[-1])
            planes = [x for x in (memory.data, memory.written) if x is not None]
            self._overwritten += [(plane, index, plane[index]) for plane in planes]

    def join_round(self, warp: WarpView, round: object, is_of_cluster: bool) -> None:
        self.last_rounds[warp, is_of_cluster] = round
        self.add(Signalled(round))

    def arrive(self, barrier: BarrierView, access: Access) -> None:
        self.add(Signalled((barrier, barrier.phase.number)))

    def deliver(self, barrier: BarrierView, access: Access) -> None:
        self.arrive(barrier, access)

    def pass_wait(self, barrier: BarrierView, access: Access) -> None:
        self.add(Awaited((barrier, barrier.previous.number)))

    def add(self, effect: Effect) -> None:
        if self.effects is not None:
            self.effects.append(effect)

    def _move(self, memory: MemoryView, offsets: Array, size: int, *, writes: bool) -> None:
        if isinstance(memory, Allocation):
            self.add(Transfer(True, offsets + memory.address, size, writes))
        else:
            self.add(Transfer(False, offsets, size, writes))
