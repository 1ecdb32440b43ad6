"""The wgmma kernel, executed by the simulator, gives the reference's bits and no error."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.hopper import PAIRS, calls
from tiletwin import reference, simulator
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("function", ["matmul", "swiglu"])
@pytest.mark.parametrize("kind", PAIRS)
@examples(5)
@given(data=st.data(), seed=seeds, sm_count=st.sampled_from([1, 2, 4, 132]))
def test_no_config_or_interleaving_changes_the_bits(kind, function, data, seed, sm_count):
    call = data.draw(calls(kind, function, largest=(200, 200)))
    assert_same_bits(call.on(simulator, seed=seed, sm_count=sm_count), call.on(reference))


@examples(10)
@given(data=st.data(), kind=st.sampled_from(list(PAIRS)), gated=st.booleans(), seed=seeds)
def test_the_default_config_gives_the_same_bits(data, kind, gated, seed):
    function = "swiglu" if gated else "matmul"
    call = data.draw(calls(kind, function, largest=(100, 100), default_config=True))
    assert_same_bits(call.on(simulator, seed=seed, sm_count=2), call.on(reference))


@pytest.mark.parametrize("k", [191, 192, 193, 384, 385])
def test_the_ring_runs_on_from_tile_to_tile(k):
    """Three stages hold 192 of K, and two clusters share nine tiles."""
    config = reference.MatmulConfig(
        mma_shape=(64, 16, 16), num_pipeline_stages=3, cluster_shape=(1, 2, 1), c_type="float32"
    )
    a, b = hostile((130, k), "bfloat16", "normal"), hostile((k, 72), "bfloat16", "normal", 1)
    assert_same_bits(simulator.matmul(a, b, config, sm_count=4), reference.matmul(a, b, config))


@pytest.mark.parametrize("k", [64, 320])
def test_a_held_tile_leaves_during_the_next_one_or_after_it(k):
    """A warp holds three boxes of each of three tiles, and a tile takes one step or five."""
    config = reference.MatmulConfig(mma_shape=(64, 48, 16), num_pipeline_stages=2)
    a, b = hostile((130, k), "bfloat16", "normal"), hostile((k, 48), "bfloat16", "normal", 1)
    result = simulator.matmul(a, b, config, sm_count=1, runs=(runs := []))
    assert_same_bits(result, reference.matmul(a, b))
    assert not runs[-1].findings


@pytest.mark.parametrize(
    "kind, rows, swapped", [("bfloat16", 8, False), ("bfloat16", 8, True), ("mxfp4", 32, True)]
)
def test_a_short_tile_stores_only_its_own_rows(kind, rows, swapped):
    config = reference.MatmulConfig(
        transpose_b=True,
        mma_shape=(64, 16, 16),
        block_tile_shape=(rows, 16, 64),
        AB_swapped=swapped,
    )
    a = hostile((11, 128), "bfloat16", "normal")
    b = (hostile if kind == "bfloat16" else hostile_quantized)((rows + 4, 128), kind, "normal", 1)
    result = simulator.matmul(a, b, config, runs=(runs := []))
    assert_same_bits(result, reference.matmul(a, b, transpose_b=True))
    assert not runs[-1].findings
    with pytest.raises(reference.InvalidValueError, match="neither SwiGLU"):
        reference.swiglu(a, b, config=config, order="gate_up")


@pytest.mark.parametrize("cluster", [(1, 1, 3), (2, 1, 2), (1, 1, 8)])
def test_a_cluster_adds_the_partitions_as_the_second_kernel_would(cluster):
    """With eight partitions, some are empty and some CTAs finish no strip."""
    apart = reference.MatmulConfig(
        mma_shape=(64, 16, 16), num_k_partitions=cluster[2], c_type="f32"
    )
    a, b = hostile((70, 400), "bfloat16", "normal"), hostile((16, 400), "bfloat16", "normal", 1).T
    result = simulator.matmul(a, b, replace(apart, cluster_shape=cluster), runs=(runs := []))
    assert_same_bits(result, reference.matmul(a, b, apart))
    assert len(runs) == 1


@pytest.mark.parametrize(
    "kind, schedule", [("16-bit", "stream_k"), ("blockwise", "stream_k"), ("weights", "ping_pong")]
)
def test_no_schedule_changes_the_bits(kind, schedule):
    """Three CTAs share seven tiles of several steps each."""
    a, b = (
        (hostile if kind == "bfloat16" else hostile_quantized)((rows, 330), kind, "normal", rows)
        for rows, kind in zip((55, 40), PAIRS[kind][0], strict=True)
    )
    default = check_matmul(a, b, gpu="h100", transpose_b=True, out_dtype="float32").config
    config = replace(
        default,
        mma_shape=(64, 8, default.mma_shape[2]),
        block_tile_shape=None,
        AB_swapped=True,
        cluster_shape=(1, 1, 1),
        k_group_size=1,
        num_pipeline_stages=2,
        num_consumer=2 if schedule == "ping_pong" else 1,
        tile_schedule=schedule,
    )
    assert_same_bits(simulator.matmul(a, b, config, sm_count=3), reference.matmul(a, b, default))


@pytest.mark.parametrize("gpu", ["h100", "a100"])
def test_any_order_splits_a_long_k_alike_on_both_sides(gpu):
    a, b = (hostile((8, 4096), "bfloat16", "normal", seed) for seed in (0, 1))
    keywords = {"transpose_b": True, "out_dtype": "float32", "gpu": gpu}
    split = reference.matmul(a, b, batch_invariant=False, **keywords)
    assert split.tobytes() != reference.matmul(a, b, **keywords).tobytes()
    assert_same_bits(simulator.matmul(a, b, batch_invariant=False, **keywords), split)


@pytest.mark.parametrize("n", [96, 288, 300])
@pytest.mark.parametrize("order", ["interleaved", "up_gate"])
def test_up_rows_find_their_own_block_of_scales(n, order):
    x = hostile_quantized((8, 1200), "fp8_1x128", "normal")
    w = hostile_quantized((n, 1200), "fp8_128x128", "normal", 1)
    config = reference.MatmulConfig(
        a_type="e4m3", transpose_b=True, mma_shape=(64, 96, 32), num_pipeline_stages=2
    )
    result = simulator.swiglu(x, w, None, config, order=order, sm_count=1)
    assert_same_bits(result, reference.swiglu(x, w, None, config, order=order))


@pytest.mark.parametrize("m, n, k", [(0, 5, 3), (5, 0, 3), (5, 3, 0), (0, 0, 0), (1, 1, 1)])
@pytest.mark.parametrize("gpu", ["h100", "a100", "b200"])
def test_empty_and_single_sizes_work(m, n, k, gpu):
    a, b = hostile((m, k), "bfloat16"), hostile((k, n), "bfloat16")
    keywords = {"epilogue": reference.Epilogue(bias=hostile((n,), "float32")), "gpu": gpu}
    assert_same_bits(simulator.matmul(a, b, **keywords), reference.matmul(a, b, **keywords))


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x[:, 1:], lambda x: x[0, 0], np.asfortranarray, lambda x: x[:, :1]],
)
def test_leading_axes_are_a_batch(view):
    a, b = view(hostile((3, 5, 24), "float16", "normal")), hostile((24, 8), "float16", "normal")
    flat = reference.matmul(a.reshape(-1, 24), b)
    assert_same_bits(simulator.matmul(a, b), flat.reshape(*a.shape[:-1], 8))


def test_a_broadcast_operand_works():
    a = np.broadcast_to(hostile((1, 40), "bfloat16", "normal"), (6, 40))
    b = np.broadcast_to(hostile((40, 1), "bfloat16", "normal"), (40, 8))
    assert_same_bits(simulator.matmul(a, b), reference.matmul(a, b))


@pytest.mark.parametrize("order", ["interleaved", "gate_up", "up_gate"])
@pytest.mark.parametrize("h", [24, 21])
def test_no_order_copies_the_weights(order, h):
    runs = []
    x, w = hostile((4, 64), "bfloat16"), hostile((2 * h, 64), "bfloat16")
    simulator.swiglu(x, w, order=order, runs=runs)
    assert len(runs) == 1


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "mxfp8"])
def test_a_small_batch_never_writes_its_weights_wide(format):
    runs, fractions = [], []
    a, b = hostile((16, 512), "bfloat16"), hostile_quantized((64, 512), format)
    simulator.matmul(a, b, transpose_b=True, runs=runs, progress=fractions.append)
    assert len(runs) == 1
    assert fractions[-1] == 1


def test_a_gpu_too_old_for_the_kernels_is_refused():
    x = np.ones((2, 2), np.float16)
    with pytest.raises(reference.TiletwinError, match=r"v100 is sm_70.*need sm_80"):
        simulator.matmul(x, x, gpu="v100")
