"""Where a kernel's shared variables lie, and what to call a byte among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tiletwin.reference.layouts.shared_memory import BARRIER_BYTES, Buffer

FIRST_OFFSET = 1024  # the system keeps the first KiB of a CTA's shared memory
RESERVED_OFFSET = 512  # from there on, it lends the rest of that to cooperative groups
RANK_SHIFT = 24  # a shared address is rank << 24 | offset
SHARED_TAG_SHIFT, LOCAL_TAG_SHIFT = 18, 24  # where an address may name its array: see `loader.tags`

_BARRIER_ARRAY_BYTES = 512


@dataclass(frozen=True)
class SharedLayout:
    """Static variables, then dynamic memory. `buffers` are the caller's names for the latter."""

    variables: Sequence[Buffer]  # with offsets from the start of the CTA's window
    dynamic_name: str
    dynamic_start: int
    dynamic_bytes: int
    buffers: Sequence[Buffer] = ()
    uses_reserved: bool = False

    start = FIRST_OFFSET

    @property
    def lowest(self) -> int:
        """The first byte that the kernel may touch."""
        return RESERVED_OFFSET if self.uses_reserved else self.start

    @cached_property
    def end(self) -> int:
        if self.dynamic_bytes:
            return self.dynamic_start + self.dynamic_bytes
        return max((variable.end for variable in self.variables), default=self.start)

    def buffer_at(self, offset: int) -> Buffer | None:
        offset -= self.dynamic_start
        for start, end, buffer in self._spans:
            if start <= offset < end:
                return buffer
        return None

    @cached_property
    def _spans(self) -> list[tuple[int, int, Buffer]]:
        return [(buffer.offset, buffer.end, buffer) for buffer in self.buffers]

    def describe(self, offset: int) -> str:
        name, within = self.locate(offset)
        return f"byte {within} of {name}"

    def locate(self, offset: int) -> tuple[str, int]:
        """The variable or stage that holds a byte, and how far into it the byte is."""
        if buffer := self.buffer_at(offset):
            stage, within = divmod(offset - self.dynamic_start - buffer.offset, buffer.stage_bytes)
            return f"{buffer.name} stage {stage}" if buffer.stages > 1 else buffer.name, within
        if variable := self._variable_at(offset):
            return variable.name, offset - variable.offset
        if offset >= self.dynamic_start:
            return self.dynamic_name, offset - self.dynamic_start
        if self.lowest <= offset < self.start:
            return "reserved shared memory", offset - self.lowest
        return "shared memory", offset - self.start

    def barrier_name(self, offset: int) -> str:
        """Name an mbarrier: as an element, if it is in an array small enough to be of barriers."""
        variable = self._variable_at(offset)
        if variable is not None and BARRIER_BYTES < variable.size <= _BARRIER_ARRAY_BYTES:
            return f"{variable.name}[{(offset - variable.offset) // BARRIER_BYTES}]"
        name, within = self.locate(offset)
        return f"{name}+{within}" if within else name

    def _variable_at(self, offset: int) -> Buffer | None:
        return next((v for v in self.variables if v.offset <= offset < v.end), None)
