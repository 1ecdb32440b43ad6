# mypy: allow-untyped-decorators
"""`fused_step` for one row of A and 32 rows of B at once, and the loops around it.

The quick step works in float32 and int32, which are exact while E is far from both ends of
float32's range. When some lane's is not, or a NaN or an infinity is about, that one step is done
again in float64, as in the definition.
"""

from typing import Any, NamedTuple

import numba
from numba import types
from numpy import float32, float64, int16, int32, int64

from tiletwin.reference.arithmetic.compiled.lanes import (
    WIDTH,
    any_lane,
    convert,
    fma,
    load,
    load_copies,
    load_pairs,
    magnitude,
    maximum,
    splat,
    store,
    trunc,
    view,
    where,
)
from tiletwin.reference.arithmetic.step import NO_EXPONENT
from tiletwin.reference.arithmetic.table import RUN
from tiletwin.reference.base.element_types import Array

SPECIAL_EXPONENT = -2 * NO_EXPONENT  # of a NaN or an infinity: still huge when times zero
_QUICK_LOW, _QUICK_HIGH = -90, 120
_UNROLL = 4  # every step's depth is a multiple of this

# Without `_nrt=False`, every step would count references to each array, with atomic adds.
_INTERNAL = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined = numba.njit(forceinline=True, **_INTERNAL)


class Packed(NamedTuple):
    """An operand in the order that the kernel reads it, as flat arrays.

    A is [step, row, term], with each exponent stored twice, and its scales [block, row].
    B is [panel, step, term, lane], and its scales [panel, block, lane]; a panel is WIDTH rows.
    """

    values: Array  # float32
    exponents: Array  # int16
    scales: Array  # float32


class Recipe(NamedTuple):
    """`Arithmetic` as plain numbers. They are read at run time, so one compilation serves all."""

    depth: int  # products a step
    aligned_bits: int
    result_bits: int
    least_exponent: int
    via_float16: bool
    in_runs: bool
    steps_per_promotion: int  # or 0


@inlined
def _largest_exponent(a: Packed, i: int, b: Packed, j: int, c: Any, depth: int) -> Any:
    """Find E for the step whose factors start at a[i] and b[j]. Subnormal c comes out one low."""
    largest = splat(NO_EXPONENT, int16)
    for first in range(0, depth, _UNROLL):
        for offset in range(_UNROLL):
            k = first + offset
            exponent = load_pairs(a.exponents, 2 * (i + k)) + load(b.exponents, j + k * WIDTH)
            largest = maximum(largest, exponent)
    of_c = where(c == 0, NO_EXPONENT, (view(c, int32) >> 23 & 0xFF) - 127)
    return maximum(convert(largest, int32), of_c)


@inlined
def _quick_step(a: Packed, i: int, b: Packed, j: int, c: Any, recipe: Recipe) -> Any:
    largest = _largest_exponent(a, i, b, j, c, recipe.depth)
    not_all_zero = largest > NO_EXPONENT // 2
    if any_lane((largest > _QUICK_HIGH) | ((largest < _QUICK_LOW) & not_all_zero)):
        return _wide_step(a, i, b, j, c, recipe)

    # The last place is 2^(E − F). Converting to an integer is the truncation.
    field = maximum(largest, _QUICK_LOW) + (127 - recipe.aligned_bits) << 23
    last_place, per_unit = view(field, float32), view(splat(254 << 23, int32) - field, float32)
    units = convert(c * per_unit, int32)
    for first in range(0, recipe.depth, _UNROLL):
        for offset in range(_UNROLL):
            k = first + offset
            product = load_copies(a.values, i + k) * load(b.values, j + k * WIDTH)
            units = units + convert(product * per_unit, int32)

    # 16 terms and c reach 66·2²⁵ at most, and 32 FP8 terms 115·2²⁵. int32 wraps at 128·2²⁵, so a
    # sum that has wrapped is still beyond these limits.
    limit = (60 if recipe.depth <= 16 else 12) << 25
    if any_lane((units > limit) | (units < -limit)):
        return _wide_step(a, i, b, j, c, recipe)

    nearest = convert(units, float32)
    rounded_up = magnitude(convert(nearest, int32)) > magnitude(units)
    toward_zero = where(rounded_up, view(nearest, int32) - 1, view(nearest, int32))
    return view(toward_zero & -1 << 23 - recipe.result_bits, float32) * last_place


@numba.njit(**_INTERNAL)
def _wide_step(a: Packed, i: int, b: Packed, j: int, c: Any, recipe: Recipe) -> Any:
    place = _last_place(a, i, b, j, c, recipe)
    per_unit = _power_of_two(place * -1)
    units = trunc(convert(c, float64) * per_unit)
    for k in range(recipe.depth):
        left, right = load_copies(a.values, i + k), load(b.values, j + k * WIDTH)
        units = units + trunc(convert(left, float64) * convert(right, float64) * per_unit)
    return _to_accumulator(units * _power_of_two(place), recipe)


@inlined
def _step_in_runs(
    a: Packed, i: int, b: Packed, j: int, c: Any, recipe: Recipe, row: int, rows: int
) -> Any:
    """The FP4 kinds. Each nonzero element was packed with its scale's exponent, so E is as ever."""
    place = _last_place(a, i, b, j, c, recipe)
    per_unit = _power_of_two(place * -1)
    units = trunc(convert(c, float64) * per_unit)
    for first in range(0, recipe.depth, RUN):
        run = splat(0, float32)
        for offset in range(RUN):
            k = first + offset
            run = fma(load_copies(a.values, i + k), load(b.values, j + k * WIDTH), run)
        a_scale = load_copies(a.scales, (i - row * recipe.depth + first * rows) // RUN + row)
        b_scale = load(b.scales, (j + first * WIDTH) // RUN)
        term = convert(run, float64) * convert(a_scale, float64) * convert(b_scale, float64)
        units = units + trunc(term * per_unit)
    return _to_accumulator(units * _power_of_two(place), recipe)


@inlined
def _last_place(a: Packed, i: int, b: Packed, j: int, c: Any, recipe: Recipe) -> Any:
    """Return E − F. Beside a NaN or an infinity any E will do that keeps float64 in range."""
    largest = maximum(_largest_exponent(a, i, b, j, c, recipe.depth), recipe.least_exponent)
    largest = where(c == 0, largest, maximum(largest, -126))
    largest = where(largest > -NO_EXPONENT // 2, 0, largest)
    return convert(largest - recipe.aligned_bits, int64)


@inlined
def _to_accumulator(total: Any, recipe: Recipe) -> Any:
    place = maximum((view(total, int64) >> 52 & 0x7FF) - 1023, -126) - recipe.result_bits
    kept = trunc(total * _power_of_two(place * -1)) * _power_of_two(place)
    return convert(kept, float32) + 0.0  # adding zero turns −0 into +0


@inlined
def _power_of_two(exponent: Any) -> Any:
    return view(exponent + 1023 << 52, float64)


_FLAT = types.float32[::1]
_PACKED = types.NamedTuple([_FLAT, types.int16[::1], _FLAT], Packed)
_RECIPE = numba.typeof(Recipe(0, 0, 0, 0, False, False, 0))


@numba.njit(
    (types.float32[:, :], _PACKED, _PACKED, _RECIPE, _FLAT, _FLAT),
    nogil=True,
    cache=True,
    _nrt=False,
)
def accumulate_block(
    out: Array, a: Packed, b: Packed, recipe: Recipe, chain: Array, total: Array
) -> None:
    """Carry the sums in `out` on through a·bᵀ. `chain` and `total` are [row, lane] scratch."""
    rows, columns = out.shape
    steps = len(a.values) // (rows * recipe.depth)
    interval = recipe.steps_per_promotion
    intervals = -(-steps // interval) if interval else 0
    steps_per_instruction = 2 if recipe.via_float16 else 1
    carried, zero = total if interval else chain, splat(0, float32)

    for panel in range(-(-columns // WIDTH)):
        lanes = min(WIDTH, columns - panel * WIDTH)
        for row in range(rows):
            store(chain, row * WIDTH, zero)
            store(total, row * WIDTH, zero)
            for lane in range(lanes):
                carried[row * WIDTH + lane] = out[row, panel * WIDTH + lane]

        for first in range(0, steps, steps_per_instruction):
            stop = first + steps_per_instruction
            for row in range(rows):  # the rows are independent, so the CPU overlaps their steps
                c = load(chain, row * WIDTH)
                d = zero if recipe.via_float16 else c
                for step in range(first, stop):
                    i = (step * rows + row) * recipe.depth
                    j = (panel * steps + step) * recipe.depth * WIDTH
                    if recipe.in_runs:
                        d = _step_in_runs(a, i, b, j, d, recipe, row, rows)
                    else:
                        d = _quick_step(a, i, b, j, d, recipe)
                store(chain, row * WIDTH, d + c if recipe.via_float16 else d)

            if interval and (stop % interval == 0 or stop == steps):
                block = first // interval
                b_scale = load(b.scales, (panel * intervals + block) * WIDTH)
                for row in range(rows):
                    at, scale = row * WIDTH, load_copies(a.scales, block * rows + row) * b_scale
                    store(total, at, fma(load(chain, at), scale, load(total, at)))
                    store(chain, at, zero)

        for row in range(rows):
            for lane in range(lanes):
                out[row, panel * WIDTH + lane] = carried[row * WIDTH + lane]
