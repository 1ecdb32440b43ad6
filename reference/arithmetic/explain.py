"""Look inside the steps of one instruction: the terms as they are lined up, and what falls off."""

from dataclasses import dataclass

import numpy as np

from tiletwin.reference.arithmetic.definition import accumulate
from tiletwin.reference.arithmetic.instructions import check_instruction
from tiletwin.reference.arithmetic.step import (
    Adder,
    Terms,
    decode,
    fused_step,
    largest_exponent,
    power_of_two,
    whole_units,
)
from tiletwin.reference.base.arrays import AnyArray, takes_arrays, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu

_DROPPED_BITS_SHOWN = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class StepExplanation:
    """One fused step for one output. The arrays have c first, and then each product."""

    terms: Array  # exact, as float64
    kept: Array  # what the adder receives of each
    largest_exponent: int  # E
    aligned_bits: int  # F
    result: float

    @property
    def dropped(self) -> Array:
        """What each term loses when it is lined up."""
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(self.terms), self.terms - self.kept, 0)

    def __str__(self) -> str:
        place = self.largest_exponent - self.aligned_bits
        lines = [f"E = {self.largest_exponent}, so the bits after | are below 2^{place} and lost"]
        names = ["c", *(f"p{index}" for index in range(len(self.terms) - 1))]
        rows = [(name, term) for name, term in zip(names, self.terms, strict=True) if term != 0]
        with np.errstate(invalid="ignore"):
            rows += [("sum", self.kept.sum()), ("d", self.result)]
        patterns = [_binary(value / 2.0**place) for _, value in rows]
        width = max(map(len, patterns))
        for (name, value), pattern in zip(rows, patterns, strict=True):
            lines.append(f"{name:<3} {pattern:>{width}} {value:.10g}")
        return "\n".join(lines)


def _binary(units: float) -> str:
    """Write a number of last places in binary, with | as the point and > if more bits follow."""
    if not np.isfinite(units):
        return ""
    whole, fraction = divmod(abs(units), 1)
    shown, beyond = divmod(fraction * 2**_DROPPED_BITS_SHOWN, 1)
    tail = f"{int(shown):0{_DROPPED_BITS_SHOWN}b}"
    tail = tail + ">" if beyond else tail.rstrip("0")
    return f"{'-' if units < 0 else ''}{int(whole):b}|{tail:<{_DROPPED_BITS_SHOWN + 1}}"


@takes_arrays
def explain_mma(
    a: AnyArray,
    b: AnyArray,
    c: float | np.generic = 0.0,
    *,
    gpu: str | Gpu,
    instruction: str,
    kind: str | None = None,
    scale_a: AnyArray | None = None,
    scale_b: AnyArray | None = None,
) -> list[StepExplanation]:
    """Return the steps by which `mma` finds one output, from the vectors a[k] and b[k] and from c.

    The accumulator is float32, unless c is a `numpy.float16`. FP8 mma.sync on Hopper and the B200
    runs its steps from zero, and adds c after the last.

    >>> from ml_dtypes import float8_e4m3fn as e4m3
    >>> a, b = np.array([64, 1.75], e4m3), np.array([64, 1.75], e4m3)
    >>> print(explain_mma(a, b, gpu="h100", instruction="wgmma")[0])
    E = 12, so the bits after | are below 2^-1 and lost
    p0  10000000000000|              4096
    p1             110|001           3.0625
    sum 10000000000110|              4099
    d   10000000000110|              4099
    """
    a, b = to_numpy(a, "a"), to_numpy(b, "b")
    if (a.ndim, b.ndim, np.size(c)) != (1, 1, 1):
        raise InvalidValueError(
            f"a is {a.shape}, b is {b.shape} and c is {np.shape(c)}, but one output comes from two "
            "vectors and a number. Pass a[i], b[j] and c[i, j]."
        )
    addend = np.full((1, 1), c, np.float16 if isinstance(c, np.float16) else np.float32)
    scales = (None if x is None else to_numpy(x, "a scale")[None] for x in (scale_a, scale_b))
    call = check_instruction(a[None], b[None], addend, gpu, instruction, kind, *scales)
    steps = []

    def watched_step(products: Terms, c: Array, adder: Adder) -> Array:
        result = fused_step(products, c, adder)
        largest = largest_exponent(products, decode(c), adder).ravel()
        last_place = power_of_two(largest - adder.aligned_bits)
        terms = np.append(c.astype(np.float64), products.value)
        steps.append(
            StepExplanation(
                terms=terms,
                kept=whole_units(terms, last_place) * last_place,
                largest_exponent=largest.item(),
                aligned_bits=adder.aligned_bits,
                result=result.item(),
            )
        )
        return result

    accumulate(*call, step=watched_step)
    return steps
