"""Bits: of one float, of the terms in a tensor core's adder, and of two results that disagree."""

import math

import ml_dtypes
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import BLUE, DARK, GREEN, ORANGE, PALE, SKY, Picture
from tiletwin.reference.arithmetic.explain import StepExplanation
from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import Array, bits
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.testing.differences import ulps_apart

LOST_PLACES = 10  # drawn to the right of the adder
MAP_SIDE = 256  # a larger mismatch map shows the worst of each square of elements
FEW = 16  # so few wrong elements are ringed, or they could be overlooked


def float_bits(*values: np.generic) -> Picture:
    """Draw the sign, exponent and fraction of each numpy scalar, with the fractions lined up."""
    canvas.require_count(values, 16, "values")
    fields = [_fields(value) for value in values]
    left = max(len(sign + exponent) for sign, exponent, _ in fields)
    right = max(len(fraction) for *_, fraction in fields)

    picture = canvas.new_picture(0.6 + 0.4 * len(values), min(canvas.WIDTH, 4 + (left + right) / 4))
    (axes,) = canvas.panels(picture)
    for row, (value, (sign, exponent, fraction)) in enumerate(zip(values, fields, strict=True)):
        colours = [DARK] * len(sign) + [ORANGE] * len(exponent) + [SKY] * len(fraction)
        for i, (bit, colour) in enumerate(zip(sign + exponent + fraction, colours, strict=True)):
            canvas.box(axes, (i - len(sign + exponent), row - 0.4), (1, 0.8), colour, bit)
        axes.text(right + 0.4, row, f"{value.astype(np.float64):.9g}", va="center")
    axes.set_yticks(range(len(values)), [value.dtype.name for value in values])
    axes.set(xlim=(-left, right), ylim=(len(values) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    canvas.legend(picture, {"sign": DARK, "exponent": ORANGE, "fraction": SKY})
    return picture


def _fields(value: np.generic) -> tuple[str, str, str]:
    if not isinstance(value, np.generic) or "float" not in value.dtype.name:
        raise InvalidTypeError(
            f"{value!r} is not a numpy float, so it has no format. Write np.float32(x), say."
        )
    limits = ml_dtypes.finfo(value.dtype)
    code = int(bits(np.asarray(value))) % 2**limits.bits
    pattern, point = f"{code:0{limits.bits}b}", limits.bits - limits.nmant
    return pattern[: point - limits.nexp], pattern[point - limits.nexp : point], pattern[point:]


def tensor_core_step(step: StepExplanation) -> Picture:
    """Draw a step's terms as the adder lines them up, and the bits that fall off its end."""
    canvas.require_type(step, StepExplanation, "step", "reference.explain_mma(...)[0]")
    if not np.isfinite([*step.terms, step.result]).all():
        raise InvalidValueError("an infinity or a NaN has no bits to line up. Print this step.")
    names = ["c", *(f"a{i} × b{i}" for i in range(len(step.terms) - 1))]
    rows = [(name, float(term)) for name, term in zip(names, step.terms, strict=True) if term]
    total = float(step.kept.sum())
    last = step.largest_exponent - step.aligned_bits
    top = max(
        step.largest_exponent, *(math.frexp(x)[1] - 1 for x in [*step.terms, total] if x), last
    )
    places = range(top, last - LOST_PLACES - 1, -1)

    picture = canvas.new_picture(2.2 + 0.24 * len(rows))
    (axes,) = canvas.panels(picture)
    for row, (_, value) in enumerate(rows):
        _draw_bits(axes, row, value, places, last, BLUE)
    _draw_bits(axes, len(rows) + 0.5, total, places, last, BLUE)
    _draw_bits(axes, len(rows) + 1.5, step.result, places, places[-1], GREEN)
    axes.axvline(last - 0.5, color="black", linewidth=2)
    axes.set_yticks(
        [*range(len(rows)), len(rows) + 0.5, len(rows) + 1.5],
        [*(name for name, _ in rows), "sum of the kept", "result"],
    )
    ticks = range(step.largest_exponent, places[-1], -4)
    axes.set_xticks(ticks, [f"$2^{{{place}}}$" for place in ticks])
    axes.set(xlim=(top + 0.5, places[-1] - 0.5), ylim=(len(rows) + 2.1, -0.6), frame_on=False)
    axes.set_xlabel("the value of a bit")
    axes.set_title(
        f"The adder keeps {step.aligned_bits} bits below $2^{{{step.largest_exponent}}}$: "
        f"{math.fsum(step.terms):.10g} comes out as {step.result:.10g}"
    )
    canvas.legend(picture, {"kept": BLUE, "dropped": ORANGE, "result": GREEN})
    return picture


def _draw_bits(axes: Axes, row: float, value: float, places: range, last: int, kept: str) -> None:
    """Draw a magnitude from its first 1 to its last. Bits below `last` are the dropped ones."""
    digits = {place: int(math.ldexp(abs(value), -place)) % 2 for place in places}
    ones = [place for place, digit in digits.items() if digit]
    for place, digit in digits.items():
        if ones and ones[-1] <= place <= ones[0]:
            colour, text = kept if place >= last else ORANGE, str(digit)
        else:
            colour, text = PALE, ""
        canvas.box(axes, (place - 0.5, row - 0.45), (1, 0.9), colour, text, fontsize=8)
    axes.text(places[-1] - 0.9, row, f"{value:.10g}", va="center", fontsize=9)


def mismatch(actual: AnyArray, expected: AnyArray) -> Picture:
    """Map where two matrices differ in their bits, and by how many ulps."""
    x, y = to_numpy(actual, "actual"), to_numpy(expected, "expected")
    if (x.shape, x.dtype) != (y.shape, y.dtype) or x.ndim != 2 or not x.size:
        raise InvalidValueError(
            f"actual is {x.dtype.name} {x.shape} and expected is {y.dtype.name} {y.shape}, but "
            "they must be matrices of one shape and type, and not empty."
        )
    wrong = bits(x) != bits(y)
    ulps = np.where(wrong, np.maximum(ulps_apart(x, y), 1), 0)  # two zeros are 0 ulps apart
    worst = _worst_of_squares(ulps)

    picture = canvas.new_picture(4, 6.4)
    (axes,) = canvas.panels(picture)
    axes.set_facecolor(PALE)
    image = axes.imshow(
        np.ma.masked_equal(worst, 0),
        norm=LogNorm(1, max(10, float(worst.max()))),
        cmap="viridis",
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, x.shape[1] - 0.5, x.shape[0] - 0.5, -0.5),
    )
    if wrong.sum() <= FEW:
        rows, columns = np.nonzero(wrong)
        axes.plot(columns, rows, "o", ms=12, mfc="none", mec="black", clip_on=False)
    picture.colorbar(image, label="ulps apart")
    canvas.whole_ticks(axes)
    axes.set(xlabel="column", ylabel="row", title=f"{wrong.sum()} of {x.size} elements differ")
    canvas.legend(picture, {"the same bits": PALE})
    return picture


def _worst_of_squares(ulps: Array) -> Array:
    """Shrink by the maximum, since resampling would lose a lone wrong element."""
    for axis, size in enumerate(ulps.shape):
        ulps = np.maximum.reduceat(ulps, np.arange(0, size, math.ceil(size / MAP_SIDE)), axis)
    return ulps
