"""Bytes that a kernel can address. An access is a set of equal pieces, each aligned to its size."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.doubts import Masks, Origin
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.views import MemoryView
from tiletwin.simulator.core.waits import Signal
from tiletwin.simulator.machine.batch import leading

if TYPE_CHECKING:
    from tiletwin.simulator.machine.warp import WarpAccess

GARBAGE = 0xFF  # what unwritten bytes hold: a NaN in every float type
MAX_LOCAL_BYTES = 512 << 10  # a thread's limit on the hardware
# From a piece's offset to its number. numpy takes an array sooner than it does a Python integer.
SHIFTS = {1 << shift: np.array(shift) for shift in range(8)}


@cache
def piece_type(size: int) -> DType:
    """A type of `size` bytes that numpy copies as it is, and quickly."""
    return np.dtype(f"u{size}" if size <= 8 else "c16" if size == 16 else f"V{size}")


def as_pieces(data: Array) -> Array:
    """Turn bytes [..., piece, size] into pieces [..., piece]."""
    return np.ascontiguousarray(data).view(piece_type(data.shape[-1]))[..., 0]


def copy_bytes(
    read: "Callable[[WarpAccess], Array]",
    write: "Callable[[Array, WarpAccess], None]",
    access: "WarpAccess",
) -> None:
    """Write what `read` gives. Any undefined bits go the same way."""
    write(read(access), access)
    if origin := access.undefined:
        second = access.for_masks(origin)
        write(leading(read(second), 2), second)


class Memory(MemoryView):
    """What shared memory and a global array have in common.

    Data may have a row for each cluster of a batch, and in global memory so may offsets. The checks
    see the leader's alone.
    """

    def __init__(self, data: Array) -> None:
        self.data = data
        self.size, self.is_writeable = len(data), data.flags.writeable
        self.changed = Signal()
        self._views: dict[int, Array] = {}

    def check_bounds(self, offsets: Array, size: int, access: Access) -> None:
        """Trap unless every piece may be touched."""
        raise NotImplementedError

    def admit(self, offsets: Array, size: int, access: "WarpAccess", *, writes: bool) -> Array:
        """Trap unless the access may be made, and return the offsets at which to make it."""
        raise NotImplementedError

    def read(self, offsets: Array, size: int, access: "WarpAccess") -> Array:
        """Return the bytes [..., piece, size], with every check made."""
        if access.masks_of is not None:
            masks = self.undefined(leading(offsets), size)
            return np.zeros((offsets.shape[-1], size), np.uint8) if masks is None else masks
        offsets, warp = self.admit(offsets, size, access, writes=False), access.warp
        warp.machine.checks.read(self, leading(offsets), size, access)
        data = self.peek(offsets, size)
        return data if access.site.is_batched else warp.agree(data, 2)

    def write(self, offsets: Array, data: Array, access: "WarpAccess") -> None:
        """Store the bytes [..., piece, size], with every check made."""
        size, warp = data.shape[-1], access.warp
        checks = warp.machine.checks
        if access.masks_of is not None:
            return checks.write_undefined(self, leading(offsets), leading(data, 2), access)
        offsets = self.admit(offsets, size, access, writes=True)

        def unchanged() -> Array:
            same: Array = (self.peek(offsets, size) == data).all(axis=-1)
            return same

        def agreed() -> Array:
            if (batch := warp.machine.batch) is not None:
                batch.has_compared_stores = True
            return warp.agree(unchanged())

        checks.write(self, leading(offsets), data, access, agreed)
        if self.changed.sleepers and not leading(unchanged()).all():
            self.changed.notify()
        self.put(offsets, data, access)

    def put(self, offsets: Array, data: Array, access: "WarpAccess") -> None:
        """Change the bytes of a write that has been admitted."""
        raise NotImplementedError

    def read_only(self, offset: int, access: Access) -> Trap:
        return Trap(
            "out-of-bounds",
            f"this {access.site.name} writes {self.describe(offset)}, which is read-only.",
            "Write to an output array, or pass one that is writeable.",
        )

    def peek(self, offsets: Array, size: int) -> Array:
        """Read with no check."""
        data: Array = self._pieces(size).take(offsets >> SHIFTS[size], 0)
        return data

    def poke(self, offsets: Array, data: Array) -> None:
        """Write with no check."""
        size = data.shape[-1]
        self._pieces(size).view(piece_type(size))[:, 0][offsets >> SHIFTS[size]] = as_pieces(data)

    def _pieces(self, size: int) -> Array:
        """All the bytes, as [piece, size]."""
        if size not in self._views:
            self._views[size] = self.data[: len(self.data) // size * size].reshape(-1, size)
        return self._views[size]


class LocalMemory:
    """The private stacks of one warp's threads. No other thread can reach them."""

    def __init__(self) -> None:
        self.data = np.empty((WARP_THREADS, 0), np.uint8)
        self.masks = Masks((WARP_THREADS, 0))

    def reserve(self, size: int) -> None:
        if size > MAX_LOCAL_BYTES:
            raise Trap(
                "out-of-bounds",
                f"the stack needs {size} bytes, and a thread's limit is {MAX_LOCAL_BYTES}.",
                "Check that the recursion ends, or move large arrays to global memory.",
            )
        if (extra := size - self.data.shape[-1]) > 0:
            garbage = np.full((*self.data.shape[:-1], extra), GARBAGE, np.uint8)
            self.data = np.concatenate([self.data, garbage], axis=-1)
            self.masks.widen(extra)

    def read(self, index: tuple[Array, Array], access: Access) -> Array:
        masks: Array = self.masks.bits[index]
        if access.masks_of is not None:
            return masks
        if np.count_nonzero(masks) and access.warp.machine.is_checked:
            piece, byte = np.argwhere(masks)[0].tolist()
            lane, offset = index[0].item(piece), index[1].item(piece, byte)
            (access.whole or access).undefined = self.masks.origin_at((lane, offset)) or Origin(
                access.site.where,
                f"this {access.site.name} by {access.who(piece)} reads byte {offset} of its local "
                "memory, which nothing has written.",
                "Initialise the array, as in `float sums[8] = {}`. If other threads are meant to "
                "fill it, declare it __shared__.",
            )
        data: Array = np.ascontiguousarray(self.data[..., index[0], index[1]])
        return data if access.site.is_batched else access.warp.agree(data, 2)

    def write(self, index: tuple[Array, Array], data: Array, access: Access) -> None:
        if access.masks_of is None:
            self.poke(index, data)
            self.masks.bits[index] = 0
        else:
            self.masks.put(index, data, access.masks_of)

    def poke(self, index: tuple[Array, Array | slice], data: Array) -> None:
        if data.ndim > self.data.ndim:
            self.data = self.data[None].repeat(len(data), axis=0)
        self.data[..., index[0], index[1]] = data

    def index(self, lanes: Array, offsets: Array, size: int, top: int) -> tuple[Array, Array]:
        """Index `data` for one piece in each of `lanes`, on a stack that is `top` bytes deep."""
        outside = (offsets < 0) | (offsets + size > top)
        if outside.any():
            raise Trap(
                "out-of-bounds",
                f"lane {lanes[outside][0]} touches byte {offsets[outside][0]} of its local memory, "
                f"which has {top}.",
                "Check the index into the thread's own array.",
            )
        self.reserve(top)
        return lanes[:, None], offsets[:, None] + np.arange(size)
