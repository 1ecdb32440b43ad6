"""The instructions for which PTX gives only an error bound, with the bits that an H100 returns.

The special function unit takes and gives normal numbers only. For the rest, the assembler wraps it
in a few ordinary instructions, and these are the same steps.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.base.element_types import Array, bits
from tiletwin.simulator.alu.decoding import lanewise, semantics_for
from tiletwin.simulator.alu.forms import (
    BRAIN_HALVES,
    HALVES,
    Form,
    Rewritten,
    Semantics,
    each_half,
    instruction,
    uniform,
)
from tiletwin.simulator.alu.rounding import FORMATS, format_of
from tiletwin.simulator.ptx.syntax import Instruction

_Function: TypeAlias = Callable[[Array], Array]

_F32 = FORMATS["f32"]
_LEAST_NORMAL = np.float32(2.0**-126)
_LIFT = np.float32(2.0**24)  # makes any subnormal number normal
_EXACT: dict[str, _Function] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "div": np.reciprocal,
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
}
# How to take `_LIFT` out of a result again.
_UNLIFTED: dict[str, _Function] = {
    "sqrt": lambda y: y / 4096,
    "rsqrt": lambda y: y * 4096,
    "lg2": lambda y: y - 24,
}


@instruction(
    "sqrt|rsqrt|rcp|sin|cos|lg2|ex2 approx [ftz] f32",
    "tanh approx f32",
    "div approx|full [ftz] f32",
)
def _single_precision(form: Form) -> Semantics:
    return _around_unit(form, is_folded=False)


@cache
def _around_unit(form: Form, *, is_folded: bool) -> Semantics:
    name, unit = form.opcode, _unit(form.opcode, is_folded)
    if name == "div" or (name == "rcp" and "ftz" not in form.flags):
        factors = factors_of(form, is_folded)
        multiply = lanewise("mul.ftz.f32" if "ftz" in form.flags else "mul.f32")
        return uniform("f32", 2 if name == "div" else 1, lambda *x: multiply(*factors(*x)))

    def run(a: Array) -> Array:
        x = a.view(np.float32)
        if "ftz" in form.flags or name in ("sin", "cos", "tanh"):
            return bits(unit(x))
        if name == "ex2":  # a subnormal result is the square of the one at x / 2
            y = unit(np.where(x < -126, x / 2, x))
            return _F32.encode(np.where(x < -126, y * y, y))
        is_tiny = np.abs(x) < _LEAST_NORMAL
        y = unit(np.where(is_tiny, x * _LIFT, x))
        return _F32.encode(np.where(is_tiny, _UNLIFTED[name](y), y))

    return uniform("f32", 1, run)


@instruction(
    f"ex2|tanh approx {HALVES}", f"ex2 approx ftz {BRAIN_HALVES}", f"tanh approx {BRAIN_HALVES}"
)
def _half_precision(form: Form) -> Semantics:
    function, dtype = getattr(sfu, form.opcode), format_of(form.type).dtype
    return uniform(
        form.type, 1, each_half(form.type, lambda a: bits(sfu.in_16_bits(function, a.view(dtype))))
    )


@instruction("rcp|rsqrt approx ftz f64")
def _upper_word(form: Form) -> Semantics:
    function = getattr(sfu, form.opcode)
    return uniform("f64", 1, lambda a: bits(sfu.in_upper_word(function, a.view(np.float64))))


@instruction("rsqrt approx f64")
def _refined_inverse_root(form: Form) -> Semantics:
    """The unit's 20 bits, and then one step of a third-order iteration."""
    fused = lanewise("fma.rn.f64")

    def fma(*terms: Array | float) -> Array:
        result: Array = fused(*map(bits, map(np.array, np.broadcast_arrays(*terms))))
        return result.view(np.float64)

    def run(a: Array) -> Array:
        given = a.view(np.float64)
        is_tiny = np.abs(given) < 2.0**-1022
        x = np.where(is_tiny, given * 2.0**54, given)
        y = sfu.in_upper_word(sfu.rsqrt, x)
        error = fma(x, -(y * y), 1.0)
        refined = fma(fma(error, 0.375, 0.5), y * error, y) * np.where(is_tiny, 2.0**27, 1)
        special = np.where(
            given != given, a | 1 << 51, np.where(x < 0, np.uint64(0xFFF8 << 48), bits(y))
        )
        return np.where((x > 0) & (x < np.inf), bits(refined), special)

    return uniform("f64", 1, run)


def is_foldable(form: Form) -> bool:
    """Whether the assembler works out this approximation itself when its argument is a constant."""
    return form.opcode in _EXACT and form.types == ("f32",) and bool(form.choice("approx|full"))


def with_constant_folded(approximation: Instruction) -> Rewritten:
    """The same steps, with the correctly rounded function in the place of the unit's."""
    semantics_for(approximation)  # refuses a form that does not exist
    return Rewritten.of(approximation, _around_unit(Form.of(approximation.name), is_folded=True))


def factors_of(form: Form, is_folded: bool) -> Callable[..., tuple[Array, ...]]:
    """The two factors of the multiply in which `mul`, `div` or `rcp` ends, from its sources."""
    if form.opcode == "mul":
        return lambda *sources: sources
    reciprocal, flushes = _unit("rcp", is_folded), "ftz" in form.flags
    flush = _F32.flush if flushes else np.asarray

    def factors(*sources: Array) -> tuple[Array, ...]:
        *dividend, divisor = (flush(x).view(np.float32) for x in sources)
        # A power of two makes both the divisor and its reciprocal normal numbers.
        scale = np.where((np.abs(divisor) < _LEAST_NORMAL) & (not flushes), _LIFT, np.float32(1))
        if form.opcode == "rcp" or "full" in form.flags:
            scale[np.abs(divisor) > 2.0**126] = 0.25
        return bits(dividend[0] * scale if dividend else scale), bits(reciprocal(divisor * scale))

    return factors


def _unit(name: str, is_folded: bool) -> _Function:
    def correctly_rounded(x: Array) -> Array:
        y = _EXACT[name](_F32.values(_F32.flush(bits(x))))
        return _F32.flush(_F32.encode(y)).view(np.float32)

    unit: _Function = getattr(sfu, name.replace("div", "rcp"))
    return correctly_rounded if is_folded else unit
