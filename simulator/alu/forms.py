"""The table of lane-wise instructions: how each is spelled, and what it computes.

A syntax is written much as in the PTX manual. `"add|sub [sat] s32"` stands for `add.s32`,
`add.sat.s32`, `sub.s32` and `sub.sat.s32`. The decoder, the manual's list of instructions and the
comparison with a real GPU all read this one table.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import DType
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Instruction, Operand

INTEGERS = "u16|u32|u64|s16|s32|s64"
BIT_TYPES = "b16|b32|b64"
HALVES = "f16|f16x2"
BRAIN_HALVES = "bf16|bf16x2"
ROUNDINGS = "rn|rz|rm|rp"

# These name the operands of `cvt`, and no register is ever declared with one.
_CVT_TYPES = ("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2", "u4", "s4", "u2", "s2")


@dataclass(frozen=True)
class Form:
    """One spelling of an instruction. Types keep their order; other modifiers have none."""

    opcode: str
    flags: frozenset[str]
    types: tuple[str, ...]
    # How many operands were written, for the few instructions that allow a choice.
    results: int = 1
    sources: int = 0

    @classmethod
    def of(cls, name: str) -> "Form":
        opcode, *modifiers = name.split(".")
        types = tuple(word for word in modifiers if word in TYPE_BITS or word in _CVT_TYPES)
        return cls(opcode, frozenset(modifiers) - set(types), types)

    @property
    def type(self) -> str:
        return self.types[-1]

    def choice(self, options: str, default: str = "") -> str:
        """Return the one of `"a|b|c"` that this form has."""
        return next((word for word in options.split("|") if word in self.flags), default)


@dataclass(frozen=True)
class Semantics:
    """A function on the raw bits of each lane, and the types of its operands."""

    results: tuple[str, ...]
    sources: tuple[str, ...]
    run: Callable[..., Any]
    open_bits: str | None = None  # why a GPU may give other bits
    reads_carry: bool = False  # as one more source
    writes_carry: bool = False  # as one more result


@dataclass(slots=True, kw_only=True)
class Rewritten(Instruction):
    """An instruction to which the assembler gives another meaning than its name has."""

    semantics: Semantics

    @classmethod
    def of(
        cls, old: Instruction, semantics: Semantics, operands: tuple[Operand, ...] = ()
    ) -> "Rewritten":
        place = old.guard, old.line, old.location
        return cls(old.opcode, old.modifiers, operands or old.operands, *place, semantics=semantics)


Builder = Callable[[Form], Semantics]
SYNTAXES: dict[str, Builder] = {}


def instruction(*syntaxes: str) -> Callable[[Builder], Builder]:
    """Enter a function in the table, as the builder of every form that the syntaxes allow."""

    def enter(builder: Builder) -> Builder:
        SYNTAXES.update(dict.fromkeys(syntaxes, builder))
        return builder

    return enter


def spellings(syntax: str) -> Iterator[str]:
    """List the instructions that a syntax stands for.

    >>> list(spellings("shf l|r [wrap] b32"))
    ['shf.l.b32', 'shf.l.wrap.b32', 'shf.r.b32', 'shf.r.wrap.b32']
    """
    groups = [
        ["", *group[1:-1].split("|")] if group.startswith("[") else group.split("|")
        for group in syntax.split()
    ]
    for words in itertools.product(*groups):
        yield ".".join(filter(None, words))


def opcodes_of(syntax: str) -> list[str]:
    return syntax.split()[0].split("|")


@cache
def forms_of(opcode: str) -> dict[Form, Builder]:
    return {
        Form.of(name): builder
        for syntax, builder in SYNTAXES.items()
        if opcode in opcodes_of(syntax)
        for name in spellings(f"{opcode} {syntax.partition(' ')[2]}")
    }


def uniform(type: str, arity: int, run: Callable[..., Any]) -> Semantics:
    """Describe an instruction whose result and sources all have one type."""
    return Semantics((type,), (type,) * arity, run)


@cache
def storage(type: str) -> DType:
    """Return the numpy type that holds the raw bits of a PTX type.

    >>> storage("f32"), storage("pred")
    (dtype('uint32'), dtype('bool'))
    """
    size = TYPE_BITS[type] // 8
    return np.dtype({0: "bool", 16: "V16"}.get(size, f"u{size}"))


@cache
def integer_type(type: str) -> DType:
    """Return the numpy type whose values are those of a PTX integer type."""
    return np.dtype(f"i{TYPE_BITS[type] // 8}") if type[0] == "s" else storage(type)


def each_half(type: str, run: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a scalar function to both halves of a packed type such as `f16x2`."""
    if not type.endswith("x2"):
        return run
    half, whole = storage(type[:-2]), storage(type)
    return lambda *packed: run(*(np.ascontiguousarray(x).view(half) for x in packed)).view(whole)
