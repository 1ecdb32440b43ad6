"""What a function's text shows about where its registers' values come from."""

from collections.abc import Callable, Iterable

from tiletwin.simulator.alu import OPCODES
from tiletwin.simulator.ptx.syntax import (
    Address,
    Constant,
    Function,
    Instruction,
    Operand,
    Pair,
    Register,
    Sink,
    Symbol,
    Vector,
)

_NUMBER, _MIXED = "<number>", "<mixed>"
# The sources through which a result is still a pointer into the same variable.
_POINTER_SOURCES = {"add": (0, 1), "sub": (0,), "mad": (2,), "mov": (0,), "cvt": (0,), "cvta": (0,)}


def pointers_into(function: Function, is_followed: Callable[[str], bool]) -> dict[Register, str]:
    """The registers that always hold one followed variable's address plus a number, and which."""
    writers = [(x, results) for x in function.body if (results := registers_in(x.operands[:1]))]
    named = {y.name for x, _ in writers for y in x.operands if isinstance(y, Symbol)}
    followed = set(filter(is_followed, named))
    written = {register for _, results in writers for register in results}
    origins: dict[Register, str] = {}

    def origin_of(operand: Operand) -> str | None:
        if isinstance(operand, Register) and operand in written:
            return origins.get(operand)
        if isinstance(operand, Symbol):
            return operand.name if operand.name in followed else _MIXED
        return _MIXED if isinstance(operand, Vector) else _NUMBER

    changed = bool(followed)
    while changed:
        changed = False
        for instruction, results in writers:
            if origin := _origin(instruction, list(map(origin_of, instruction.operands[1:]))):
                for register in results:
                    joined = origin if origins.get(register, origin) == origin else _MIXED
                    changed |= origins.get(register) != joined
                    origins[register] = joined
    return {register: name for register, name in origins.items() if name in followed}


def _origin(instruction: Instruction, sources: list[str | None]) -> str | None:
    """Where a result comes from, or None while one of its sources is still unknown."""
    opcode = instruction.opcode
    if opcode == "setp" or (opcode not in OPCODES and opcode != "cvta"):
        return _NUMBER
    if None in sources:
        return None
    if opcode == "selp":
        return sources[0] if len(set(sources[:2])) == 1 else _MIXED
    pointers = [index for index, source in enumerate(sources) if source != _NUMBER]
    if len(pointers) == 1 and pointers[0] in _POINTER_SOURCES.get(opcode, ()):
        return sources[pointers[0]]
    return _MIXED if pointers else _NUMBER


def rounds_addresses(function: Function) -> set[str]:
    """The variables whose addresses may be rounded up to an alignment, as the kernel runs."""
    masks = [
        x
        for x in function.body
        if x.opcode == "and"
        and isinstance(mask := x.operands[-1], Constant)
        and int(mask.value) & 0x3FF in (0, 0xFF, 0x1FF, 0x200, 0x300, 0x380, 0x3FF)
    ]
    if not (
        masks and any(x.name.startswith("cp.") and "tensor" in x.modifiers for x in function.body)
    ):
        return set()
    pointers = pointers_into(function, lambda name: True)
    negated = [x for x in function.body if x.opcode in ("neg", "sub")]
    return {
        pointers[y] for x in masks + negated for y in registers_in(x.operands[1:]) if y in pointers
    }


def guessing_loads(function: Function) -> list[Instruction]:
    """The loads whose value is the first guess of a compare-and-swap."""
    swaps = [x for x in function.body if x.opcode == "atom" and "cas" in x.modifiers]
    pending = [register for swap in swaps for register in registers_in(swap.operands[2:3])]
    writers: dict[Register, list[Instruction]] = {}
    for instruction in function.body if swaps else ():
        for register in registers_in(instruction.operands[:1]):
            writers.setdefault(register, []).append(instruction)
    loads = []
    while pending:
        for instruction in writers.pop(pending.pop(), ()):
            if instruction.opcode == "ld":
                loads.append(instruction)
            elif instruction.opcode in OPCODES:
                pending += registers_in(instruction.operands[1:])
    return loads


def read_registers(function: Function) -> set[Register]:
    """Every register that anything but the result of an atomic names, or that is returned."""
    read = {Register(variable.name, variable.type) for variable in function.returns}
    for instruction in function.body:
        operands = instruction.operands[instruction.opcode == "atom" :]
        read.update(registers_in(operands))
        for address in (x for x in operands if isinstance(x, Address)):
            read.update(registers_in([*address.coordinates, address.base or Sink()]))
    return read


def base_of(operand: Operand) -> Register | Symbol | None:
    return operand.base if isinstance(operand, Address) else None


def registers_in(operands: Iterable[Operand]) -> list[Register]:
    found = []
    for operand in operands:
        if isinstance(operand, Register):
            found.append(operand)
        elif isinstance(operand, Vector):
            found += registers_in(operand.items)
        elif isinstance(operand, Pair):
            found += registers_in([operand.first, operand.second])
    return found
