"""The float arithmetic that IEEE 754 defines, in every width and rounding mode."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tiletwin.reference.base import ieee
from tiletwin.reference.base.element_types import FLOAT32, Array, bits
from tiletwin.simulator.alu.forms import (
    BRAIN_HALVES,
    HALVES,
    ROUNDINGS,
    Form,
    Semantics,
    each_half,
    instruction,
    uniform,
)
from tiletwin.simulator.alu.rounding import (
    FloatFormat,
    format_of,
    fraction_root,
    relu,
    round_fraction,
    saturate,
)

_ARITY = {"add": 2, "sub": 2, "mul": 2, "fma": 3, "mad": 3, "div": 2, "rcp": 1, "sqrt": 1}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
}
_WORD, _LONG_WORD, _DOUBLE = np.dtype(np.uint32), np.dtype(np.uint64), np.dtype(np.float64)
_BELOW_A_TIE = np.array(2**28 - 1, np.uint64)
_QUIET_BIT = 1 << 51
# Which source's float64 NaN an H100 passes on, where there are several: the last in these lists.
_NAN_PRIORITY = {
    **dict.fromkeys(("add", "sub", "mul"), (0, 1)),
    **dict.fromkeys(("rcp", "sqrt"), (0,)),
    "fma": (0, 2, 1),
    "div": (1, 0),
}


@instruction(
    f"add|sub|mul [{ROUNDINGS}] [ftz] [sat] f32",
    f"add|sub|mul [{ROUNDINGS}] [ftz] f32x2",
    f"add|sub|mul [rn] [ftz] [sat] {HALVES}",
    f"add|sub|mul [rn] {BRAIN_HALVES}",
    f"fma|mad {ROUNDINGS} [ftz] [sat] f32",
    f"fma {ROUNDINGS} [ftz] f32x2",
    f"fma rn [ftz] [sat|relu] {HALVES}",
    f"fma rn [relu] {BRAIN_HALVES}",
    f"div|rcp|sqrt {ROUNDINGS} [ftz] f32",
)
def _arithmetic(form: Form) -> Semantics:
    format, mode = format_of(form.type), form.choice(ROUNDINGS, "rn")
    name = form.opcode.replace("mad", "fma")
    flush = "ftz" in form.flags

    def run(*sources: Array) -> Array:
        values = [format.values(format.flush(x) if flush else x) for x in sources]
        return _finish(_unrounded(name, values, mode), format, form)

    is_plain = format.dtype == np.float32 and form.flags <= {"rn"}
    scalar = _native_float32(name) if is_plain else run
    return uniform(form.type, _ARITY[name], each_half(form.type, scalar))


@instruction(f"add|sub [{ROUNDINGS}] [sat] f32 f16|bf16", f"fma {ROUNDINGS} [sat] f32 f16|bf16")
def _mixed_precision(form: Form) -> Semantics:
    """Every source but the last is narrow."""
    types = (form.type,) * (_ARITY[form.opcode] - 1) + ("f32",)

    def run(*sources: Array) -> Array:
        values = [format_of(type).values(x) for type, x in zip(types, sources, strict=True)]
        result = _unrounded(form.opcode, values, form.choice(ROUNDINGS, "rn"))
        return _finish(result, format_of("f32"), form)

    return Semantics(("f32",), types, run)


@instruction(f"add|sub|mul [{ROUNDINGS}] f64", f"fma|mad|div|rcp|sqrt {ROUNDINGS} f64")
def _double_precision(form: Form) -> Semantics:
    name, mode = form.opcode.replace("mad", "fma"), form.choice(ROUNDINGS, "rn")

    def run(*sources: Array) -> Array:
        values = [x.view(np.float64) for x in sources]
        # numpy settles the special cases. For the rest it rounds only to nearest, and twice in fma.
        result = _FORMULAS[name](*values)
        if mode != "rn" or name == "fma":
            is_settled = _fuse_mid_range(values, result) if mode == "rn" else np.array(False)
            if not is_settled.all():
                _round_exactly(name, values, mode, result, ~is_settled)
        return _with_payloads(result, [values[index] for index in _NAN_PRIORITY[name]])

    return uniform("f64", _ARITY[name], run)


@instruction(
    f"min|max [ftz] [NaN] [xorsign.abs] f32|{HALVES}",
    f"min|max [NaN] [xorsign.abs] {BRAIN_HALVES}",
    "min|max [ftz] [NaN] abs f32",
    "min|max f64",
)
def _extreme(form: Form) -> Semantics:
    """A number beats a NaN, unless `.NaN` is given, and -0 is less than +0."""
    format = format_of(form.type)
    beats, merge = (
        (np.less, np.bitwise_or) if form.opcode == "min" else (np.greater, np.bitwise_and)
    )

    def choose(a: Array, b: Array) -> Array:
        x, y = a.view(format.dtype), b.view(format.dtype)
        chosen = np.where(x == y, merge(a, b), np.where(beats(y, x) | (x != x), b, a))
        is_nan = (x != x) | (y != y) if "NaN" in form.flags else (x != x) & (y != y)
        return np.where(is_nan, chosen | _QUIET_BIT if form.type == "f64" else format.nan, chosen)

    def run(*sources: Array) -> Array:
        inputs = [format.flush(x) for x in sources] if "ftz" in form.flags else list(sources)
        if "abs" in form.flags:
            inputs = [x & format.sign - 1 for x in inputs]
        result = inputs[0]
        for other in inputs[1:]:
            result = choose(result, other)
        if "xorsign" in form.flags:
            sign = (sources[0] ^ sources[1]) & format.sign
            result = np.where(result == format.nan, result, result | sign)
        return result

    takes_three = form.type == "f32" and "xorsign" not in form.flags
    arity = 3 if takes_three and (form.sources == 3 or "abs" in form.flags) else 2
    return uniform(form.type, arity, each_half(form.type, run))


@instruction(f"abs|neg [ftz] f32|{HALVES}", f"abs|neg f64|{BRAIN_HALVES}")
def _sign(form: Form) -> Semantics:
    """The hardware adds zero to the changed operand, so a NaN comes out as from any sum."""
    format = format_of(form.type)

    def run(a: Array) -> Array:
        x = a.view(format.dtype)
        a = format.flush(a) if "ftz" in form.flags else a
        changed = a & format.sign - 1 if form.opcode == "abs" else a ^ format.sign
        return np.where(x != x, a | _QUIET_BIT if form.type == "f64" else format.nan, changed)

    return uniform(form.type, 1, each_half(form.type, run))


@instruction("copysign f32|f64")
def _copy_sign(form: Form) -> Semantics:
    sign = format_of(form.type).sign
    return uniform(form.type, 2, lambda a, b: a & sign | b & sign - 1)


def _native_float32(name: str) -> Callable[..., Array]:
    """The common case needs no detour through float64."""
    formula = _quick_fma if name == "fma" else _FORMULAS[name]

    def run(*sources: Array) -> Array:
        result = formula(*[x.view(FLOAT32) for x in sources])
        raw: Array = result.view(_WORD)
        if np.count_nonzero(is_nan := np.isnan(result)):
            raw[is_nan] = 0x7FFFFFFF
        return raw

    return run


def _quick_fma(a: Array, b: Array, c: Array) -> Array:
    """`ieee.fma`, by rounding twice. That is wrong only if an inexact sum ends on a tie."""
    product = a.astype(_DOUBLE)
    product *= b
    total = product + c
    result = total.astype(FLOAT32)
    # A tie, even one between subnormal numbers, has at most one bit more than a float32.
    low_bits = total.view(_LONG_WORD) & _BELOW_A_TIE
    if np.count_nonzero(low_bits) < low_bits.size:
        ties = (low_bits == 0) & ((total - product != c) | (total - c != product))
        if np.count_nonzero(ties):
            result[ties] = ieee.fma(a[ties], b[ties], c[ties])
    return result


def _unrounded(name: str, values: list[Array], mode: str) -> Array:
    """Return a float64 that rounds to any narrower format as the exact result would.

    A quotient or root of short operands is never close enough to a boundary to be rounded onto it.
    """
    if name not in ("add", "sub", "fma"):
        result: Array = _FORMULAS[name](*values)
        return result
    a, b = _addends(name, values)
    # Terms that cancel give +0, except when rounding down.
    return -ieee.sum_to_odd(-a, -b) if mode == "rm" else ieee.sum_to_odd(a, b)


def _addends(name: str, values: list[Array]) -> tuple[Array, Array]:
    if name == "fma":
        return values[0] * values[1], values[2]
    return values[0], -values[1] if name == "sub" else values[1]


def _finish(x: Array, format: FloatFormat, form: Form) -> Array:
    mode = form.choice(ROUNDINGS, "rn")
    x = format.round_and_flush(x, mode) if "ftz" in form.flags else format.round(x, mode)
    if "sat" in form.flags:
        x = saturate(x)
    return format.encode(relu(x) if "relu" in form.flags else x)


def _fuse_mid_range(values: list[Array], result: Array) -> Array:
    """Put a float64 fma in the lanes where nothing overflows or underflows, and say which.

    The product is split exactly in two (Dekker), and the small parts of the sum are rounded to odd
    so that the last add rounds as one would (Boldo and Melquiond).
    """

    def halves(x: Array) -> tuple[Array, Array]:
        spread = x * (2.0**27 + 1)
        high = spread - (spread - x)
        return high, x - high

    a, b, c = values
    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = c + product
    seen = total - c
    total_error = (c - (total - seen)) + (product - seen)
    is_bounded = np.maximum(np.maximum(np.abs(a), np.abs(b)), np.abs(c)) < 2.0**400
    is_fused = is_bounded & (np.minimum(np.abs(a), np.abs(b)) > 2.0**-400)
    np.copyto(result, total + ieee.sum_to_odd(total_error, product_error), where=is_fused)
    is_settled: Array = is_fused | (a == 0) | (b == 0)
    return is_settled


def _round_exactly(name: str, values: list[Array], mode: str, result: Array, lanes: Array) -> None:
    """Overwrite each ordinary one of `lanes` in numpy's float64 `result` with the true value."""
    ordinary = np.isfinite(values).all(axis=0)
    if name == "fma":  # a product that overflows here is finite to the hardware
        np.copyto(result, values[2], where=np.isfinite(values[:2]).all(axis=0) & ~ordinary)
    if name in ("add", "sub", "fma") and mode == "rm":
        a, b = _addends(name, values)
        np.copyto(result, -(-a - b), where=result == 0)
    if name in ("div", "rcp", "sqrt"):
        ordinary &= values[-1] > 0 if name == "sqrt" else values[-1] != 0
    formula = fraction_root if name == "sqrt" else _FORMULAS[name]
    for lane in zip(*np.nonzero(ordinary & lanes), strict=True):
        exact = formula(*(Fraction(x[lane]) for x in values))
        if exact != 0:
            result[lane] = round_fraction(exact, mode)


def _with_payloads(result: Array, values: list[Array]) -> Array:
    """A float64 NaN passes through, made quiet. An invalid operation makes a negative one."""
    raw = bits(result)
    is_nan = result != result
    if is_nan.any():
        raw[is_nan] = 0xFFF8 << 48
        for x in values:
            np.copyto(raw, bits(x) | _QUIET_BIT, where=x != x)
    return raw
