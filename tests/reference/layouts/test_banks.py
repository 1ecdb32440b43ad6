"""Wavefronts and bank conflicts."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts import Layout, Wavefronts, bank, ldmatrix_wavefronts, wavefronts

LANES = np.arange(32)


@pytest.mark.parametrize("stride", [1, 2, 3, 8, 32, 33, 48])
def test_a_stride_of_words_conflicts_as_often_as_it_divides_the_banks(stride):
    assert wavefronts(4 * stride * LANES, 4) == Wavefronts(math.gcd(stride, 32), 1)


@given(st.lists(st.integers(0, 1023), min_size=32, max_size=32))
def test_a_narrow_access_takes_as_long_as_its_busiest_bank(addresses):
    words = {address // 4 * 4 for address in addresses}
    assert wavefronts(addresses, 1).count == np.bincount(bank(list(words))).max()


@pytest.mark.parametrize(("size", "phases"), [(8, 2), (16, 4)])
def test_a_wide_access_takes_a_wavefront_for_each_128_bytes(size, phases):
    assert wavefronts(size * LANES, size) == Wavefronts(phases, phases)


def test_wide_loads_whose_lanes_pair_up_take_half_the_phases():
    assert wavefronts(16 * (LANES // 2), 16).count == 2
    assert wavefronts(16 * (LANES % 16), 16).count == 4


def test_idle_lanes_cost_nothing():
    assert wavefronts(128 * LANES, 4, LANES < 3) == Wavefronts(3, 1)
    assert wavefronts(128 * LANES + 1, 4, False) == Wavefronts(0, 0)


@pytest.mark.parametrize("width", [32, 64, 128])
def test_a_swizzle_as_wide_as_the_rows_frees_ldmatrix_of_conflicts(width):
    def cost(swizzle):
        chunks = Layout.row_major(32, width // 16, itemsize=16, swizzle=swizzle)
        return ldmatrix_wavefronts(chunks.addresses().T)

    assert cost(width).conflicts == 0
    assert cost(0).count == width // 16 * cost(width).count


def test_a_misaligned_access_is_refused():
    with pytest.raises(InvalidValueError, match="an address is 8, but an access of 16 bytes"):
        wavefronts(8 * LANES, 16)


def test_idle_lanes_add_no_conflict_to_a_wide_load():
    lanes = np.arange(32)
    assert wavefronts(16 * lanes, 16, lanes % 8 < 2).conflicts == 0
    assert wavefronts(128 * lanes, 16, lanes % 8 < 2).conflicts > 0
