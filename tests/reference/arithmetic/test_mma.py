"""One test for each rule of the step, then the edges of `mma`'s interface."""

import numpy as np
import pytest

from tiletwin.reference import Evidence, TiletwinError, find_arithmetic, matmul, mma
from tiletwin.reference.arithmetic import explain_mma
from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, E8M0, FLOAT16, FLOAT32, bits
from tiletwin.testing import assert_same_bits, hostile

HOPPER = {"gpu": "h100", "instruction": "wgmma"}
BLACKWELL = {"gpu": "b200", "instruction": "tcgen05"}


def dot(a, b, c=0.0, dtype=BFLOAT16, c_type=FLOAT32, **options):
    arrays = np.array([a], dtype), np.array([b], dtype), np.array([[c]], c_type)
    return mma(*arrays, **HOPPER | options)[0, 0]


def test_a_term_keeps_25_bits_below_the_largest_exponent_on_hopper_and_24_on_ampere():
    a, b = [1, -1, 2**-25, 2**-26], [1, 1, 1, 1]
    assert dot(a, b) == 2**-25
    assert dot(a, b, gpu="a100", instruction="mma") == 0


def test_terms_are_truncated_toward_zero():
    assert dot([1, -1, -1.75 * 2**-25], [1, 1, 1]) == -(2**-25)


def test_a_product_is_not_renormalised():
    assert dot([1.5, -1.5, 2**-25], [1.5, 1.5, 1]) == 2**-25
    assert dot([2.25, -2.25, 2**-25], [1, 1, 1]) == 0


def test_a_zero_product_has_no_exponent():
    assert dot([0, 2**-60], [2.0**100, 1]) == 2**-60


def test_tf32_drops_the_low_bits_of_its_operands():
    assert dot([1 + 2**-10 - 2**-23], [1], dtype=FLOAT32) == 1


def test_overflow_zero_and_nan_each_have_one_form():
    results = [dot([2.0**64], [-(2.0**64)]), dot([-0.0], [1], -0.0), dot([np.inf], [0])]
    assert bits(np.array(results)).tolist() == [0xFF800000, 0, 0x7FFFFFFF]


def test_a_float16_accumulator_rounds_to_nearest():
    assert dot([0.75], [2**-10], 1, FLOAT16, FLOAT16) == 1 + 2**-10


def test_a_run_of_fp4_products_that_cancel_still_has_its_scales_exponent():
    scales = {"scale_a": np.array([[2.0**40]], E8M0), "scale_b": np.array([[1]], E8M0)}
    options = {"dtype": E2M1, "kind": "mxf4", **scales, **BLACKWELL}
    assert (dot([1, -1], [1, 1], 1, **options), dot([1, 0], [0, 1], 1, **options)) == (0, 1)


def test_permuting_k_within_a_step_or_swapping_the_operands_changes_no_bit():
    a, b, c = hostile((5, 16), BFLOAT16), hostile((7, 16), BFLOAT16, seed=1), hostile((5, 7), "f32")
    order = np.random.default_rng(0).permutation(16)
    assert_same_bits(mma(b[:, order], a[:, order], c.T, **HOPPER).T, mma(a, b, c, **HOPPER))


@pytest.mark.parametrize("gpu", ["l40s", "h100", "rtx5090"])
@pytest.mark.parametrize("c_type", [FLOAT32, FLOAT16], ids=str)
@pytest.mark.parametrize("k", [1, 3, 16, 19])
def test_a_short_k_is_padded_with_zeros(gpu, c_type, k):
    a, b, c = (
        hostile((9, 32), E4M3),
        hostile((8, 32), E4M3, seed=1),
        hostile((9, 8), c_type, "bits"),
    )
    a[:, k:] = b[:, k:] = 0
    options = {"gpu": gpu, "instruction": "mma"}
    assert_same_bits(mma(a[:, :k], b[:, :k], c, **options), mma(a, b, c, **options))


def test_leading_axes_broadcast():
    a, b, c = hostile((2, 1, 3, 16), FLOAT16), hostile((4, 5, 16), FLOAT16), hostile((3, 5), "f32")
    assert_same_bits(mma(a, b, c, **HOPPER)[1, 2], mma(a[1, 0], b[2], c, **HOPPER))


@pytest.mark.usefixtures("either_implementation")
def test_a_large_tile_equals_its_rows_and_leaves_c_alone():
    a, b = hostile((64, 16), BFLOAT16, "special"), hostile((72, 16), BFLOAT16)
    c = hostile((64, 72), FLOAT32, "bits")
    whole = mma(a, b, c, **HOPPER)
    assert_same_bits(whole, mma(a[:, None], b, c[:, None], **HOPPER)[:, 0])


@pytest.mark.usefixtures("either_implementation")
def test_a_chain_is_one_mma_after_another():
    a, b = hostile((3, 40), BFLOAT16), hostile((4, 40), BFLOAT16, "special")
    c = np.zeros((3, 4), FLOAT32)
    for k in (0, 16, 32):
        c = mma(a[:, k : k + 16], b[:, k : k + 16], c, **HOPPER)
    assert_same_bits(matmul(a, b, transpose_b=True, out_dtype=FLOAT32), c)


@pytest.mark.parametrize(
    ("arguments", "evidence"),
    [
        (("H100", "WGMMA", "e4m3", "e5m2"), Evidence.MEASURED),
        (("l40s", "mma", "e4m3", "e5m2"), Evidence.MODELLED),
        (("sm_86", "mma", "tf32"), Evidence.RECORDED),
        (("b200", "tcgen05", "e4m3"), Evidence.MODELLED),
        (("b200", "mma", "e4m3", "e5m2"), Evidence.UNCONFIRMED),
    ],
)
def test_the_evidence_is_stated(arguments, evidence):
    assert find_arithmetic(*arguments).evidence is evidence


def test_an_explanation_accounts_for_every_bit_of_each_step():
    a, b = hostile((16,), BFLOAT16), hostile((16,), BFLOAT16, seed=1)
    first, second = explain_mma(a, b, 0.1, gpu="a100", instruction="mma")
    assert second.terms[0] == first.result
    assert second.result == dot(a, b, 0.1, gpu="a100", instruction="mma")
    assert first.terms[1:].tolist() == (a.astype(float) * b.astype(float))[:8].tolist()
    last_place = 2.0 ** (first.largest_exponent - 24)
    assert not (first.kept % last_place).any()
    assert 0 < np.abs(first.dropped).max() < last_place


def test_an_explanation_prints_infinities():
    (step,) = explain_mma(np.float16([np.inf, 1]), np.float16([1, 1]), **HOPPER)
    assert str(step).splitlines()[-1].split() == ["d", "inf"]


def ones(dtype, k=16, rows=2):
    return np.ones((rows, k), dtype)


C = ones(FLOAT32, 2)
SCALES = {"scale_a": ones(E8M0, 1), "scale_b": ones(E8M0, 1)}


@pytest.mark.parametrize(
    ("a", "b", "c", "options", "words"),
    [
        (ones(float), ones(float), C, {}, "a is float64"),
        ([[1.0]], ones(FLOAT16), C, {}, "a is a list"),
        (ones(FLOAT16), ones(BFLOAT16), C, {}, "can be mixed"),
        (ones(FLOAT16), ones(FLOAT16, 8), C, {}, "pass b.T"),
        (ones(FLOAT16, 17), ones(FLOAT16, 17), C, {}, "k is 17"),
        (ones(FLOAT16), ones(FLOAT16), ones(FLOAT32, 3), {}, r"c is \(2, 3\)"),
        (ones(BFLOAT16), ones(BFLOAT16), ones(FLOAT16, 2), {}, "c is float16"),
        (ones(FLOAT16), ones(FLOAT16), C, {"gpu": "a100"}, "the a100 does not have. Use mma"),
        (ones(FLOAT16), ones(FLOAT16), C, {"gpu": "h9000"}, "h9000"),
        (ones(FLOAT16), ones(FLOAT16), C, {"kind": 4}, "kind is '4'"),
        (ones(E4M3), ones(E4M3), C, {"gpu": "a100", "instruction": "mma"}, "takes only"),
        (ones(E4M3), ones(E4M3), C, SCALES, "takes only"),
        (ones(E2M1), ones(E2M1), C, BLACKWELL, "kind is missing"),
        (ones(E4M3), ones(E4M3), C, BLACKWELL | {"kind": "mxf4"}, "Use f8f6f4 or mxf8f6f4"),
        (ones(E2M1), ones(E2M1), C, BLACKWELL | {"kind": "mxf4"}, "scale_a is missing"),
        (ones(E4M3), ones(E4M3), C, BLACKWELL | SCALES | {"kind": "f8f6f4"}, "takes no scales"),
        (ones(E4M3), ones(E4M3), C, BLACKWELL | SCALES | {"scale_b": C}, "scale_b is float32"),
        (
            *(ones(E4M3), ones(E4M3), C),
            BLACKWELL | SCALES | {"scale_b": ones(E8M0, 2)},
            r"must be \(2, 1\)",
        ),
    ],
)
def test_bad_input_is_refused(a, b, c, options, words):
    with pytest.raises(TiletwinError, match=words):
        mma(a, b, c, **HOPPER | options)
