import numpy as np
import pytest
from hypothesis import given

from tests.cases.blackwell_configs import swiglu_configs
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.kernels.blackwell import FusedSwiGLUMatmulConfig, SwiGLUKernelConstants

REGISTERS = {"mma_shape": (256, 256, 16), "register_swiglu": True}
STAGED = {"mma_shape": (256, 128, 16), "use_bias": True}
SWAPPED = {
    "mma_shape": (128, 64, 16),
    "use_bias": True,
    "AB_swapped": True,
    "k_group_size": 2,
    "num_accum_pipeline_stages": 1,
    "num_clc_pipeline_stages": 0,
}


def constants_of(fields, **more):
    return SwiGLUKernelConstants(FusedSwiGLUMatmulConfig(**fields | more))


@pytest.mark.parametrize(
    ("fields", "output", "stages", "box", "elements"),
    [
        (REGISTERS, (128, 64), 6, (128, 32), (4096, 4096)),
        (STAGED, (128, 64), 7, (128, 32), (4096, 4096)),
        (SWAPPED, (32, 128), 16, (32, 32), (1024, 2048)),
    ],
)
def test_the_worked_examples_have_their_tiles(fields, output, stages, box, elements):
    c = constants_of(fields)
    assert (c.OutputM, c.OutputN, c.config.num_pipeline_stages) == (*output, stages)
    assert (c.c_store_m, c.c_tma_inner) == c.CTileLayout.shape == c.CDescLayout.shape == box
    assert (c.c_out_pair_tile_elems, c.c_out_tile_elems) == elements


@pytest.mark.parametrize(
    ("fields", "sizes", "threads"),
    [
        (REGISTERS, (196848, 196864, 196848), 224),
        (STAGED, (172832, 172928, 189312), 256),
        (SWAPPED, (197056, 197120, 205312), 256),
    ],
)
def test_the_worked_examples_have_their_bytes_and_threads(fields, sizes, threads):
    c = constants_of(fields)
    assert (c.SmemType.total_bytes, c.c_out_smem_offset, c.total_smem_bytes) == sizes
    assert (threads, threads - 224) == (c.NUM_THREADS, c.EPILOGUE_LOAD_THREADS)


def test_a_cluster_divides_the_boxes_among_its_ctas():
    c = constants_of(STAGED, cluster_shape=(4, 2, 1))
    assert c.ATileLayout.shape == c.ADescLayout.shape == (1, 64, 64)
    assert c.BTileLayout.shape == c.BDescLayout.shape == (1, 32, 64)
    assert (c.ATileLayout.stride, c.ADescLayout.stride) == ((4096, 64, 1), (1, 1, 1))
    assert c.pipelines.clc.empty_arrivals == 32 + 8 * 224


def test_the_bias_ring_follows_the_rows_of_w_and_its_tile_the_mma():
    c = constants_of(SWAPPED, mma_shape=(256, 64))
    assert (c.bias_dim, c.bias_ring.full_arrivals, c.bias_ring.empty_arrivals) == (128, 16, 128)
    tile = c.Bias1DTile(np.zeros(512, c.c_type))
    assert tile.shape == c.Bias1DTileLayout.shape == (1, 64)
    assert not tile.flags.writeable


def test_accumulators_are_spread_over_tensor_memory():
    assert constants_of(STAGED).tensor_memory.accumulator_column(1) == 256


def test_only_the_register_route_takes_an_output_tile_narrower_than_tma():
    narrow = {"mma_shape": (128, 48)}
    c = constants_of(narrow, register_swiglu=True)
    assert (c.c_out_smem_inner, c.c_tma_inner) == (4, 8)
    with pytest.raises(InvalidValueError, match="Set register_swiglu"):
        constants_of(narrow)


def test_a_stated_number_of_stages_needs_only_to_really_fit():
    assert constants_of(REGISTERS, num_pipeline_stages=7).total_smem_bytes == 229632
    with pytest.raises(InvalidValueError, match=r"262416 bytes .*a 8 × 16384, b 8 × 16384"):
        constants_of(REGISTERS, num_pipeline_stages=8)


@given(swiglu_configs(stages=None))
def test_the_default_stages_leave_room_for_a_float32_bias(config):
    assert SwiGLUKernelConstants(config, bias_type="float32").total_smem_bytes <= 232448
