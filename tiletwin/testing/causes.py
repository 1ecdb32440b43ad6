"""Find out why a matmul's bits are wrong, by making each usual mistake and comparing.

A mistake is named only if it reproduces every bit of the wrong result. Each is first tried on a
small window of outputs, so that the many which do not fit cost little.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tiletwin.reference.arithmetic.activations import gate_by
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import adopt
from tiletwin.reference.base.element_types import Array, bits
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.calls.summation import Summation, plan_summation
from tiletwin.reference.kernels.family import Product
from tiletwin.reference.problem import ORDERS, Operand
from tiletwin.reference.scaling.recipes import round_result
from tiletwin.testing.differences import common_factor
from tiletwin.testing.epilogue_mistakes import Finish, epilogue_mistakes
from tiletwin.testing.mistakes import MISTAKES

_KEYWORDS = ("config", "gpu", "out_dtype", "use_fast_accum", "batch_invariant")
_MATMUL_KEYWORDS = ("transpose_b", "epilogue")
_WINDOW = 16
_MOST_CAUSES = 4


@dataclass(frozen=True)
class Call:
    """A call of `reference.matmul` or `reference.swiglu`."""

    product: Product[Any]
    a: Operand
    b: Operand
    epilogue: Epilogue
    gate_and_up: tuple[slice, slice] | None
    finish: Finish = Epilogue.apply

    @classmethod
    def checked(cls, operands: Sequence[Any], options: dict[str, Any]) -> "Call":
        """Read `operands` as the call's positional arguments, and `options` as its keywords."""
        if not isinstance(operands, tuple | list) or len(operands) < 2:
            raise InvalidValueError(
                "operands must be the tuple (a, b), or for SwiGLU (x, w) or (x, w, bias)."
            )
        operands = [adopt(x, "an operand") for x in operands]
        options = {"gpu": "h100"} | options
        known = (
            *_KEYWORDS,
            *(("order", "bias", "activation") if "order" in options else _MATMUL_KEYWORDS),
        )
        if unknown := [name for name in options if name not in known]:
            raise InvalidValueError(
                f"{unknown[0]} is not a keyword of this call. Use {', '.join(known)}. "
                "There is no tolerance to set."
            )
        if "order" in options:
            product = check_swiglu(*operands, **options)
            epilogue = Epilogue(bias=operands[2] if len(operands) > 2 else options.get("bias"))
        else:
            product = check_matmul(*operands, **options)
            epilogue = options.get("epilogue") or Epilogue()
        halves = product.problem.gate_and_up if product.problem.order else None
        return cls(product, operands[0], operands[1], epilogue, halves)


def explain(call: Call, actual: Array, expected: Array) -> list[str]:
    """Return the lines that name the mistakes which turn `expected` into `actual`."""
    problem = call.product.problem
    if (actual.shape, actual.dtype) != (problem.out_shape, problem.out_type):
        return [
            f"No cause was tried: these operands and options give {problem.out_type.name} "
            f"{problem.out_shape}. Pass the options that made the result, such as out_dtype."
        ]
    if problem.grouping:
        return explain_by_factor(actual, expected) or [
            "No cause was tried: b is a stack. Compare the product with one of its matrices."
        ]
    actual, expected = (x.reshape(problem.m, -1) for x in (actual, expected))
    first = np.unravel_index(np.argmax(bits(actual) != bits(expected)), actual.shape)
    window = [slice(max(0, int(i) - _WINDOW // 2), int(i) + _WINDOW // 2) for i in first]

    def reproduces(trial: Call, summation: Summation) -> bool:
        return all(
            np.array_equal(
                bits(_outputs(trial, summation, rows, columns)), bits(actual[rows, columns])
            )
            for rows, columns in (window, (slice(None), slice(None)))
        )

    right = plan_summation(call.product, call.a, call.b)
    if reproduces(call, right):
        return ["Cause: actual is what the reference gives for these options, and expected is not."]
    # Some mistakes cannot be told apart: swapping a's nibbles has the effect of swapping b's.
    fitting = (text for text, trial, wrong in _trials(call, right) if reproduces(trial, wrong))
    if found := dict.fromkeys(islice(fitting, _MOST_CAUSES)):
        return [f"Cause, which reproduces every bit: {'; or '.join(found)}."]
    return explain_by_factor(actual, expected) or [
        "None of the usual causes fits. Tried, one at a time and where they apply: swapped gate "
        f"and up, a missing or misplaced step of the epilogue, {', '.join(MISTAKES)}."
    ]


def explain_by_factor(actual: Array, expected: Array) -> list[str]:
    """This one cause needs no operands."""
    if (factor := common_factor(actual, expected)) is None:
        return []
    inverse = f", or 1 / {1 / factor:.5g}" if abs(factor) < 0.9 else ""
    return [
        f"Cause, to within rounding: every output is off by one factor, {factor:.5g}{inverse}. "
        "Look for a scale that is left out, applied twice or rounded."
    ]


def _trials(call: Call, right: Summation) -> Iterator[tuple[str, Call, Summation]]:
    for text, trial in _other_orders(call):
        yield text, trial, right
    for text, epilogue, finish in epilogue_mistakes(call.epilogue, call.product.problem.out_type):
        yield text, replace(call, epilogue=epilogue, finish=finish), right
    for mistake in MISTAKES.values():
        for text, wrong in mistake(call.product, call.a, call.b, right):
            yield text, call, wrong


def _other_orders(call: Call) -> Iterator[tuple[str, Call]]:
    if call.gate_and_up is None:
        return
    gate, up = call.gate_and_up
    yield "gate and up are swapped", replace(call, gate_and_up=(up, gate))
    for order in ORDERS:
        halves = replace(call.product.problem, order=order).gate_and_up
        if halves not in ((gate, up), (up, gate)):
            yield f"the rows of w are read in order {order!r}", replace(call, gate_and_up=halves)


def _outputs(call: Call, summation: Summation, rows: slice, columns: slice) -> Array:
    """Compute a window of the call's result, as a matrix, with the sums made by `summation`."""
    problem = call.product.problem

    def finished(half: slice) -> Array:
        part = replace(summation, a=summation.a.rows(rows), b=summation.b.rows(half).rows(columns))
        epilogue = call.epilogue.part(slice(None), half).part(rows, columns)
        return call.finish(epilogue, part.sums())

    if call.gate_and_up is None:
        return round_result(finished(slice(None)), problem.out_type)
    gated = gate_by(problem.activation, *map(finished, call.gate_and_up))
    return round_result(gated, problem.out_type)
