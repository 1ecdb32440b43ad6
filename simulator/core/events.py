"""The one stream of events that the machine sends, and that every check listens to.

The machine and the instructions know no check by name. To add one, derive from `Check`, override
the events that it needs, and list it in `checks.CHECKS`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, cast

from tiletwin.reference.base.element_types import Array

if TYPE_CHECKING:
    from tiletwin.reference.layouts.shared_memory import Buffer
    from tiletwin.simulator.core.accesses import Access
    from tiletwin.simulator.core.kernel import LocalArray
    from tiletwin.simulator.core.lanes import Lanes
    from tiletwin.simulator.core.tensor_accesses import Region, TensorAccess
    from tiletwin.simulator.core.tiles import OperandTile, Tile
    from tiletwin.simulator.core.views import (
        BarrierView,
        ClusterView,
        CtaView,
        MachineView,
        MemoryView,
        SharedView,
        WarpView,
    )


class Check:
    """One kind of fault, in one launch. It reports to `machine.findings`.

    An access is a set of equal pieces at `offsets`, which are known to be in bounds. A verdict that
    depends on a value must take that value from `warp.agree`.
    """

    def __init__(self, machine: "MachineView") -> None:
        self.machine = machine

    @classmethod
    def applies_to(cls, machine: "MachineView") -> bool:
        """A check that cannot find anything in this launch then costs nothing."""
        return True

    def read(self, memory: "MemoryView", offsets: Array, size: int, access: "Access") -> None:
        """Shared or global memory is about to be read."""

    def write(
        self,
        memory: "MemoryView",
        offsets: Array,
        data: Array,
        access: "Access",
        unchanged: Callable[[], Array],
    ) -> None:
        """`data` [piece, size] is about to be written. `unchanged` tells which pieces hold it."""

    def index_shared(self, array: "Buffer", offsets: Array, size: int, access: "Access") -> None:
        """An access to shared memory is known to come from the address of one `array`."""

    def index_local(self, array: "LocalArray", offsets: Array, size: int, access: "Access") -> None:
        """The same in local memory."""

    def write_undefined(
        self, memory: "MemoryView", offsets: Array, masks: Array, access: "Access"
    ) -> None:
        """Of the bytes [piece, size] that have just been written, the bits `masks` mean nothing."""

    def shuffle(
        self, warp: "WarpView", lanes: "Lanes", value: int, route: Array, result: int
    ) -> None:
        """Each of `lanes` is about to take the register `value` from the lane `route`."""

    def divide(self, warp: "WarpView", lanes: "Lanes", divisor: int, result: int) -> None:
        """An integer is about to be divided by the register `divisor`."""

    def place_tile(self, shared: "SharedView", tile: "Tile") -> None:
        """TMA is told to copy a box to or from shared memory."""

    def feed(self, shared: "SharedView", operand: "OperandTile", access: "Access") -> None:
        """A tensor core is about to read an operand."""

    def touch_tensor_memory(
        self, cta: "CtaView", region: "Region", access: "TensorAccess", writes: bool
    ) -> None:
        """Cells of a CTA's tensor memory are about to be read, written or freed."""

    def join_round(self, warp: "WarpView", round: object, is_of_cluster: bool) -> None:
        """A warp comes to a barrier. All who meet it there come with the same `round`."""

    def fence_tensor_map(self, warp: "WarpView", lanes: "Lanes", address: int | None) -> None:
        """A tensormap fence acquires the map at `address`, or with None releases every map."""

    def set_registers(
        self, warp: "WarpView", count: int, increases: bool, held: int | None
    ) -> None:
        """setmaxnreg asks for `count` registers a thread. The warp has `held`, if that is known."""

    def all_met(self, cta: "CtaView") -> None:
        """Every thread that a CTA began with has come to one barrier."""

    def use_barrier(self, barrier: "BarrierView", access: "Access") -> None:
        """An mbarrier is about to be arrived on, tested, or told of bytes."""

    def arrive(self, barrier: "BarrierView", access: "Access") -> None:
        """An arrival is about to be counted."""

    def deliver(self, barrier: "BarrierView", access: "Access") -> None:
        """A copy's bytes are about to be counted."""

    def pass_wait(self, barrier: "BarrierView", access: "Access") -> None:
        """A wait has found its phase over, and has yet to acquire."""

    def end_phase(self, barrier: "BarrierView", access: "Access") -> None:
        """`access` has completed the barrier's present phase."""

    def end_cta(self, cta: "CtaView", last: "WarpView") -> None:
        """A CTA's last thread has exited."""

    def end_cluster(self, cluster: "ClusterView") -> None:
        """A cluster is gone, and so is all its asynchronous work."""

    def end_launch(self) -> None:
        """The launch has ended, well or badly."""


class AccessCheck(Check):
    """A check to which a write is like any other access, so that `read` hears of both."""

    def write(
        self,
        memory: "MemoryView",
        offsets: Array,
        data: Array,
        access: "Access",
        unchanged: Callable[[], Array],
    ) -> None:
        self.read(memory, offsets, data.shape[-1], access)


class Checks(Check):
    """Hands each event to those of some checks that listen for it, in their order."""

    def __init__(self, machine: "MachineView", kinds: Iterable[type[Check]]) -> None:
        super().__init__(machine)
        checks = [machine.state(kind) for kind in kinds if kind.applies_to(machine)]
        listeners: dict[str, list[Callable[..., None]]] = {}
        for check in checks:
            for event in _events_of(cast(Hashable, type(check))):
                listeners.setdefault(event, []).append(getattr(check, event))
        for event, calls in listeners.items():
            setattr(self, event, calls[0] if len(calls) == 1 else _in_turn(calls))


@cache
def _events_of(kind: type) -> list[str]:
    events = [name for name in vars(Check) if name[0] != "_" and name != "applies_to"]
    return [event for event in events if getattr(kind, event) is not getattr(Check, event)]


def _in_turn(calls: Sequence[Callable[..., None]]) -> Callable[..., None]:
    def send(*event: object) -> None:
        for call in calls:
            call(*event)

    return send
