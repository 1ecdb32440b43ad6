"""Our kernels stage their outputs with no bank conflict."""

import pytest

from tests.cases.blackwell import LONE
from tiletwin import reference, simulator
from tiletwin.reference import BlockScaledMatmulConfig, FusedSwiGLUMatmulConfig, MatmulConfig
from tiletwin.testing import assert_same_bits, hostile


def hopper(c_type, width, **fields):
    return MatmulConfig(transpose_b=True, c_type=c_type, mma_shape=(64, width, 16), **fields)


CASES = {
    "float32": ("h100", False, hopper("float32", 32)),
    "float32, narrow boxes": ("h100", False, hopper("float32", 16)),
    "float32, swapped": ("h100", False, hopper("float32", 16, AB_swapped=True)),
    "float32, swapped and gated": ("h100", True, hopper("float32", 16, AB_swapped=True)),
    "tcgen05, float16": (
        "b200",
        False,
        BlockScaledMatmulConfig(c_type="f16", mma_shape=(64, 32), **LONE),
    ),
    "tcgen05, gated": ("b200", True, FusedSwiGLUMatmulConfig(mma_shape=(128, 64), **LONE)),
}


@pytest.mark.parametrize(("gpu", "gated", "config"), CASES.values(), ids=list(CASES))
def test_a_staged_output_has_no_finding(gpu, gated, config):
    a, b = (hostile((64, 64), "bfloat16", "normal", seed) for seed in (0, 1))
    name, keywords = ("swiglu", {"order": "gate_up"}) if gated else ("matmul", {})
    keywords |= {"config": config, "gpu": gpu}
    runs = []
    result = getattr(simulator, name)(a, b, runs=runs, **keywords)
    assert_same_bits(result, getattr(reference, name)(a, b, **keywords))
    assert [str(finding) for finding in runs[0].findings if finding.severity != "note"] == []
