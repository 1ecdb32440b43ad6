"""A launch as a program makes it: PTX, sizes, and the bytes of its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from tiletwin.hw.program.launches import Dim3
from tiletwin.hw.program.source import Source
from tiletwin.hw.program.symbols import plain_name
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator import Finding
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.machine.blocks import Block

_POLLS = {"ld": frozenset({"volatile", "relaxed", "acquire"}), "atom": frozenset({"cas", "exch"})}


@dataclass(frozen=True, kw_only=True)
class Launch:
    source: Source
    entry: str
    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    shared_bytes: int
    args: tuple[bytes, ...]
    is_cooperative: bool = False
    overlaps_previous: bool = False
    # What findings call the memory behind the arguments, with a view of it that has their type.
    aliases: Mapping[Block, tuple[str, Array]] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return plain_name(self.entry)

    def parameters(self, kernel: Kernel) -> bytes:
        """The arguments, each at its offset."""
        data = b""
        for offset, argument in zip(kernel.parameter_offsets, self.args, strict=False):
            data = data.ljust(offset, b"\0") + argument
        return data

    def corners(self) -> list[Dim3]:
        """The CTAs at the grid's corners, where edges are ragged, and the one in its middle."""
        x, y, z = self.grid
        ends = product((0, x - 1), (0, y - 1), (0, z - 1))
        return list(dict.fromkeys([*ends, (x // 2, y // 2, z // 2)]))

    def may_wait_for_other_ctas(self, kernel: Kernel) -> bool:
        """Whether it is cooperative, or has a loop that polls global memory."""
        return self.is_cooperative or any(
            kernel.loops_around(step)
            for step in kernel.steps
            if (modifiers := step.instruction.modifiers)
            and not _POLLS.get(step.instruction.opcode, frozenset()).isdisjoint(modifiers)
            and not any(modifier.startswith("shared") for modifier in modifiers)
        )


class Outcome(NamedTuple):
    output: str  # what it printed
    seconds: float | None  # predicted, where that could be done
    fault: Finding | None = None  # what ended it early
