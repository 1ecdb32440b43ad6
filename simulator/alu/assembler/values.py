"""A function as the assembler sees it: a graph of values, in which registers play no part.

Copies are looked through, constants are folded, and whatever no side effect needs is dropped.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tiletwin.simulator.alu.approximations import is_foldable, with_constant_folded
from tiletwin.simulator.alu.decoding import constant_bits, decode
from tiletwin.simulator.alu.forms import Form, forms_of, storage
from tiletwin.simulator.alu.rounding import FORMATS, format_of
from tiletwin.simulator.ptx.flow import BasicBlock, basic_blocks
from tiletwin.simulator.ptx.syntax import (
    TYPE_BITS,
    Address,
    Constant,
    Function,
    Instruction,
    Not,
    Operand,
    Pair,
    Register,
    Symbol,
    Vector,
)

# These read a register that stands first, where other instructions write it.
_NO_RESULT = ("brx", "nanosleep", "stackrestore", "tcgen05.dealloc")
_MEETINGS = ("shfl", "vote", "match", "redux", "bar.warp", "barrier.sync")


@dataclass(eq=False, slots=True)
class Value:
    """What one instruction computes, or where two paths' values meet."""

    inputs: list["Value"] = field(default_factory=list)
    index: int = -1  # of its instruction
    instruction: Instruction | None = None
    region: int = -1  # the basic block of the machine code
    meetings: int = 0  # how many instructions before it make a warp's lanes meet
    loops: frozenset[int] = frozenset()  # the headers of the loops around it
    counted_loops: frozenset[int] = frozenset()  # those of them whose number of turns is fixed
    constant: int | None = None
    is_parameter: bool = False  # and so, like a constant, an operand that takes no register
    is_uniform: bool = False  # made of constants and parameters alone, by 32-bit or 64-bit steps
    is_negation: bool = False
    is_carried: bool = False  # round a loop
    part: int | None = None  # which piece of its input it is
    users: list["Value"] = field(default_factory=list)  # one for each operand that reads it

    @property
    def form(self) -> Form:
        return _form(self.instruction.name if self.instruction else "")


_form = cache(Form.of)


def trace_values(function: Function) -> list[Value]:
    """Return the values that a side effect depends on, in the order of their instructions."""
    tracer = _Tracer(function)
    live, pending = set(tracer.effects), list(tracer.effects)
    while pending:
        user = pending.pop()
        for value in user.inputs:
            value.users.append(user)
            if value not in live:
                live.add(value)
                pending.append(value)
    counted = {loop for loop, condition in tracer.exits if _is_made_of_constants(condition)}
    for value in live if counted else ():
        value.counted_loops = value.loops & counted
    return sorted(live, key=lambda value: value.index)


def _is_made_of_constants(value: Value) -> bool:
    seen, pending = {value}, [value]
    while pending:
        value = pending.pop()
        is_read = value.instruction is not None and not forms_of(value.instruction.opcode)
        if value.constant is None and (is_read or not value.inputs):
            return False
        pending += [x for x in value.inputs if x not in seen]
        seen.update(value.inputs)
    return True


class _Tracer:
    """Walks the blocks, each after those that lead to it, with the value in each register."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._parameters = {x.name for x in function.parameters if function.is_entry}
        writes = Counter(register for x in function.body for register in _written(x))
        writes.update(register for x in function.body if x.guard for register in _written(x))
        self._changing = {register for register, count in writes.items() if count > 1}
        self._lasting: dict[Register, Value] = {}
        self._current: dict[Register, Value] = {}  # of the registers that change
        self._early: list[tuple[Register, Value]] = []  # read before any write, as in a loop
        self._region = self._regions = self._meetings = 0
        self._loops: frozenset[int] = frozenset()
        self.effects: list[Value] = []
        self.exits: list[tuple[int, Value]] = []  # a loop, and a condition on which it ends
        self._walk(basic_blocks(function))

    def _walk(self, blocks: list[BasicBlock]) -> None:
        exits: dict[int, tuple[dict[Register, Value], int, set[int]]] = {}
        carried: list[tuple[BasicBlock, dict[Register, Value]]] = []
        loops = {block.start: block.loops for block in blocks}
        for block in blocks:
            before = [exits[p] for p in block.predecessors if p in exits]
            before = [exit for exit in before if block.start in exit[2]]
            if exits and not before:
                continue  # a constant predicate never leads here
            self._loops = block.loops
            self._current = _merged([registers for registers, _, _ in before])
            if block.start in block.loops:
                self._current = {register: Value(is_carried=True) for register in self._changing}
                carried.append((block, dict(self._current)))
            if len(before) == 1 and len(before[0][2]) == 1 and block.start not in block.loops:
                self._region = before[0][1]
            else:
                self._start_region()
            successors = self._run(block)
            exits[block.start] = self._current, self._region, successors
            if len(successors) > 1 and any(block.loops - loops.get(x, set()) for x in successors):
                guard = self._function.body[block.end - 1].guard
                self.exits += [
                    (loop, self._read(x)) for x in _registers([guard]) for loop in block.loops
                ]
        for block, values in carried:
            sources = [exits[p][0] for p in block.predecessors if p in exits]
            for register, value in values.items():
                value.inputs += {registers.get(register, value) for registers in sources}
        for register, value in self._early:
            value.inputs += [self._lasting[register]] if register in self._lasting else []

    def _run(self, block: BasicBlock) -> set[int]:
        """Trace a block, and return where it may go next. Leaving the function counts as -1."""
        is_taken: bool | None = True
        for index in range(block.start, block.end):
            instruction = self._function.body[index]
            is_taken = self._truth(instruction.guard)
            if is_taken is not False:
                self._step(index, instruction, is_sure=is_taken is True)
        if block.jumps is None or is_taken is False:
            return {block.end}
        return set(block.jumps or [-1]) | (set() if is_taken else {block.end})

    def _step(self, index: int, instruction: Instruction, is_sure: bool) -> None:
        value = Value([], index, instruction, self._region, self._meetings, self._loops)
        self._meetings += instruction.name.startswith(_MEETINGS)
        targets = _written(instruction)
        is_lanewise = bool(forms_of(instruction.opcode)) and _has_no_carry(instruction)
        if is_lanewise:
            results = self._compute(value, instruction, len(targets))
        else:
            reads_first = not targets or instruction.opcode == "wgmma"
            value.inputs = [*map(self._read, _registers(instruction.operands[not reads_first :]))]
            value.is_parameter = value.is_uniform = self._reads_constant_bank(instruction)
            results = [value] * len(targets)
            if instruction.opcode == "shfl" and targets and self._shuffles_uniform(instruction):
                results[0] = value.inputs[0]
            if not _is_pure(instruction):
                self.effects.append(value)
        if not is_sure and instruction.guard:
            guard = self._read(next(_registers([instruction.guard])))
            value.inputs += [] if is_lanewise else [guard]
            old = map(self._read, targets)
            results = [Value([new, x, guard]) for new, x in zip(results, old, strict=True)]
        for register, result in zip(targets, results, strict=True):
            if register in self._changing:
                self._current[register] = result
            else:
                self._lasting[register] = result
        is_skippable = not (is_sure or is_lanewise or instruction.opcode in ("bra", "cvta"))
        if is_skippable or _becomes_branches(value):
            self._start_region()

    def _compute(self, value: Value, instruction: Instruction, count: int) -> list[Value]:
        """Return the value of each register that a lane-wise instruction writes."""
        form, (result, *sources) = value.form, instruction.operands or [Vector(())]
        if form.opcode == "mov" and isinstance(result, Vector) and sources:
            return self._unpack(self._operand(sources[0], form), result)
        value.inputs = inputs = [self._operand(x, form) for x in _items(sources)]
        if count != 1 or not inputs or not form.types:
            return [value] * count
        if (same := _copied(form, inputs)) is not None:
            return [same]
        is_narrow = "f16" in form.type or form.opcode == "mov"  # a mov that gets here packs halves
        value.is_uniform = not is_narrow and all(
            x.is_uniform or x.constant is not None for x in inputs
        )
        if form.opcode == "setp" and form.choice("lt|gt") and inputs == inputs[:1] * 2:
            value.constant = 0  # not even a NaN is less than itself
        elif all(x.constant is not None for x in inputs):
            value.constant = _fold(instruction, [x.constant or 0 for x in inputs])
        if value.constant is None and (negated := _negated(form, inputs)) is not None:
            value.inputs, value.is_negation = [negated], True
            value.is_parameter = negated.is_parameter
        return [value]

    def _unpack(self, whole: Value, result: Vector) -> list[Value]:
        is_packed = whole.form.opcode == "mov" and len(whole.inputs) == len(result.items)
        pieces = []
        for part, register in enumerate(result.items):
            if isinstance(register, Register):
                piece = Value([whole], part=part, is_parameter=whole.is_parameter)
                if whole.constant is not None:
                    width = TYPE_BITS[register.type]
                    piece.constant = whole.constant >> part * width & (1 << width) - 1
                pieces.append(whole.inputs[part] if is_packed else piece)
        return pieces

    def _operand(self, operand: Operand, form: Form) -> Value:
        if isinstance(operand, Register):
            return self._read(operand)
        if isinstance(operand, Constant) and form.types and form.type in TYPE_BITS:
            return Value(constant=constant_bits(operand, form.type))
        if isinstance(operand, Not) and (truth := self._truth(operand)) is not None:
            return Value(constant=int(not truth))  # as the register has it: `_fold` negates
        return Value([*map(self._read, _registers([operand]))])

    def _read(self, register: Register) -> Value:
        if register in self._changing:
            return self._current.get(register) or Value()
        if register not in self._lasting:
            self._early.append((register, Value(is_carried=True)))
            return self._early[-1][1]
        return self._lasting[register]

    def _truth(self, guard: Register | Not | None) -> bool | None:
        """Whether a predicate holds, or None if that is not known before the kernel runs."""
        if guard is None:
            return True
        constant = self._read(guard.register if isinstance(guard, Not) else guard).constant
        return None if constant is None else bool(constant) != isinstance(guard, Not)

    def _reads_constant_bank(self, instruction: Instruction) -> bool:
        address = instruction.operands[1] if instruction.opcode == "ld" else None
        if not (isinstance(address, Address) and isinstance(address.base, Symbol)):
            return False
        return "const" in instruction.modifiers or address.base.name in self._parameters

    def _shuffles_uniform(self, shuffle: Instruction) -> bool:
        """A shuffle of what every lane holds is a copy."""
        source = shuffle.operands[1:2]
        return any(self._read(register).is_uniform for register in _registers(source))

    def _start_region(self) -> None:
        self._region = self._regions = self._regions + 1


def _merged(paths: list[dict[Register, Value]]) -> dict[Register, Value]:
    merged = dict(paths[0]) if paths else {}
    for path in paths[1:]:
        for register, value in path.items():
            if merged.setdefault(register, value) is not value:
                merged[register] = Value([merged[register], value])
    return merged


def _becomes_branches(value: Value) -> bool:
    """Whether the assembler expands an instruction to code that has more than one basic block."""
    form = value.form
    if form.opcode in ("div", "rem"):
        return form.types != ("u32",) and not form.choice("approx|full")
    if form.opcode in ("rcp", "sqrt"):
        return "approx" not in form.flags and any(x.constant is None for x in value.inputs)
    if form.opcode == "rsqrt":
        return form.types == ("f64",) and "ftz" not in form.flags
    if form.opcode == "fence":
        return not form.choice("proxy|acquire|release")
    return form.opcode in ("membar", "setmaxnreg", "call")


def _copied(form: Form, inputs: list[Value]) -> Value | None:
    """The value that an instruction merely passes on, if any."""
    first = inputs[0]
    if form.opcode == "mov" and len(inputs) > 1:
        is_repacked = all(x.part == i and x.inputs == first.inputs for i, x in enumerate(inputs))
        return first.inputs[0] if is_repacked else None
    if form.opcode == "mov" or (form.opcode == "cvt" and form.types == ("f32", "f32")):
        return None if form.flags else first
    if form.opcode == "selp" and len(inputs) == 3:
        choice = 1 if inputs[1] is first else inputs[2].constant
        return None if choice is None else inputs[not choice]
    return _times(1.0, form, inputs)


def _negated(form: Form, inputs: list[Value]) -> Value | None:
    # `neg.bf16x2` becomes an instruction of its own. The others are a flag on an operand.
    if form.opcode == "neg" and form.type in ("f32", "f64", "f16", "f16x2", "bf16"):
        return inputs[0] if _flushes_nothing_more(form, inputs[0]) else None
    return _times(-1.0, form, inputs)


def _times(factor: float, form: Form, inputs: list[Value]) -> Value | None:
    """The value that an instruction multiplies by 1 or -1."""
    is_product = form.opcode == "mul" or (form.opcode == "div" and form.choice("approx|full"))
    if not is_product or len(inputs) != 2 or "sat" in form.flags:
        return None
    for x, y in [inputs, inputs[::-1]][: 2 if form.opcode == "mul" else 1]:
        is_unit = y.constant is not None and y.constant == float_bits(factor, form.type)
        if is_unit and _flushes_nothing_more(form, x):
            return x
    return None


def _flushes_nothing_more(form: Form, value: Value) -> bool:
    return "ftz" not in form.flags or "ftz" in value.form.flags


@cache
def float_bits(number: float, type: str) -> int | None:
    """The bits of a number, in both halves if the type is packed. Integer types have none."""
    if type.removesuffix("x2") not in FORMATS or type not in TYPE_BITS:
        return None
    raw = int(format_of(type).encode(np.array([number]))[0])
    return raw | raw << TYPE_BITS[type] // 2 if type.endswith("x2") else raw


def _is_left_to_the_gpu(form: Form) -> bool:
    """Whether the assembler keeps an instruction even when all its operands are constants."""
    if form.choice("approx|full"):
        return not is_foldable(form)
    if form.opcode == "cvt" and form.types[0] in FORMATS:
        is_narrow = "16" in form.types[0] and form.type not in ("f32", "f64")
        return is_narrow or bool(form.choice("rz|rm|rp|relu"))
    if form.type.removesuffix("x2") not in FORMATS:
        return "b128" in form.types
    if form.opcode in ("add", "sub", "mul"):
        return "16" in form.type
    if form.opcode in ("abs", "min", "max"):
        return form.type == "bf16"
    return form.opcode in ("fma", "mad", "div") or (
        form.opcode in ("sqrt", "rcp") and "rn" not in form.flags
    )


def _fold(instruction: Instruction, constants: list[int]) -> int | None:
    form = _form(instruction.name)
    if _is_left_to_the_gpu(form):
        return None
    is_approximate = bool(form.choice("approx|full"))
    operation = decode(with_constant_folded(instruction) if is_approximate else instruction)
    sources = []
    for slot, known in zip(operation.sources, constants, strict=True):
        literal = slot.operand if isinstance(slot.operand, Constant) else None
        raw = constant_bits(literal, slot.type) if literal else known
        sources.append(np.array([raw], np.uint64).astype(storage(slot.type)))
    with np.errstate(all="ignore"):
        result = operation.run(*sources)
    return None if isinstance(result, tuple) else int(result[0])


def _is_pure(instruction: Instruction) -> bool:
    """Whether an instruction that is not lane-wise goes away when nothing reads its result."""
    is_ordered = not {"volatile", "relaxed", "acquire"}.isdisjoint(instruction.modifiers)
    return instruction.opcode in ("ld", "shfl", "cvta") and not is_ordered


def _has_no_carry(instruction: Instruction) -> bool:
    return "cc" not in instruction.modifiers and instruction.opcode not in ("addc", "subc", "madc")


def _written(instruction: Instruction) -> list[Register]:
    first = instruction.operands[:1]
    is_barrier = instruction.opcode in ("bar", "barrier") and "red" not in instruction.modifiers
    if not first or is_barrier or isinstance(first[0], Address):
        return []
    return [] if instruction.name.startswith(_NO_RESULT) else list(_registers(first))


def _items(operands: Iterable[Operand]) -> Iterator[Operand]:
    for operand in operands:
        yield from operand.items if isinstance(operand, Vector) else [operand]


def _registers(operands: Iterable[Operand | None]) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, Not):
            yield operand.register
        elif isinstance(operand, Vector):
            yield from _registers(operand.items)
        elif isinstance(operand, Pair):
            yield from _registers((operand.first, operand.second))
        elif isinstance(operand, Address):
            yield from _registers((operand.base, *operand.coordinates))
