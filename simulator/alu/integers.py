"""Integer arithmetic. Unsigned numpy arithmetic wraps just as the hardware's does."""

from collections.abc import Callable

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu.forms import (
    INTEGERS,
    Form,
    Semantics,
    each_half,
    instruction,
    integer_type,
    storage,
    uniform,
)
from tiletwin.simulator.ptx.syntax import TYPE_BITS

_LONG = "u32|s32|u64|s64"


@instruction(f"add|sub {INTEGERS}", "add u16x2|s16x2")
def _add(form: Form) -> Semantics:
    return uniform(
        form.type, 2, each_half(form.type, np.add if form.opcode == "add" else np.subtract)
    )


@instruction("add|sub sat s32")
def _add_saturating(form: Form) -> Semantics:
    sign = 1 if form.opcode == "add" else -1
    return uniform("s32", 2, lambda a, b: _saturate(_widen(a) + sign * _widen(b)))


@instruction(f"mul lo|hi {INTEGERS}", "mul wide u16|u32|s16|s32", "mul24 lo|hi u32|s32")
def _multiply(form: Form) -> Semantics:
    return Semantics((_product_type(form),), (form.type,) * 2, _product(form))


@instruction(
    f"mad lo|hi {INTEGERS}",
    "mad wide u16|u32|s16|s32",
    "mad24 lo|hi u32|s32",
    "mad|mad24 hi sat s32",
)
def _multiply_add(form: Form) -> Semantics:
    product, result = _product(form), _product_type(form)
    if "sat" in form.flags:
        return uniform("s32", 3, lambda a, b, c: _saturate(_widen(product(a, b)) + _widen(c)))
    return Semantics((result,), (form.type, form.type, result), lambda a, b, c: product(a, b) + c)


@instruction(
    f"add|sub cc {_LONG}",
    f"addc|subc [cc] {_LONG}",
    f"mad lo|hi cc {_LONG}",
    f"madc lo|hi [cc] {_LONG}",
)
def _with_carry(form: Form) -> Semantics:
    """One link of a long sum. A subtraction adds the complement, so its carry means "no borrow"."""
    family = form.opcode.removesuffix("c")
    reads, writes = form.opcode != family, "cc" in form.flags
    product = _product(form)

    def run(*sources: Array) -> Array | tuple[Array, Array]:
        carry = sources[-1] if reads else np.bool_(family == "sub")
        if family == "mad":
            a, b = product(sources[0], sources[1]), sources[2]
        else:
            a, b = sources[0], ~sources[1] if family == "sub" else sources[1]
        total = a + b + carry
        return (total, (total < a) | (carry & (total == a))) if writes else total

    sources = (form.type,) * (3 if family == "mad" else 2)
    return Semantics((form.type,), sources, run, reads_carry=reads, writes_carry=writes)


@instruction(f"div|rem {INTEGERS}")
def _divide(form: Form) -> Semantics:
    number, raw = integer_type(form.type), storage(form.type)
    all_ones = raw.type(np.iinfo(raw).max)

    def run(a: Array, b: Array) -> Array:
        x, y = a.view(number), b.view(number)
        remainder = np.fmod(x, y)  # with the dividend's sign, as in C
        result = remainder if form.opcode == "rem" else (x - remainder) // y
        return np.where(b, result.view(raw), all_ones)  # what an H100 makes of a zero divisor

    return uniform(form.type, 2, run)


@instruction("abs|neg s16|s32|s64")
def _sign(form: Form) -> Semantics:
    number, raw = integer_type(form.type), storage(form.type)
    apply = np.abs if form.opcode == "abs" else np.negative
    return uniform(form.type, 1, lambda a: apply(a.view(number)).view(raw))


@instruction(f"min|max {INTEGERS}|u16x2|s16x2", "min|max relu s32|s16x2")
def _extreme(form: Form) -> Semantics:
    element = form.type.removesuffix("x2")
    number, raw = integer_type(element), storage(element)
    choose = np.minimum if form.opcode == "min" else np.maximum
    relu = "relu" in form.flags

    def run(a: Array, b: Array) -> Array:
        chosen: Array = choose(a.view(number), b.view(number))
        return (chosen.clip(min=0) if relu else chosen).view(raw)

    return uniform(form.type, 2, each_half(form.type, run))


@instruction(f"sad {INTEGERS}")
def _absolute_difference(form: Form) -> Semantics:
    number = integer_type(form.type)
    return uniform(
        form.type, 3, lambda a, b, c: c + np.where(a.view(number) < b.view(number), b - a, a - b)
    )


@instruction("vabsdiff2|vabsdiff4 u32 u32 u32 [add]")
def _packed_difference(form: Form) -> Semantics:
    """The distances between halves or bytes, or `c` plus their sum."""
    element = np.uint16 if form.opcode == "vabsdiff2" else np.uint8

    def run(a: Array, b: Array, c: Array) -> Array:
        x, y = a[..., None].view(element), b[..., None].view(element)
        distances: Array = np.maximum(x, y) - np.minimum(x, y)
        total: Array = c + distances.sum(axis=-1, dtype=np.uint32)
        return total if "add" in form.flags else distances.view(np.uint32)[..., 0]

    return uniform("u32", 3, run)


@instruction("dp4a u32|s32 u32|s32", "dp2a lo|hi u32|s32 u32|s32")
def _dot_product(form: Form) -> Semantics:
    """Four bytes times four bytes, or two 16-bit halves times two of the bytes."""
    a_element = integer_type(form.types[0][0] + ("8" if form.opcode == "dp4a" else "16"))
    b_element = integer_type(form.types[1][0] + "8")
    b_part = {"lo": slice(0, 2), "hi": slice(2, 4), "": slice(0, 4)}[form.choice("lo|hi")]

    def run(a: Array, b: Array, c: Array) -> Array:
        x = a[..., None].view(a_element).astype(np.int64)
        y = b[..., None].view(b_element)[..., b_part]
        total: Array = (x * y).sum(axis=-1)
        return c + total.astype(np.uint32)

    return uniform("b32", 3, run)


def _product_type(form: Form) -> str:
    return f"{form.type[0]}{2 * TYPE_BITS[form.type]}" if "wide" in form.flags else form.type


def _product(form: Form) -> Callable[[Array, Array], Array]:
    """Return the function for the low half of a product, its high half, or all of it."""
    width, number = TYPE_BITS[form.type], integer_type(form.type)
    if form.opcode.endswith("24"):
        shift = 16 if "hi" in form.flags else 0

        def low_24(x: Array) -> Array:
            return (x.view(number) << 8 >> 8).astype(np.int64)

        return lambda a, b: (low_24(a) * low_24(b) >> shift).astype(np.uint32)
    if not form.choice("hi|wide"):
        return np.multiply
    if width == 64:
        return _high_signed_64 if form.type == "s64" else _high_unsigned_64

    double, raw = integer_type(f"{form.type[0]}{2 * width}"), storage(_product_type(form))

    def whole(a: Array, b: Array) -> Array:
        product: Array = np.multiply(a.view(number), b.view(number), dtype=double)
        return product

    if "wide" in form.flags:
        return lambda a, b: whole(a, b).view(raw)
    return lambda a, b: (whole(a, b) >> width).astype(raw)


def _high_unsigned_64(a: Array, b: Array) -> Array:
    """Long multiplication, with 32-bit digits."""
    (a_high, a_low), (b_high, b_low) = np.divmod(a, 1 << 32), np.divmod(b, 1 << 32)
    middle = a_high * b_low + (a_low * b_low >> 32)
    other_middle = a_low * b_high + (middle & 0xFFFFFFFF)
    high: Array = a_high * b_high + (middle >> 32) + (other_middle >> 32)
    return high


def _high_signed_64(a: Array, b: Array) -> Array:
    """A negative factor, read as unsigned, is 2⁶⁴ too large; take back what that added."""
    high: Array = _high_unsigned_64(a, b) - (a >> 63) * b - (b >> 63) * a
    return high


def _widen(a: Array) -> Array:
    return a.view(np.int32).astype(np.int64)


def _saturate(x: Array) -> Array:
    return x.clip(-(1 << 31), (1 << 31) - 1).astype(np.uint32)
