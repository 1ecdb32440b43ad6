"""FP8 by tensor and by row, int8 by row and int4 in groups; and stacks of any format."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.block_scaling import raw
from tiletwin.reference import Quantized, TiletwinError, explain_block, quantize
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

NEW = ["fp8_tensor", "fp8_row", "int8_row", "int4_1x32", "int4_1x64", "int4_1x128"]


def test_the_largest_value_of_a_row_or_tensor_becomes_the_largest_element():
    x = np.float32([[896, -3, 1], [0.5, 127, -254]])
    row, tensor, integers = (quantize(x, name) for name in ("fp8_row", "fp8_tensor", "int8_row"))
    assert_same_bits(row.scales, np.float32([[896], [254]]) / np.float32(448))
    assert (tensor.scales.tolist(), tensor.elements()[0].tolist()) == ([[2]], [448, -1.5, 0.5])
    assert (integers.scales[1, 0], integers.data[1].tolist()) == (2, [0, 64, -127])


def test_a_row_of_small_gradients_keeps_its_precision():
    x = hostile((4, 64), "float32", "normal") * np.float32(1e-9)
    assert np.linalg.norm(quantize(x, "fp8_row").dequantize() - x) < 0.04 * np.linalg.norm(x)


def test_a_given_scale_saturates_and_spoils_no_neighbour():
    q = quantize(np.float32([1, 1000, -np.inf, np.nan]), "fp8_tensor", tensor_scale=0.5)
    np.testing.assert_array_equal(q.dequantize(), [1, 224, -224, np.nan])


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT16, FLOAT32])
def test_int4_spreads_its_steps_over_a_group_and_keeps_the_inputs_type(dtype):
    x = np.array([-6, 24, 1, 3, 0], dtype)
    q = quantize(x, "int4_1x32", "asymmetric")
    assert (q.scales.dtype, q.scales.tolist(), q.zero_points.tolist()) == (dtype, [2], [3])
    assert (q.data.tobytes().hex(), q.dequantize().tolist()) == ("f04403", [-6, 24, 2, 2, 0])
    q = quantize(np.array([-15, 15, 1, 3], dtype), "int4_1x32")
    assert (q.zero_points, q.dequantize().tolist()) == (None, [-16, 14, 0, 4])


def test_codes_from_a_checkpoint_decode_as_they_are():
    codes = {"data": np.uint8([0xF0]), "scales": np.float16([0.5]), "zero_points": np.uint8([16])}
    assert Quantized(format="int4_1x64", **codes).dequantize().tolist() == [-8, -0.5]
    q = Quantized(format="int8_row", data=np.int8([-128, 127]), scales=np.float32([2]))
    assert q.dequantize().tolist() == [-256, 254]


@pytest.mark.parametrize("scales", [2, np.float32(2), np.float32([2]), np.float32([[2]])])
def test_one_scale_may_have_any_shape(scales):
    q = Quantized(format="fp8_tensor", data=np.full((2, 3), 0x38, np.uint8), scales=scales)
    assert q.dequantize().tolist() == [[2] * 3] * 2


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 1, 1)])
@pytest.mark.parametrize(("name", "field"), [("nvfp4", "tensor_scale"), ("fp8_tensor", "scales")])
def test_each_expert_of_a_stack_may_have_its_own_tensor_scale(name, field, shape):
    one = replace(hostile_quantized((3, 3, 16), name), **{field: 1}, tensor_scale_divides=False)
    factors = np.float32([1, 2, 8])
    stack = replace(one, **{field: factors.reshape(shape)})
    assert_same_bits(stack.dequantize(), one.dequantize() * factors[:, None, None])
    for index in (1, -1, slice(1, None), (2, 1), (slice(None), slice(2))):
        assert_same_bits(stack[index].dequantize(), stack.dequantize()[index])
    with pytest.raises(TiletwinError, match="different tensor scales"):
        stack[:, 1]


@given(
    st.sampled_from(list(FORMATS)),
    st.lists(st.integers(-2, 1) | st.slices(3), max_size=2).map(tuple),
    st.integers(0, 99),
)
def test_indexing_a_stack_is_indexing_its_values(name, index, seed):
    q = hostile_quantized((2, 3, 5, 33), name, "normal", seed)
    assert_same_bits(q[index].dequantize(), q.dequantize()[index])


@pytest.mark.parametrize(("name", "index"), [("fp8_128x128", 0), ("mxfp4", (0, 0)), ("mxfp4", ...)])
def test_an_index_that_could_cut_a_block_is_refused(name, index):
    with pytest.raises(TiletwinError, match="no block may be cut"):
        hostile_quantized((4, 64), name)[index]


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("fp8_row", {"scales": np.ones(4, FLOAT32)}, r"needs \(4, 1\), one for each row"),
        ("fp8_row", {"scales": np.ones((4, 1), FLOAT16)}, "needs float32"),
        ("fp8_tensor", {"scales": np.ones((4, 1), FLOAT32)}, "must have one element"),
        ("fp8_tensor", {"tensor_scale": 2}, "Pass it as scales"),
        ("int8_row", {"zero_points": np.ones((4, 1), np.uint8)}, "only int4"),
        ("int4_1x32", {"zero_points": np.ones((4, 1), np.uint8)}, r"needs \(4, 2\)"),
        ("int4_1x32", {"zero_points": np.ones((4, 2), np.int8)}, "must be uint8"),
        ("int4_1x32", {"scales": np.ones((4, 2), np.uint8)}, "bfloat16 or float16 or float32"),
    ],
)
def test_wrong_fields_are_refused_with_the_right_ones(name, fields, message):
    with pytest.raises(TiletwinError, match=message):
        replace(hostile_quantized((4, 64), name), **fields)


@pytest.mark.parametrize("name", NEW)
def test_an_explanation_shows_what_quantize_stores(name):
    x, recipe = hostile((3, 32), "bfloat16", "normal"), FORMATS[name].recipes[-1]
    block, q = explain_block(x, name, recipe), quantize(x, name, recipe)
    assert_same_bits(block.decoded, q.dequantize()[() if name == "fp8_tensor" else 0])
    assert f"The scale is {float(q.scales[0, 0]):.9g}" in str(block)


@pytest.mark.peers
@pytest.mark.parametrize("recipe", ["symmetric", "asymmetric"])
def test_int4_has_the_bytes_of_compressed_tensors(recipe):
    torch = pytest.importorskip("torch")
    peer = pytest.importorskip("compressed_tensors.quantization")
    x = torch.from_numpy(hostile((64, 256), "float32", "normal"))
    args = peer.QuantizationArgs(num_bits=4, group_size=64, symmetric=recipe == "symmetric")
    scales, zeros = peer.utils.calculate_qparams(*x.view(64, 4, 64).aminmax(dim=-1), args)
    codes = peer.quantize(x, scales, zeros, args, torch.int8)
    q = quantize(x, "int4_1x64", recipe)
    assert_same_bits(q.scales, scales)
    np.testing.assert_array_equal(raw(q.elements()), to_numpy(codes) + 8)
    np.testing.assert_array_equal(8 if q.zero_points is None else q.zero_points, zeros + 8)
