"""Moves, logic, shifts and bit fields. numpy shifts by any distance as PTX does: bits fall off."""

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu.forms import (
    BIT_TYPES,
    INTEGERS,
    Form,
    Semantics,
    instruction,
    integer_type,
    storage,
    uniform,
)
from tiletwin.simulator.ptx.syntax import TYPE_BITS

CONNECTIVES = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

# Each mode of `prmt` is four ordinary selectors, of which the low bits of `c` choose one.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_NIBBLES = np.array([0, 4, 8, 12], np.uint32)
_NOT_FOUND = np.uint32(0xFFFFFFFF)


@instruction(f"mov pred|{BIT_TYPES}|b128|{INTEGERS}|f32|f64")
def _move(form: Form) -> Semantics:
    """Copy a register, or pack or unpack one: the first item in braces is the lowest."""
    parts = max(form.results, form.sources)
    part = f"b{TYPE_BITS[form.type] // parts}"
    if parts not in (2, 4) or part not in TYPE_BITS:
        return uniform(form.type, 1, lambda a: a)
    whole, piece = storage(form.type), storage(part)

    def pack(*items: Array) -> Array:
        return join(items).view(whole)[..., 0]

    def unpack(a: Array) -> tuple[Array, ...]:
        pieces = a[..., None].view(piece)
        return tuple(pieces[..., index].copy() for index in range(parts))

    if form.results == 1:
        return Semantics((form.type,), (part,) * parts, pack)
    return Semantics((part,) * parts, (form.type,), unpack)


def join(items: tuple[Array, ...]) -> Array:
    """Stack along a new last axis, in a third of the time that `np.stack` takes for one warp."""
    joined = np.empty((*items[0].shape, len(items)), items[0].dtype)
    for index, item in enumerate(items):
        joined[..., index] = item
    return joined


@instruction(f"and|or|xor pred|{BIT_TYPES}")
def _connective(form: Form) -> Semantics:
    return uniform(form.type, 2, CONNECTIVES[form.opcode])


@instruction(f"not pred|{BIT_TYPES}", f"cnot {BIT_TYPES}")
def _not(form: Form) -> Semantics:
    if form.opcode == "not":
        return uniform(form.type, 1, np.invert)
    return uniform(form.type, 1, lambda a: (a == 0).astype(a.dtype))


@instruction("lop3 [and|or] b32")
def _truth_table(form: Form) -> Semantics:
    """Any function of three bits. Bit 4a + 2b + c of the constant table is its value."""

    def look_up(a: Array, b: Array, c: Array, table: Array) -> Array:
        result, rows = np.zeros_like(a), int(table.flat[0])
        for row in range(8):
            if rows >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    def with_predicate(a: Array, b: Array, c: Array, table: Array, q: Array) -> tuple[Array, Array]:
        result = look_up(a, b, c, table)
        return result, CONNECTIVES[form.choice("and|or")](result != 0, q)

    if form.flags:
        return Semantics(("b32", "pred"), ("b32", "b32", "b32", "b32", "pred"), with_predicate)
    return uniform("b32", 4, look_up)


@instruction(f"shl {BIT_TYPES}", f"shr {BIT_TYPES}|{INTEGERS}")
def _shift(form: Form) -> Semantics:
    number, raw = integer_type(form.type), storage(form.type)
    shift = np.left_shift if form.opcode == "shl" else np.right_shift

    def converting(a: Array, distance: Array) -> Array:
        shifted: Array = shift(a.view(number), distance)
        return shifted.astype(raw)

    keeps_type = np.result_type(number, np.uint32) == raw
    return Semantics((form.type,), (form.type, "u32"), shift if keeps_type else converting)


@instruction("shf l|r clamp|wrap b32")
def _funnel_shift(form: Form) -> Semantics:
    def run(low: Array, high: Array, distance: Array) -> Array:
        n = _limit(distance, form)
        shifted: Array = (
            high << n | low >> 32 - n if "l" in form.flags else low >> n | high << 32 - n
        )
        return shifted

    return uniform("b32", 3, run)


@instruction(f"prmt b32 [{'|'.join(_PERMUTE_MODES)}]")
def _permute(form: Form) -> Semantics:
    """Each nibble of `c` picks one of eight bytes. Its top bit spreads that byte's sign instead."""

    def permute(a: Array, b: Array, c: Array) -> Array:
        selectors = c[..., None] >> _NIBBLES
        picked = (join((a, b)).view(np.uint64) >> (selectors & 7) * 8).astype(np.int8)
        result: Array = np.where(selectors & 8, picked >> 7, picked).view(np.uint32)[..., 0]
        return result

    if not form.flags:
        return uniform("b32", 3, permute)
    presets = np.array(_PERMUTE_MODES[next(iter(form.flags))], np.uint32)
    return uniform("b32", 3, lambda a, b, c: permute(a, b, presets[c & 3]))


@instruction("popc|clz b32|b64")
def _count(form: Form) -> Semantics:
    width = TYPE_BITS[form.type]
    if form.opcode == "popc":
        return Semantics(("u32",), (form.type,), lambda a: np.bitwise_count(a).astype(np.uint32))
    return Semantics(("u32",), (form.type,), lambda a: width - _bit_length(a))


@instruction("bfind [shiftamt] u32|u64|s32|s64")
def _find_top_bit(form: Form) -> Semantics:
    """The highest bit that differs from the sign."""
    width, number = TYPE_BITS[form.type], integer_type(form.type)

    def run(a: Array) -> Array:
        length = _bit_length(np.where(a.view(number) < 0, ~a, a))
        return np.where(length, width - length if form.flags else length - 1, _NOT_FOUND)

    return Semantics(("u32",), (form.type,), run)


@instruction("fns b32")
def _find_nth_set(form: Form) -> Semantics:
    def run(mask: Array, base: Array, offset: Array) -> Array:
        count = offset.view(np.int32).astype(np.int64)[..., None]
        visited = base[..., None] + np.sign(count) * np.arange(32)  # in the order of the search
        is_set = (visited >= 0) & (mask[..., None] >> visited & 1 == 1)
        wanted = is_set & (is_set.cumsum(axis=-1) == np.abs(count).clip(min=1))
        position = (visited * wanted).sum(axis=-1).astype(np.uint32)
        # An H100 answers 0 to the one offset that cannot be negated.
        return np.where(wanted.any(axis=-1) | (offset == 1 << 31), position, _NOT_FOUND)

    return uniform("b32", 3, run)


@instruction("brev b32|b64")
def _reverse(form: Form) -> Semantics:
    def run(a: Array) -> Array:
        lowest_first = np.unpackbits(a[..., None].view(np.uint8), axis=-1, bitorder="little")
        reverse = np.packbits(lowest_first[..., ::-1], axis=-1, bitorder="little")
        return reverse.view(a.dtype)[..., 0]

    return uniform(form.type, 1, run)


@instruction("bfe u32|u64|s32|s64")
def _extract(form: Form) -> Semantics:
    signed, raw = form.type[0] == "s", storage(form.type)
    number = integer_type(form.type)

    def run(a: Array, start: Array, length: Array) -> Array:
        start, length = _field(start, length, form)
        shifted = (a.view(number) >> start).astype(raw) if signed else a >> start
        field: Array = shifted & _ones(length, a)
        return _extend_sign(field, length) if signed else field

    return Semantics((form.type,), (form.type, "u32", "u32"), run)


@instruction("bfi b32|b64")
def _insert(form: Form) -> Semantics:
    def run(field: Array, into: Array, start: Array, length: Array) -> Array:
        start, length = _field(start, length, form)
        mask = _ones(length, into) << start
        result: Array = into & ~mask | field << start & mask
        return result

    return Semantics((form.type,), (form.type, form.type, "u32", "u32"), run)


@instruction("szext clamp|wrap u32|s32")
def _extend(form: Form) -> Semantics:
    def run(a: Array, length: Array) -> Array:
        length = _limit(length, form)
        field: Array = a & _ones(length, a)
        return _extend_sign(field, length) if form.type == "s32" else field

    return uniform("b32", 2, run)


@instruction("bmsk clamp|wrap b32")
def _mask(form: Form) -> Semantics:
    return uniform("b32", 2, lambda at, count: _ones(_limit(count, form), at) << _limit(at, form))


def _field(start: Array, length: Array, form: Form) -> tuple[Array, Array]:
    """The manual reads only the low byte of each. An H100 does so only for 32-bit types."""
    return (start & 0xFF, length & 0xFF) if TYPE_BITS[form.type] == 32 else (start, length)


def _limit(distance: Array, form: Form) -> Array:
    limited: Array = distance & 31 if "wrap" in form.flags else np.minimum(distance, 32)
    return limited


def _ones(count: Array, like: Array) -> Array:
    """Set the low `count` bits."""
    ones: Array = (like.dtype.type(1) << count) - 1
    return ones


def _extend_sign(field: Array, length: Array) -> Array:
    sign = field.dtype.type(1) << length - 1
    extended: Array = (field ^ sign) - sign
    return extended


def _bit_length(a: Array) -> Array:
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | a >> distance  # every bit below the highest becomes 1
    length: Array = np.bitwise_count(a)
    return length.astype(np.uint32)
