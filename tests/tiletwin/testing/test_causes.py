"""The mismatch report names what was done to the operands, the accumulator and the epilogue."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tiletwin import reference
from tiletwin.reference import Epilogue, matmul
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.testing import assert_same_bits, hostile

OPTIONS = {"transpose_b": True, "out_dtype": "float32"}
A, B = hostile((12, 128), "float32", "normal"), hostile((16, 128), "float32", "normal", 1)
HALVES = A.astype(np.float16), B.astype(np.float16)


def cause(actual, operands, **options):
    options = OPTIONS | options
    with pytest.raises(AssertionError) as failure:
        assert_same_bits(actual, matmul(*operands, **options), operands, **options)
    return str(failure.value).splitlines()[-1]


def test_operands_rounded_to_tf32_or_to_16_bits():
    def rna(x):
        fraction, exponent = np.frexp(x.astype(np.float64))
        return np.float32(np.ldexp(np.trunc(fraction * 2048 + np.sign(x) / 2), exponent - 11))

    assert "the operands are rounded to TF32" in cause(matmul(rna(A), rna(B), **OPTIONS), (A, B))
    assert "only the second" in cause(matmul(A, rna(B), **OPTIONS), (A, B))
    assert "first rounded to float16" in cause(matmul(*HALVES, **OPTIONS), (A, B))


def test_a_float16_accumulator():
    a, b = HALVES
    sums = np.zeros((12, 16), np.float16)
    for k in range(0, 128, 16):
        sums = reference.mma(
            a[:, k : k + 16], b[:, k : k + 16], sums, gpu="a100", instruction="mma"
        )
    assert "the accumulator is float16" in cause(sums.astype(np.float32), HALVES, gpu="a100")


FULL = Epilogue(scale=0.3, bias=B[:, 0], relu=True, residual=A[:, :16])


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"scale": None}, "scale is left out"),
        ({"bias": None}, "bias is left out"),
        ({"relu": False}, "relu is left out"),
        ({"residual": None}, "residual is left out"),
        ({"scale": float(bfloat16(0.3))}, "scale is rounded to bfloat16"),
        ({"scale": 0}, "scale is cast to an integer"),
    ],
)
def test_a_wrong_step_of_the_epilogue(wrong, words):
    actual = matmul(*HALVES, epilogue=replace(FULL, **wrong), **OPTIONS)
    assert words in cause(actual, HALVES, epilogue=FULL)


def test_an_epilogue_in_another_order_or_another_kernel():
    sums, plain = matmul(*HALVES, **OPTIONS), Epilogue(scale=0.3, bias=B[:, 0])
    actual = (sums + plain.bias) * np.float32(0.3)
    assert "the bias comes before the scale" in cause(actual, HALVES, epilogue=plain)
    actual = np.float32(np.float64(sums) * np.float64(np.float32(0.3)) + plain.bias)
    assert "one fused multiply-add" in cause(actual, HALVES, epilogue=plain)
    actual = np.float16(plain.apply(np.float32(np.float16(sums))))
    assert "before the epilogue" in cause(actual, HALVES, epilogue=plain, out_dtype="float16")


@pytest.mark.parametrize("format", ["fp8_1x128", "fp8_row", "fp8_tensor"])
def test_scales_that_were_cast(format):
    a, b = (reference.quantize(x, format) for x in (A, B))
    cast = replace(b, scales=b.scales.astype(bfloat16).astype(np.float32))
    assert "scales of b are rounded to bfloat16" in cause(matmul(a, cast, **OPTIONS), (a, b))


def test_a_tensor_scale_that_was_cast_or_applied_early():
    a, b = (reference.quantize(x, "nvfp4") for x in (A, B))
    cast = replace(a, tensor_scale=float(np.float16(a.tensor_scale)))
    assert "tensor scale of a is rounded to float16" in cause(matmul(cast, b, **OPTIONS), (a, b))
    early = matmul(*(x.dequantize().astype(bfloat16) for x in (a, b)), **OPTIONS)
    assert "first multiplied by their scales" in cause(early, (a, b))


def test_one_factor_is_found_with_or_without_operands():
    right = matmul(*HALVES, **OPTIONS)
    other_order = matmul(*HALVES, gpu="a100", **OPTIONS)
    assert "off by one factor, 1.7." in cause(other_order * np.float32(1.7), HALVES)
    with pytest.raises(AssertionError, match=r"one factor, 0.125, or 1 / 8"):
        assert_same_bits((right / 8).astype(bfloat16), right.astype(bfloat16))
    nearly = right * 2
    nearly[3, 3] += 1
    assert "None of the usual causes" in cause(nearly, HALVES)


@pytest.mark.slow
@pytest.mark.parametrize("format", [name for name in FORMATS if name != "fp8_128x128"])
def test_every_mistake_can_be_tried_on_every_format(format):
    b = reference.quantize(B.astype(bfloat16), format)
    a = A.astype(bfloat16) if format.startswith("int4") else reference.quantize(A, format)
    assert "None of the usual causes" in cause(A[:, :16].copy(), (a, b))
