"""`cvt`: between integers, between floats, from one to the other, and into packed narrow types."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tiletwin.reference.base import ieee
from tiletwin.reference.base.element_types import E8M0, Array, bits
from tiletwin.simulator.alu.forms import (
    INTEGERS,
    ROUNDINGS,
    Form,
    Semantics,
    instruction,
    integer_type,
    storage,
)
from tiletwin.simulator.alu.rounding import (
    TO_WHOLE,
    format_of,
    relu,
    round_fraction,
    saturate,
)
from tiletwin.simulator.ptx.syntax import TYPE_BITS

_ANY_INTEGER = f"u8|s8|{INTEGERS}"
_WHOLE = "rni|rzi|rmi|rpi"
_NARROW_PAIRS = "e4m3x2|e5m2x2|e2m3x2|e3m2x2|e2m1x2"

_Convert = Callable[[Array], Array]


@instruction(f"cvt [sat] {_ANY_INTEGER} {_ANY_INTEGER}")
def _integer_to_integer(form: Form) -> Semantics:
    to, source = form.types
    number, raw = integer_type(source), storage(to)
    if "sat" not in form.flags:
        return Semantics((to,), (source,), lambda a: a.view(number).astype(raw))
    low = max(np.iinfo(integer_type(type)).min for type in form.types)
    high = min(np.iinfo(integer_type(type)).max for type in form.types)
    return Semantics((to,), (source,), lambda a: a.view(number).clip(low, high).astype(raw))


@instruction("cvt pack sat u16|s16 s32", "cvt pack sat u8|s8|u4|s4|u2|s2 s32 b32")
def _pack_integers(form: Form) -> Semantics:
    """Clamp two integers and shift them into `c` from below."""
    width = int(form.types[0][1:])
    low = -(1 << width - 1) if form.types[0][0] == "s" else 0
    mask = (1 << width) - 1

    def run(a: Array, b: Array, *c: Array) -> Array:
        upper, lower = (x.view(np.int32).clip(low, low + mask) & mask for x in (a, b))
        pair = bits(upper) << width | bits(lower)
        packed: Array = c[0] << 2 * width | pair if c else pair
        return packed

    return Semantics(("b32",), ("b32",) * len(form.types), run)


@instruction(
    f"cvt {ROUNDINGS} [ftz] [sat] f32 {_ANY_INTEGER}",
    f"cvt {ROUNDINGS} [sat] f16|f64 {_ANY_INTEGER}",
    f"cvt {ROUNDINGS} bf16 {_ANY_INTEGER}",
)
def _integer_to_float(form: Form) -> Semantics:
    to, source = form.types
    number, mode = integer_type(source), form.choice(ROUNDINGS)
    finish = _rounder(form)

    def run(a: Array) -> Array:
        whole = a.view(number)
        if number.itemsize < 8 or (to, mode) == ("f64", "rn"):
            return finish(whole.astype(np.float64))
        if to == "f64":
            rounded = [round_fraction(Fraction(x), mode) for x in whole.ravel().tolist()]
            return finish(np.reshape(rounded, a.shape))
        # 64 bits do not fit a float64, but each half does.
        return finish(ieee.sum_to_odd((whole >> 32) * 2.0**32, (whole & 0xFFFFFFFF) * 1.0))

    return Semantics((to,), (source,), run)


@instruction(
    f"cvt {_WHOLE} [ftz] [sat] {_ANY_INTEGER} f32",
    f"cvt {_WHOLE} [sat] {_ANY_INTEGER} f16|f64",
    f"cvt {_WHOLE} {_ANY_INTEGER} bf16",
)
def _float_to_integer(form: Form) -> Semantics:
    """The result always saturates. NaN gives 0, or the sign bit alone where a type has 64 bits."""
    to, source = form.types
    read, to_whole = _reader(form), TO_WHOLE[form.choice(_WHOLE)[:2]]
    number = integer_type(to)
    limits = np.iinfo(number)
    from_nan = 1 << limits.bits - 1 if 64 in (limits.bits, TYPE_BITS[source]) else 0

    def run(a: Array) -> Array:
        x = to_whole(read(a))
        raw = bits(np.maximum(x, limits.min).astype(number))
        raw[x >= float(limits.max)] = limits.max
        raw[x != x] = from_nan
        return raw

    return Semantics((to,), (source,), run)


@instruction(
    f"cvt [{_WHOLE}] [ftz] [sat] f32 f32",
    f"cvt [{_WHOLE}] [sat] f64 f64",
    f"cvt [{_WHOLE}] [sat] f16 f16",
    f"cvt [{_WHOLE}] bf16 bf16",
    "cvt [ftz] [sat] f32 f16",
    "cvt [ftz] f32 bf16",
    "cvt [ftz] [sat] f64 f32",
    "cvt [sat] f64 f16",
    "cvt f64 bf16",
    f"cvt {ROUNDINGS} [ftz] [sat] f32 f64",
    f"cvt {ROUNDINGS} [sat] f16 f64",
    f"cvt {ROUNDINGS} [ftz] [sat] f16 f32",
    f"cvt {ROUNDINGS} [ftz] bf16 f32",
    f"cvt {ROUNDINGS} bf16 f64",
    f"cvt [{ROUNDINGS}] bf16 f16",
    f"cvt [{ROUNDINGS}] f16 bf16",
    "cvt rn|rz [relu] [satfinite] f16|bf16|tf32 f32",
)
def _float_to_float(form: Form) -> Semantics:
    to, source = form.types
    if form.types == ("f32", "bf16") and not form.flags:
        return Semantics((to,), (source,), lambda a: a.astype(np.uint32) << 16)
    if to == source in ("f32", "f64") and not form.flags:
        return Semantics((to,), (source,), lambda a: a)
    read, finish = _reader(form), _rounder(form)
    if to_whole := TO_WHOLE.get(form.choice(_WHOLE)[:2]):
        return Semantics((to,), (source,), lambda a: finish(to_whole(read(a))))
    if "f64" in form.types and "sat" not in form.flags:
        return Semantics((to,), (source,), lambda a: _with_payload(finish(read(a)), a, form))
    return Semantics((to,), (source,), lambda a: finish(read(a)))


@instruction("cvt rna [satfinite] tf32 f32")
def _tf32_ties_away(form: Form) -> Semantics:
    """The assembler does this with integers, so a NaN's payload is simply cut short."""
    last_place = 1 << format_of("tf32").unused_bits

    def run(a: Array) -> Array:
        rounded = np.where(np.isfinite(a.view(np.float32)), a + last_place // 2, a)
        rounded -= rounded % last_place
        if "satfinite" in form.flags:
            rounded[~np.isfinite(rounded.view(np.float32))] -= last_place
        return rounded

    return Semantics(("tf32",), ("f32",), run)


@instruction(
    "cvt rn|rz [relu] [satfinite] f16x2|bf16x2 f32",
    f"cvt rn satfinite [relu] {_NARROW_PAIRS} f32|f16x2|bf16x2",
    f"cvt rn [relu] f16x2 {_NARROW_PAIRS}",
    f"cvt rn [relu] [satfinite] bf16x2 {_NARROW_PAIRS}",
    "cvt rz|rp [satfinite] ue8m0x2 f32|bf16x2",
    "cvt rn bf16x2 ue8m0x2",
)
def _pair(form: Form) -> Semantics:
    """Convert two values. Of two float32 sources, the first goes to the upper half."""
    to, source = (_container(type) for type in form.types)
    read, finish = _reader(form), _rounder(form)
    raw, half_width = storage(to), TYPE_BITS[to] // 2

    def from_two(upper: Array, lower: Array) -> Array:
        halves = finish(read(np.array((upper, lower)))).astype(raw)
        packed: Array = halves[0] << half_width | halves[1]
        return packed

    def from_packed(a: Array) -> Array:
        width = TYPE_BITS[source] // 2
        element = storage(f"b{max(8, width)}")
        return from_two((a >> width).astype(element), (a & (1 << width) - 1).astype(element))

    if source == "f32":
        return Semantics((to,), ("f32", "f32"), from_two)
    return Semantics((to,), (source,), from_packed)


def _container(type: str) -> str:
    """Return the type of the register that holds a pair."""
    return type if type in TYPE_BITS else "b8" if type == "e2m1x2" else "b16"


def _reader(form: Form) -> _Convert:
    """Return the function from the source's bits to numbers."""
    if form.type == "ue8m0x2":
        return lambda a: a.view(E8M0).astype(np.float32)
    format = format_of(form.type)
    if "ftz" in form.flags and "f16" not in form.types:  # as on an H100, f16 is never flushed
        return lambda a: format.values(format.flush(a))
    if _rounds_natively(form):
        return lambda a: a.view(np.float32)
    if form.type in ("e2m3x2", "e3m2x2"):
        return lambda a: format.values(a & 0x3F)
    return format.values


def _rounder(form: Form) -> _Convert:
    """Return the function from numbers to the result's bits."""
    to, mode = form.types[0], form.choice(ROUNDINGS, "rn")
    if to == "ue8m0x2":
        return lambda x: _scale_exponent(x, mode, "satfinite" in form.flags)
    format = format_of(to)
    is_exact = to == "f64" or (to == "f32" and form.type in ("f16", "f32", "bf16"))
    needs_rounding = not is_exact and not _rounds_natively(form)

    def finish(x: Array) -> Array:
        if "satfinite" in form.flags:
            x = np.minimum(np.maximum(x, -format.largest), format.largest)
        if needs_rounding:
            flush = "ftz" in form.flags and to == "f32"
            x = format.round_and_flush(x, mode) if flush else format.round(x, mode)
        if "sat" in form.flags:
            x = saturate(x)
        return format.encode(relu(x) if "relu" in form.flags else x)

    return finish


def _with_payload(result: Array, a: Array, form: Form) -> Array:
    """To or from float64, a NaN keeps its sign and the top of its payload, and becomes quiet."""
    to, source = (format_of(type) for type in form.types)
    is_nan = np.isnan(a.view(source.dtype))
    if not is_nan.any():
        return result
    if "ftz" in form.flags and form.type == "f32":
        a = np.full_like(a, source.nan)  # the flush is a float32 operation of its own
    payload = a.astype(np.uint64) << 64 - source.fraction_bits >> 64 - to.fraction_bits
    quiet_nan = to.sign - (1 << to.fraction_bits - 1)
    sign = (a >= source.sign) * np.uint64(to.sign)
    return np.where(is_nan, (sign | quiet_nan | payload).astype(result.dtype), result)


def _rounds_natively(form: Form) -> bool:
    """A numpy cast from float32 rounds to nearest even, which is the common case."""
    return form.type == "f32" and form.types[0] != "tf32" and form.flags - {"satfinite"} == {"rn"}


def _scale_exponent(x: Array, mode: str, satfinite: bool) -> Array:
    """Round a magnitude to a power of two between 2⁻¹²⁷ and 2¹²⁷. The code 255 is NaN."""
    fraction, exponent = np.frexp(np.maximum(np.abs(x), 2.0**-127))
    code = exponent + 126 + ((fraction > 0.5) & (mode == "rp"))
    code = np.minimum(np.where(np.isinf(x), 255, code), 254 if satfinite else 255)
    return np.where(x != x, 255, code).astype(np.uint8)
