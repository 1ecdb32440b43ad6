"""The special function unit's instructions, for which PTX gives only an error bound.

float32 `ex2`, `rcp`, `tanh` and `div` are modelled to the bit, after an H100. The others return the
correctly rounded value, which is within the bound, and say that a GPU may differ.
"""

from collections.abc import Callable

import numpy as np

from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.base.element_types import Array, bits
from tiletwin.simulator.alu.forms import (
    BRAIN_HALVES,
    HALVES,
    Form,
    Semantics,
    each_half,
    instruction,
    uniform,
)
from tiletwin.simulator.alu.rounding import FORMATS, format_of

APPROXIMATE = (
    "PTX gives only an error bound for this instruction, so a GPU's last bits may differ from the "
    "simulator's."
)
FOLDABLE = (
    "This division is a product with an approximate reciprocal. The simulator gives an H100's bits "
    "for it, but the assembler may fold a constant divisor or fuse the product with an add."
)

_F32 = FORMATS["f32"]
_LEAST_NORMAL = np.float32(2.0**-126)
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


@instruction(
    "sqrt|rsqrt|sin|cos|lg2 approx [ftz] f32",
    f"ex2|tanh approx {HALVES}",
    f"ex2 approx ftz {BRAIN_HALVES}",
    f"tanh approx {BRAIN_HALVES}",
    "rsqrt approx f64",
)
def _unmodelled(form: Form) -> Semantics:
    format, function = format_of(form.type), _FUNCTIONS[form.opcode]
    flush = format.flush if "ftz" in form.flags else np.asarray

    def run(a: Array) -> Array:
        return flush(format.encode(format.round(function(format.values(flush(a))), "rn")))

    return uniform(form.type, 1, each_half(form.type, run), APPROXIMATE)


@instruction("rcp|rsqrt approx ftz f64")
def _upper_word(form: Form) -> Semantics:
    """The seed of a Newton iteration: it reads and writes only the upper 32 bits."""
    format, function = FORMATS["f64"], _FUNCTIONS[form.opcode]

    def run(a: Array) -> Array:
        x = function(format.values(format.flush(a >> 32 << 32)))
        return format.flush(np.where(x != x, format.nan, bits(x))) >> 32 << 32

    return uniform("f64", 1, run, APPROXIMATE)


@instruction("ex2 approx [ftz] f32")
def _exponential(form: Form) -> Semantics:
    """The unit flushes. For a subnormal result, the assembler squares the value at x / 2."""

    def keeping_subnormals(a: Array) -> Array:
        x = a.view(np.float32)
        is_small = x < -126
        y = sfu.ex2(np.where(is_small, x / 2, x))
        return _F32.encode(np.where(is_small, y * y, y))

    if "ftz" in form.flags:
        return uniform("f32", 1, lambda a: bits(sfu.ex2(a.view(np.float32))))
    return uniform("f32", 1, keeping_subnormals)


@instruction("rcp approx [ftz] f32")
def _reciprocal(form: Form) -> Semantics:
    def keeping_subnormals(a: Array) -> Array:
        x = a.view(np.float32)
        scale = _into_range(x)
        return _F32.encode(sfu.rcp(x * scale) * scale)

    if "ftz" in form.flags:
        return uniform("f32", 1, lambda a: bits(sfu.rcp(a.view(np.float32))))
    return uniform("f32", 1, keeping_subnormals)


@instruction("tanh approx f32")
def _hyperbolic_tangent(form: Form) -> Semantics:
    return uniform("f32", 1, lambda a: bits(sfu.tanh(a.view(np.float32))))


@instruction("div approx|full [ftz] f32")
def _quotient(form: Form) -> Semantics:
    """A product with a reciprocal."""
    flush = _F32.flush if "ftz" in form.flags else np.asarray

    def run(a: Array, b: Array) -> Array:
        x, y = flush(a).view(np.float32), flush(b).view(np.float32)
        scale = _into_range(y) if "full" in form.flags else np.maximum(_into_range(y), 1)
        return flush(_F32.encode(x * scale * sfu.rcp(y * scale)))

    return uniform("f32", 2, run, FOLDABLE)


def _into_range(x: Array) -> Array:
    """Return a power of two that makes both x and its reciprocal normal numbers."""
    scale = np.where(np.abs(x) < _LEAST_NORMAL, 2.0**24, np.where(np.abs(x) > 2.0**126, 0.25, 1))
    return scale.astype(np.float32)
