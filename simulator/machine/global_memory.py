"""Global memory as one launch sees it: arrays of the host's, in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.extents import Extent, extent_of
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.footprints import Footprint
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.memory import SHIFTS, Memory, as_pieces, piece_type

if TYPE_CHECKING:
    from tiletwin.simulator.machine.warp import WarpAccess

RAW = np.dtype("V1")  # memory that was allocated in bytes, and has no elements to name

_KEPT_ALIGNMENT = 16


@dataclass(frozen=True)
class Window:
    """The bytes of one array within an allocation: runs of `run` bytes, with gaps between."""

    name: str
    array: Array
    start: int  # the offset of its lowest byte
    run: int
    axes: tuple[tuple[int, int], ...]  # (stride, size) of the runs, widest stride first

    @classmethod
    def of(cls, name: str, array: Array, origin: int) -> "Window":
        run = array.itemsize
        axes: list[tuple[int, int]] = []
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if stride <= run and not axes:
                run += stride * (size - 1)
            elif size > 1:
                axes.append((stride, size))
        start = byte_bounds(array)[0] - origin
        return cls(name, array, start, run if array.size else 0, tuple(reversed(axes)))

    def holds(self, offsets: Array, size: int) -> Array:
        """Whether each piece lies wholly within the array's own elements."""
        within = offsets - self.start
        for stride, count in self.axes:
            within = within - np.clip(within // stride, 0, count - 1) * stride
        return within.view(np.uint64) < max(self.run - size + 1, 0)

    def describe(self, offset: int) -> str:
        """Name the element at or before `offset`, such as `a[3, 17]`."""
        rest, index = offset - self.start, [0] * self.array.ndim
        if self.array.dtype == RAW:
            return f"byte {rest} of {self.name}"
        for axis in np.argsort(np.abs(self.array.strides))[::-1]:
            stride, size = self.array.strides[axis], self.array.shape[axis]
            if stride and size > 1:
                steps, rest = divmod(rest, abs(stride))
                index[axis] = steps if stride > 0 else size - 1 - steps
        return f"{self.name}[{', '.join(map(str, index))}]"


class _HostBytes:
    """Shows numpy a stretch of host memory, and keeps the arrays that own it alive."""

    def __init__(self, origin: int, size: int, owners: Sequence[Array]) -> None:
        self.owners = owners
        read_only = not any(owner.flags.writeable for owner in owners)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (origin, read_only),
        }


def host_bytes(arrays: Sequence[Array]) -> tuple[int, Array]:
    """The host's address of some arrays' bytes, and those bytes, with any gaps between them."""
    bounds = list(map(byte_bounds, arrays))
    origin = min(low for low, _ in bounds) // _KEPT_ALIGNMENT * _KEPT_ALIGNMENT
    size = max(high for _, high in bounds) - origin
    return origin, np.asarray(_HostBytes(origin, size, list(arrays)))


class Allocation(Memory):
    """Arrays that overlap, and so share addresses. The gaps between elements are off limits.

    `written` has a flag for each byte of `data`, or is None if all of them have been written.
    """

    def __init__(
        self, address: int, arrays: dict[str, Array], written: Array | None = None
    ) -> None:
        self.origin, data = host_bytes(list(arrays.values()))
        super().__init__(data)
        self.space, self.name = "global", next(iter(arrays))
        self.address = address
        self.written = written
        self.footprint: Footprint | None = None
        self.windows = [Window.of(name, array, self.origin) for name, array in arrays.items()]
        self._writeable = [window for window in self.windows if window.array.flags.writeable]

    def describe(self, offset: int) -> str:
        holders = [window for window in self.windows if window.holds(np.array([offset]), 1)[0]]
        return (holders or self.windows)[0].describe(offset)

    def holds(self, offsets: Array, size: int, windows: Sequence[Window] | None = None) -> Array:
        windows = self.windows if windows is None else windows
        held = windows[0].holds(offsets, size)
        for window in windows[1:]:
            held |= window.holds(offsets, size)
        return held

    def check_bounds(self, offsets: Array, size: int, access: Access) -> None:
        if self._within_one(extent_of(offsets), size, self.windows):
            return
        held = self.holds(offsets, size)
        if np.count_nonzero(held) < len(held):
            piece = int(held.argmin())
            raise self._stray(
                int(offsets[piece]), size, f"{access.site.name} by {access.who(piece)}"
            )

    def allows(self, offsets: Array, size: int, writes: bool) -> Array:
        """Whether each piece is aligned, and lies in an array that may be read or written."""
        held = self.holds(offsets, size, self._writeable if writes else None)
        held &= offsets & size - 1 == 0
        return held

    def surely_allows(self, offsets: Array, size: int, writes: bool) -> bool:
        """A short cut for pieces that all lie in one array with no gaps."""
        extent, windows = extent_of(offsets), self._writeable if writes else self.windows
        return not extent.bits & size - 1 and self._within_one(extent, size, windows)

    @staticmethod
    def _within_one(extent: Extent, size: int, windows: Sequence[Window]) -> bool:
        for window in windows:
            if 0 <= extent.low - window.start <= window.run - size - (extent.high - extent.low):
                return True
        return False

    @property
    def planes(self) -> list[tuple[Array, int]]:
        """Every array of bytes that a write changes, with the offset at which it starts."""
        return [(plane, 0) for plane in (self.data, self.written) if plane is not None]

    def admit(self, offsets: Array, size: int, access: "WarpAccess", *, writes: bool) -> Array:
        own, machine = leading(offsets), access.warp.machine
        self.check_bounds(own, size, access)
        if writes:
            self.check_writeable(own, size, access)
        if machine.batch is not None and not access.site.reduces:
            offsets = machine.batch.admit(self, offsets, size, writes=writes)
            if not writes:
                self.agree_on_written(offsets, size, access)
        if self.footprint is not None:
            wanted = machine.batch.wanted if machine.batch else None
            made = offsets if wanted is None else np.broadcast_to(offsets, wanted.shape)[wanted]
            self.footprint.add(access.site, made, size, writes)
        return offsets

    def check_writeable(self, offsets: Array, size: int, access: Access) -> None:
        if len(self._writeable) < len(self.windows):
            allowed = self.holds(offsets, size, self._writeable) if self._writeable else offsets < 0
            if not allowed.all():
                raise self.read_only(int(offsets[allowed.argmin()]), access)

    def agree_on_written(self, offsets: Array, size: int, access: Access) -> None:
        """A follower has the leader's findings only if the same of its bytes are unwritten."""
        if offsets.ndim > 1 and access.warp.machine.is_checked and self.written is not None:
            access.warp.agree(self._flags(self.written, offsets, size), 2)

    def undefined(self, offsets: Array, size: int) -> Array | None:
        if self.written is None or (flags := self._flags(self.written, offsets, size)).all():
            return None
        return ~flags * np.uint8(0xFF)

    def put(self, offsets: Array, data: Array, access: "WarpAccess") -> None:
        batch = access.warp.machine.batch
        if offsets.ndim == 1 or batch is None:
            data = leading(data, 2)
        elif batch.followers < batch.rows - 1:
            offsets, data = offsets[batch.staying], data[batch.staying] if data.ndim > 2 else data
        self.poke(offsets, data)

    def poke(self, offsets: Array, data: Array) -> None:
        super().poke(offsets, data)
        if self.written is not None:
            size = data.shape[-1]
            _in_pieces(self.written, size)[offsets >> SHIFTS[size]] = as_pieces(np.ones(size, bool))

    @staticmethod
    def _flags(written: Array, offsets: Array, size: int) -> Array:
        """Whether each byte [..., piece, size] has been written."""
        pieces: Array = _in_pieces(written, size).take(offsets >> SHIFTS[size])
        return pieces.view(bool).reshape(*pieces.shape, size)

    def _stray(self, offset: int, size: int, what: str) -> Trap:
        window = min(self.windows, key=lambda window: abs(offset - window.start))
        low, high = byte_bounds(window.array)
        distance, span = offset - window.start, high - low
        array = window.name
        if window.array.dtype != RAW:
            array += f" ({window.array.dtype.name}, shape {window.array.shape})"
        fix = "Check the index, and guard the edge where the size is not a multiple of the tile."
        if distance < 0:
            place = f"{-distance} bytes before the start of {array}"
        elif distance + size > span:
            place = f"byte {distance} of {array}, which ends at byte {span}"
        else:
            place = f"{window.describe(offset)}, in a gap between the elements of the view {array}"
        wraps = (2**32, 2**32 * window.array.itemsize)
        if distance < 0 and any(0 <= distance + wrap < span for wrap in wraps):
            place += ". Its index is 2**32 too small, so a 32-bit product has overflowed"
            fix = "Widen the index to 64 bits before multiplying."
        return Trap("out-of-bounds", f"this {what} touches {size} bytes at {place}.", fix)


def _in_pieces(flags: Array, size: int) -> Array:
    return flags[: len(flags) // size * size].view(piece_type(size))


def overlapping_groups(arrays: dict[str, Array]) -> list[dict[str, Array]]:
    """Group the arrays whose spans overlap, in the order in which the groups were first named."""
    groups: list[list[str]] = []
    end = 0
    for name in sorted(arrays, key=lambda name: byte_bounds(arrays[name])):
        low, high = byte_bounds(arrays[name])
        if low >= end:
            groups.append([])
        groups[-1].append(name)
        end = max(end, high)
    position = {name: index for index, name in enumerate(arrays)}
    ordered = [sorted(group, key=position.__getitem__) for group in groups]
    ordered.sort(key=lambda group: position[group[0]])
    return [{name: arrays[name] for name in group} for group in ordered]
