"""A clean run says what it has not covered."""

import numpy as np
import pytest

from tests.simulator.kernels import run


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("late, expected", [(0, ["k.cu:5."]), (1, [])])
def test_a_line_that_no_cta_reaches_is_named(late, expected, replay):
    kernel = """k(const int* flags, int* x, int n) {
      for (int i = 0; i < n; ++i) x[blockIdx.x * 32 + tid] += flags[i];  // its remainder is unused
      if (flags[blockIdx.x]) atomicAdd(x + 256, 1);
    }"""
    flags = np.int32([0] * 7 + [late])
    result = run(kernel, flags, np.zeros(257, np.int32), np.int32(8), grid=8, replay=replay)
    assert [caveat.split()[-1] for caveat in result.caveats] == expected


def test_a_lock_that_holds_only_in_this_order_asks_for_other_seeds():
    kernel = """k(volatile int* lock, int* x) {
      while (*lock);
      *lock = 1; __threadfence(); ++*x; __threadfence(); *lock = 0;
    }"""
    result = run(kernel, np.zeros(1, np.int32), np.zeros(1, np.int32), grid=2, block=1)
    assert "another seed" in result.caveats[-1]
