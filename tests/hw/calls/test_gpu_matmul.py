"""hw.matmul and hw.swiglu give the reference's bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.hopper import PAIRS, calls
from tiletwin import hw, reference
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

SEVERAL_TILES = (800, 800)


@pytest.mark.hopper
@pytest.mark.parametrize("default_config", [False, True], ids=["any config", "default config"])
@pytest.mark.parametrize("function", ["matmul", "swiglu"])
@pytest.mark.parametrize("kind", PAIRS)
@examples(15)
@given(data=st.data())
def test_hardware_gives_the_bits_of_the_reference(kind, function, default_config, data):
    call = data.draw(calls(kind, function, largest=SEVERAL_TILES, default_config=default_config))
    assert_same_bits(call.on(hw), call.on(reference))


@pytest.mark.gpu
@pytest.mark.parametrize("m, n, k", [(0, 5, 3), (5, 0, 3), (5, 3, 0), (0, 0, 0), (1, 1, 1)])
def test_empty_and_single_sizes_work(m, n, k):
    a, b = hostile((m, k), "bfloat16"), hostile((k, n), "bfloat16")
    epilogue = reference.Epilogue(bias=hostile((n,), "float32"))
    expected = reference.matmul(a, b, epilogue=epilogue, gpu=hw.current_gpu())
    assert_same_bits(hw.matmul(a, b, epilogue=epilogue), expected)


@pytest.mark.hopper
@pytest.mark.parametrize("kinds", [("bfloat16",) * 2, PAIRS["blockwise"][0], PAIRS["weights"][0]])
@pytest.mark.parametrize("m, n", [(3000, 5000), (24, 40000)])
def test_more_tiles_than_sms_keep_the_ring_running(kinds, m, n):
    a, b = (
        (hostile if kind == "bfloat16" else hostile_quantized)((rows, 704), kind, "normal", rows)
        for rows, kind in zip((m, n), kinds, strict=True)
    )
    assert_same_bits(hw.matmul(a, b, transpose_b=True), reference.matmul(a, b, transpose_b=True))


@pytest.mark.gpu
def test_a_row_has_the_same_bits_in_any_batch():
    a, b = hostile((700, 4096), "bfloat16", "normal"), hostile((4096, 520), "bfloat16", "normal", 1)
    whole = hw.matmul(a, b, out_dtype=np.float32)
    for m in (1, 16, 200):
        assert_same_bits(hw.matmul(a[:m], b, out_dtype=np.float32), whole[:m])


@pytest.mark.gpu
def test_a_host_out_is_filled_and_nothing_around_it():
    a, b = hostile((9, 40), "float16", "normal"), hostile((40, 10), "float16", "normal", 1)
    larger = np.ones((12, 20), np.float16)
    expected = larger.copy()
    expected[1:10, 3:13] = hw.matmul(a, b)
    hw.matmul(a, b, out=larger[1:10, 3:13])
    assert_same_bits(larger, expected)


@pytest.mark.gpu
def test_a_failed_allocation_says_what_to_do():
    column = np.ones((1 << 20, 1), np.float16)
    with pytest.raises(hw.OutOfMemoryError, match=r"2,199,023,255,552 bytes.*multiply in parts"):
        hw.matmul(column, column, transpose_b=True)
    assert hw.matmul(column[:1], column[:1])[0, 0] == 1
