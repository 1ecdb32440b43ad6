"""What happens inside the tcgen05 kernel matches its plan: the stages' bytes, and the tiles."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.blackwell import LONE, VARIANTS, fill_stage, make_case, simulate
from tests.cases.blackwell_tile_order import tile_of
from tiletwin import simulator
from tiletwin.hw.program.source import KERNELS
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig
from tiletwin.reference.kernels.blackwell.choice import plan_for
from tiletwin.reference.layouts.tiles import cut_tile
from tiletwin.simulator.calls import binding
from tiletwin.simulator.core.accesses import cta_name


def stops_at_the_end(case, monkeypatch):
    """Pause each CTA as it frees tensor memory. Its stages then hold their last K tiles."""
    lines = (KERNELS / "blackwell/matmul.cu").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "tmem_free(" in text)

    def launch(entry, **options):
        stop_at = line if entry == "blackwell_matmul" else None
        return simulator.launch(entry=entry, stop_at=stop_at, **options)

    monkeypatch.setattr(binding, "launch", launch)
    run, stops = simulate(case), {}
    while run.stop:
        stops[run.stop.cta] = run.stop
        run.resume()
    assert run.errors == []
    return stops


def expected_stages(case, block, grid):
    """Fill the plan's stages by hand, for the CTA at `block`."""
    config, plan = case.config, plan_for(case.config)
    (block_m, block_n, block_k), mma_n = config.block_tile_shape, config.mma_shape[1]
    a, b = (case.b, case.a) if config.AB_swapped else (case.a, case.b)
    down, across = tile_of(config, block[:2], grid)
    a_row, b_row = down * block_m, across * mma_n
    half_row = b_row + block[0] % config.cta_group * block_n
    for stage in range(config.num_pipeline_stages):
        scales, count = [], 4 * config.num_sf_k_tiles
        if config.scaling_kind:
            for x, row, rows in [(a, a_row, block_m), (b, b_row, mma_n)]:
                scales.append(cut_tile(x.scales.view("u1"), (row, stage * count), (rows, count)))
        tiles = [
            cut_tile(x.data if scales else x, (row, stage * block_k), (rows, block_k))
            for x, row, rows in [(a, a_row, block_m), (b, half_row, block_n)]
        ]
        fill_stage(plan, stage, *tiles, *scales)
    return plan


@pytest.mark.parametrize(
    "config",
    [
        replace(VARIANTS["mxfp8 wide"], num_pipeline_stages=2),
        replace(VARIANTS["nvfp4 grouped"], mma_shape=(128, 48), num_pipeline_stages=2),
        replace(VARIANTS["mxfp4 swapped cluster"], mma_shape=(256, 32), num_pipeline_stages=2),
        replace(VARIANTS["swiglu staged swapped"], num_pipeline_stages=2),
    ],
    ids=["mxfp8 pair", "nvfp4 multicast", "mxfp4 cluster of eight", "swiglu"],
)
def test_the_stages_hold_the_bytes_that_the_plan_predicts(config, monkeypatch):
    config = replace(config, num_clc_pipeline_stages=0)
    cluster_m, cluster_n, _ = config.cluster_shape
    m, n = config.block_tile_shape[0] * cluster_m - 8, config.mma_shape[1] * cluster_n - 8
    m, n = (n, m) if config.AB_swapped else (m, n)
    halved = 2 if hasattr(config, "use_bias") else 1
    case = make_case(config, m, n // halved, 2 * config.k_tile_elements - 32)
    stops = stops_at_the_end(case, monkeypatch)
    assert len(stops) == cluster_m * cluster_n
    for block, stop in stops.items():
        plan = expected_stages(case, block, config.cluster_shape)
        for buffer in plan.core:
            if buffer.name != "c":
                expected = plan.memory[buffer.offset : buffer.end]
                assert np.array_equal(stop.shared[buffer.name], expected), (block, buffer.name)


SMALL = BlockScaledMatmulConfig(mma_shape=(64, 8), num_pipeline_stages=2, **LONE)
ORDERS = {
    "plain": SMALL,
    "strips along n": replace(SMALL, block_swizzle_size=2, raster_order="along_n"),
    "pairs": replace(SMALL, mma_shape=(128, 16), cta_group=2, cluster_shape=(2, 1, 1)),
}


@pytest.mark.parametrize("order", ORDERS)
@examples(4)
@given(seed=st.integers(0, 2**32))
def test_every_tile_is_computed_exactly_once_under_any_hand_out_order(order, seed):
    config = ORDERS[order]
    m, n = 3 * config.mma_shape[0], 3 * config.mma_shape[1]
    run = simulate(make_case(config, m, n, 16), seed)
    assert run.errors == []  # two CTAs that stored one tile would race

    down, across, _ = config.grid_dim(m, n)
    clusters = itertools.product(range(0, down, config.cta_group), range(across), [0])
    mmas = Counter(event.cta for event in run.events if event.kind == "tcgen05.mma")
    cancelled = [event.name for event in run.events if event.kind == "cancel"]
    assert sorted([*map(cta_name, mmas), *cancelled]) == sorted(map(cta_name, clusters))
    for cta, count in mmas.items():
        taken = sum(event.kind == "cancel" and event.cta == cta for event in run.events)
        assert count == 4 * (1 + taken)


def test_the_seed_decides_which_clusters_are_handed_out():
    case = make_case(SMALL, 192, 24, 16)
    orders = [
        tuple(event.name for event in simulate(case, seed).events if event.kind == "cancel")
        for seed in (0, 1, 0)
    ]
    assert orders[0] == orders[2] != orders[1]
    assert len(orders[0]) > 0


@pytest.mark.parametrize("block", [(1, 0), (2, 3), (4, 1), (3, 2)])
def test_a_cta_computes_the_tile_that_the_reference_gives_its_block(block, monkeypatch):
    config = ORDERS["strips along n"]
    monkeypatch.setattr(binding, "launch", partial(simulator.launch, ctas=[block]))
    out = make_case(config, 5 * 64, 4 * 8, 16).run(simulator, gpu="b200")
    written = np.argwhere((~np.isnan(out)).reshape(5, 64, 4, 8).any(axis=(1, 3)))
    assert written.tolist() == [list(tile_of(config, block, (5, 4)))]
