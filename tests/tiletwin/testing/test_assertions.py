import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tiletwin import reference
from tiletwin.reference import MatmulConfig, matmul, swiglu
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized


def report(*arguments, **options):
    with pytest.raises(AssertionError) as failure:
        assert_same_bits(*arguments, **options)
    return str(failure.value)


def test_equal_nans_are_equal_in_any_layout():
    x = hostile((40, 50), "bfloat16", "bits")
    assert np.isnan(x.astype(np.float32)).any()
    assert_same_bits(np.asfortranarray(x), x)


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.float32([1]), np.float16([1]), "actual is float32 (1,), but expected is float16 (1,)"),
        (np.float32([1]), np.float32([[1]]), "expected is float32 (1, 1)"),
        (np.float16([1, 2]), np.float16([1.003, 2]), "1 of 2 elements differ (50.00%)"),
        (np.float16([1]), np.float16([1.003]), "up to 3 ulps"),
        (np.float64(5e-324), np.float64(-5e-324), "up to 2 ulps"),
        (np.int8([-128]), np.int8([127]), "up to 255 ulps"),
        (np.float32([-np.nan]), np.float32([np.nan]), "1 in the bits of a NaN"),
        (np.float32([np.nan]), np.float32([1]), "1 NaN where a number is expected"),
        (np.float32([0]), np.float32([1]), "never written"),
    ],
)
def test_the_report_says_how_arrays_differ(actual, expected, words):
    assert words in report(actual, expected)


@pytest.mark.parametrize(
    ("regions", "words"),
    [
        ([np.s_[7, :]], "one row: row 7, columns 0 to 199"),
        ([np.s_[:, 9]], "one column"),
        ([np.s_[64:128, 128:192]], "one 64×64 tile, number (1, 2)"),
        ([np.s_[128:, :]], "the bottom edge, past the last whole tile of 32"),
        ([np.s_[:, 192:]], "the right edge"),
        ([np.s_[128:, :], np.s_[:, 192:]], "the bottom and right edge"),
        ([np.s_[::2, :]], "spread over 75 of 150 rows and 200 of 200 columns"),
    ],
)
def test_the_report_says_where(regions, words):
    expected = np.ones((150, 200), np.float32)
    actual = expected.copy()
    for region in regions:
        actual[region] = 2
    assert words in report(actual, expected)


def test_quantized_tensors_are_compared_part_by_part():
    q = hostile_quantized((4, 33), "nvfp4")
    assert_same_bits(replace(q, scales=q.scales.view(np.uint8)), q)
    assert "In the tensor_scale" in report(replace(q, tensor_scale=77), q)
    assert "In the scales" in report(replace(q, scales=q.scales[::-1]), q)
    assert "In the elements" in report(replace(q, data=q.data ^ 1), q)
    assert "format is mxfp4, not nvfp4" in report(hostile_quantized((4, 33), "mxfp4"), q)


def pair(a, b=None, shape=(20, 24, 320)):
    m, n, k = shape
    return tuple(
        hostile_quantized((rows, k), kind, "normal", rows)
        if "fp" in kind
        else hostile((rows, k), kind, "wide", rows)
        for rows, kind in ((m, a), (n, b or a))
    )


OPTIONS = {"transpose_b": True, "out_dtype": "float32"}


def cause(actual, operands, **options):
    options = OPTIONS | options
    return report(actual, matmul(*operands, **options), operands, **options)


def read_as_tiled(q):
    return replace(q, scales=reference.untile_scales(q.scales.ravel(), q.scales.shape))


def read_as_plain(q):
    return replace(q, scales=reference.tile_scales(q.scales).reshape(q.scales.shape))


@pytest.mark.parametrize(
    ("format", "misread", "words"),
    [
        ("mxfp4", lambda q: replace(q, data=q.data >> 4 | q.data << 4), "nibbles of b are swapped"),
        (
            "nvfp4",
            lambda q: replace(q, tensor_scale=1 / np.float32(q.tensor_scale)),
            "tensor scale of b is inverted",
        ),
        (
            "mxfp8",
            lambda q: replace(q, scales=254 - q.scales.view(np.uint8)),
            "block scales of b are inverted",
        ),
        ("fp8_1x128", lambda q: replace(q, scales=1 / q.scales), "block scales of b are inverted"),
        ("mxfp8", read_as_tiled, "scales of b are untiled"),
        ("nvfp4", read_as_plain, "were read as untiled"),
    ],
)
def test_a_misread_operand_is_recognised(format, misread, words):
    a, b = pair(format, shape=(5, 128, 256))
    assert words in cause(matmul(a, misread(b), **OPTIONS), (a, b))


def test_a_mistake_in_both_operands_is_recognised():
    a, b = pair("mxfp4", shape=(128, 128, 128))
    actual = matmul(read_as_tiled(a), read_as_tiled(b), **OPTIONS)
    assert "scales of both operands are untiled" in cause(actual, (a, b))


def test_a_dropped_tail_is_recognised_through_an_epilogue():
    a, b = pair("bfloat16", shape=(20, 24, 200))
    residual = hostile((20, 24), "float32")
    epilogue = reference.Epilogue(scale=3, bias=hostile((24,), "float16"), residual=residual)
    actual = matmul(a[:, :192], b[:, :192], epilogue=epilogue, **OPTIONS)
    assert "only the first 192 of 200" in cause(actual, (a, b), epilogue=epilogue)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"num_k_partitions": 3}, "split-K into 3 slices of 128, added in order in float32"),
        ({"num_warp_k_partitions": 4}, "split-K into 4 slices of 96, added by halving"),
    ],
)
def test_split_k_is_recognised(fields, words):
    operands = pair("bfloat16")
    config = MatmulConfig(c_type="float32", transpose_b=True, num_pipeline_stages=2, **fields)
    assert words in cause(matmul(*operands, config), operands)


def test_another_promotion_interval_is_recognised():
    a, b = pair("e4m3")
    assert "no promotion" in cause(matmul(a, b, use_fast_accum=True, **OPTIONS), (a, b))
    every_64 = sum(matmul(a[:, k : k + 64], b[:, k : k + 64], **OPTIONS) for k in range(0, 320, 64))
    assert "the promotion interval is 64" in cause(every_64, (a, b))


@pytest.mark.parametrize(
    ("kind", "gpu"), [("bfloat16", "a100"), ("e4m3", "l40s"), ("e4m3", "b200"), ("nvfp4", "b200")]
)
def test_another_gpu_is_recognised(kind, gpu):
    operands = pair(kind)
    if kind == "nvfp4":
        operands = [hostile_quantized(x.shape, kind, "wide", x.shape[0]) for x in operands]
    assert f"on the {gpu}" in cause(matmul(*operands, gpu=gpu, **OPTIONS), operands)


@pytest.mark.parametrize(
    ("read_as", "words"), [("up_gate", "gate and up are swapped"), ("interleaved", "'interleaved'")]
)
def test_another_order_of_the_weights_is_recognised(read_as, words):
    operands = (*pair("bfloat16"), hostile((24,), "float32"))
    actual, expected = swiglu(*operands, order=read_as), swiglu(*operands, order="gate_up")
    assert words in report(actual, expected, operands, order="gate_up")


def test_a_cause_that_fits_all_but_one_distant_element_is_not_named():
    operands = pair("bfloat16")
    actual = matmul(*operands, gpu="a100", **OPTIONS)
    actual[-1, -1] *= 2
    assert "None of the usual causes fits" in cause(actual, operands)


def test_a_wrong_expectation_is_told_from_a_wrong_result():
    operands = pair("bfloat16")
    right = matmul(*operands, **OPTIONS)
    assert "expected is not" in report(right, right * 2, operands, **OPTIONS)
    assert "such as out_dtype" in report(right, right * 2, operands, transpose_b=True)


def test_a_tolerance_and_loose_operands_are_refused():
    x = np.float32([[1]])
    with pytest.raises(reference.InvalidValueError, match="no tolerance"):
        assert_same_bits(x, x, atol=1)
    with pytest.raises(reference.InvalidValueError, match="the tuple"):
        assert_same_bits(x, x, x)


def test_assertions_need_no_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; import tiletwin.testing"
    subprocess.run([sys.executable, "-c", code], check=True)
