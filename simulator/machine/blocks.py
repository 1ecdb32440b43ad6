"""A block of a device's memory: bytes that keep their address from one launch to the next."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.footprints import Spans
from tiletwin.simulator.machine.global_memory import Window, host_bytes

# An "array" is the caller's own, and "heap" memory comes from a kernel's malloc.
Kind: TypeAlias = Literal["array", "device", "heap", "managed", "pinned", "variable", "constant"]

# Memory that the host may write without telling us starts full of this word, so that its writes
# show. It is a NaN in every float type.
UNWRITTEN_WORD = np.uint32(0xFFA5FFC3)


class Uninitialized:
    """Marks an array as holding nothing yet, so that a read of an unwritten byte is a finding.

    It remembers what has been written, so one marker can follow an array through several launches.
    """

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise InvalidTypeError(
                f"only a numpy array can be uninitialized, and this is a {type(array).__name__}."
            )
        self.array = array
        self.written = np.zeros((*array.shape, array.itemsize), bool)


@dataclass(eq=False)
class Block:
    """Arrays that overlap, and so share addresses. `data` runs from their lowest byte."""

    name: str
    kind: Kind
    address: int
    arrays: list[Array]
    made_at: SourceLine | None = None
    freed_at: SourceLine | None = None
    is_freed: bool = False
    written: Array | None = None  # a flag for each byte of `data`, or None once all are set
    holds_unwritten_words: bool = False
    alias: tuple[str, Array] | None = None  # a name and a typed view for the next launch to use
    data: Array = field(init=False)
    origin: int = field(init=False)  # the host's address of `data`
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.origin, self.data = host_bytes(self.arrays)
        self.size = len(self.data)

    def address_of(self, array: Array) -> int:
        return self.address + int(array.ctypes.data) - self.origin

    def add(self, arrays: Iterable[Array]) -> None:
        """Take in further views. The block grows to hold them, and no address changes."""
        known = set(map(_identity, self.arrays))
        self.arrays += [array for array in arrays if _identity(array) not in known]
        origin, self.data = host_bytes(self.arrays)
        before, after = self.origin - origin, origin + len(self.data) - self.origin - self.size
        if self.written is not None and (before or after):
            self.written = np.pad(self.written, (before, after), constant_values=True)
        self.address, self.origin, self.size = self.address - before, origin, len(self.data)

    def named(self, arguments: dict[str, Array]) -> dict[str, Array]:
        """Everything that a kernel may touch here, under the names of its `arguments` if any."""
        if self.alias is not None and self.alias[1].nbytes == self.size:
            return dict([self.alias])
        passed = set(map(_identity, arguments.values()))
        if any(x.flags.forc and x.nbytes == self.size for x in arguments.values()):
            return arguments
        others = [array for array in self.arrays if _identity(array) not in passed]
        name = f"what else lies around {self.name}" if self.name in arguments else self.name
        names = [name, *(f"view {n} of {name}" for n in range(1, len(others)))]
        return arguments | dict(zip(names, others, strict=False))

    def describe(self, address: int) -> str:
        return Window.of(self.name, self.arrays[0], self.origin).describe(address - self.address)

    def spans_of(self, array: Array) -> Spans:
        window = Window.of("", array, self.origin)
        starts = np.array(self.address + window.start)
        for stride, size in window.axes:
            starts = starts[..., None] + stride * np.arange(size)
        return Spans.of(starts, window.run)

    def flags_of(self, array: Array) -> Array:
        """The part of `written` that belongs to a view, as [..., byte of the element]."""
        if self.written is None:
            self.written = np.ones(self.size, bool)
        shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
        return np.ndarray(shape, bool, self.written, array.ctypes.data - self.origin, strides)

    def blank(self, host_may_write: bool) -> None:
        """Make every byte unwritten."""
        self.written, self.holds_unwritten_words = np.zeros(self.size, bool), host_may_write
        if host_may_write:
            self._words()[:] = UNWRITTEN_WORD
            self.written[self.size // 4 * 4 :] = True  # a write to part of a word would not show

    def notice_writes(self) -> None:
        """Bring `written` up to date with the host, and drop it if nothing is left unwritten."""
        if self.written is not None and self.holds_unwritten_words:
            flags = self.written[: self.size // 4 * 4].view(np.uint32)
            flags[self._words() != UNWRITTEN_WORD] = 0x01010101
        if self.written is not None and self.written.all():
            self.written = None

    def holds(self, array: Array) -> bool:
        low, high = byte_bounds(array)
        return self.origin <= low and high <= self.origin + self.size

    def _words(self) -> Array:
        return self.data[: self.size // 4 * 4].view(np.uint32)


def _identity(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize, array.flags.writeable
