from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, OUTPUT_TYPES
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig, FusedSwiGLUMatmulConfig
from tiletwin.reference.kernels.blackwell.choice import check_config, default_config
from tiletwin.reference.problem import Problem

B200 = GPUS["b200"]


def problem_of(m, n, k, **fields):
    defaults = {"gpu": B200, "a_type": BFLOAT16, "b_type": BFLOAT16, "out_type": BFLOAT16}
    return Problem(batch_shape=(m,), n=n, k=k, **defaults | fields)


def summary(config):
    return (
        config.mma_shape[:2],
        config.cta_group,
        config.AB_swapped,
        config.k_group_size,
        config.num_accum_pipeline_stages,
        config.num_clc_pipeline_stages,
        config.block_swizzle_size,
    )


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        # 64×8 tiles number 128, which is one wave, and nothing is smaller.
        ((8, 8192, 4096), ((64, 8), 1, True, 4, 1, 0, 0)),
        # 224 tiles of 128×16 take two waves. Every other tile takes more.
        ((16, 28672, 4096), ((128, 16), 1, True, 2, 2, 2, 0)),
        # 74 pairs hold the 64 tiles of 128×64, but not the 86 of 128×48.
        ((128, 4096, 1024), ((128, 64), 2, False, 2, 1, 0, 0)),
        # 25 waves. Strips 4 wide read 32·128 + 4·2·256 rows, and 8 wide 19·128 + 8·256.
        ((4096, 28672, 4096), ((256, 256), 2, False, 1, 2, 2, 8)),
    ],
)
def test_the_swiglu_rule_gives_the_configs_worked_out_by_its_formulas(shape, expected):
    config = default_config(problem_of(*shape, order="interleaved"))
    assert summary(config) == expected
    assert config.register_swiglu


def test_waves_use_the_real_sm_count():
    few = default_config(problem_of(256, 256, 64, gpu=replace(B200, sm_count=2)))
    assert few.mma_shape[:2] == (256, 256)
    assert default_config(problem_of(256, 256, 64)).mma_shape[:2] == (128, 32)


EXTENTS = st.integers(0, 300) | st.integers(0, 2**14)
FORMATS = st.sampled_from([None, "mxfp8", "mxfp6_e2m3", "mxfp4", "nvfp4"])


@given(EXTENTS, EXTENTS, EXTENTS, FORMATS, FORMATS, st.sampled_from(OUTPUT_TYPES), st.booleans())
def test_the_default_suits_its_problem(m, n, k, a_format, b_format, out_type, gated):
    fields = {"a_format": a_format, "b_format": b_format, "out_type": out_type}
    problem = problem_of(m, 2 * n, k, **fields, order="gate_up" if gated else None)
    config = default_config(problem)
    check_config(problem, config)
    assert config.c_type == out_type


def test_the_default_puts_a_very_long_axis_along_the_grids_x():
    assert default_config(problem_of(256, 2**30, 8)).AB_swapped


def test_mx_formats_mix_in_one_instruction_and_nvfp4_with_them_is_widened():
    mixed = default_config(problem_of(8, 8, 8, a_format="mxfp8", b_format="mxfp4"))
    assert (mixed.mma_kind, mixed.a_type, mixed.b_type) == ("mxf8f6f4", E4M3, E2M1)
    assert default_config(problem_of(8, 8, 8, a_format="nvfp4", b_format="mxfp4")).mma_kind == "f16"


def test_promoted_fp8_is_left_to_mma_sync():
    assert not default_config(problem_of(8, 8, 8, a_type=E4M3, b_type=E4M3, use_fast_accum=False))


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        (BlockScaledMatmulConfig(), {"gpu": GPUS["h100"]}, "needs tcgen05"),
        (BlockScaledMatmulConfig(), {"order": "gate_up"}, "takes a FusedSwiGLUMatmulConfig"),
        (BlockScaledMatmulConfig(scaling_kind="mxfp4"), {}, "need scaling_kind=None"),
        (FusedSwiGLUMatmulConfig(use_bias=True), {"order": "gate_up"}, "there is no bias"),
        (FusedSwiGLUMatmulConfig(num_pipeline_stages=40), {"order": "gate_up"}, "shared memory"),
        (BlockScaledMatmulConfig(mma_shape=(256, 16)), {}, "tiles across"),
        (
            BlockScaledMatmulConfig(a_type=E4M3),
            {"a_type": E4M3, "b_type": E4M3, "use_fast_accum": False},
            "use_fast_accum is False",
        ),
    ],
)
def test_a_config_that_does_not_suit_the_problem_is_refused(config, fields, message):
    with pytest.raises(TiletwinError, match=message):
        check_config(problem_of(8, 2**21, 8, **fields), config)
