"""The model of time behind Hopper's default config, and what it chooses."""

import math

import pytest

from tiletwin.planning import placeholder
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.hopper.cost import Tiling, estimate

SMS = 132


def product_of(m, n, k, **keywords):
    a, b = placeholder("bfloat16", (m, k)), placeholder("bfloat16", (n, k))
    return check_matmul(a, b, gpu="h100", transpose_b=True, **keywords)


def test_one_tile_too_many_costs_a_whole_wave():
    tiling = Tiling(128, 256, 2)
    full = estimate(product_of(11 * 128, 12 * 256, 4096).problem, tiling)
    spilled = estimate(product_of(7 * 128, 19 * 256, 4096).problem, tiling)
    assert spilled > 1.5 * full  # 133 tiles against 132


@pytest.mark.parametrize("m, n", [(896, 4864), (1536, 3072), (2304, 2304), (4096, 4096)])
def test_the_default_keeps_most_sms_busy(m, n):
    config = product_of(m, n, 4096).config
    waves = cdiv(math.prod(config.grid_dim(m, n)), SMS)
    assert m * n > 0.8 * waves * SMS * math.prod(config.block_tile_shape[:2])
