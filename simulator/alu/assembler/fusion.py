"""Which multiplies the assembler fuses with the adds that read them, and so rounds only once.

1. The multiply and the add have one type, agree on `.ftz`, and name no rounding. `div.approx`,
   `div.full` and `rcp.approx` end in such a multiply.
2. Every instruction that reads the product, or its negation, is such an add, and reads it once.
3. Each of them is in the multiply's basic block, unless a factor is a constant or a parameter.
4. Adds are taken in order, first for scalar products with one reader, then for the rest. Of two
   products, an add takes the one with fewer readers, or else the first. That add is then an fma,
   so the other product fails rule 2 from there on.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.alu.approximations import factors_of, is_foldable, with_constant_folded
from tiletwin.simulator.alu.assembler.values import Value, float_bits
from tiletwin.simulator.alu.decoding import lanewise, semantics_for
from tiletwin.simulator.alu.forms import ROUNDINGS, Form, Rewritten, Semantics, forms_of, uniform
from tiletwin.simulator.alu.rounding import FORMATS
from tiletwin.simulator.ptx.syntax import Instruction, Register, Vector

UNROLLED = (
    "A loop lies between this add and a multiply that feeds it, so which roundings the assembler "
    "skips depends on how it unrolls the loop. To fix the bits, write fmaf, or __fmul_rn and "
    "__fadd_rn."
)

_FLOAT_TYPES = ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2", "f32x2")
_SCALES = (0.125, 0.25, 0.5, 2.0, 4.0, 8.0)  # that the float32 multiplier applies for free


class Fusion:
    """Rewrites one function. A fused product also saves its factors, for its adds to read."""

    def __init__(self, values: list[Value], capability: int) -> None:
        self._capability = capability
        self.rewritten: dict[int, Instruction] = {}
        self._fused: dict[Value, Value] = {}  # the product that each instruction has taken in
        self._factors: dict[Value, tuple[Register, ...]] = {}
        for value in values:
            if value.instruction and _is_folded(value):
                self.rewritten[value.index] = with_constant_folded(value.instruction)
        adds = list(filter(_is_add, values))
        for add in adds:
            if not add.form.type.endswith("16x2"):
                self._fuse(add, most_readers=1)
        for add in adds:
            if add not in self._fused:
                self._fuse(add, most_readers=len(adds) + 1)
        for value in filter(_is_multiply, values):
            self._scale(value)

    def _fuse(self, add: Value, most_readers: int) -> None:
        terms = [(position, *_without_signs(x)) for position, x in enumerate(add.inputs)]
        choices = [term for term in terms if self._may_fuse(term[1], most_readers)]
        if not choices:
            if any(_unrolling_may_fuse(term, add) for _, term, _ in terms):
                noted = replace(semantics_for(_of(add)), open_bits=UNROLLED)
                self.rewritten[add.index] = Rewritten.of(_of(add), noted)
            return
        position, product, is_negated = min(choices, key=lambda x: len([*_readers(x[1])]))
        subtracts, (result, *operands) = add.form.opcode == "sub", _of(add).operands
        signs = is_negated != (subtracts and position == 1), subtracts and position == 0
        sources = (*self._saved_factors(product), operands[1 - position])
        self._fused[add] = product
        fma = _fma(add.form, *signs)
        _, other, is_other_negated = terms[1 - position]
        if _is_double_of(product, other, add.form.type) and signs[0] ^ signs[1] ^ is_other_negated:
            fma = _negated_addend(add.form.type, signs[1])
        # Unrolling gives a product from outside more readers, and brings the last turn's in reach.
        is_outside = len(choices) == 2 and product.loops != add.loops
        if is_outside or (other.is_carried and _unrolling_may_fuse(other, add)):
            fma = replace(fma, open_bits=UNROLLED)
        self.rewritten[add.index] = Rewritten.of(_of(add), fma, (result, *sources))

    def _may_fuse(self, product: Value, most_readers: int) -> bool:
        if not _is_product(product):
            return False
        adds = list(_readers(product))
        return len(set(adds)) == len(adds) <= most_readers and all(
            _is_add(add)
            and _arithmetic(add.form) == _arithmetic(product.form)
            and self._fused.get(add, product) is product
            and (self._share_a_block(product, add, most_readers) or _has_free_factor(product))
            for add in adds
        )

    def _share_a_block(self, product: Value, add: Value, most_readers: int) -> bool:
        # Before Hopper, a shuffle or a vote has become branches by the time of the later pass.
        is_late = most_readers > 1 or "16" in add.form.type
        is_cut = self._capability < 90 and is_late and add.meetings > product.meetings
        return add.region == product.region and not is_cut

    def _scale(self, value: Value) -> None:
        """(a·b)·2 is one instruction too, which differs only where a·b is subnormal or infinite."""
        if value in self._factors or value.form.types != ("f32",):
            return
        divides = value.form.opcode == "div"
        for product, factor in [value.inputs, value.inputs[::-1]][: 1 if divides else 2]:
            scales = [x for x in _SCALES if factor.constant == float_bits(x, "f32")]
            if (
                scales
                and _is_product(product)
                and product.users == [value]
                and product not in self._fused
                and product.region == value.region
                and _arithmetic(product.form) == _arithmetic(value.form)
            ):
                operands = (_of(value).operands[0], *self._saved_factors(product))
                scaled = _scaled_product(1 / scales[0] if divides else scales[0], value.form)
                self._fused[value] = product
                self.rewritten[value.index] = Rewritten.of(_of(value), scaled, operands)

    def _saved_factors(self, product: Value) -> tuple[Register, ...]:
        if product not in self._factors:
            instruction = self.rewritten.get(product.index, _of(product))
            plain, type = semantics_for(instruction), product.form.type
            factors = factors_of(product.form, _is_folded(product))
            saved = tuple(Register(f"%factor{product.index}{x}", type) for x in "ab")
            self._factors[product] = saved
            self.rewritten[product.index] = Rewritten.of(
                instruction,
                Semantics((type,) * 3, plain.sources, lambda *x: (plain.run(*x), *factors(*x))),
                (Vector((instruction.operands[0], *saved)), *instruction.operands[1:]),
            )
        return self._factors[product]


def _of(value: Value) -> Instruction:
    assert value.instruction
    return value.instruction


def _is_plain(value: Value) -> bool:
    """Whether a float instruction is left to run, and the assembler may choose its roundings."""
    form = value.form
    if len(form.types) != 1 or form.type not in _FLOAT_TYPES or value.constant is not None:
        return False
    # ptxas fuses packed float32 operations even when they name their rounding.
    return not value.is_negation and (form.type == "f32x2" or not form.choice(ROUNDINGS))


def _is_add(value: Value) -> bool:
    return value.form.opcode in ("add", "sub") and len(value.inputs) == 2 and _is_plain(value)


def _is_multiply(value: Value) -> bool:
    form = value.form
    is_plain = len(value.inputs) == 2 and value.constant is None and "sat" not in form.flags
    return is_plain and (form.opcode == "mul" or (form.opcode == "div" and is_foldable(form)))


def _is_product(value: Value) -> bool:
    form = value.form
    is_scaled_reciprocal = form == Form.of("rcp.approx.f32")
    if form == Form.of("div.approx.ftz.f32") and value.inputs[0].constant == float_bits(1, "f32"):
        return False  # the reciprocal alone
    return (_is_multiply(value) or is_scaled_reciprocal) and _is_plain(value)


def _is_folded(value: Value) -> bool:
    """Whether the assembler works out a special function, or a divisor's reciprocal, itself."""
    return is_foldable(value.form) and bool(value.inputs) and value.inputs[-1].constant is not None


def _arithmetic(form: Form) -> tuple[str, bool, str]:
    return form.type, "ftz" in form.flags, form.choice(ROUNDINGS, "rn")


def _has_free_factor(product: Value) -> bool:
    """Whether fusing from afar keeps no more registers alive than the product would."""
    form, is_free = product.form, [x.constant is not None or x.is_parameter for x in product.inputs]
    if form.opcode == "mul":
        return any(is_free)
    return _is_folded(product) or (form.flags == {"approx", "ftz"} and is_free[0])


def _is_double_of(product: Value, value: Value, type: str) -> bool:
    if product.form.opcode != "mul" or product.form.flags or type.endswith("x2"):
        return False
    two = float_bits(2, type)
    return any(x is value and y.constant == two for x, y in (product.inputs, product.inputs[::-1]))


def _without_signs(value: Value) -> tuple[Value, bool]:
    is_negated = False
    while value.is_negation:
        value, is_negated = value.inputs[0], not is_negated
    return value, is_negated


def _readers(value: Value) -> Iterator[Value]:
    pending = list(value.users)
    while pending:
        user = pending.pop()
        if user.is_negation:
            pending += user.users
        else:
            yield user


def _unrolling_may_fuse(term: Value, add: Value) -> bool:
    """Whether a product reaches an add round a loop, or across one that may disappear."""
    sources = [_without_signs(x)[0] for x in term.inputs] if term.is_carried else [term]
    return any(
        _is_product(product)
        and _arithmetic(product.form) == _arithmetic(add.form)
        and (term.is_carried or product.counted_loops != add.counted_loops or _is_invariant(add))
        and all(
            # Only the last turn's product is read after the loop.
            _is_add(x) or x.is_carried or (term.is_carried and x.loops != product.loops)
            for x in _readers(product)
        )
        for product in sources
    )


def _is_invariant(value: Value) -> bool:
    """Whether arithmetic gives the same in every turn of its loop, and so may be moved out."""
    inside, pending = {value}, [value]
    while pending:
        for x in pending.pop().inputs:
            if x.constant is not None or x in inside or (x.instruction and x.loops < value.loops):
                continue
            if not (x.instruction and forms_of(x.instruction.opcode)):
                return False
            inside.add(x)
            pending.append(x)
    return bool(value.loops)


@cache
def _fma(add: Form, negates_product: bool, negates_addend: bool) -> Semantics:
    flags = sorted(add.flags | {add.choice(ROUNDINGS, "rn")})
    fma = lanewise(".".join(["fma", *flags, add.type]))
    negate = _negation(add.type)

    def run(a: Array, b: Array, c: Array) -> Any:
        return fma(negate(a) if negates_product else a, b, negate(c) if negates_addend else c)

    return uniform(add.type, 3, run)


def _negated_addend(type: str, negates_addend: bool) -> Semantics:
    """x - 2x becomes -x, which differs where x is zero or infinite."""
    negate = _negation(type)
    return uniform(type, 3, lambda a, b, c: c if negates_addend else negate(c))


def _negation(type: str) -> Callable[[Array], Array]:
    if type == "f64":  # whose NaNs keep their sign
        return lanewise("neg.f64")
    sign = float_bits(-0.0, type)
    return lambda raw: raw ^ sign


@cache
def _scaled_product(scale: float, form: Form) -> Semantics:
    format = FORMATS["f32"]
    flush = format.flush if "ftz" in form.flags else np.asarray
    round = format.round_and_flush if "ftz" in form.flags else format.round

    def run(a: Array, b: Array) -> Array:
        exact = format.values(flush(a)) * format.values(flush(b)) * scale
        return format.encode(round(exact, "rn"))

    return uniform("f32", 2, run)
