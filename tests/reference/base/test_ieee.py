from fractions import Fraction

import numpy as np
import pytest

from tiletwin.reference.base.element_types import bits
from tiletwin.reference.base.ieee import fma
from tiletwin.testing import hostile


@pytest.mark.parametrize("family", ["normal", "cancel", "wide", "tiny"])
def test_no_float32_is_nearer_to_the_exact_result(family):
    a, b, c = (hostile((200,), "float32", family, seed) for seed in range(3))
    c = np.where(np.arange(200) % 2, c, -a * b)
    for x, y, z, result in zip(a.tolist(), b.tolist(), c.tolist(), fma(a, b, c), strict=True):
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        around = [result, *np.nextafter(result, np.float32([-np.inf, np.inf]))]
        errors = [abs(Fraction(float(value)) - exact) for value in around]
        assert errors[0] == min(errors)


def test_an_addend_too_small_for_float64_still_breaks_a_tie():
    x = 1 + 2**-12  # its square is halfway between two float32s
    results = fma(x, x, [2**-100, 0, -(2**-100)]) - np.float32(1 + 2**-11)
    assert results.tolist() == [2**-23, 0, 0]


def test_specials_follow_ieee_with_the_gpus_nan():
    a, b, c = [np.inf, 2.0**127, 2.0**127, -0.0], [0, 2, 2, 1], [1, 0, -(2.0**127), -0.0]
    assert bits(fma(a, b, c)).tolist() == [0x7FFFFFFF, 0x7F800000, 0x7F000000, 0x80000000]
