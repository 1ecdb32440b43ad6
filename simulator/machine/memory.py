"""Bytes that a kernel can address. An access is a set of equal pieces, each aligned to its size."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.shadow import Shadow
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.clocks import Clock
from tiletwin.simulator.core.doubts import FIX, UnwrittenRead
from tiletwin.simulator.core.findings import Severity, Trap
from tiletwin.simulator.core.views import MemoryView
from tiletwin.simulator.core.waits import Signal
from tiletwin.simulator.machine.batch import leading

if TYPE_CHECKING:
    from tiletwin.simulator.machine.warp import WarpAccess

GARBAGE = 0xFF  # what unwritten bytes hold: a NaN in every float type
MAX_LOCAL_BYTES = 512 << 10  # a thread's limit on the hardware


@cache
def piece_type(size: int) -> DType:
    """A type of `size` bytes that numpy copies as it is, and quickly."""
    return np.dtype(f"u{size}" if size <= 8 else "c16" if size == 16 else f"V{size}")


def as_pieces(data: Array) -> Array:
    """Turn bytes [..., piece, size] into pieces [..., piece]."""
    return np.ascontiguousarray(data).view(piece_type(data.shape[-1]))[..., 0]


class Memory(MemoryView):
    """What shared memory and a global array have in common.

    Data may have a row for each cluster of a batch, and in global memory so may offsets. The checks
    see the leader's alone.
    """

    def __init__(self, data: Array, shadow: Shadow | None) -> None:
        self.data = data
        self.shadow = shadow  # None where nothing can be written, so nothing can race
        self.releases: dict[int, Clock] = {}  # what the flag at an offset hands to its reader
        self.changed = Signal()
        self._views: dict[int, Array] = {}

    def check_bounds(self, offsets: Array, size: int, access: Access) -> None:
        """Trap unless every piece may be touched."""
        raise NotImplementedError

    def check_read(self, offsets: Array, size: int, access: Access) -> None:
        """Make every check of a read but that of its bounds."""
        raise NotImplementedError

    def check_write(
        self, offsets: Array, size: int, access: Access, unchanged: Callable[[], Array]
    ) -> None:
        """The same for a write. `unchanged` tells which pieces already hold their new value."""
        assert self.shadow is not None
        self.shadow.write(offsets, size, access, unchanged)

    def admit(self, offsets: Array, size: int, access: "WarpAccess", *, writes: bool) -> Array:
        """Trap unless the access may be made, and return the offsets at which to make it."""
        raise NotImplementedError

    def read(self, offsets: Array, size: int, access: "WarpAccess") -> Array:
        """Return the bytes [..., piece, size], with every check made."""
        offsets, warp = self.admit(offsets, size, access, writes=False), access.warp
        if warp.machine.is_checked:
            self.check_read(leading(offsets), size, access)
        data = self.peek(offsets, size)
        return data if access.site.is_batched else warp.agree(data, 2)

    def write(self, offsets: Array, data: Array, access: "WarpAccess") -> None:
        """Store the bytes [..., piece, size], with every check made."""
        size, warp = data.shape[-1], access.warp
        offsets = self.admit(offsets, size, access, writes=True)

        def unchanged() -> Array:
            same: Array = (self.peek(offsets, size) == data).all(axis=-1)
            return same

        if warp.machine.is_checked:
            self.check_write(leading(offsets), size, access, lambda: warp.agree(unchanged()))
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
        pieces = self._pieces(size).take(offsets >> size.bit_length() - 1)
        return pieces.view(np.uint8).reshape(*pieces.shape, size)

    def poke(self, offsets: Array, data: Array) -> None:
        """Write with no check."""
        size = data.shape[-1]
        self._pieces(size)[offsets >> size.bit_length() - 1] = as_pieces(data)

    def report_unwritten(self, offsets: Array, written: Array, access: Access) -> None:
        """Report the first of the bytes [piece, size] that is not `written`, if there is one."""
        if written.all():
            return
        site, (piece, byte) = access.site, np.argwhere(~written)[0].tolist()
        message = (
            f"this {site.name} by {access.who(piece)} reads "
            f"{self.describe(int(offsets[piece]) + byte)}, which nothing has written."
        )
        access.unwritten = UnwrittenRead(
            site.where, message, np.where(written, 0, 0xFF).astype("u1")
        )
        # Rows of an operand that hang over an edge give rows of the result that are never stored.
        may_be_discarded = site.follows_values or (site.collective and written.any())
        severity: Severity = "warning" if may_be_discarded else "error"
        access.warp.machine.findings.add("uninitialized", severity, site.where, message, fix=FIX)

    def _pieces(self, size: int) -> Array:
        if size not in self._views:
            self._views[size] = self.data[: len(self.data) // size * size].view(piece_type(size))
        return self._views[size]


class LocalMemory:
    """The private stacks of one warp's threads. No other thread can reach them."""

    def __init__(self) -> None:
        self.data = np.empty((WARP_THREADS, 0), np.uint8)
        self.doubted = self.data  # the bits that nothing wrote, or that depend on such bits
        self._origins: dict[int, UnwrittenRead] = {}  # of the latter, by offset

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
            self.doubted = np.pad(self.doubted, [(0, 0), (0, extra)], constant_values=0xFF)

    def read(self, index: tuple[Array, Array], access: Access) -> Array:
        """Compilers copy a struct's padding about, so even using such a byte is only a warning."""
        if np.count_nonzero(mask := self.doubted[index]):
            piece, byte = np.argwhere(mask)[0].tolist()
            offset = int(index[1][piece, byte])
            origin = self._origins.get(offset) or UnwrittenRead(
                access.site.where,
                f"this {access.site.name} by {access.who(piece)} reads byte {offset} of its local "
                "memory, which nothing has written.",
                mask,
                "warning",
                "Unless it is a struct's padding, initialise it, as in `float sums[8] = {}`.",
            )
            access.unwritten = origin._replace(mask=mask)
        data: Array = np.ascontiguousarray(self.data[..., index[0], index[1]])
        return data if access.site.is_batched else access.warp.agree(data, 2)

    def write(self, index: tuple[Array, Array], data: Array, access: Access) -> None:
        self.poke(index, data)
        self.doubted[index] = 0 if access.doubted is None else access.doubted.mask
        if access.doubted is not None:
            offsets = index[1][access.doubted.mask != 0].tolist()
            self._origins |= dict.fromkeys(offsets, access.doubted)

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
