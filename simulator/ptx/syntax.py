"""The syntax tree of a PTX module.

Scopes are gone by the time that a tree exists: every register, label and variable has a name that
is unique in its function, and a function's body is one flat list of instructions.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

from tiletwin.reference.base.errors import TiletwinError

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "b128": 128,
    **{"f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "f64": 64},
    **{"f16x2": 32, "bf16x2": 32, "f32x2": 64, "u16x2": 32, "s16x2": 32},
}


class PtxError(TiletwinError, ValueError):
    """PTX that is malformed, or that the simulator does not know."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message, line)
        self.message = message
        self.line = line

    def __str__(self) -> str:
        return f"PTX line {self.line}: {self.message}"


@dataclass(frozen=True, slots=True)
class Register:
    """A declared register. Each element of a vector register is one, named like `v.x`."""

    name: str
    type: str


@dataclass(frozen=True, slots=True)
class Special:
    """A register that the hardware provides, such as `%tid.x` or `%laneid`."""

    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    """An integer, which may be negative, or a float. `0f` and `0d` floats also keep their bits."""

    value: int | float
    float32_bits: int | None = None
    float64_bits: int | None = None


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a variable, a parameter or a function, plus a byte offset."""

    name: str
    offset: int = 0
    generic: bool = False  # written `generic(name)` in an initialiser


@dataclass(frozen=True, slots=True)
class Label:
    """A key of its function's `labels` or `branch_targets`, or the name of a call prototype."""

    name: str


@dataclass(frozen=True, slots=True)
class Sink:
    """The operand `_`, which discards a result."""


@dataclass(frozen=True, slots=True)
class Not:
    """A negated predicate, `!p`."""

    register: Register


@dataclass(frozen=True, slots=True)
class Pair:
    """Two results, written `a|p`."""

    first: "Operand"
    second: "Operand"


@dataclass(frozen=True, slots=True)
class Vector:
    """Operands in braces, or the parenthesised results or arguments of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`, or `[base, {x, y}]` for a tensor. An absolute address has no base."""

    base: Register | Symbol | None
    offset: int = 0
    coordinates: tuple["Operand", ...] = ()


Operand: TypeAlias = (
    Register | Special | Constant | Symbol | Label | Sink | Not | Pair | Vector | Address
)


@dataclass(frozen=True, slots=True)
class Location:
    """A place in the CUDA or Triton source, and the call through which it was inlined."""

    file: int  # a key of `Module.files`
    line: int  # 0 where the compiler has lost track
    column: int
    inlined_at: "Location | None" = None


@dataclass(slots=True)
class Instruction:
    """`@guard opcode.modifiers operands;`, on `line` of the PTX.

    A `call` always has the operands (results, callee, arguments), and then its prototype if any.
    """

    opcode: str
    modifiers: tuple[str, ...]  # without their dots, such as ("shared::cta", "v4", "f32")
    operands: tuple[Operand, ...]
    guard: Register | Not | None = None
    line: int = 0
    location: Location | None = None

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True, slots=True)
class Variable:
    """A named piece of memory, or a parameter."""

    name: str
    space: str  # global, const, shared, local or param; reg for some parameters of a `.func`
    type: str
    count: int  # elements, over all axes and vector lanes; 0 for `name[]`, whose size comes later
    align: int
    extern: bool = False
    initial: tuple[Constant | Symbol, ...] = ()  # the first elements; the others are zero
    line: int = 0

    @property
    def size(self) -> int:
        return self.count * TYPE_BITS[self.type] // 8


@dataclass(slots=True)
class Function:
    """An `.entry` or a `.func`. One that is only declared, such as `vprintf`, is not `defined`."""

    name: str
    is_entry: bool
    line: int
    defined: bool = False
    parameters: list[Variable] = field(default_factory=list)
    returns: list[Variable] = field(default_factory=list)
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)  # "maxntid": (128, 1, 1)
    body: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # an index into `body`, or its length
    branch_targets: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for `brx.idx`
    registers: dict[str, Register] = field(default_factory=dict)  # of a range, those in use
    variables: dict[str, Variable] = field(default_factory=dict)  # declared inside the body


@dataclass(slots=True)
class Module:
    """One PTX file."""

    version: tuple[int, int] = (0, 0)
    target: str = ""  # such as "sm_90a"
    is_optimised: bool = True  # by the assembler, unless the target says `debug`
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    def function_addresses(self) -> dict[str, int]:
        """A function's address is its number in the module, from 1."""
        return {name: number for number, name in enumerate(self.functions, 1)}
