"""What a matmul does with the scales of rows and tensors, with integers, and in its epilogues."""

import math

import numpy as np
import pytest

from tiletwin.reference import Epilogue, Quantized, TiletwinError, matmul, quantize, swiglu
from tiletwin.reference.arithmetic.activations import gate_by
from tiletwin.reference.base.element_types import FLOAT32
from tiletwin.reference.base.ieee import fma
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

NT = {"transpose_b": True, "out_dtype": "float32"}
BIAS = hostile((40,), "float32", "normal")


def pair(a_format, b_format, k=300):
    x, w = hostile((30, k), "float32", "normal"), hostile((40, k), "float32", "normal", 1)
    return quantize(x, a_format), quantize(w, b_format)


@pytest.mark.parametrize("formats", [("fp8_row", "fp8_row"), ("fp8_row", "fp8_tensor")])
def test_the_scale_of_b_comes_first_then_that_of_a_and_then_the_bias(formats):
    a, b = pair(*formats)
    by_column = matmul(a.data, b.data, **NT) * b.scales.T
    assert_same_bits(matmul(a, b, **NT), by_column * a.scales)
    assert_same_bits(matmul(a, b, epilogue=Epilogue(bias=BIAS), **NT), by_column * a.scales + BIAS)


def test_the_scales_of_two_tensors_become_one_factor():
    a, b = pair("fp8_tensor", "fp8_tensor")
    assert_same_bits(matmul(a, b, **NT), matmul(a.data, b.data, **NT) * (a.scales * b.scales))


@pytest.mark.parametrize("gpu", ["a100", "h100", "b200"])
def test_int8_sums_are_exact_until_their_one_rounding(gpu):
    a, b = (hostile_quantized((5, 3000), "int8_row", "positive", seed) for seed in (0, 1))
    exact = a.data.astype(np.int64) @ b.data.astype(np.int64).T
    assert exact.min() > 2**24
    assert_same_bits(matmul(a, b, gpu=gpu, **NT), exact.astype(FLOAT32) * b.scales.T * a.scales)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("format", ["fp8_row", "fp8_tensor", "int8_row"])
def test_8_bit_weights_are_widened_exactly_and_scaled_last(format, dtype):
    x, (_, w) = hostile((3, 300), dtype, "normal"), pair(format, format)
    assert_same_bits(matmul(x, w, **NT), matmul(x, w.data.astype(x.dtype), **NT) * w.scales.T)


@pytest.mark.parametrize("gpu", ["a100", "l40s", "h100", "b200", "rtx5090"])
def test_blockwise_fp8_adds_each_scaled_block_on_every_gpu(gpu):
    a, b = pair("fp8_1x128", "fp8_128x128")
    total = np.zeros((30, 40), FLOAT32)
    for block in range(3):
        parts = (x.data[:, 128 * block :][:, :128] for x in (a, b))
        chain = matmul(*parts, gpu=gpu, use_fast_accum=False, **NT)
        total = fma(chain, a.scales[:, block, None] * b.scales[0, block], total)
    assert_same_bits(matmul(a, b, gpu=gpu, **NT), total)


@pytest.mark.parametrize("shape", [(), (1, 1), (40,), (1, 40), (2, 3, 1), (2, 3, 40)])
def test_a_scale_may_be_an_array(shape):
    x, w = hostile((2, 3, 16), "float16", "normal"), hostile((40, 16), "float16", "normal")
    scale = hostile(shape, "bfloat16", "normal")
    result = matmul(x, w, epilogue=Epilogue(scale=scale, bias=BIAS), **NT)
    assert_same_bits(result, matmul(x, w, **NT) * scale.astype(FLOAT32) + BIAS)


@pytest.mark.parametrize(("dtype", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_an_fp8_output_saturates_and_keeps_a_nan(dtype, largest):
    x = np.float32([[1e6], [-np.inf], [np.nan], [1.0625], [-1e-9]])
    result = matmul(x, np.float32([[1]]), out_dtype=dtype).astype(FLOAT32).ravel()
    np.testing.assert_array_equal(result, [largest, -largest, np.nan, 1, -0.0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


DEFINITIONS = {
    "gelu": lambda g, u: g * np.vectorize(math.erfc)(-g / math.sqrt(2)) / 2 * u,
    "gelu_tanh": lambda g, u: g * sigmoid(2 * math.sqrt(2 / math.pi) * (g + 0.044715 * g**3)) * u,
    "gpt_oss": lambda g, u: (
        np.minimum(g, 7) * sigmoid(1.702 * np.minimum(g, 7)) * (u.clip(-7, 7) + 1)
    ),
}


@pytest.mark.parametrize("activation", DEFINITIONS)
@pytest.mark.parametrize(("least", "tolerance"), [(-3, 2e-6), (-9, 2e-5)])
def test_an_activation_is_close_to_its_definition(activation, least, tolerance):
    """The argument of ex2 is rounded to float32, so the error grows with it, far down the tail."""
    gate = np.linspace(least, 12, 20001, dtype=FLOAT32)
    up = hostile(gate.shape, "float32", "normal") * np.float32(5)
    exact = DEFINITIONS[activation](gate.astype(float), up.astype(float))
    np.testing.assert_allclose(gate_by(activation, gate, up), exact, rtol=tolerance, atol=0)


def test_swiglu_gates_by_the_activation_that_it_is_given():
    x, w = np.float16([[1]]), np.float16([[9], [-9]])
    assert swiglu(x, w, order="gate_up", activation="gpt_oss").item() == -42
    with pytest.raises(TiletwinError, match="gelu_tanh"):
        swiglu(x, w, order="gate_up", activation="relu")


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("fp8_row", "int8_row", "int8_row pairs with itself, bfloat16 and float16"),
        ("float32", "int4_1x32", "pairs with int4, bfloat16 and float16"),
        ("fp8_row", "mxfp4", "MX and NVFP4 pair with"),
        ("fp8_row", "fp8_128x128", "pairs only with itself"),
    ],
)
def test_a_pair_that_no_kernel_takes_is_refused(a, b, message):
    make = {"float32": hostile}
    with pytest.raises(TiletwinError, match=message):
        matmul(*(make.get(kind, hostile_quantized)((2, 32), kind) for kind in (a, b)), **NT)


def test_what_would_give_a_wrong_result_is_refused():
    deep = hostile_quantized((1, 2**17), "int8_row")
    with pytest.raises(TiletwinError, match="at most 131071"):
        matmul(deep, deep, **NT)
    stack = Quantized(
        format="fp8_tensor", data=np.zeros((2, 2, 8), "u1"), scales=np.float32([1, 2])
    )
    with pytest.raises(TiletwinError, match="tensor scale of its own"):
        matmul(stack, stack[0], **NT)
    with pytest.raises(TiletwinError, match=r"\(2,\), \(2, 1\) or \(2, 2\)"):
        matmul(stack[0], stack[0], epilogue=Epilogue(scale=BIAS), **NT)
