"""`reference.matmul` and `swiglu`: the order of summation, the epilogue and the activation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference import Epilogue, MatmulConfig, Quantized, matmul, mma, swiglu
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, FLOAT32, bits, narrow
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.reference.scaling.quantized import widen
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized, strategies

NT = {"transpose_b": True, "out_dtype": "float32"}
SHAPES = strategies.shapes((4, 4, 64), stages=2, tiles=1)


def one_term_a_slice(terms):
    a = np.zeros((1, 32 * len(terms)), BFLOAT16)
    a[0, ::32] = terms
    return a, np.ones((a.size, 1), BFLOAT16)


@pytest.mark.parametrize(("scheme", "total"), [(1, 258), (2, 256)])
def test_split_k_adds_in_its_reduction_type(scheme, total):
    config = MatmulConfig(num_k_partitions=3, split_k_reduction_scheme=scheme)
    assert matmul(*one_term_a_slice([256, 1, 1]), config).item() == total


def test_warp_groups_add_by_halving_and_ctas_in_order():
    operands = one_term_a_slice([2**24, 1, -(2**24), 1])
    small = {"block_tile_shape": (32, 32, 32)}
    assert matmul(*operands, MatmulConfig(num_warp_k_partitions=4, **small)).item() == 2
    assert matmul(*operands, MatmulConfig(num_k_partitions=4, **small)).item() == 1


def test_promotion_saves_the_products_that_a_fast_accumulator_swallows():
    a = np.ones((1, 256), E4M3)
    a[0, 0] = 128
    assert matmul(a, a, **NT).item() == 128**2 + 128
    assert matmul(a, a, use_fast_accum=True, **NT).item() == 128**2


@pytest.mark.parametrize("gpu", ["a100", "l40s", "h100", "b200", "rtx5090"])
@pytest.mark.parametrize("kind", ["bfloat16", "float32", "e4m3", *list(FORMATS)[:6]])
def test_small_integers_are_summed_exactly(gpu, kind):
    make = hostile_quantized if kind in FORMATS else hostile
    a, b = make((2, 3, 70), kind, "integers", 0), make((5, 70), kind, "integers", 1)
    left, right = (x.dequantize() if kind in FORMATS else x.astype(FLOAT32) for x in (a, b))
    assert_same_bits(matmul(a, b, gpu=gpu, **NT), left @ right.T + 0)


@given(strategies.operand_pairs(SHAPES, "mxfp8", "mxfp4"))
def test_hopper_multiplies_mx_operands_as_their_widened_values(operands):
    assert_same_bits(matmul(*operands, **NT), matmul(*map(widen, operands), **NT))


@pytest.mark.parametrize(
    ("a", "b", "kind", "depth"),
    [
        ("mxfp4", "mxfp4", "mxf4", 64),
        ("nvfp4", "nvfp4", "mxf4nvf4", 64),
        ("mxfp8", "mxfp4", "mxf8f6f4", 32),
    ],
)
def test_a_b200_uses_the_block_scaled_instruction_of_the_format(a, b, kind, depth):
    a, b = (
        replace(hostile_quantized((9, depth), f, seed=i), tensor_scale=None, tensor_scale_divides=0)
        for i, f in enumerate((a, b))
    )
    scales = {"kind": kind, "scale_a": a.scales, "scale_b": b.scales}
    arrays = a.elements(), b.elements(), np.zeros((9, 9), FLOAT32)
    expected = mma(*arrays, gpu="b200", instruction="tcgen05", **scales)
    assert_same_bits(matmul(a, b, gpu="b200", **NT), expected)


def test_tensor_scales_become_one_factor_before_the_epilogue():
    a = replace(hostile_quantized((4, 32), "nvfp4"), tensor_scale=0.3, tensor_scale_divides=False)
    b = replace(a, tensor_scale=7.1, tensor_scale_divides=True)
    sums = matmul(widen(a), widen(b), **NT)
    expected = sums * (np.float32(0.3) / np.float32(7.1)) * np.float32(1.7)
    assert_same_bits(matmul(a, b, epilogue=Epilogue(scale=1.7), **NT), expected)


def test_every_band_of_rows_gets_its_own_sums_and_residual():
    a, b = hostile((2, 100, 70), BFLOAT16, "integers"), hostile((70, 700), BFLOAT16, "integers")
    residual = hostile((2, 100, 700), FLOAT32, "normal")
    config = MatmulConfig(c_type=FLOAT32, num_k_partitions=2)
    actual = matmul(a, b, config, epilogue=Epilogue(residual=residual))
    assert_same_bits(actual, a.astype(FLOAT32) @ b.astype(FLOAT32) + residual)


def test_each_128_rows_of_blockwise_weights_have_their_own_scale():
    ones = np.ones((130, 1), E4M3)
    a = Quantized(format="fp8_1x128", data=ones[:1], scales=np.float32([[2]]))
    b = Quantized(format="fp8_128x128", data=ones, scales=np.float32([[3], [5]]))
    assert matmul(a, b, **NT).ravel().tolist() == [6] * 128 + [10] * 2


@given(strategies.operand_pairs(SHAPES), st.sampled_from(["a100", "h100", "b200"]))
def test_a_rows_bits_depend_on_neither_the_batch_nor_how_b_is_stored(operands, gpu):
    a, b = operands
    assert_same_bits(matmul(a[-1], b.T, gpu=gpu), matmul(a, b, transpose_b=True, gpu=gpu)[-1])


@pytest.mark.usefixtures("either_implementation")
@pytest.mark.parametrize("kind", ["float16", "e4m3", "fp8_1x128", "nvfp4"])
@pytest.mark.parametrize(("m", "n", "k"), [(0, 4, 5), (3, 0, 5), (3, 4, 0), (0, 0, 0)])
def test_empty_problems_give_zeros(kind, m, n, k):
    make = hostile_quantized if kind in FORMATS else hostile
    a, b = make((m, k), kind), make((n, k), kind)
    assert_same_bits(matmul(a, b, **NT), np.zeros((m, n), FLOAT32))
    assert swiglu(a, b, order="gate_up").shape == (m, n // 2)


@pytest.mark.usefixtures("either_implementation")
def test_the_result_is_row_major_whatever_the_operands_are():
    a, b = np.ones((5, 2), np.float16).T, np.ones((5, 9), np.float16)
    assert matmul(a, b).flags.c_contiguous


def test_swiglu_narrows_once():
    x, w = np.ones((1, 2), BFLOAT16), np.array([[2, 0.0087890625], [3, 0.0087890625]], BFLOAT16)
    assert swiglu(x, w, order="interleaved", out_dtype="float32").item() == np.float32(5.3291163)
    assert bits(swiglu(x, w, order="interleaved")).item() == 0x40AB


@given(SHAPES, st.data())
def test_all_three_orders_give_the_same_bits(shape, data):
    m, h, k = shape
    x, w = data.draw(strategies.operand_pairs((m, 2 * h, k)))
    bias = data.draw(strategies.operands((2 * h,), "float32"))
    gates, ups = np.arange(0, 2 * h, 2), np.arange(1, 2 * h, 2)
    for order, rows in [("gate_up", [*gates, *ups]), ("up_gate", [*ups, *gates])]:
        expected = swiglu(x, w, bias, order="interleaved")
        assert_same_bits(swiglu(x, w[rows], bias[rows], order=order), expected)


def test_extreme_gates_have_documented_results():
    gates = [np.inf, -np.inf, np.nan, 2.0**100, -100, 2.0**-140]
    expected = narrow(np.float32([np.inf, np.nan, np.nan, 2.0**100, -0.0, 2.0**-141]), FLOAT32)
    x, w = np.zeros((1, 1), FLOAT32), np.zeros((12, 1), FLOAT32)
    assert_same_bits(swiglu(x, w, np.float32(gates + [1] * 6), order="gate_up")[0], expected)


@pytest.mark.parametrize("spread", [2**-20, 0.1, 1, 4])
def test_swiglu_is_within_its_derived_bound_of_float64(spread):
    """docs/arithmetic.md derives the bound: (11 + 1.25·max(−gate, 0))·2⁻²⁴ for gate ≥ −87."""
    x = hostile((256, 16), BFLOAT16, "normal", 0)
    w = (hostile((512, 16), FLOAT32, "normal", 1) * spread).astype(BFLOAT16)
    gate, up = np.hsplit(matmul(x, w, **NT).astype(np.float64), 2)
    exact = gate / (1 + np.exp(-gate)) * up
    error = np.abs(swiglu(x, w, order="gate_up", out_dtype="float32") - exact)
    bound = (11 + 1.25 * np.maximum(-gate, 0)) * 2.0**-24 * np.abs(exact) + 2.0**-150
    assert (error <= bound)[gate >= -87].all()
