"""Match an instruction with the table of forms, and fit the form to its operands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import Array, DType
from tiletwin.simulator.alu.forms import Form, Rewritten, Semantics, forms_of, integer_type, storage
from tiletwin.simulator.alu.rounding import format_of
from tiletwin.simulator.ptx.syntax import (
    TYPE_BITS,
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
    Vector,
)

CARRY = Register("%carry", "pred")

_Adapter = Callable[[Array], Array]


@dataclass(frozen=True)
class Slot:
    """One value that an operation reads or writes."""

    operand: Register | Special | Constant | Symbol | Sink
    type: str

    @property
    def dtype(self) -> DType:
        return storage(self.type)


@dataclass(frozen=True)
class Operation:
    """`run` maps the sources' raw bits to the result's, or to a tuple of several results.

    It changes no source, but may return one. Any bits are safe to pass, under `np.errstate`.
    """

    results: tuple[Slot, ...]
    sources: tuple[Slot, ...]
    run: Callable[..., Any]
    open_bits: str | None  # why a GPU may give other bits


def decode(instruction: Instruction) -> Operation:
    """Return what a lane-wise instruction does, or refuse it by name and line."""
    semantics = semantics_for(instruction)
    results, sources = _flatten(instruction.operands[:1]), _flatten(instruction.operands[1:])
    written = [_result(instruction, *x) for x in zip(results, semantics.results, strict=True)]
    read = [_source(instruction, *x) for x in zip(sources, semantics.sources, strict=True)]
    written += [(Slot(CARRY, "pred"), None)] * semantics.writes_carry
    read += [(Slot(CARRY, "pred"), None)] * semantics.reads_carry
    return Operation(
        results=tuple(slot for slot, _ in written),
        sources=tuple(slot for slot, _ in read),
        run=_adapted(semantics.run, [adapter for _, adapter in read], written[0][1]),
        open_bits=semantics.open_bits,
    )


def semantics_for(instruction: Instruction) -> Semantics:
    if isinstance(instruction, Rewritten):
        return instruction.semantics
    counts = len(_flatten(instruction.operands[:1])), len(_flatten(instruction.operands[1:]))
    semantics = semantics_of(instruction.name, *counts)
    if semantics is None:
        raise PtxError(_why_unknown(instruction), instruction.line)
    if counts != (len(semantics.results), len(semantics.sources)):
        raise PtxError(
            f"{instruction.name} takes {len(semantics.results)} result(s) and "
            f"{len(semantics.sources)} source(s), but has {counts[0]} and {counts[1]}.",
            instruction.line,
        )
    return semantics


@cache
def semantics_of(name: str, results: int = 1, sources: int = 0) -> Semantics | None:
    form = Form.of(name)
    builder = forms_of(form.opcode).get(form)
    if builder is None:
        return None
    return builder(replace(form, results=max(results, 1), sources=sources))


def lanewise(name: str) -> Callable[..., Any]:
    """Return an instruction as a bare function on raw bits.

    >>> lanewise("mul.hi.u32")(np.uint32([1 << 31]), np.uint32([6]))
    array([3], dtype=uint32)
    """
    semantics = semantics_of(name)
    if semantics is None:
        raise KeyError(name)
    return semantics.run


def constant_bits(constant: Constant, type: str) -> int:
    """Return the bits of a literal that stands where a `type` is read.

    >>> hex(constant_bits(Constant(-1), "u16")), hex(constant_bits(Constant(1.5), "f32"))
    ('0xffff', '0x3fc00000')
    """
    width = TYPE_BITS[type]
    if type == "pred":
        return int(constant.value != 0)
    if isinstance(constant.value, int) and type not in ("f32", "f64"):
        return constant.value % (1 << width)
    spelled = {32: constant.float32_bits, 64: constant.float64_bits}.get(width)
    if spelled is not None:
        return spelled
    format = format_of(type if type == "bf16" else f"f{min(max(width, 16), 64)}")
    with np.errstate(over="ignore"):
        return int(format.encode(np.array([constant.value], np.float64))[0]) % (1 << width)


def _flatten(operands: tuple[Operand, ...]) -> list[Operand]:
    flat: list[Operand] = []
    for operand in operands:
        if isinstance(operand, Pair):
            flat += [operand.first, operand.second]
        else:
            flat += operand.items if isinstance(operand, Vector) else [operand]
    return flat


def _why_unknown(instruction: Instruction) -> str:
    known = {word for form in forms_of(instruction.opcode) for word in (*form.flags, *form.types)}
    strange = [word for word in instruction.modifiers if word not in known]
    cause = f"the modifier .{strange[0]}" if strange else "this combination of modifiers"
    return (
        f"the simulator does not know {cause} in {instruction.name}. "
        "docs/instructions.md lists what it runs."
    )


def _source(instruction: Instruction, operand: Operand, type: str) -> tuple[Slot, _Adapter | None]:
    if isinstance(operand, Not) and type == "pred":
        return Slot(operand.register, type), np.invert
    if isinstance(operand, Constant | Special | Symbol) and type != "b128":
        return Slot(operand, type), None
    if not isinstance(operand, Register):
        raise PtxError(f"{instruction.name} reads registers and constants only.", instruction.line)
    slot = Slot(operand, operand.type)
    if _is_wider(instruction, operand, type):
        return slot, lambda raw: raw.astype(storage(type))
    return slot, None


def _result(instruction: Instruction, operand: Operand, type: str) -> tuple[Slot, _Adapter | None]:
    if isinstance(operand, Sink):
        return Slot(operand, type), None
    if not isinstance(operand, Register):
        raise PtxError(f"the result of {instruction.name} must be a register.", instruction.line)
    slot = Slot(operand, operand.type)
    if _is_wider(instruction, operand, type):
        return slot, lambda raw: raw.view(integer_type(type)).astype(slot.dtype)
    return slot, None


def _is_wider(instruction: Instruction, register: Register, type: str) -> bool:
    """Check a register's width. Only `cvt` may keep a narrow value in a wider register."""
    has, needs = TYPE_BITS[register.type], TYPE_BITS[type]
    if has != needs and not (instruction.opcode == "cvt" and needs < has < 128):
        raise PtxError(
            f"{register.name} is a .{register.type} register, but {instruction.name} needs "
            f"a .{type} there. Convert it with cvt.",
            instruction.line,
        )
    return has > needs


def _adapted(
    run: Callable[..., Any], before: list[_Adapter | None], after: _Adapter | None
) -> Callable[..., Any]:
    if after is None and not any(before):
        return run

    def adapted(*sources: Array) -> Any:
        result = run(*[f(x) if f else x for f, x in zip(before, sources, strict=True)])
        return after(result) if after else result

    return adapted
