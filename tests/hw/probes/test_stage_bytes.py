"""`stage_bytes` against what each kernel's own loader leaves in shared memory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.multistage import operands
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.hw.runtime import programs as on_hardware
from tiletwin.reference import MatmulConfig, find_gpu
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.stages import stage_bytes, stage_layouts
from tiletwin.simulator.calls import binding as simulated

PROBES = Path(__file__).parent

CP_ASYNC = {
    "64 and 128": MatmulConfig(block_tile_shape=(32, 128, 32)),
    "128 in two panels": MatmulConfig(block_tile_shape=(16, 32, 128), transpose_b=True),
    "32": MatmulConfig(block_tile_shape=(64, 16, 32), warp_tile_shape=(16, 16, 32)),
    "none": MatmulConfig(a_type="e4m3", block_tile_shape=(16, 32, 64), AB_swapped=True),
    "tf32": MatmulConfig(a_type="float32", block_tile_shape=(32, 64, 16)),
}
TMA = {
    "mn-major": MatmulConfig(mma_shape=(64, 128, 16), k_group_size=2, num_pipeline_stages=2),
    "swapped": MatmulConfig(mma_shape=(64, 24, 16), AB_swapped=True),
    "transposed first": MatmulConfig(a_type="e5m2", mma_shape=(64, 32, 32)),
}


def dump_stage(side, config, a, b, tile, step, size):
    """Lower the matmul as usual, then swap its kernel for a probe with the same constants."""

    def lower(gpu, views):
        product = check_matmul(a, b, config, gpu=gpu)
        program = lower_product(product, a, b, None, views)
        kernel = program.launches.pop()
        probe = PROBES / ("wgmma_stage.cu" if config.uses_wgmma else "multistage_stage.cu")
        dump = program.output("dump", np.dtype(np.uint8), (size,))
        del program.outputs["out"]
        operands = kernel.args[0] if config.uses_wgmma else kernel.args
        launch = replace(
            kernel,
            source=replace(kernel.source, name=probe.name, text=probe.read_text()),
            entry="dump_stage",
            grid=(1, 1, 1),
            args=(*operands[:2], *map(np.int32, (*tile, step, product.problem.k)), dump),
        )
        program.launches.append(launch)
        return program

    if side == "hw":
        return on_hardware.run(object(), {"a": a, "b": b}, lower)["dump"]
    return simulated.run({"a": a, "b": b}, lower, find_gpu("h100"), 0)["dump"]


@pytest.mark.parametrize("side", ["simulator", pytest.param("hw", marks=pytest.mark.hopper)])
@pytest.mark.parametrize("config", (CP_ASYNC | TMA).values(), ids=list(CP_ASYNC | TMA))
@examples(4)
@given(
    m=st.integers(2, 100),
    n=st.sampled_from([16, 37, 144]),
    k=st.sampled_from([272, 21]),
    data=st.data(),
)
def test_a_stage_holds_the_bytes_that_the_plan_predicts(side, config, m, n, k, data):
    a, b = operands(config, m, n, k)
    across, down, _ = config.grid_dim(m, n)
    tile = (down - 1, data.draw(st.integers(0, across - 1)))
    last_step = (k - 1) // stage_layouts(config)["a"].sizes[1]
    step = data.draw(st.sampled_from([last_step, 0]))

    expected = np.concatenate(list(stage_bytes(config, a, b, tile=tile, step=step).values()))

    np.testing.assert_array_equal(
        dump_stage(side, config, a, b, tile, step, expected.size), expected
    )
