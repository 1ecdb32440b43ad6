from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

from tests.cases.blackwell import fill_stage
from tests.cases.blackwell_configs import matmul_configs
from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, E8M0
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError, TiletwinError
from tiletwin.reference.kernels.blackwell import (
    BlockScaledMatmulConfig,
    BlockScaledSmem,
    FusedSwiGLUMatmulConfig,
)
from tiletwin.reference.layouts.scale_tiles import tile_scales

MXFP8 = {"scaling_kind": "mxfp8", "mma_shape": (256, 256, 32), "num_accum_pipeline_stages": 1}
NVFP4 = {"scaling_kind": "nvfp4", "mma_shape": (128, 128, 32), "cta_group": 1}
MXFP4 = {"scaling_kind": "mxfp4", "mma_shape": (256, 128, 32), "AB_swapped": True}


def smem_of(fields, **more):
    return BlockScaledSmem(BlockScaledMatmulConfig(**fields | more))


@pytest.mark.parametrize(
    ("fields", "output", "sfa", "sfb", "stages"),
    [
        (MXFP8, (128, 64), (32, 16), (64, 16), 5),
        (NVFP4, (128, 64), (32, 64), (32, 64), 5),
        (MXFP4, (32, 128), (32, 32), (32, 32), 8),
    ],
)
def test_the_worked_examples_have_their_tile_shapes(fields, output, sfa, sfb, stages):
    smem = smem_of(fields)
    assert smem.config.num_pipeline_stages == stages
    assert smem.c_tiles().shape == (2, *output)
    assert smem.sfa_tiles().shape == (stages, *sfa)
    assert smem.sfb_tiles().shape == (stages, *sfb)


@pytest.mark.parametrize(
    ("fields", "sizes"),
    [
        (MXFP8, (163840, 7680, 16384, 187904)),
        (NVFP4, (163840, 20480, 16384, 200704)),
        (MXFP4, (196608, 16384, 8192, 221184)),
    ],
)
def test_the_worked_examples_have_their_element_counts(fields, sizes):
    smem = smem_of(fields)
    methods = smem.ab_pipeline_size, smem.sf_pipeline_size, smem.c_output_size, smem.total_tile_size
    assert tuple(method() for method in methods) == sizes


@pytest.mark.parametrize(
    ("fields", "offsets", "size", "columns"),
    [
        (MXFP8, [81920, 163840, 196608, 199168, 204288], 204496, 316),
        (NVFP4, [81920, 163840, 196608, 206848, 217088], 217312, 416),
        (MXFP4, [131072, 196608, 212992, 221184, 229376], 229648, 384),
    ],
)
def test_the_worked_examples_have_their_offsets_and_totals(fields, offsets, size, columns):
    smem = smem_of(fields)
    found = [smem.core[name].offset for name in ("b", "c", "sfa", "sfb")]
    assert [*found, smem.pipelines.offset] == offsets
    assert (smem.size_in_bytes, smem.tensor_memory.total_columns) == (size, columns)


def test_a_cluster_of_eight_has_its_worked_barrier_counts():
    pipelines = smem_of(MXFP4, cluster_shape=(4, 2, 1)).pipelines
    assert pipelines.input.expected_bytes == 53248
    assert sum(ring.stages for ring in pipelines.rings) == 14
    assert [ring.empty_arrivals for ring in pipelines.rings] == [3, 256, 1568, 32]


def test_the_worked_scale_is_at_its_index_and_its_byte():
    scales = np.zeros((256, 512 // 32), np.uint8)
    scales[200, 300 // 32] = 1
    atoms = tile_scales(scales)
    assert np.argwhere(atoms.reshape(2, 4, 32, 4, 4)).tolist() == [[1, 2, 8, 2, 1]]
    assert np.flatnonzero(atoms).tolist() == [3209]


@given(matmul_configs())
def test_buffers_never_overlap_and_swizzled_ones_start_on_1024(config):
    buffers = list(BlockScaledSmem(config).shared_memory)
    assert all(one.end <= other.offset for one, other in pairwise(buffers))
    assert all(b.offset % 1024 == b.stage_bytes % 1024 == 0 for b in buffers if b.swizzle)


@given(matmul_configs())
def test_the_estimate_that_picks_the_stages_is_never_too_low(config):
    estimate = config.shared_budget().total(config.num_pipeline_stages)
    assert BlockScaledSmem(config).size_in_bytes <= estimate


def test_the_accessors_are_views_of_the_given_buffer():
    config = BlockScaledMatmulConfig(**MXFP8)
    buffer = np.zeros(204496, np.uint8)
    smem = BlockScaledSmem(config, buffer=buffer)
    for tiles in (smem.a_tiles, smem.b_tiles, smem.c_tiles, smem.sfa_tiles, smem.sfb_tiles):
        tiles()[1].view(np.uint8)[0, 0] = 1
    assert list(np.flatnonzero(buffer)) == [16384, 98304, 180224, 197120, 200192]
    assert [smem.a_tiles().dtype, smem.c_tiles().dtype] == [E4M3, BFLOAT16]
    assert smem.sfb_tiles().dtype == E8M0


def test_a_filled_stage_holds_swizzled_rows_and_whole_atoms():
    smem = smem_of(NVFP4)
    tile, scales = np.zeros((128, 128), np.uint8), np.zeros((128, 16), np.uint8)
    tile[1, 0], scales[72, 9] = 7, 5
    fill_stage(smem, 2, tile, tile, scales, scales)
    assert np.argwhere(smem.a_tiles()).tolist() == [[2, 1, 16]]
    sfa = smem.sfa_tiles()[2].view(np.uint8)
    assert list(np.flatnonzero(sfa)) == [2 * 512 + 16 * 8 + 4 * 2 + 1]


def test_a_dense_config_has_no_scale_tiles():
    smem = smem_of({"a_type": "float16"})
    assert smem.sf_pipeline_size() == smem.sfa_tiles().size == 0
    assert [buffer.name for buffer in smem.core] == ["a", "b", "c"]


def test_stages_are_rounded_down_to_whole_groups():
    config = smem_of(NVFP4, k_group_size=2).config
    assert (config.num_pipeline_stages, config.num_group_pipeline_stages) == (4, 2)


def test_the_default_stages_also_fit_tensor_memory():
    config = smem_of(NVFP4, mma_shape=(128, 192)).config
    assert (config.shared_budget().max_stages(), config.num_pipeline_stages) == (4, 2)


def test_too_many_stages_are_refused_with_the_shared_budget_itemised():
    with pytest.raises(InvalidValueError) as refusal:
        smem_of(MXFP8, num_pipeline_stages=6)
    for item in ("232448", "98304  A tiles, 6 × 16384", "6144  SFB tiles", "32768  two output"):
        assert item in str(refusal.value)
    assert "5 stages fit" in str(refusal.value)


def test_two_wide_accumulators_are_refused_with_the_columns_itemised():
    with pytest.raises(InvalidValueError) as refusal:
        smem_of(MXFP8, num_accum_pipeline_stages=2)
    for item in ("524 columns of tensor memory", "512  accumulators, 2 × 256", "8  SFB, 1 × 8"):
        assert item in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scaling_kind": "fp8_1x128"}, "scaling_kind is 'fp8_1x128'"),
        ({"mma_shape": (128, 128)}, "128 rows a CTA"),
        ({"mma_shape": (256, 24)}, "multiple of 16"),
        ({"mma_shape": (256, 128, 16)}, "spans 32 bytes"),
        ({"mma_shape": 256}, "tuple of integers"),
        ({"cta_group": 4}, "1 or 2"),
        ({"cluster_shape": (3, 1, 1)}, "divides"),
        ({"cluster_shape": (4, 4, 1)}, "at most 8"),
        ({"cluster_shape": (2, 3, 1)}, "whole swizzle patterns"),
        ({"block_swizzle_size": 3}, "block_swizzle_size is 3"),
        ({"num_split_k": 2}, "num_split_k is 2"),
        ({"num_pipeline_stages": 1, "k_group_size": 2}, "at least k_group_size"),
        ({"transpose_b": False}, "blocks run along K"),
        ({"a_type": "bfloat16"}, "a_type is bfloat16"),
        ({"c_type": "float64"}, "c_type is float64"),
    ],
)
def test_a_config_that_no_kernel_could_use_is_refused(change, message):
    with pytest.raises(TiletwinError, match=message):
        smem_of(MXFP8, **change)


def test_stated_types_must_agree_with_the_config():
    config = BlockScaledMatmulConfig(**NVFP4)
    assert BlockScaledSmem(config, a_type=np.uint8, sfa_dtype=E4M3).a_type == E2M1
    with pytest.raises(InvalidValueError, match="sfb_dtype is float8_e8m0fnu"):
        BlockScaledSmem(config, sfb_dtype=E8M0)


def test_the_other_kernels_config_and_a_short_buffer_are_refused():
    with pytest.raises(InvalidTypeError, match="needs a BlockScaledMatmulConfig"):
        BlockScaledSmem(FusedSwiGLUMatmulConfig())
    with pytest.raises(InvalidValueError, match="at least 217312 bytes"):
        BlockScaledSmem(BlockScaledMatmulConfig(**NVFP4), buffer=np.zeros(9, np.uint8))
