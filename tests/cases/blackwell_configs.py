"""Hypothesis strategies for every variant of the Blackwell kernels."""

from hypothesis import strategies as st

from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    FLOAT16,
    FLOAT32,
    OUTPUT_TYPES,
)
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig, FusedSwiGLUMatmulConfig

# (scaling_kind, a_type, b_type)
OPERANDS = [
    (None, BFLOAT16, BFLOAT16),
    ("mxfp8", E4M3, E4M3),
    ("mxfp4", E2M1, E2M1),
    ("nvfp4", E2M1, E2M1),
    (None, FLOAT16, FLOAT16),
    (None, FLOAT32, FLOAT32),
    (None, E4M3, E5M2),
    ("mxfp8_e5m2", E5M2, E2M1),
    ("mxfp6_e2m3", E2M3, E3M2),
]


@st.composite
def _shared_fields(draw, stages, n_step=8):
    scaling_kind, a_type, b_type = draw(st.sampled_from(OPERANDS))
    cta_group = draw(st.sampled_from([1, 2]))
    block_m = 128 if scaling_kind else draw(st.sampled_from([64, 128]))
    pairs, cluster_n = draw(st.sampled_from([(1, 1), (2, 1), (1, 2), (2, 2)]))
    step = n_step * cta_group * pairs
    mma_n = step * draw(st.integers(1, max(1, 64 // step)) | st.integers(1, 256 // step))
    group = draw(st.sampled_from([1, 2]))
    # The widest tiles leave room for only a little of everything else.
    most_accumulators = 3 if mma_n <= 96 else 2 if mma_n <= 128 or not scaling_kind else 1
    most_stages = 4 if mma_n <= 128 else 2
    return {
        "scaling_kind": scaling_kind,
        "a_type": a_type,
        "b_type": b_type,
        "c_type": draw(st.sampled_from(OUTPUT_TYPES)),
        "mma_shape": (block_m * cta_group, mma_n),
        "cta_group": cta_group,
        "cluster_shape": (pairs * cta_group, cluster_n, 1),
        "AB_swapped": draw(st.booleans()),
        "k_group_size": group,
        "num_pipeline_stages": stages and group * draw(st.integers(1, most_stages // group)),
        "num_accum_pipeline_stages": draw(st.integers(1, most_accumulators)),
        "num_clc_pipeline_stages": draw(st.sampled_from([2, 1, 0])),
        "block_swizzle_size": draw(st.sampled_from([0, 1, 2])),
        "raster_order": draw(st.sampled_from(["along_m", "along_n"])),
    }


def matmul_configs(stages="few"):
    """Few stages let a short K lap the ring. With `stages=None` there are as many as fit."""
    return _shared_fields(stages).map(lambda fields: BlockScaledMatmulConfig(**fields))


@st.composite
def swiglu_configs(draw, stages="few"):
    from_registers = draw(st.booleans())
    fields = draw(_shared_fields(stages, n_step=8 if from_registers else 16))
    return FusedSwiGLUMatmulConfig(
        **fields, register_swiglu=from_registers, use_bias=draw(st.booleans())
    )
