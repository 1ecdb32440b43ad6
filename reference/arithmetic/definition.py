"""From one step to an instruction, and from instructions to a whole sum over K, in plain numpy.

Operands are `a[..., m, k]` and `b[..., n, k]`. Inside, k becomes the first axis, so that the terms
of a step are a stack of [m, n] planes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tiletwin.reference.arithmetic.step import (
    NO_EXPONENT,
    Adder,
    Terms,
    decode,
    decode_operand,
    fused_step,
    multiply,
)
from tiletwin.reference.arithmetic.table import RUN, Arithmetic
from tiletwin.reference.base.element_types import FLOAT16, FLOAT32, Array, narrow
from tiletwin.reference.base.ieee import fma
from tiletwin.reference.base.integers import cdiv

Step: TypeAlias = Callable[[Terms, Array, Adder], Array]


class Factors(NamedTuple):
    """Elements [..., rows, k], and perhaps scales [..., rows, blocks] for each `block` of them."""

    elements: Array
    scales: Array | None = None
    block: int = 1
    row_scales: Array | None = None  # [rows, 1]. These wait until the sums are finished

    def rows(self, span: slice) -> "Factors":
        scales, row_scales = (
            None if x is None else x[..., span, :] for x in (self.scales, self.row_scales)
        )
        return Factors(self.elements[..., span, :], scales, self.block, row_scales)

    def depths(self, start: int, stop: int) -> "Factors":
        """Take k from `start`, which begins a block, up to `stop`."""
        blocks = slice(start // self.block, cdiv(stop, self.block))
        scales = None if self.scales is None else self.scales[..., blocks]
        return Factors(self.elements[..., start:stop], scales, self.block)


def accumulate(
    arithmetic: Arithmetic, a: Factors, b: Factors, c: Array, step: Step = fused_step
) -> Array:
    """Issue one instruction after another in rising k, each on the result of the last.

    A short last instruction is simply given fewer terms: zeros would add nothing, and have no
    exponent. Pass your own `step` to watch the steps go by.
    """
    instruction = _METHODS[arithmetic.method]
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, a.elements.shape[-1], arithmetic.depth):
            stop = start + arithmetic.depth
            c = instruction(a.depths(start, stop), b.depths(start, stop), c, arithmetic.adder, step)
    return c


def accumulate_promoted(arithmetic: Arithmetic, a: Factors, b: Factors, interval: int) -> Array:
    """Start a fresh sum every `interval` of K, and add each into an ordinary float32 total.

    This keeps a 13-bit FP8 accumulator from swallowing small products. It is also the moment to
    apply float32 scales, one a row and interval, which the instruction knows nothing about.
    """
    total = zeros = np.zeros((len(a.elements), len(b.elements)), FLOAT32)
    for index, start in enumerate(range(0, a.elements.shape[-1], interval)):
        a_part, b_part = (Factors(x.elements[:, start : start + interval]) for x in (a, b))
        partial = accumulate(arithmetic, a_part, b_part, zeros)
        with np.errstate(invalid="ignore", over="ignore"):
            if a.scales is None or b.scales is None:
                total = narrow(total + partial, FLOAT32)
            else:
                total = fma(partial, np.outer(a.scales[:, index], b.scales[:, index]), total)
    return total


def _in_steps(a: Factors, b: Factors, c: Array, adder: Adder, step: Step) -> Array:
    products = _outer(_scaled(a), _scaled(b))
    for start in range(0, len(products.value), adder.terms):
        span = slice(start, start + adder.terms)
        c = step(Terms(products.value[span], products.exponent[span]), c, adder)
    return c


def _via_float16(a: Factors, b: Factors, c: Array, adder: Adder, step: Step) -> Array:
    """FP8 mma.sync on Hopper and Blackwell, which the assembler turns into float16 instructions.

    A register holds four FP8 values. Its low pair goes to the first step and its high pair to the
    second. Both start from zero, and c joins in an ordinary add.
    """
    a_terms, b_terms = (decode(x.elements.astype(FLOAT16)) for x in (a, b))
    products = _outer(a_terms, b_terms)
    high_pair = np.arange(len(products.value)) & 2 != 0
    total = np.zeros_like(c)
    for chosen in (~high_pair, high_pair):
        total = step(Terms(products.value[chosen], products.exponent[chosen]), total, adder)
    return narrow(total + c, c.dtype)


def _in_runs(a: Factors, b: Factors, c: Array, adder: Adder, step: Step) -> Array:
    """The FP4 kinds. A run's exact sum is one term, whose exponent is that of its scales alone."""
    assert a.scales is not None and b.scales is not None
    scales = _outer(decode(a.scales), decode(b.scales))
    a_values, b_values = a.elements.astype(FLOAT32), b.elements.astype(FLOAT32).swapaxes(-1, -2)
    values, exponents = [], []
    for start in range(0, len(scales.value) * a.block, RUN):
        left, right = a_values[..., start : start + RUN], b_values[..., start : start + RUN, :]
        all_zero = np.abs(left) @ np.abs(right) == 0  # products that merely cancel do not count
        values.append((left @ right) * scales.value[start // a.block])
        exponents.append(np.where(all_zero, NO_EXPONENT, scales.exponent[start // a.block]))
    return step(Terms(np.stack(values), np.stack(exponents)), c, adder)


def _scaled(x: Factors) -> Terms:
    """Decode one instruction's factors. Under mxf8f6f4, a row's one scale joins each of them."""
    factors = decode_operand(x.elements)
    return factors if x.scales is None else multiply(factors, decode(x.scales))


def _outer(a: Terms, b: Terms) -> Terms:
    """Multiply a[..., m, k] by b[..., n, k] into products[k, ..., m, n]."""
    k_first = (-1, *range(a.value.ndim - 1))
    columns = Terms(*(x.transpose(k_first).copy()[..., :, None] for x in a))
    rows = Terms(*(x.transpose(k_first).copy()[..., None, :] for x in b))
    return multiply(columns, rows)


_METHODS = {"steps": _in_steps, "via_float16": _via_float16, "runs": _in_runs}
