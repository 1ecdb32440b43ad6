"""The reference quantizers: known bytes, the laws that they obey, and their refusals."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.block_scaling import RECIPES, all_values, hostile_values, inputs, raw
from tiletwin.reference import explain_block, quantize
from tiletwin.reference.base.element_types import E2M1, E2M3, E3M2, E4M3, E5M2, FLOAT32, bits
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.scaling.formats import NVFP4_RECIPES
from tiletwin.reference.scaling.quantized import FORMATS, spread_scales
from tiletwin.reference.scaling.recipes import saturate, saturate_by_table
from tiletwin.testing import assert_same_bits

ABOVE_448 = np.nextafter(np.float32(448), np.float32(512))
BELOW_128 = np.nextafter(np.float32(128), np.float32(0))

KNOWN_BLOCKS = [
    ("mxfp8", "floor", [0, 0], 0, "0000"),
    ("mxfp8", "round_up", [0, 0], 0, "0000"),
    ("mxfp8", "floor", [957, 1], 128, "7e30"),
    ("mxfp8", "round_up", [957, 1], 129, "7728"),
    ("mxfp8", "round_up", [448], 127, "7e"),
    ("mxfp8", "round_up", [ABOVE_448], 128, "76"),
    ("mxfp8", "floor", [BELOW_128], 125, "7e"),
    ("mxfp8", "floor", [2.0**-127, 2.0**-130], 0, "3820"),
    ("mxfp8", "round_up", [2.0**-127, 2.0**-130], 0, "3820"),
    ("mxfp8", "round_up", [448 * 2.0**-127], 0, "7e"),
    ("mxfp8", "round_up", [449 * 2.0**-127], 1, "76"),
    ("mxfp8", "floor", [np.nan, 1], 255, "7f7f"),
    ("mxfp8", "floor", [np.inf, 1], 255, "7f7f"),
    ("mxfp8", "round_up", [-np.inf, -1], 255, "7f7f"),
    ("mxfp8", "ceil", [150], 127, "71"),
    ("mxfp8", "round_up", [150], 126, "79"),
    ("mxfp4", "even", [6.9], 127, "07"),
    ("mxfp4", "even", [7], 128, "06"),
    ("mxfp4", "floor", [7, 1], 127, "27"),
    ("mxfp4", "round_up", [7, 1], 128, "16"),
    ("mxfp4", "floor", [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], 127, "07224466"),
    ("mxfp4", "floor", [1, -6], 127, "f2"),
    ("mxfp4", "floor", [6, -0.1], 127, "87"),
    ("mxfp4", "floor", [np.nan, 1, -1], 255, "7707"),
    ("nvfp4", "torchao", [0], 0x08, "00"),
    ("nvfp4", "modelopt", [0], 0x38, "00"),
    ("nvfp4", "transformer_engine", [0], 0x00, "00"),
    ("nvfp4", "compressed_tensors", [0], 0x20, "00"),
    ("nvfp4", "torchao", [6 * 2.0**-9], 0x08, "02"),
    ("nvfp4", "modelopt", [6 * 2.0**-9], 0x01, "07"),
    ("nvfp4", "transformer_engine", [6 * 2.0**-9], 0x01, "07"),
    *[("nvfp4", recipe, [6.375, 1], 0x38, "27") for recipe in NVFP4_RECIPES],
    *[("nvfp4", recipe, [1e9, -448], 0x7E, "a7") for recipe in NVFP4_RECIPES],
    ("fp8_1x128", "float32", [0], 0x346FACAD, "00"),
    ("fp8_1x128", "power_of_two", [0], 127 - 22 << 23, "00"),
    ("fp8_1x128", "power_of_two", [1, 0.3], 127 - 8 << 23, "786a"),
    ("fp8_1x128", "float32", [np.inf, 1], 0x7FFFFFFF, "7f7f"),
]


@pytest.mark.parametrize(("name", "recipe", "values", "scale", "data"), KNOWN_BLOCKS)
def test_a_known_block_has_its_known_bytes(name, recipe, values, scale, data):
    q = quantize(np.float32(values), name, recipe, tensor_scale=1 if name == "nvfp4" else None)
    assert (raw(q.scales).item(), q.data.tobytes().hex()) == (scale, data)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, E2M3, E3M2, E2M1], ids=str)
def test_every_tie_goes_to_the_even_code_and_its_neighbours_to_the_nearer(dtype):
    values = all_values(dtype).astype(FLOAT32)
    ladder = values[np.isfinite(values) & ~np.signbit(values)]
    lower, ties = np.arange(len(ladder) - 1), (ladder[:-1] + ladder[1:]) / 2
    sign = len(values) // 2
    for x, codes in [
        (ties, lower + lower % 2),
        (np.nextafter(ties, np.float32(0)), lower),
        (np.nextafter(ties, np.float32(np.inf)), lower + 1),
    ]:
        assert bits(saturate(x, dtype)).tolist() == codes.tolist()
        assert bits(saturate(-x, dtype)).tolist() == (codes + sign).tolist()


@pytest.mark.parametrize("dtype", [E4M3, E5M2, E2M3, E3M2, E2M1], ids=str)
def test_the_table_rounds_as_the_definition_does_for_every_high_half(dtype):
    high = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    x = (high | np.uint32([0, 1, 0x8000, 0xFFFF])).view(FLOAT32)
    assert (bits(saturate_by_table(x, dtype)) == bits(saturate(x, dtype))).all()


@pytest.mark.parametrize("name", [name for name in FORMATS if "int" not in name])
def test_every_finite_element_survives_in_a_block_with_the_largest(name):
    elements = all_values(FORMATS[name].element)
    elements = elements[np.isfinite(elements.astype(FLOAT32))]
    largest = np.full_like(elements, ml_dtypes.finfo(elements.dtype).max)
    x = np.stack([elements, largest], axis=1)
    assert (bits(quantize(x.astype(FLOAT32) / 8, name).elements()) == bits(x)).all()


@given(inputs(), st.sampled_from(RECIPES))
def test_a_partial_block_is_quantized_as_if_padded_with_zeros(x, case):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, 128), (0, 128)])
    crop = tuple(map(slice, x.shape))
    assert (
        bits(quantize(x, *case).dequantize()) == bits(quantize(padded, *case).dequantize())[crop]
    ).all()


@given(inputs(), st.sampled_from(RECIPES))
def test_layout_and_input_type_do_not_change_the_bytes(x, case):
    dtype = x.dtype if FORMATS[case[0]].is_int4 else FLOAT32  # its scales have the input's type
    assert_same_bits(quantize(x, *case), quantize(np.ascontiguousarray(x, dtype), *case))


@pytest.mark.parametrize(("name", "recipe"), RECIPES)
def test_exactly_the_blocks_with_nan_or_infinity_get_a_nan_scale(name, recipe):
    format = FORMATS[name]
    x = np.random.default_rng(0).normal(size=(256, 256)).astype(FLOAT32)
    x[: format.block_rows, : format.block] = x[-format.block_rows :, -format.block :] = 0
    clean = quantize(x, name, recipe).dequantize()
    x[0, 0], x[-1, -1] = np.nan, -np.inf
    q = quantize(x, name, recipe)
    spoiled = np.zeros(q.scales.shape, bool)
    spoiled[0, 0] = spoiled[-1, -1] = True
    expected = np.where(spread_scales(spoiled, format, x.shape), np.nan, clean)
    np.testing.assert_array_equal(q.dequantize(), expected)


@pytest.mark.parametrize(("name", "recipe"), RECIPES)
@pytest.mark.parametrize("magnitude", [0, 1e-45, 1e-40, 1e-36, 1, 1e38])
def test_finite_values_never_become_nan_and_zeros_stay_zero(name, recipe, magnitude):
    x = np.zeros((2, 160), FLOAT32)
    x[0, :2], x[0, 130] = (magnitude, -magnitude / 3), magnitude * 1e-6
    decoded = quantize(x, name, recipe).dequantize()
    assert np.isfinite(decoded).all()
    assert not decoded[x == 0].any()


@pytest.mark.parametrize("recipe", NVFP4_RECIPES)
def test_the_tensor_scale_is_one_for_zeros_and_otherwise_uses_all_of_e4m3(recipe):
    assert quantize(np.zeros((2, 16), FLOAT32), "nvfp4", recipe).tensor_scale == 1
    q = quantize(np.float32([2688 / 4, 1]), "nvfp4", recipe)
    assert (q.tensor_scale, q.tensor_scale_divides) == (
        (4, True) if recipe == "compressed_tensors" else (0.25, False)
    )
    assert q.block_scales().item() == 448


@pytest.mark.parametrize(("name", "recipe"), RECIPES)
def test_a_row_far_down_a_large_tensor_has_the_bytes_that_it_has_alone(name, recipe):
    x = hostile_values(1, (640, 300), FLOAT32)
    scale = {"tensor_scale": 0.3} if name in ("nvfp4", "fp8_tensor") else {}
    whole, tail = quantize(x, name, recipe, **scale), quantize(x[512:], name, recipe, **scale)
    assert (bits(whole.dequantize()[512:]) == bits(tail.dequantize())).all()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 2, 5)])
def test_an_empty_tensor_gives_an_empty_result(name, shape):
    assert quantize(np.zeros(shape, FLOAT32), name).dequantize().shape == shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones(4)}, "float64, but must be one of float32, bfloat16, float16"),
        ({"x": [1.0]}, "x is a list"),
        ({"x": np.float32(1)}, "Add an axis"),
        ({"format": "fp8"}, "fp8_1x128, fp8_128x128"),
        ({"recipe": "floor"}, "torchao, modelopt"),
        ({"format": "mxfp4", "tensor_scale": 2}, "has none"),
        ({"tensor_scale": -1}, "positive"),
        ({"tensor_scale": np.float32([np.nan])}, "positive"),
    ],
)
def test_bad_arguments_are_refused_with_the_choices(arguments, message):
    with pytest.raises(TiletwinError, match=message):
        quantize(**{"x": np.ones(4, FLOAT32), "format": "nvfp4"} | arguments)


@pytest.mark.parametrize(("name", "recipe"), [x for x in RECIPES if FORMATS[x[0]].block])
def test_an_explanation_agrees_with_the_quantizer_on_the_last_partial_block(name, recipe):
    x = np.random.default_rng(2).normal(size=(2, 131, 259)).astype(FLOAT32)
    q, block = quantize(x, name, recipe), explain_block(x, name, recipe, block=(1, -1, -1))
    window = (1, slice(128, None) if name == "fp8_128x128" else -1, slice(256, None))
    assert block.amax == np.abs(x[window]).max()
    assert (block.scale_bits, block.tensor_scale) == (raw(q.scales)[1, -1, -1], q.tensor_scale)
    assert (bits(block.decoded) == bits(q.dequantize()[window])).all()
    assert f"recipe {recipe}" in str(block)


def test_a_large_block_lists_its_flushed_values_first():
    x = np.ones((128, 128), FLOAT32)
    x[100, 7] = 1e-9
    lines = str(explain_block(x, "fp8_128x128")).splitlines()
    assert lines[5].split()[0] == "100,7" and lines[5].endswith("flushed")
    assert lines[-1].startswith("... and 16256 more")


@pytest.mark.parametrize("block", [(0, 2), 0, (0, 0.5), "a"])
def test_a_block_that_is_not_there_is_refused(block):
    with pytest.raises(TiletwinError, match=r"scales have shape \(1, 2\)"):
        explain_block(np.ones((1, 64), FLOAT32), "mxfp4", block=block)
