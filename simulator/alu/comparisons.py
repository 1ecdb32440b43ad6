"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu.forms import (
    BIT_TYPES,
    BRAIN_HALVES,
    HALVES,
    INTEGERS,
    Form,
    Semantics,
    instruction,
    integer_type,
    storage,
)
from tiletwin.simulator.alu.logic import CONNECTIVES
from tiletwin.simulator.alu.rounding import FORMATS, format_of

_Relation = Callable[[Array, Array], Array]
_INTEGER_RELATIONS: dict[str, _Relation] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
# A NaN makes a plain relation false, and an "unordered" one, whose name ends in u, true.
_FLOAT_RELATIONS: dict[str, _Relation] = {
    **{name: _INTEGER_RELATIONS[name] for name in ("eq", "lt", "le", "gt", "ge")},
    "ne": lambda x, y: (x < y) | (x > y),
    "equ": lambda x, y: ~((x < y) | (x > y)),
    "neu": np.not_equal,
    "ltu": lambda x, y: ~(x >= y),
    "leu": lambda x, y: ~(x > y),
    "gtu": lambda x, y: ~(x <= y),
    "geu": lambda x, y: ~(x < y),
    "num": lambda x, y: (x == x) & (y == y),
    "nan": lambda x, y: (x != x) | (y != y),
}

_FLOAT = f"{'|'.join(_FLOAT_RELATIONS)} [and|or|xor]"
_ORDER = "eq|ne|lt|le|gt|ge [and|or|xor]"
_UNSIGNED = "lo|ls|hi|hs [and|or|xor]"
_EQUALITY = "eq|ne [and|or|xor]"
_VALUES = f"{BIT_TYPES}|{INTEGERS}|f32|f64"


@instruction(
    f"setp {_EQUALITY} {BIT_TYPES}",
    f"setp {_ORDER} {INTEGERS}",
    f"setp {_UNSIGNED} u16|u32|u64",
    f"setp {_FLOAT} [ftz] f32|{HALVES}",
    f"setp {_FLOAT} f64|{BRAIN_HALVES}",
)
def _set_predicate(form: Form) -> Semantics:
    """In `p|q`, q is the opposite comparison, or for a packed type that of the upper halves."""
    compare, connective = _comparison(form), CONNECTIVES.get(form.choice("and|or|xor"))
    is_packed = form.type.endswith("x2")
    count = 2 if is_packed or form.results == 2 else 1
    sources = (form.type, form.type, "pred") if connective else (form.type, form.type)

    def run(a: Array, b: Array, *c: Array) -> Array | tuple[Array, ...]:
        holds = compare(a, b)
        results = [holds[..., 0], holds[..., 1]] if is_packed else [holds, ~holds]
        if connective:
            results = [connective(result, c[0]) for result in results]
        return results[0] if count == 1 else tuple(results)

    return Semantics(("pred",) * count, sources, run if connective or count == 2 else compare)


@instruction(
    f"set {_EQUALITY} u32|s32|f32 {BIT_TYPES}",
    f"set {_ORDER} u32|s32|f32 {INTEGERS}",
    f"set {_UNSIGNED} u32|s32|f32 u16|u32|u64",
    f"set {_FLOAT} [ftz] u32|s32|f32|f16 f32",
    f"set {_FLOAT} u32|s32|f32|f16 f64",
    f"set {_FLOAT} [ftz] u16|s16|u32|s32|f16 f16",
    f"set {_FLOAT} [ftz] u32|s32|f16x2 f16x2",
    f"set {_FLOAT} u16|s16|u32|s32|bf16 bf16",
    f"set {_FLOAT} bf16 f16|f32|f64",
    f"set {_FLOAT} u32|s32|bf16x2 bf16x2",
)
def _set(form: Form) -> Semantics:
    """True is 1.0 in a float and all ones in an integer."""
    compare, connective = _comparison(form), CONNECTIVES.get(form.choice("and|or|xor"))
    result, is_packed = form.types[0], form.type.endswith("x2")
    if _is_float(result):
        true = format_of(result).encode(np.ones(1))[0]
    else:
        true = ~storage("b16" if is_packed else result).type(0)

    def run(a: Array, b: Array, *c: Array) -> Array:
        holds = compare(a, b)
        if connective:
            holds = connective(holds, c[0][..., None] if is_packed else c[0])
        raw: Array = holds * true
        return raw.view(np.uint32)[..., 0] if is_packed else raw

    return Semantics((result,), (form.type, form.type) + ("pred",) * bool(connective), run)


@instruction(f"selp {_VALUES}")
def _select(form: Form) -> Semantics:
    sources = (form.type, form.type, "pred")
    return Semantics((form.type,), sources, lambda a, b, p: np.where(p, a, b))


@instruction(f"slct {_VALUES} s32", f"slct [ftz] {_VALUES} f32")
def _select_by_sign(form: Form) -> Semantics:
    read, value = _reader(form), form.types[0]
    sources = (value, value, form.type)
    return Semantics((value,), sources, lambda a, b, c: np.where(read(c) >= 0, a, b))


@instruction("testp finite|infinite|number|notanumber|normal|subnormal f32|f64")
def _test(form: Form) -> Semantics:
    format = format_of(form.type)
    least_normal = 2.0**format.least_exponent
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: x == x,
        "notanumber": np.isnan,
        "normal": lambda x: np.isfinite(x) & ((x >= least_normal) | (x == 0)),  # PTX counts zero
        "subnormal": lambda x: (x > 0) & (x < least_normal),
    }
    test = tests[next(iter(form.flags))]
    return Semantics(("pred",), (form.type,), lambda a: test(np.abs(a.view(format.dtype))))


def _is_float(type: str) -> bool:
    return type.removesuffix("x2") in FORMATS


def _reader(form: Form) -> Callable[[Array], Array]:
    """Return the function from bits to numbers. The halves of a packed type gain an axis."""
    if not _is_float(form.type):
        number = integer_type(form.type)
        return lambda a: a.view(number)
    format, half = format_of(form.type), storage(form.type.removesuffix("x2"))

    def read(a: Array) -> Array:
        raw = a if a.dtype == half else a[..., None].view(half)
        return (format.flush(raw) if "ftz" in form.flags else raw).view(format.dtype)

    return read


def _comparison(form: Form) -> _Relation:
    relations = _FLOAT_RELATIONS if _is_float(form.type) else _INTEGER_RELATIONS
    name = form.choice("|".join(relations))
    relation, read = relations[name], _reader(form)
    if not _is_float(form.type) and (form.type[0] != "s" or name in ("eq", "ne")):
        return relation  # the raw bits compare as the numbers do
    return lambda a, b: relation(read(a), read(b))
