"""The tcgen05 kernel in the simulator. `simulator.matmul` and `swiglu` raise on any error."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.blackwell import B200, LONE, VARIANTS, cases, make_case, make_operand
from tests.cases.blackwell_configs import matmul_configs, swiglu_configs
from tiletwin import reference, simulator
from tiletwin.reference.base.element_types import BFLOAT16, E2M1, E4M3, FLOAT16
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig, FusedSwiGLUMatmulConfig
from tiletwin.testing import assert_same_bits

SEEDS = st.integers(0, 2**16)


def assert_sides_agree(case, seed=0):
    assert_same_bits(case.run(simulator, gpu="b200", seed=seed), case.run(reference, gpu="b200"))


@examples(6)
@given(cases(matmul_configs()), SEEDS)
def test_any_matmul_variant_gives_the_references_bits(case, seed):
    assert_sides_agree(case, seed)


@examples(6)
@given(cases(swiglu_configs()), SEEDS)
def test_any_swiglu_variant_gives_the_references_bits(case, seed):
    assert_sides_agree(case, seed)


@pytest.mark.parametrize(
    "kind, rows, c_type",
    [
        (FusedSwiGLUMatmulConfig, 128, "bfloat16"),
        (FusedSwiGLUMatmulConfig, 64, "float32"),
        (BlockScaledMatmulConfig, 64, "bfloat16"),
        (BlockScaledMatmulConfig, 64, "float16"),
    ],
)
def test_swapped_outputs_are_staged_with_no_bank_conflict(kind, rows, c_type):
    config = kind(mma_shape=(rows, 16), AB_swapped=True, c_type=c_type, **LONE)
    case, runs = make_case(config, 16, rows, 64), []
    actual = case.run(simulator, gpu="b200", runs=runs)
    assert_same_bits(actual, case.run(reference, gpu="b200"))
    assert [str(finding) for run in runs for finding in run.findings] == []


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_named_variant_gives_the_references_bits_over_several_tiles(variant):
    config = VARIANTS[variant]
    m, n = 2 * config.mma_shape[0] + 8, config.mma_shape[1] + 24
    m, n = (n, m) if config.AB_swapped else (m, n)
    k = config.k_tile_elements * config.num_pipeline_stages + 35
    assert_sides_agree(make_case(config, m, n, k, fused=True, order="up_gate"))


@pytest.mark.parametrize(
    ("a_kind", "b_kind"),
    [
        ((None, BFLOAT16), ("mxfp4", E2M1)),
        (("nvfp4", E2M1), ("mxfp8", E4M3)),
        (("mxfp4", E2M1), ("mxfp4", E2M1)),
    ],
    ids=["weights widened", "both widened", "block-scaled"],
)
def test_the_default_config_takes_any_pair_of_formats(a_kind, b_kind):
    rng = np.random.default_rng(0)
    a, b = make_operand(rng, *a_kind, (5, 77)), make_operand(rng, *b_kind, (40, 77))
    options = {"transpose_b": True, "gpu": "b200"}
    assert_same_bits(simulator.matmul(a, b, **options), reference.matmul(a, b, **options))


def test_b_may_be_stored_k_by_n_and_the_operands_may_be_strided():
    rng = np.random.default_rng(0)
    a, b = (make_operand(rng, None, FLOAT16, shape) for shape in [(2, 17, 140), (70, 33)])
    assert_same_bits(
        simulator.matmul(a[..., ::2], b, gpu="b200"), reference.matmul(a[..., ::2], b, gpu="b200")
    )


def test_no_config_changes_a_bit():
    case = make_case(BlockScaledMatmulConfig(scaling_kind="nvfp4"), 9, 40, 300)
    swapped = replace(case.config, mma_shape=(128, 16), AB_swapped=True, **LONE)
    assert_same_bits(
        replace(case, config=swapped).run(simulator, gpu=B200), case.run(simulator, gpu=B200)
    )
