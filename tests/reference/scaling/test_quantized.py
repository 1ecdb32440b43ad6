"""What a Quantized accepts, and what its bytes mean."""

import math

import numpy as np
import pytest

from tests.cases.block_scaling import WIDENED_FORMATS, every_code_and_scale
from tiletwin.reference.base.element_types import E2M1, E4M3, E8M0, bits
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.scaling.quantized import Quantized, widen

# Exponent bits and fraction bits, so that these tests owe nothing to ml_dtypes.
FIELDS = {
    "mxfp8": (4, 3),
    "mxfp8_e5m2": (5, 2),
    "mxfp6_e2m3": (2, 3),
    "mxfp6_e3m2": (3, 2),
    "mxfp4": (2, 1),
    "nvfp4": (2, 1),
}


def value_of(code, exponent_bits, fraction_bits):
    sign = -1 if code >> exponent_bits + fraction_bits & 1 else 1
    exponent, fraction = divmod(code % 2 ** (exponent_bits + fraction_bits), 2**fraction_bits)
    if (exponent_bits, exponent) == (5, 31):
        return math.nan if fraction else sign * math.inf
    if (exponent_bits, exponent, fraction) == (4, 15, 7):
        return math.nan
    significand = (exponent > 0) + fraction / 2**fraction_bits
    return sign * significand * 2.0 ** (max(exponent, 1) - (2 ** (exponent_bits - 1) - 1))


def exact_products(name):
    codes = range(256)
    if FIELDS[name] == (2, 1):
        codes = [nibble for byte in codes for nibble in (byte & 15, byte >> 4)]
    if name == "nvfp4":
        scales = [value_of(byte & 0x7F, 4, 3) for byte in range(256)]
    else:
        scales = [2.0 ** (byte - 127) for byte in range(255)] + [math.nan]
    with np.errstate(invalid="ignore"):
        return np.outer(scales, [value_of(code, *FIELDS[name]) for code in codes])


def assert_same_values(actual, exact):
    actual = actual.astype(np.float64)
    overflows = np.abs(exact) >= 2.0**128
    np.testing.assert_array_equal(actual, np.where(overflows, np.copysign(np.inf, exact), exact))
    assert (np.signbit(actual) == np.signbit(exact))[~np.isnan(exact)].all()


@pytest.mark.parametrize("name", WIDENED_FORMATS)
def test_every_element_under_every_scale_decodes_exactly(name):
    assert_same_values(every_code_and_scale(name).dequantize(), exact_products(name))


@pytest.mark.parametrize("name", WIDENED_FORMATS)
def test_widening_is_exact_down_to_the_last_subnormal_bit_of_bfloat16(name):
    exact = exact_products(name)
    wide = widen(every_code_and_scale(name))
    assert_same_values(wide, np.rint(exact * 2.0**133) * 2.0**-133)
    assert (bits(wide)[np.isnan(exact)] == 0x7FFF).all()


def test_a_tensor_scale_multiplies_or_divides_and_widen_leaves_it_out():
    arrays = {"data": np.uint8([0x27]), "scales": np.uint8([0x40])}
    times = Quantized(format="nvfp4", tensor_scale=np.float32([4]), **arrays)
    over = Quantized(format="nvfp4", tensor_scale=4, tensor_scale_divides=True, **arrays)
    assert times.dequantize().tolist() == [48, 8]
    assert over.dequantize().tolist() == [3, 0.5]
    assert widen(times).tolist() == [12, 2]


def test_a_square_block_scales_its_rows_and_columns_in_each_matrix_of_a_batch():
    scales = np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2)
    q = Quantized(format="fp8_128x128", data=np.ones((2, 129, 130), E4M3), scales=scales)
    assert (q.dequantize()[:, 127:129, 127:129] == scales).all()


def test_an_odd_k_ignores_the_last_high_nibble():
    q = Quantized(format="mxfp4", data=np.uint8([0x21, 0xF3]), scales=np.uint8([127]), shape=(3,))
    assert q.dequantize().tolist() == [0.5, 1, 1.5]


def test_the_arrays_are_held_as_given_and_the_name_in_lower_case():
    data, scales = np.zeros((2, 16), np.uint8), np.ones((2, 1), E8M0)
    q = Quantized(format="MXFP4", data=data, scales=scales)
    assert (q.format, q.shape) == ("mxfp4", (2, 32))
    assert q.data is data and q.scales is scales


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "int4"}, "one of mxfp8, "),
        ({"data": [[0] * 16] * 2}, "data is a list"),
        ({"data": np.zeros((2, 32), E2M1)}, "two elements a byte"),
        ({"format": "mxfp8", "data": np.zeros((2, 32), np.float16)}, "needs float8_e4m3fn"),
        ({"data": np.uint8(0)}, r"needs \[\.\.\., K\]"),
        ({"format": "fp8_128x128", "data": np.zeros(4, E4M3)}, "rows, K"),
        ({"shape": (2, 33)}, r"holds \(2, 32\)"),
        ({"shape": (2.0, 32)}, "tuple of integers"),
        ({"scales": np.zeros((2, 1), np.uint8)}, r"needs \(2, 2\)"),
        ({"scales": np.zeros(512, np.uint8)}, "untile_scales"),
        ({"scales": np.ones((2, 2), E8M0)}, "needs float8_e4m3fn"),
        ({"format": "fp8_1x128", "scales": np.ones((2, 1), np.uint8)}, "needs float32"),
        ({"format": "mxfp4", "scales": np.ones((2, 1), E8M0), "tensor_scale": 1}, "has none"),
        ({"tensor_scale": 0.0}, "positive and finite"),
        ({"tensor_scale": 1e39}, "positive and finite"),
        ({"tensor_scale": "1"}, "tensor_scale is a str"),
        ({"tensor_scale": np.ones(2, np.float32)}, "one element"),
        ({"tensor_scale": np.ones(1)}, "float32"),
        ({"tensor_scale_divides": True}, "no tensor_scale"),
    ],
)
def test_a_refusal_names_what_was_expected(change, message):
    good = {"format": "nvfp4", "data": np.zeros((2, 16), np.uint8), "scales": np.ones((2, 2), E4M3)}
    with pytest.raises(TiletwinError, match=message):
        Quantized(**good | change)
