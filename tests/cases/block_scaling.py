"""Inputs and comparisons that the quantizer tests of all three sides share."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from tiletwin.hw.lowering.operands import OperandViews
from tiletwin.hw.lowering.widen import lower_widen
from tiletwin.hw.program.launches import Program
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT4, bits
from tiletwin.reference.scaling.quantize import block_maxima, quantize
from tiletwin.reference.scaling.quantized import (
    FORMATS,
    Quantized,
    pack_codes,
    spread_scales,
    widen,
)
from tiletwin.testing import assert_same_bits, strategies

RECIPES = [(name, recipe) for name, format in FORMATS.items() for recipe in format.recipes]
WIDENED_FORMATS = [name for name, format in FORMATS.items() if format.scale.itemsize == 1]
INPUT_TYPES = [BFLOAT16, FLOAT16, FLOAT32]

LAYOUTS = {
    "dense": lambda x: x,
    "fortran": lambda x: x.copy(order="F"),
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "offset": lambda x: np.concatenate([x[..., :1], x], axis=-1)[..., 1:],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "padded": lambda x: np.pad(x, [(0, 1)] * (x.ndim - 1) + [(0, 16)])[tuple(map(slice, x.shape))],
}


def raw(array):
    """The bytes of any kind of array, in row-major order."""
    return bits(np.ascontiguousarray(to_numpy(array)))


def all_values(dtype):
    """Every code of a narrow type, as an array of that type."""
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def hostile_values(seed, shape, dtype):
    """Rows of far-apart magnitudes, with ties, values beside ties, zeros, NaN and infinity."""
    rng = np.random.default_rng(seed)
    spread = rng.choice([0, 4, 12] if dtype == FLOAT16 else [0, 4, 20, 150])
    centre = 0 if dtype == FLOAT16 else rng.choice([0, 0, 0, -140, -120, 115])
    exponents = centre + rng.integers(-spread, spread + 1, (*shape[:-1], 1))
    few_bits = rng.integers(-64, 65, shape) * 2.0 ** rng.integers(-12, -4, shape)
    beside = few_bits * (1 + rng.choice([-1, 0, 0, 2], shape) * 2.0**-24)
    x = np.where(rng.random((*shape[:-1], 1)) < 0.5, rng.normal(size=shape), beside)
    x[rng.random(shape[:-1]) < 0.1] = 0
    special = rng.random(shape) < rng.choice([0, 0.002])
    x[special] = rng.choice([np.nan, np.inf, -np.inf, -0.0], special.sum())
    with np.errstate(over="ignore"):
        return (x * 2.0**exponents).astype(np.float32).astype(dtype)


@st.composite
def inputs(draw, max_rows=140):
    """Hostile values whose shape is at or beside the edge of a block, in any layout."""
    batch = draw(st.sampled_from([(), (), (), (2,), (2, 1, 2)]))
    rows = draw(st.sampled_from([n for n in (1, 3, 32, 33, 128, 129) if n <= max_rows]))
    k = draw(st.sampled_from([1, 15, 16, 31, 32, 33, 48, 127, 128, 130, 272]))
    dtype = draw(st.sampled_from(INPUT_TYPES))
    shape = (*batch, rows, k)
    by_rows = st.builds(hostile_values, st.integers(0, 2**32), st.just(shape), st.just(dtype))
    x = draw(by_rows | strategies.operands(shape, dtype))
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](x)


def every_code_and_scale(name):
    """A Quantized whose row r has scale byte r, and every element byte."""
    format = FORMATS[name]
    data = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    columns = 256 * format.per_byte // format.block
    return Quantized(format=name, data=data, scales=data.T[:, :columns].copy())


def near_ties(name, recipe, shape):
    """Values that scale to a tie between two elements, or to within two ulps of one."""
    format, rng = FORMATS[name], np.random.default_rng(5)
    x = rng.normal(size=shape).astype(FLOAT32)
    q = quantize(x, name, recipe)
    if format.element in (INT8, UINT4):
        unit = spread_scales(q.scales, format, shape)
        values = np.arange(format.element_range[0], format.element_range[1] + 1, dtype=FLOAT32)
    else:
        unit = replace(q, data=pack_codes(np.ones(shape, format.element))).dequantize()
        values = all_values(format.element).astype(FLOAT32)
    ladder = np.unique(values[np.isfinite(values)])
    ties = rng.choice((ladder[:-1] + ladder[1:]) / 2, shape) * unit
    ties = (ties.view(np.int32) + rng.integers(-2, 3, shape, np.int32)).view(FLOAT32)
    # Each block keeps its largest value, and so its scale.
    amax = spread_scales(block_maxima(x, format), format, shape)
    return np.where((np.abs(x) < amax) & (np.abs(ties) < amax), ties, x)


def assert_widens_like_the_reference(name, run):
    """Widen every code under every scale, then a ragged and strided corner, with `run`."""
    whole = every_code_and_scale(name)
    data_shape, scales_shape = (
        f((7, 75)) for f in (FORMATS[name].data_shape, FORMATS[name].scales_shape)
    )
    corner = Quantized(
        format=name,
        data=whole.data.T[100:107, : data_shape[1]] + whole.data[:7, 3 : data_shape[1] + 3],
        scales=whole.scales[118:132:2, : scales_shape[1]],
        shape=(7, 75),
    )
    for q in (whole, corner, replace(corner, data=np.asfortranarray(corner.data))):

        def lower(gpu, views, q=q):
            program = Program()
            wide = lower_widen(program, q.block_format, OperandViews(**views), q.shape[1], BFLOAT16)
            del program.scratch_bytes[wide.name]
            program.output(wide.name, BFLOAT16, (q.shape[0], wide.strides[0] // 2))
            return program

        (wide,) = run({"data": q.data, "scales": q.scales}, lower).values()
        assert_same_bits(wide[:, : q.shape[1]], widen(q))
