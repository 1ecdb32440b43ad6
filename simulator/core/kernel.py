"""A kernel that is ready to run: its steps, its registers and the places of its variables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.doubts import Doubt
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.ptx.syntax import Function, Instruction, Operand

if TYPE_CHECKING:
    from tiletwin.simulator.core.accesses import Site
    from tiletwin.simulator.core.stretches import Stretch
    from tiletwin.simulator.core.views import WarpView

_LEAVING = ("bra", "brx", "ret", "exit", "trap")


class Reach(NamedTuple):
    """Where a plain `ld` or `st` goes: `size` bytes, at the register `slot` plus `offset`."""

    space: str
    slot: int
    offset: int
    size: int
    writes: bool


@dataclass(slots=True)
class Step:
    """A decoded instruction. Registers are slots: indices into a warp's list of arrays."""

    run: Callable[[Any, Lanes], Waits | None]  # an `Action`, which takes a warp of the machine
    instruction: Instruction
    where: SourceLine
    registers: tuple[int, ...] = ()  # those that it reads, and then its `results`
    results: tuple[int, ...] = ()
    carried: tuple[int, ...] = ()  # those whose undefined bits it moves by itself
    async_sources: tuple[int, ...] = ()  # those that it reads later, in the background
    slots: dict[Operand, int] = field(default_factory=dict)  # of every operand, constants too
    guard: int | None = None
    guard_is_negated: bool = False
    members: Callable[[Any, Lanes], int] | None = None  # the lanes that must run it together
    meeting: "Meeting | None" = None  # how to run it together with another of its kind
    targets: tuple[int, ...] = ()  # where it may branch to
    operands: tuple[int, ...] | None = None  # all that it reads, if it is plain arithmetic
    stretch: "Stretch | None" = None  # the arithmetic that starts here, to be run in one go
    is_batched: bool = False  # its registers may have a row for each cluster of a batch
    defers: bool = False  # it puts its arithmetic off, and itself sees to what others have put off
    reach: Reach | None = None
    block_end: int = 0  # the first step after its basic block
    rank: int = -1  # its place in the order of `flow`, if it can be reached

    @property
    def sources(self) -> tuple[int, ...]:
        return self.registers[: len(self.registers) - len(self.results)]


class Meeting(NamedTuple):
    """An instruction that lanes may reach at different places, such as a shuffle."""

    twin: Step  # the same instruction on spare registers, shared by all of its kind
    inputs: tuple[int, ...]  # the slots of its operands, in the order of the twin's `sources`
    negates: bool  # its first operand


@dataclass(eq=False)
class Routine:
    """A function's place in the kernel. Its parameters and local variables make up its frame."""

    function: Function
    start: int = 0
    frame_bytes: int = 0
    frame_offsets: dict[str, int] = field(default_factory=dict)
    slots: dict[str, int] = field(default_factory=dict)  # by register name
    address_slots: dict[int, int] = field(default_factory=dict)  # hold frame base + this offset


@dataclass(frozen=True, kw_only=True, eq=False)
class GlobalVariable:
    """A `__device__` or `__constant__` variable. Its bytes after the `initial` ones start as 0."""

    name: str
    region: int
    size: int
    is_constant: bool
    initial: Array


class LocalArray(NamedTuple):
    routine: Routine
    offset: int  # in its frame
    size: int


class WarningAtLine(NamedTuple):
    topic: str  # see `hw.compiler.Diagnostic`
    where: SourceLine
    message: str


@dataclass
class Kernel:
    """An entry and the functions that it calls. It holds nothing of any one launch."""

    entry: Routine
    routines: list[Routine]
    steps: list[Step]
    initial_registers: list[Array]  # constants have slots too
    per_warp_registers: dict[int, Callable[[Any], Array]]  # such as %tid.x
    parameter_names: list[str]
    parameter_types: list[str]  # as the source spells them, or empty
    parameter_offsets: list[int]
    parameter_bytes: int
    shared_variables: list[Buffer]
    shared_alignments: dict[str, int]  # of static variables whose address the kernel never rounds
    dynamic_shared_name: str
    dynamic_shared_start: int
    uses_reserved_shared: bool
    tagged_shared: list[Buffer]  # by tag, from 1
    tagged_local: list[LocalArray]
    untagged_shared: list[str]  # those that need a tag, and can have none
    warnings: list[WarningAtLine]
    unset_registers: dict[int, Doubt]  # those that may be read before they are written
    ambiguous_volatile: set[int]  # the ids of instructions: see `loader.volatile`
    is_solitary: bool  # nothing in it is meant to hear from another cluster, or of the time
    global_variables: dict[int, GlobalVariable]  # all of the module's, by region

    @cached_property
    def pcs(self) -> dict[int, int]:
        """Each step's place, by the id of its instruction."""
        return {id(step.instruction): pc for pc, step in enumerate(self.steps)}

    @cached_property
    def is_asynchronous(self) -> bool:
        """Whether any of its work can go on in the background."""
        return any(
            x.opcode in ("cp", "wgmma", "tcgen05") or "async" in x.modifiers
            for x in (step.instruction for step in self.steps)
        )

    @cached_property
    def may_release(self) -> bool:
        """Whether a flag in memory can order anything."""
        return any(
            x.opcode in ("fence", "membar")
            or (x.opcode in ("st", "atom", "red") and {"release", "acq_rel"} & set(x.modifiers))
            for x in (step.instruction for step in self.steps)
        )

    def is_ambiguous(self, site: "Site") -> bool:
        """Whether an access is volatile, and could be a flag's or data."""
        return site.volatile and id(site.instruction) in self.ambiguous_volatile

    def loosely_aligned(self, offset: int, period: int) -> str:
        """Say so if the static variable at an offset is declared with less than this alignment."""
        for variable in self.shared_variables:
            alignment = self.shared_alignments.get(variable.name, period)
            if variable.offset <= offset < variable.end and alignment < period:
                return f"{variable.name} is declared with an alignment of {alignment}"
        return ""

    def fresh_registers(self, warp: "WarpView") -> list[Array]:
        registers = self.initial_registers.copy()
        for slot, value in self.per_warp_registers.items():
            registers[slot] = value(warp)
        return registers

    def loop_at(self, warp: "WarpView") -> SourceLine:
        """The line that closes the innermost loop around a warp's next instruction."""
        here = self.steps[warp.path.pc]
        loops = self.loops_around(here)
        return (loops[0][1] if loops else here).where

    def loops_around(self, here: Step) -> list[tuple[Step, Step]]:
        """The loops around a step, innermost first."""
        return [loop for loop in self.loops if loop[0].rank <= here.rank <= loop[1].rank]

    @cached_property
    def loops(self) -> list[tuple[Step, Step]]:
        """The first step and the last of each loop, by the last one's rank.

        The last may be no branch: the compiler can put a loop's end just above its start.
        """
        loops = []
        for pc, step in enumerate(self.steps):
            goes_on = step.guard is not None or step.instruction.opcode not in _LEAVING
            following = [self.steps[x] for x in step.targets] + self.steps[
                pc + 1 : pc + 2
            ] * goes_on
            loops += [(first, step) for first in following if 0 <= first.rank <= step.rank]
        return sorted(loops, key=lambda loop: loop[1].rank)
