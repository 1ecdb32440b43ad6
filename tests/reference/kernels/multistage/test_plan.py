"""The multistage kernel's plan, and the stages of any config."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.multistage import operands, tuned_configs
from tiletwin.reference import InvalidTypeError, InvalidValueError, MatmulConfig, MatmulKernels
from tiletwin.reference.base.element_types import OPERAND_TYPES
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.multistage.plan import MultistagePlan, TilePlan
from tiletwin.reference.kernels.stages import shared_memory_plan, stage_bytes, stage_layouts
from tiletwin.reference.layouts import Wavefronts, ldmatrix_wavefronts


def test_no_tile_that_a_config_can_have_meets_a_bank_conflict():
    for rows, steps, itemsize, major in itertools.product(
        (16, 32, 64, 128, 256), (2, 4, 8), (1, 2, 4), ("k", "mn")
    ):
        tile = TilePlan(rows=rows, depth=32 * steps // itemsize, itemsize=itemsize, major=major)
        lines = tile.stage_bytes // 128
        assert tile.read_wavefronts == tile.copy_wavefronts == Wavefronts(lines, lines), tile


@pytest.mark.parametrize("transpose_b", [False, True])
def test_the_core_matrices_that_wgmma_reads_meet_no_bank_conflict(transpose_b):
    config = MatmulConfig(mma_shape=(64, 128, 16), k_group_size=2, transpose_b=transpose_b)
    addresses = stage_layouts(config)["b"].addresses()
    lines = addresses if transpose_b else addresses.T
    assert ldmatrix_wavefronts(lines[:, ::8].T.reshape(-1, 8)) == Wavefronts(256, 256)


def test_without_its_swizzle_a_64_byte_row_costs_four_times_as_much():
    config = MatmulKernels(transpose_b=True).ampere_128x128_4
    assert MultistagePlan(config).read_wavefronts == Wavefronts(256, 256)
    assert MultistagePlan(config, swizzled=False).read_wavefronts == Wavefronts(1024, 256)


@given(tuned_configs(sizes=(16, 64, 128)))
def test_every_a_stage_precedes_every_b_stage_within_the_configs_bytes(config):
    memory = shared_memory_plan(config)
    assert (memory["a"].offset, memory["b"].offset) == (0, memory["a"].end)
    assert memory["a"].stage_bytes % 1024 == memory["b"].stage_bytes % 1024 == 0
    (bm, bn, bk), groups = config.block_tile_shape, config.num_warp_k_partitions
    rings = groups * config.num_pipeline_stages * (bm + bn) * bk * config.a_type.itemsize
    output_tile = 2 * bm * bn * (config.c_type.itemsize == 2)
    assert config.shared_mem_usage == max(rings, output_tile, 4 * bm * bn * (groups // 2))


def test_a_stage_holds_swizzled_rows_and_zeros_past_the_edge():
    config = MatmulConfig(transpose_b=True)
    a, b = operands(config, 131, 8, 40)

    stage = stage_bytes(config, a, b, tile=(1, 0), step=1)["a"].view(a.dtype).reshape(128, 4, 8)

    expected = np.zeros_like(stage)
    expected[0, 0], expected[1, 0], expected[2, 1] = a[128:, 32:]
    np.testing.assert_array_equal(stage, expected)


def test_stage_bytes_refuses_other_types_and_tiles_outside_the_product():
    config = MatmulConfig()
    a, b = operands(config, 8, 8, 8)
    with pytest.raises(InvalidTypeError, match="a is float32"):
        stage_bytes(config, a.astype(np.float32), b)
    with pytest.raises(InvalidValueError, match=r"tile is \(0, 1\)"):
        stage_bytes(config, a, b, tile=(0, 1))


@given(
    st.tuples(*[st.integers(1, 9000)] * 2),
    st.sampled_from(["a100", "rtx3090", "rtx5090"]),
    st.sampled_from(OPERAND_TYPES),
)
def test_the_default_config_never_splits_k_and_leaves_room_for_two_ctas(shape, gpu, dtype):
    a, b = np.empty((shape[0], 1), dtype), np.empty((1, shape[1]), dtype)
    product = check_matmul(a, b, gpu=gpu)
    assert product.config.k_slices(9000) == [[slice(0, 9000)]]
    assert MultistagePlan(product.config).resident_ctas(product.problem.gpu) >= 2
