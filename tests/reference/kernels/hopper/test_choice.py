"""The model of time behind Hopper's default config, and what it chooses."""

import itertools
import math

import pytest

from tiletwin.planning import placeholder
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.kernels.hopper.choice import build, ranked_tilings
from tiletwin.reference.kernels.hopper.cost import Tiling, estimate
from tiletwin.reference.kernels.registry import configure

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
    tiles = math.prod(config.grid_dim(m, n))
    waves = max(1, tiles / SMS) if config.tile_schedule == "stream_k" else cdiv(tiles, SMS)
    assert m * n > 0.8 * waves * SMS * math.prod(config.block_tile_shape[:2])


@pytest.mark.parametrize("kind, n, rows", [("bfloat16", 256, 8), ("mxfp4", 4096, 32)])
def test_a_narrow_layer_gets_short_tiles_and_a_wide_one_does_not(kind, n, rows):
    a, narrow, wide = (
        placeholder(x, (y, 8192)) for x, y in [("bf16", 16), (kind, n), (kind, 8192)]
    )
    configs = [check_matmul(a, b, gpu="h100", transpose_b=True).config for b in (narrow, wide)]
    assert [config.block_tile_shape[0] for config in configs] == [rows, 64]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    "kinds",
    [("bfloat16",) * 2, ("fp8_1x128", "fp8_128x128"), ("int8_row",) * 2, ("bfloat16", "nvfp4")],
)
def test_the_candidates_are_configs_that_fit(kinds, gated):
    a, b = placeholder(kinds[0], (300, 512)), placeholder(kinds[1], (512, 512))
    keywords = {"gpu": "h100", "batch_invariant": False}
    if gated:
        problem = check_swiglu(a, b, order="gate_up", **keywords).problem
    else:
        problem = check_matmul(a, b, transpose_b=True, **keywords).problem
    for tiling in itertools.islice(ranked_tilings(problem), 0, None, 11):
        configure(problem, build(problem, tiling))
