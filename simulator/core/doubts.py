"""Bits that mean nothing, since they come from memory or a register that nothing wrote.

Each register and each byte of memory on the chip has a mask of them. An instruction that moves
data moves the masks in the same way, in a second pass. `checks.undefined` does the rest.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.lanes import Lanes

if TYPE_CHECKING:
    from tiletwin.simulator.core.views import WarpView


class Origin(NamedTuple):
    """Where undefined bits came from."""

    where: SourceLine
    message: str
    fix: str
    is_copy: bool = True  # they have only been moved since, as a struct's padding is
    is_private: bool = True  # they come from registers or a thread's stack


class Doubt(NamedTuple):
    mask: Array  # the undefined bits: of a register in each lane, or of what was made of some
    origin: Origin


class Masks:
    """The undefined bits of a memory, which at first are all of them."""

    def __init__(self, shape: int | tuple[int, int], dtype: str = "u1") -> None:
        self.bits: Array = np.full(shape, np.iinfo(dtype).max, dtype)
        self._numbers: Array | None = None  # of each byte's origin; 0 if it was never written
        self._origins: list[Origin | None] = [None]
        self._known: dict[object, int] = {}

    def put(self, index: Any, masks: Array | int, origin: Origin | None) -> None:
        self.bits[index] = masks
        if origin is None and self._numbers is None:
            return
        if self._numbers is None:
            self._numbers = np.zeros(self.bits.shape, np.uint16)
        key = origin and (origin.where, origin.fix, origin.is_copy)
        if key and key not in self._known:
            self._known[key] = len(self._origins)
            self._origins.append(origin)
        self._numbers[index] = self._known.get(key, 0)

    def origin_at(self, index: Any) -> Origin | None:
        """Where a byte's undefined bits were stored from, or None if it was never written."""
        return None if self._numbers is None else self._origins[self._numbers[index]]

    def copy(self, source: Any, target: Any) -> None:
        self.bits[target] = self.bits[source]
        if self._numbers is not None:
            self._numbers[target] = self._numbers[source]

    def widen(self, extra: int) -> None:
        self.bits = np.pad(self.bits, [(0, 0), (0, extra)], constant_values=0xFF)
        if self._numbers is not None:
            self._numbers = np.pad(self._numbers, [(0, 0), (0, extra)])


def set_doubt(warp: "WarpView", slot: int, lanes: Lanes, doubt: Doubt | None) -> None:
    """Give a register new undefined bits, or none, in `lanes`."""
    old = warp.doubts.pop(slot, None)
    if lanes.bits != warp.live:
        if doubt is None and old is not None:
            doubt = Doubt(np.zeros_like(old.mask), old.origin)
        if doubt is not None:
            rest = np.zeros_like(doubt.mask) if old is None else old.mask
            doubt = Doubt(np.where(lanes.mask, doubt.mask, rest), doubt.origin)
    if doubt is not None and any(doubt.mask.tobytes()):
        warp.doubts[slot] = doubt


def add_doubt(warp: "WarpView", slot: int, doubt: Doubt) -> None:
    """Give a register more undefined bits."""
    if old := warp.doubts.get(slot):
        warp.doubts[slot] = Doubt(old.mask | doubt.mask, old.origin)
    elif any(doubt.mask.tobytes()):
        warp.doubts[slot] = doubt


def masks_from(warp: "WarpView", slots: Sequence[int], pack: Callable[[], Array]) -> Doubt | None:
    """The undefined bits of some registers, laid out as `pack` lays out their values."""
    doubts, registers = warp.doubts, warp.registers
    origin = next((doubts[slot].origin for slot in slots if slot in doubts), None)
    if origin is None:
        return None
    values = {slot: registers[slot] for slot in slots}
    for slot, value in values.items():
        registers[slot] = doubts[slot].mask if slot in doubts else no_bits(value)
    masks = pack()
    for slot, value in values.items():
        registers[slot] = value
    return Doubt(masks, origin) if np.count_nonzero(masks) else None


def masks_into(
    warp: "WarpView", slots: Sequence[int], lanes: Lanes, origin: Origin, fill: Callable[[], None]
) -> None:
    """Take as the undefined bits of some registers what `fill` writes to them."""
    registers = warp.registers
    values = {slot: registers[slot] for slot in slots}
    for slot, value in values.items():
        registers[slot] = no_bits(value)
    fill()
    for slot, value in values.items():
        set_doubt(warp, slot, lanes, Doubt(registers[slot], origin))
        registers[slot] = value


def no_bits(register: Array) -> Array:
    return np.zeros(WARP_THREADS, register.dtype)


def all_bits(register: Array, lanes: Array) -> Array:
    """A mask of a register's type that is full where `lanes` is true."""
    if register.dtype == bool:
        return lanes
    return (lanes * np.uint8(0xFF)).repeat(register.itemsize).view(register.dtype)


def lanes_in_doubt(mask: Array) -> Array:
    found: Array = mask != no_bits(mask)
    return found
