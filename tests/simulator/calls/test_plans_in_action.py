"""The real kernels, simulated, against what their plans say of banks and barriers."""

import pytest

from tests.cases.multistage import operands
from tiletwin import simulator
from tiletwin.reference import MatmulConfig, Ring
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.layouts import Wavefronts


def simulate(config, m, n, k):
    runs = []
    simulator.matmul(*operands(config, m, n, k), config, runs=runs)
    return runs[-1]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "e4m3"])
def test_the_multistage_loop_takes_the_wavefronts_of_its_plan(dtype):
    config = MatmulConfig(a_type=dtype, block_tile_shape=(32, 32, 64), register_swiglu=True)
    plan, tiles, steps = MultistagePlan(config), 2, 64 // config.mma_shape[2]

    run = simulate(config, 32, 32, 64 * tiles)

    # Fragments run one step past the end of K, and copies three tiles further.
    copies = ((tiles + 3) * steps + 1) * plan.copy_wavefronts.count // steps
    reads = (tiles * steps + 1) * plan.read_wavefronts.count // steps
    assert sum(run.wavefronts.values(), Wavefronts()) == Wavefronts(copies + reads, copies + reads)


def test_each_stage_of_the_wgmma_kernel_ends_its_phases_in_the_ring_models_order():
    ring, steps = Ring(stages=2), 5
    config = MatmulConfig(mma_shape=(64, 64, 16), num_pipeline_stages=ring.stages)

    ended = [e for e in simulate(config, 32, 64, 64 * steps).events if e.kind == "phase"]

    barriers = {"land": "full", "release": "empty"}
    for stage in range(ring.stages):
        expected = [
            (f"mbarrier {barriers[event.action]} stage {stage}", event.step // ring.stages)
            for event in ring.events(steps)
            if event.stage == stage and event.action in barriers
        ]
        assert [(e.name, e.phase) for e in ended if e.name.endswith(f" {stage}")] == expected
