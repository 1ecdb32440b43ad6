"""Bytes that a kernel can address. An access is a set of equal pieces, each aligned to its size."""

from functools import cache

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

GARBAGE = 0xFF  # what unwritten bytes hold: a NaN in every float type
MAX_LOCAL_BYTES = 512 << 10  # a thread's limit on the hardware


@cache
def _piece_type(size: int) -> DType:
    return np.dtype(f"V{size}")


class Memory(MemoryView):
    """What shared memory and a global array have in common."""

    def __init__(self, data: Array, shadow: Shadow | None) -> None:
        self.data = data
        self.shadow = shadow  # None where nothing can be written, so nothing can race
        self.releases: dict[int, Clock] = {}  # what the flag at an offset hands to its reader
        self.changed = Signal()
        self._views: dict[int, Array] = {}

    def check_bounds(self, offsets: Array, size: int, access: Access) -> None:
        """Trap unless every piece may be touched."""
        raise NotImplementedError

    def read(self, offsets: Array, size: int, access: Access) -> Array:
        """Return the bytes [piece, size], with every check made."""
        raise NotImplementedError

    def write(self, offsets: Array, data: Array, access: Access) -> None:
        """Store the bytes [piece, size], with every check made."""
        size = data.shape[1]
        self.check_bounds(offsets, size, access)
        if self.shadow is None:
            raise self.read_only(int(offsets[0]), access)
        self.shadow.write(
            offsets, size, access, lambda: (self.peek(offsets, size) == data).all(axis=1)
        )
        if self.changed.sleepers and not np.array_equal(self.peek(offsets, size), data):
            self.changed.notify()
        self.poke(offsets, data)

    def read_only(self, offset: int, access: Access) -> Trap:
        return Trap(
            "out-of-bounds",
            f"this {access.site.name} writes {self.describe(offset)}, which is read-only.",
            "Write to an output array, or pass one that is writeable.",
        )

    def peek(self, offsets: Array, size: int) -> Array:
        """Read with no check."""
        pieces = self._pieces(size).take(offsets >> size.bit_length() - 1)
        return pieces.view(np.uint8).reshape(-1, size)

    def poke(self, offsets: Array, data: Array) -> None:
        """Write with no check."""
        size = data.shape[1]
        pieces = np.ascontiguousarray(data).view(_piece_type(size))
        self._pieces(size)[offsets >> size.bit_length() - 1] = pieces[:, 0]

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
            self._views[size] = self.data[: len(self.data) // size * size].view(_piece_type(size))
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
        if (extra := size - self.data.shape[1]) > 0:
            self.data = np.pad(self.data, [(0, 0), (0, extra)], constant_values=GARBAGE)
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
        data: Array = self.data[index]
        return data

    def write(self, index: tuple[Array, Array], data: Array, access: Access) -> None:
        self.data[index] = data
        self.doubted[index] = 0 if access.doubted is None else access.doubted.mask
        if access.doubted is not None:
            offsets = index[1][access.doubted.mask != 0].tolist()
            self._origins |= dict.fromkeys(offsets, access.doubted)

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
