"""Give every variable an address and every register a slot, then decode the functions in use."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.hw.compiler import compile_ptx
from tiletwin.hw.errors import CompileError
from tiletwin.hw.program.source import Source
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.alu import as_assembled, constant_bits, storage
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import Kernel, LocalArray, Meeting, Routine, Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.shared_layout import RANK_SHIFT, SHARED_TAG_SHIFT
from tiletwin.simulator.core.stretches import mark_stretches
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.instructions import handlers  # noqa: F401 (they register themselves)
from tiletwin.simulator.instructions.decoder import HANDLERS, Decoder
from tiletwin.simulator.loader import specials
from tiletwin.simulator.loader.dataflow import (
    base_of,
    guessing_loads,
    pointers_into,
    read_registers,
    rounds_addresses,
)
from tiletwin.simulator.loader.names import (
    SourceMap,
    find_entry,
    plain_name,
    read_signature,
    warnings_for,
)
from tiletwin.simulator.loader.symbols import Symbols, functions_in_use
from tiletwin.simulator.loader.tags import shared_to_tag, tag_local_arrays
from tiletwin.simulator.loader.unset import unset_registers
from tiletwin.simulator.loader.volatile import volatile_roles
from tiletwin.simulator.machine.addressing import WINDOWS
from tiletwin.simulator.machine.warp import Action
from tiletwin.simulator.ptx.flow import order_blocks
from tiletwin.simulator.ptx.parser import parse
from tiletwin.simulator.ptx.refusals import refusal
from tiletwin.simulator.ptx.syntax import (
    Constant,
    Instruction,
    Not,
    Operand,
    Pair,
    PtxError,
    Register,
    Sink,
    Special,
    Symbol,
)

if TYPE_CHECKING:
    from tiletwin.simulator.machine.warp import Warp

_ENDS_BLOCK = ("bra", "brx", "call", "ret", "exit", "trap")
_FRAME_ALIGNMENT = 16
_HOST_CODE = re.compile(r"\bint\s+main\s*\(|<<<|#\s*include\s*<(iostream|vector|torch/)")


@lru_cache(maxsize=32)
def load_kernel(source: Source, entry: str, gpu: Gpu) -> Kernel:
    """Compile, parse and decode. Bad source is refused here, before anything runs."""
    return Linker(source, entry, gpu).link()


def ptx_of(source: Source, gpu: Gpu) -> str:
    """Compile, and say so if a failure comes of passing a whole program for a kernel."""
    try:
        return compile_ptx(source, gpu.arch)
    except CompileError as error:
        if not _HOST_CODE.search(source.text):
            raise
        raise CompileError(
            f"{error}\nOnly device code is compiled here. To run a whole program, with its main(), "
            f"use: tiletwin run {source.name}"
            + "\nThe simulator does not model launches from a kernel."
            * ("<<<" in source.text)
        ) from None


def _filled(value: int | Array, type: str) -> Array:
    """A register with `value` in its lanes, cut to the width of `type`."""
    if isinstance(value, np.ndarray) and type != "b128":
        return value.astype(storage(type))
    return _uniform(int(value), type)


@lru_cache(maxsize=1024)
def _uniform(value: int, type: str) -> Array:
    if type == "b128":
        return np.frombuffer(value.to_bytes(16, "little") * WARP_THREADS, storage(type))
    return np.full(WARP_THREADS, np.uint64(value % 2**64)).astype(storage(type))


class Linker:
    def __init__(self, source: Source, entry: str, gpu: Gpu) -> None:
        self.source = source
        self.gpu = gpu
        ptx = ptx_of(source, gpu)
        self.module = parse(ptx)
        self.lines = SourceMap(source, ptx, self.module)
        functions = functions_in_use(self.module, find_entry(self.module, entry))
        if self.module.is_optimised:
            functions = [as_assembled(function, gpu.capability) for function in functions]
            self.module.functions |= {function.name: function for function in functions}
        self.routines = {function.name: Routine(function) for function in functions}
        self.symbols = Symbols(self.module, functions, ptx)
        self._shared_in = {x: self.symbols.shared_in(x.function) for x in self.routines.values()}
        self.registers: list[Array] = []
        self.per_warp: dict[int, Callable[[Warp], Array]] = {}
        self.guesses: set[int] = set()  # the ids of loads that a compare-and-swap confirms
        self.volatile_data, self._ambiguous_volatile = volatile_roles(functions)
        self.read_registers: set[Register] = set()
        self._is_solitary = True
        self._pointers: dict[Register, str] = {}  # into shared variables
        self._slots: dict[Hashable, int] = {}
        self._timers: list[tuple[int, int, str]] = []  # those that the instruction in hand reads
        self._constants: set[int] = set()
        self._specials: set[str] = set()
        self._zeros: dict[str, Array] = {}
        self._tagged: dict[int, Buffer] = {}  # shared variables, by address
        self._spare = Routine(functions[0])  # owns the twins' registers
        self._twins: dict[str, Step] = {}  # see `Meeting`

    def link(self) -> Kernel:
        start, tagged_local = 0, list[LocalArray]()
        untagged = self._tag_shared()
        for routine in self.routines.values():
            routine.start = start
            start += len(routine.function.body) + 1
            self._lay_out_frame(routine)
            tag_local_arrays(routine, tagged_local)
        steps = [step for routine in self.routines.values() for step in self._decode(routine)]
        entry, symbols = next(iter(self.routines.values())), self.symbols
        signature = read_signature(self.source, entry.function)
        return Kernel(
            entry=entry,
            routines=list(self.routines.values()),
            steps=steps,
            initial_registers=self.registers,
            per_warp_registers=self.per_warp,
            parameter_names=list(signature),
            parameter_types=list(signature.values()),
            parameter_offsets=symbols.parameter_offsets,
            parameter_bytes=symbols.parameter_bytes,
            shared_variables=symbols.shared_variables,
            shared_alignments=self._shared_alignments(),
            dynamic_shared_name=symbols.dynamic.name,
            dynamic_shared_start=symbols.dynamic.offset,
            uses_reserved_shared=specials.RESERVED_SHARED in self._specials,
            tagged_shared=list(self._tagged.values()),
            tagged_local=tagged_local,
            untagged_shared=untagged,
            warnings=warnings_for(self.source, self.gpu.arch, self.module, entry.function),
            unset_registers=unset_registers(self.routines.values(), steps, self.registers),
            ambiguous_volatile=self._ambiguous_volatile,
            is_solitary=self._is_solitary and self._specials.isdisjoint(specials.OF_THE_MOMENT),
            global_variables=symbols.global_variables,
        )

    def slot(self, d: Decoder, operand: Operand, type: str) -> int:
        """The slot that holds an operand's value, read as `type`."""
        match operand:
            case Register():
                return self.register(d.routine, operand.name, operand.type)
            case Sink():
                return self._shared_slot(("sink", type), lambda: self._zero(type))
            case Constant():
                bits = constant_bits(operand, type)
                slot = self._shared_slot((bits, storage(type)), lambda: _filled(bits, type))
                self._constants.add(slot)
                return slot
            case Special(name=name):
                return self._special(d, name, type)
            case Symbol():
                return self._symbol(d, operand, type)
        raise d.error("has an operand that is not a register or a constant where it needs one.")

    def register(self, routine: Routine, name: str, type: str) -> int:
        if name not in routine.slots:
            routine.slots[name] = self._new_slot(self._zero(type))
        return routine.slots[name]

    def window_of(self, d: Decoder, symbol: Symbol | None) -> int:
        """What makes a variable's address generic."""
        if symbol is None:
            return 0
        if symbol.name in d.routine.frame_offsets:
            return WINDOWS["local"]
        return WINDOWS[self.symbols.find(d.routine.function, symbol.name)[0]]

    def shared_variable_at(self, routine: Routine, address: Operand) -> Buffer | None:
        """The shared variable that an address is sure to be worked out from, if any."""
        base = base_of(address)
        name = self._pointers.get(base) if isinstance(base, Register) else base and base.name
        variable = self._shared_in[routine].get(name) if name else None
        if variable is self.symbols.dynamic and not self.symbols.shared_variables:
            return None  # it has no neighbour
        return None if variable is None or variable.offset in self._tagged else variable

    def _tag_shared(self) -> list[str]:
        """Return the names of the variables that are left without the tag that they need."""
        functions, dynamic = [x.function for x in self.routines.values()], self.symbols.dynamic
        variables = {name: x for known in self._shared_in.values() for name, x in known.items()}
        tagged, untagged = shared_to_tag(functions, {name: x.size for name, x in variables.items()})
        self._tagged = {variables[name].offset: variables[name] for name in tagged}
        return [variables[name].name for name in untagged if variables[name] is not dynamic]

    def _shared_alignments(self) -> dict[str, int]:
        functions = [routine.function for routine in self.routines.values()]
        rounded = {name for function in functions for name in rounds_addresses(function)}
        variables = [*self.module.variables.values()]
        variables += [variable for f in functions for variable in f.variables.values()]
        return {
            plain_name(variable.name): variable.align
            for variable in variables
            if variable.space == "shared" and variable.name not in rounded
        }

    def _new_slot(self, value: Array) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _shared_slot(self, key: Hashable, value: Callable[[], Array]) -> int:
        if key not in self._slots:
            self._slots[key] = self._new_slot(value())
        return self._slots[key]

    def _zero(self, type: str) -> Array:
        if type not in self._zeros:
            self._zeros[type] = _filled(0, type)
        return self._zeros[type]

    def _special(self, d: Decoder, name: str, type: str) -> int:
        slot = self._shared_slot((name, type), lambda: self._zero(type))
        self._specials.add(name)
        if name in specials.TIMERS:
            self._timers.append((slot, specials.TIMERS[name], type))
        elif name in specials.FIXED:
            self.per_warp[slot] = lambda warp: _filled(specials.FIXED[name](warp), type)
        else:
            raise d.error(f"reads {name}, which the simulator does not model.")
        return slot

    def _symbol(self, d: Decoder, symbol: Symbol, type: str) -> int:
        routine = d.routine
        if symbol.name in routine.frame_offsets:
            offset = routine.frame_offsets[symbol.name] + symbol.offset
            slot = self._shared_slot((routine, offset, type), lambda: _filled(offset, type))
            routine.address_slots[slot] = offset
            return slot
        space, address = self.symbols.find(routine.function, symbol.name)
        if space == "shared" and address in self._tagged:
            address += list(self._tagged).index(address) + 1 << SHARED_TAG_SHIFT
        address += symbol.offset
        slot = self._shared_slot((space, address, type), lambda: _filled(address, type))
        if space == "shared":
            self.per_warp[slot] = lambda warp: _filled(
                address + (warp.cta.rank << RANK_SHIFT), type
            )
        return slot

    def _lay_out_frame(self, routine: Routine) -> None:
        function = routine.function
        passed = [] if function.is_entry else [*function.parameters, *function.returns]
        for variable in [*passed, *function.variables.values()]:
            if variable.space in ("param", "local"):
                offset = round_up(routine.frame_bytes, variable.align)
                routine.frame_offsets[variable.name] = offset
                routine.frame_bytes = offset + variable.size
        routine.frame_bytes = round_up(routine.frame_bytes, _FRAME_ALIGNMENT)

    def _decode(self, routine: Routine) -> list[Step]:
        function = routine.function
        self.read_registers = read_registers(function)
        self.guesses = set(map(id, guessing_loads(function)))
        self._pointers = pointers_into(function, self._shared_in[routine].__contains__)
        last = (
            function.body[-1] if function.body else Instruction("ret", (), (), line=function.line)
        )
        closing = Instruction("ret", (), (), line=last.line, location=last.location)
        steps: list[Step] = []
        for instruction in [*function.body, closing]:
            where = self.lines.line_of(instruction, steps[-1].where if steps else None)
            steps.append(self._decode_one(routine, instruction, where))
        _mark_blocks(steps, routine.start)
        mark_stretches(steps, self._constants)
        return steps

    def _decode_one(self, routine: Routine, instruction: Instruction, where: SourceLine) -> Step:
        instruction = _in_usual_order(instruction)
        name = instruction.name
        while name not in HANDLERS and "." in name:
            name = name.rpartition(".")[0]
        d = Decoder(self, routine, instruction, where, name)
        if reason := refusal(instruction):
            raise d.error(reason)
        if name not in HANDLERS:
            raise d.error("is not an instruction that the simulator knows.")
        try:
            run = HANDLERS[name](d)
        except PtxError as error:
            if error.line:
                raise
            raise d.error(f"cannot be read: {error.message}") from None
        if d.modifiers:
            raise d.error(f"has the modifier .{d.modifiers[0]}, which the simulator does not know.")
        if self._timers:
            run, self._timers = _reading_timers(run, self._timers), []
            d.arithmetic_on = None
        step = Step(run, instruction, where, (*d.sources, *d.results), tuple(d.results))
        step.members, step.targets, step.operands = d.members, tuple(d.targets), d.arithmetic_on
        step.is_batched, step.defers, step.slots = d.is_batched, d.defers, d.slots
        step.carried, step.async_sources = tuple(d.carried), tuple(d.async_sources)
        step.reach = d.reach
        if d.meets_anywhere and routine is not self._spare:
            step.meeting = self._meeting(d)
        self._is_solitary &= d.is_solitary
        if (guard := instruction.guard) is not None:
            step.guard_is_negated = isinstance(guard, Not)
            step.guard = d.source(guard.register if isinstance(guard, Not) else guard, "pred")
        return step

    def _meeting(self, d: Decoder) -> Meeting:
        instruction = d.instruction
        inputs = instruction.operands[1:]
        plain = [x.register if isinstance(x, Not) else x for x in inputs]
        if instruction.name not in self._twins:
            dtypes = (
                self.registers[slot].dtype
                for slot in (*d.results, *map(d.slots.__getitem__, plain))
            )
            types = ["pred" if dtype.kind == "b" else f"b{8 * dtype.itemsize}" for dtype in dtypes]
            spare = [Register(f"{instruction.name}#{i}", type) for i, type in enumerate(types)]
            target = Pair(*spare[:2]) if len(d.results) == 2 else spare[0]
            twin = replace(instruction, operands=(target, *spare[len(d.results) :]), guard=None)
            self._twins[instruction.name] = self._decode_one(self._spare, twin, d.where)
        slots = tuple(d.slots[operand] for operand in plain)
        return Meeting(self._twins[instruction.name], slots, isinstance(inputs[0], Not))


def _in_usual_order(instruction: Instruction) -> Instruction:
    """The assembler takes `.sync` anywhere, and CUB writes `vote.ballot.sync`."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if "sync" not in modifiers[1:] or opcode not in ("vote", "shfl", "redux"):
        return instruction
    return replace(instruction, modifiers=("sync", *(x for x in modifiers if x != "sync")))


def _reading_timers(run: Action, timers: list[tuple[int, int, str]]) -> Action:
    def read_then_run(warp: "Warp", lanes: Lanes) -> Waits | None:
        machine = warp.machine
        machine.timer += 1 + warp.idle_steps  # so a warp that only waits for it is soon done
        for slot, shift, type in timers:
            warp.registers[slot] = _filled(machine.steps + machine.timer >> shift, type)
        machine.findings.add(
            "unspecified",
            "note",
            warp.step_of(warp.path).where,
            "the simulator has no time: this timer counts instructions.",
        )
        return run(warp, lanes)

    return read_then_run


def _mark_blocks(steps: list[Step], start: int) -> None:
    """Cut one function's steps, the first of which is at `start`, into ranked basic blocks."""
    leaders = {start}
    for pc, step in enumerate(steps, start):
        if step.instruction.opcode in _ENDS_BLOCK:
            leaders |= {pc + 1, *step.targets}
    ends = dict(pairwise(sorted(leaders)))
    successors = {}
    for leader, end in ends.items():
        last = steps[end - 1 - start]
        leaves = last.instruction.opcode in _ENDS_BLOCK and last.instruction.opcode != "call"
        falls_through = not leaves or last.guard is not None
        successors[leader] = [*last.targets, end] if falls_through else list(last.targets)
        for step in steps[leader - start : end - start]:
            step.block_end = end
    rank = start
    for leader in order_blocks(successors, start):
        for step in steps[leader - start : ends[leader] - start]:
            step.rank = rank
            rank += 1
