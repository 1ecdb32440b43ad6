"""Which adder each GPU uses for each instruction and format, and how we know."""

import enum
import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

from tiletwin.reference.arithmetic.step import Adder
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E2M3,
    E3M2,
    FLOAT16,
    FLOAT32,
    FP8_TYPES,
    OPERAND_TYPES,
    PTX_NAMES,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu


class Evidence(enum.StrEnum):
    """Why we believe that a model gives the hardware's bits, from the best reason to none."""

    MEASURED = "measured on an H100"
    RECORDED = "matches Khattak and Mikaitis's recordings"
    MODELLED = "matches the MMA-Sim model"
    UNCONFIRMED = "unconfirmed"


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """How one instruction on one GPU adds up its products."""

    adder: Adder
    depth: int  # the instruction's K
    # "steps": fused steps in rising k. "via_float16": FP8 with no FP8 tensor core behind it.
    # "runs": each run of 16 FP4 products is summed exactly, and is then one term of a step.
    # "integers": int8, whose sums are exact on every GPU.
    method: Literal["steps", "via_float16", "runs", "integers"]
    kind: str | None  # the block-scaled kind, if it is one
    evidence: Evidence


INTEGER_ARITHMETIC = Arithmetic(
    adder=Adder(terms=32, aligned_bits=31, result_bits=31, least_exponent=0),
    depth=32,
    method="integers",
    kind=None,
    evidence=Evidence.MEASURED,
)

INSTRUCTIONS = ("mma", "wgmma", "tcgen05")
SCALED_KINDS = ("mxf8f6f4", "mxf4", "mxf4nvf4")
ELEMENT_TYPES = (*OPERAND_TYPES, E2M3, E3M2, E2M1)
RUN = 16

_NARROW = (*FP8_TYPES, E2M3, E3M2, E2M1)
_TYPES_OF_KIND = {
    "f16": (FLOAT16, BFLOAT16),
    "tf32": (FLOAT32,),
    "f8f6f4": _NARROW,
    "mxf8f6f4": _NARROW,
    "mxf4": (E2M1,),
    "mxf4nvf4": (E2M1,),
}

_MEASURED, _RECORDED, _MODELLED, _UNCONFIRMED = Evidence
_ROWS = [
    # capabilities, instruction, operands, L, F, G, evidence
    ((70,), "mma", "f16", 4, 23, 23, _RECORDED),
    ((75,), "mma", "f16", 8, 24, 23, _MODELLED),
    ((80, 86, 89), "mma", "f16 bf16", 8, 24, 23, _RECORDED),
    ((80, 86, 89), "mma", "tf32", 4, 24, 23, _RECORDED),
    ((89,), "mma", "fp8", 16, 13, 13, _RECORDED),
    ((90,), "mma", "f16 bf16 fp8", 16, 25, 23, _MEASURED),
    ((90,), "mma", "tf32", 8, 25, 23, _MEASURED),
    ((90,), "wgmma", "f16 bf16", 16, 25, 23, _MEASURED),
    ((90,), "wgmma", "tf32", 8, 25, 23, _MEASURED),
    ((90,), "wgmma", "fp8", 32, 13, 13, _MEASURED),
    ((100,), "mma", "f16 bf16 fp8", 16, 25, 23, _RECORDED),
    ((100,), "mma", "tf32", 8, 25, 23, _RECORDED),
    ((100,), "tcgen05", "f16 bf16", 16, 25, 23, _MODELLED),
    ((100,), "tcgen05", "tf32", 8, 25, 23, _MODELLED),
    ((100,), "tcgen05", "fp8 f8f6f4 mxf8f6f4", 32, 25, 23, _MODELLED),
    ((100,), "tcgen05", "mxf4 mxf4nvf4", 4, 35, 23, _MODELLED),
    ((120,), "mma", "f16 bf16", 16, 25, 23, _MODELLED),
    ((120,), "mma", "tf32", 8, 25, 23, _MODELLED),
    ((120,), "mma", "fp8 f8f6f4 mxf8f6f4", 32, 25, 23, _MODELLED),
    ((120,), "mma", "mxf4 mxf4nvf4", 4, 35, 23, _MODELLED),
]
_TABLE = {
    (capability, instruction, operands): (terms, aligned_bits, result_bits, evidence)
    for capabilities, instruction, names, terms, aligned_bits, result_bits, evidence in _ROWS
    for capability in capabilities
    for operands in names.split()
}


def find_arithmetic(
    gpu: str | Gpu,
    instruction: str,
    a_type: Any,
    b_type: Any = None,
    *,
    accumulator: Any = FLOAT32,
    kind: str | None = None,
) -> Arithmetic:
    """Look up how an instruction adds, and the evidence for it. `b_type` defaults to `a_type`.

    >>> fp8 = find_arithmetic("h100", "wgmma", "e4m3")
    >>> fp8.adder.terms, fp8.adder.aligned_bits, str(fp8.evidence)
    (32, 13, 'measured on an H100')
    """
    return arithmetic_of(
        find_gpu(gpu),
        str(instruction),
        as_dtype(a_type, "the type of a"),
        as_dtype(a_type if b_type is None else b_type, "the type of b"),
        as_dtype(accumulator, "the type of c"),
        kind,
    )


@functools.cache
def arithmetic_of(
    gpu: Gpu, instruction: str, a_type: DType, b_type: DType, c_type: DType, kind: str | None
) -> Arithmetic:
    """`find_arithmetic` for arguments that are already in their proper types."""
    instruction, kind = instruction.lower(), None if kind is None else str(kind).lower()
    operands = _name_operands(a_type, b_type, kind)
    _check_support(gpu, instruction, operands)
    _check_accumulator(c_type, operands)

    family = gpu.family_capability
    terms, aligned_bits, result_bits, evidence = _TABLE[family, instruction, operands]
    in_runs = operands in ("mxf4", "mxf4nvf4")
    via_float16 = (instruction, operands) == ("mma", "fp8") and family in (90, 100)
    adder = Adder(
        terms=terms,
        aligned_bits=aligned_bits,
        result_bits=result_bits,
        least_exponent=-139 if in_runs else -133 if gpu.capability >= 90 else -132,
    )
    if c_type == FLOAT16:
        least_exponent = -21 if gpu.capability >= 90 else -20 if gpu.capability >= 75 else -19
        adder = replace(adder, result_bits=10, least_exponent=least_exponent)
    if evidence is _RECORDED and (c_type == FLOAT16 or a_type != b_type):  # they hold neither
        evidence = _UNCONFIRMED if via_float16 else _MODELLED
    if family != gpu.capability:
        evidence = _UNCONFIRMED
    return Arithmetic(
        adder=adder,
        depth=64 if in_runs else 32 // a_type.itemsize,
        method="runs" if in_runs else "via_float16" if via_float16 else "steps",
        kind=kind if kind in SCALED_KINDS else None,
        evidence=evidence,
    )


def _name_operands(a_type: DType, b_type: DType, kind: str | None) -> str:
    """Return the table's name for this pair of operand types."""
    pair = {as_dtype(a_type, "the type of a", ELEMENT_TYPES)}
    pair.add(as_dtype(b_type, "the type of b", ELEMENT_TYPES))
    if len(pair) > 1 and not pair <= set(_NARROW):
        raise InvalidTypeError(
            f"a is {a_type.name} and b is {b_type.name}, but only types of 8 bits or fewer can be "
            "mixed. Convert one to the other's type."
        )
    if kind is None and E2M1 in pair:
        raise InvalidValueError(
            "kind is missing, but FP4 operands are added differently by different kinds. "
            "Pass kind='f8f6f4', 'mxf8f6f4', 'mxf4' or 'mxf4nvf4'."
        )
    fitting = [name for name, types in _TYPES_OF_KIND.items() if pair <= set(types)]
    if kind is not None and kind not in fitting:
        raise InvalidValueError(
            f"kind is {kind!r}, which does not multiply {a_type.name} by {b_type.name}. "
            f"Use {' or '.join(fitting)}."
        )
    if kind is not None and kind.endswith("f4"):
        return kind
    if pair <= set(_NARROW):
        return "fp8" if pair <= set(FP8_TYPES) else "f8f6f4"
    return PTX_NAMES[a_type]


def _check_support(gpu: Gpu, instruction: str, operands: str) -> None:
    if (gpu.family_capability, instruction, operands) in _TABLE:
        return
    offered = [key[1:] for key in _TABLE if key[0] == gpu.family_capability]
    if formats := [name for owner, name in offered if owner == instruction]:
        raise InvalidTypeError(
            f"The operands are {operands}, but {instruction} on the {gpu.name} takes only "
            f"{', '.join(formats)}. Convert them, or choose another gpu or instruction."
        )
    present = [name for name in INSTRUCTIONS if name in dict(offered)]
    raise InvalidValueError(
        f"instruction is {instruction!r}, which the {gpu.name} does not have. "
        f"Use {' or '.join(present) or 'another gpu'}."
    )


def _check_accumulator(c_type: DType, operands: str) -> None:
    allowed = (FLOAT32, FLOAT16) if operands in ("f16", "fp8", "f8f6f4") else (FLOAT32,)
    as_dtype(c_type, f"with {operands} operands, the type of c", allowed)
