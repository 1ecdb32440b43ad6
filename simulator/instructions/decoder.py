"""What a family of instructions is given to decode one with, and the table of those families.

A handler reads the modifiers and operands once, and returns the `Action` that warps will run:

    @instruction("activemask")
    def activemask(d: Decoder) -> Action:
        d.require("b32")
        result = d.result(d.operands(1)[0], "b32")
        return lambda warp, lanes: warp.write(result, np.full(32, lanes.bits, np.uint32), lanes)

A modifier that the handler has not taken is an error, so nothing is ever skipped silently.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.alu import storage
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.clocks import SCOPES, Scope
from tiletwin.simulator.core.extents import REMEMBERED_PATTERNS
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import Reach, Routine
from tiletwin.simulator.core.lanes import ALL_LANES, Lanes, lanes_of
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.ptx.syntax import (
    TYPE_BITS,
    Address,
    Constant,
    Instruction,
    Module,
    Not,
    Operand,
    PtxError,
    Register,
    Sink,
    Symbol,
    Vector,
)

Handler: TypeAlias = Callable[["Decoder"], Action]

HANDLERS: dict[str, Handler] = {}  # by the start of an instruction's name, such as "cp.async.bulk"
BATCHED: set[str] = set()

_SPACES = {
    **{space: space for space in ("global", "local", "const")},
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), "shared"),
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
}


def instruction(*names: str, batched: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler. The longest name that starts an instruction's own name wins.

    A `batched` one takes registers and bytes that may have a leading axis, for the followers of its
    cluster. Any other sees none: followers whose values differ leave. See `machine.batch`.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        BATCHED.update(names if batched else ())
        return handler

    return register


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address operand: a register, or a variable's address, plus a constant."""

    slot: int
    offset: int
    mask: int  # addresses in a 32-bit register wrap at 32 bits

    def addresses(self, warp: Warp, lanes: Lanes) -> Array:
        register = warp.registers[self.slot]
        if register.ndim == 1 and self.mask > 0:  # a shared address, which repeats
            return _shared_addresses(register.tobytes(), self.offset, lanes)
        addresses: Array = lanes.pick(register).astype(np.int64)
        if self.offset:
            addresses += self.offset
            if self.mask > 0:
                addresses &= self.mask
        return addresses

    def of_lane(self, warp: Warp, lanes: Lanes) -> Array:
        """The address in the first of `lanes`, as a piece of its own, which may have rows."""
        return self.addresses(warp, lanes_of(1 << lanes.first))

    def scalar(self, warp: Warp, lanes: Lanes) -> int:
        """The address in the first of `lanes`."""
        return (warp.scalar(self.slot, lanes) + self.offset) & self.mask


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def _shared_addresses(register: bytes, offset: int, lanes: Lanes) -> Array:
    addresses = (lanes.pick(np.frombuffer(register, np.uint32)).astype(np.int64) + offset) % 2**32
    addresses.flags.writeable = False
    return addresses


class Linkage(Protocol):
    """What a handler may ask of the loader, which gives out slots and addresses."""

    gpu: Gpu
    module: Module
    routines: dict[str, Routine]
    guesses: set[int]
    volatile_data: set[int]
    read_registers: set[Register]

    def slot(self, d: "Decoder", operand: Operand, type: str) -> int: ...

    def register(self, routine: Routine, name: str, type: str) -> int: ...

    def window_of(self, d: "Decoder", symbol: Symbol | None) -> int: ...

    def shared_variable_at(self, routine: Routine, address: Operand) -> Buffer | None: ...


class Decoder:
    """One instruction, being decoded. `name` is the name under which its handler is registered."""

    def __init__(
        self,
        linker: Linkage,
        routine: Routine,
        instruction: Instruction,
        where: SourceLine,
        name: str,
    ) -> None:
        self.linker = linker
        self.routine = routine
        self.gpu = linker.gpu
        self.instruction = instruction
        self.where = where
        self.name = name
        self.modifiers = list(instruction.modifiers[name.count(".") :])  # those not yet taken
        self.is_batched = name in BATCHED
        self.is_solitary = True  # see `Kernel.is_solitary`
        self.defers = False  # see `Step.defers`
        self.slots: dict[Operand, int] = {}
        self.reach: Reach | None = None
        self.sources: list[int] = []
        self.results: list[int] = []
        self.carried: list[int] = []  # see `Step.carried`
        self.async_sources: list[int] = []
        self.arithmetic_on: tuple[int, ...] | None = None  # see `Step.operands`
        self.targets: list[int] = []
        self.meets_anywhere = False  # see `Meeting`
        self.members: Callable[[Warp, Lanes], int] | None = None

    def error(self, problem: str) -> PtxError:
        origin = "" if self.where.line == self.instruction.line else f" (from {self.where})"
        return PtxError(f"{self.instruction.name}{origin} {problem}", self.instruction.line)

    def take(self, *choices: str) -> str | None:
        """Take the first modifier that is one of `choices`, if there is one."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def require(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        has = f", and has .{'.'.join(self.modifiers)}" if self.modifiers else ""
        raise self.error(f"needs one of .{', .'.join(choices)} in the simulator{has}.")

    def ignore(self, *prefixes: str) -> None:
        """Drop hints, which change speed and never a result."""
        self.modifiers = [m for m in self.modifiers if not m.startswith(prefixes)]

    def take_space(self) -> str:
        return _SPACES.get(self.take(*_SPACES) or "", "generic")

    def take_scope(self, default: Scope) -> Scope:
        return SCOPES.get(self.take(*SCOPES) or "", default)

    def take_type(self) -> str:
        return self.require(*TYPE_BITS)

    def needs_capability(self, least: int, most: int = 999) -> None:
        if not least <= self.gpu.capability <= most:
            raise self.error(
                f"does not exist on {self.gpu.name} ({self.gpu.arch}). Choose a gpu of sm_{least}."
            )

    def operands(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        operands, most = self.instruction.operands, least if most is None else most
        if not least <= len(operands) <= most:
            wanted = str(least) if least == most else f"{least} to {most}"
            raise self.error(f"has {len(operands)} operands, but takes {wanted}.")
        return operands

    def items(self, operand: Operand, count: int | None = None) -> tuple[Operand, ...]:
        """The operands in braces. One alone needs none."""
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if count is not None and len(items) != count:
            raise self.error(f"has a list of {len(items)} registers where it needs {count}.")
        return items

    def source(self, operand: Operand, type: str, *, or_wider: bool = False) -> int:
        """The slot of a register, a constant, a special register or a variable's address."""
        if isinstance(operand, Register):
            self._check_width(operand, type, or_wider)
        slot = self.slots[operand] = self.linker.slot(self, operand, type)
        if isinstance(operand, Register):
            self.sources.append(slot)
        return slot

    def result(self, operand: Operand, type: str, *, or_wider: bool = False) -> int:
        """The slot of a register to write. The sink `_` gets one that nothing reads."""
        if not isinstance(operand, Register | Sink):
            raise self.error("must put its result in a register.")
        if isinstance(operand, Register):
            self._check_width(operand, type, or_wider)
        self.slots[operand] = self.linker.slot(self, operand, type)
        self.results.append(self.slots[operand])
        return self.results[-1]

    def source_list(self, operands: Iterable[Operand], type: str) -> list[int]:
        return [self.source(operand, type) for operand in operands]

    def predicate(self, operand: Operand) -> Callable[[Warp], Array]:
        """Read a predicate, which may be negated or a constant."""
        if isinstance(operand, Not):
            slot = self.source(operand.register, "pred")
            return lambda warp: ~warp.registers[slot]
        slot = self.source(operand, "pred")
        return lambda warp: warp.registers[slot]

    def integer(self, operand: Operand) -> int:
        if not isinstance(operand, Constant) or not isinstance(operand.value, int):
            raise self.error("needs an integer constant where it has another operand.")
        return operand.value

    def pointer(self, operand: Operand, space: str) -> Pointer:
        """Read `[base + offset]`. In a generic access, a variable gives its generic address."""
        if not isinstance(operand, Address):
            raise self.error("needs an address in brackets where it has another operand.")
        if isinstance(operand.base, Register):
            bits = TYPE_BITS[operand.base.type]
            if bits not in (32, 64):
                raise self.error(f"has its address in {operand.base.name}, of {bits} bits.")
            slot = self.source(operand.base, f"b{bits}")
            return Pointer(slot, operand.offset, 2**32 - 1 if bits == 32 else -1)
        slot = self.source(operand.base or Constant(0), "b64")
        window = self.linker.window_of(self, operand.base) if space == "generic" else 0
        return Pointer(slot, operand.offset + window, -1)

    def site(self, name: str, **traits: Any) -> Site:
        return Site(
            self.where, name, is_batched=self.is_batched, instruction=self.instruction, **traits
        )

    def whole_warp(self) -> None:
        """Make diverged lanes gather here first, as `.aligned` instructions need."""
        self.members = lambda warp, lanes: ALL_LANES.bits

    def member_mask(self, operand: Operand) -> int:
        """Make the lanes that a mask names gather here first, as `.sync` instructions need."""
        slot, self.meets_anywhere = self.source(operand, "b32"), self.name != "elect.sync"
        self.members = lambda warp, lanes: int(np.bitwise_or.reduce(lanes.pick(warp.uniform(slot))))
        return slot

    def _check_width(self, register: Register, type: str, or_wider: bool) -> None:
        have, want = storage(register.type), storage(type)
        if have != want and not (or_wider and have.kind == "u" and have.itemsize > want.itemsize):
            raise self.error(f"needs a .{type} operand, but {register.name} is .{register.type}.")
