"""The multistage kernel against the reference: simulated as several GPUs, and on a real one."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.multistage import PRESETS, catalogues, operands, program_for, tuned_configs
from tiletwin import hw, reference, simulator
from tiletwin.hw.compiler import assemble
from tiletwin.reference import Epilogue, MatmulConfig, MatmulKernels, find_gpu
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, E5M2
from tiletwin.testing import FAMILIES, assert_same_bits, hostile

SMALL = MatmulConfig(block_tile_shape=(32, 64, 32), warp_tile_shape=(32, 32, 32), transpose_b=True)

shapes = st.tuples(st.integers(1, 150), st.integers(1, 280), st.integers(1, 300))
small_shapes = st.tuples(st.integers(1, 70), st.sampled_from([64, 37, 8]), st.integers(1, 700))
gpus = st.sampled_from(["h100", "a100", "rtx3090", "l40s", "b200", "rtx5090"])
seeds = st.integers(0, 2**16)
on_both = pytest.mark.parametrize("side", ["simulator", pytest.param("hw", marks=pytest.mark.gpu)])


def twins(side, gpu="h100", seed=0):
    """The kernel's `matmul` and `swiglu`, which also check their result against the reference's."""
    gpu = hw.current_gpu() if side == "hw" else find_gpu(gpu)

    def check(name, *args, **keywords):
        kernel = partial(getattr(simulator, name), gpu=gpu, seed=seed) if side != "hw" else None
        result = (kernel or getattr(hw, name))(*args, **keywords)
        expected = getattr(reference, name)(*args, gpu=gpu, **keywords)
        assert_same_bits(result, expected)
        return result

    return SimpleNamespace(
        gpu=gpu, matmul=partial(check, "matmul"), swiglu=partial(check, "swiglu")
    )


@on_both
@examples(4)
@given(st.sampled_from(PRESETS), catalogues, shapes, gpus, seeds)
def test_every_preset_has_the_bits_of_the_reference(side, preset, kernels, shape, gpu, seed):
    config, run = getattr(kernels, preset), twins(side, gpu, seed)
    if config.shared_mem_usage > run.gpu.shared_bytes_per_cta:
        config = replace(config, num_pipeline_stages=2)
    run.matmul(*operands(config, *shape, seed), config)


@on_both
@examples(6)
@given(tuned_configs(), small_shapes, gpus, st.sampled_from(list(FAMILIES)), seeds)
def test_any_tuning_has_the_bits_of_the_reference(side, config, shape, gpu, family, seed):
    run = twins(side, gpu, seed)
    while config.shared_mem_usage > run.gpu.shared_bytes_per_cta:
        config = replace(config, num_warp_k_partitions=config.num_warp_k_partitions // 2)
    a, b = operands(config, *shape, seed)
    run.matmul(a, hostile(b.shape, b.dtype, family, seed), config)


@pytest.mark.parametrize("side", ["simulator", pytest.param("hw", marks=pytest.mark.hopper)])
def test_two_k_partitions_give_the_bits_that_cublas_gave_a_small_batch(side):
    with np.load(Path(__file__).parents[2] / "data" / "h100_cublas.npz") as recordings:
        a, b, d = (recordings[f"bf16-f32-16x4096x4096.{name}"] for name in "abd")
    a, b = a.view(BFLOAT16), b.view(BFLOAT16)
    whole = MatmulConfig(c_type="float32", block_tile_shape=(16, 16, 128), transpose_b=True)

    split = twins(side).matmul(a, b, replace(whole, num_k_partitions=2))

    assert_same_bits(split, d.view(np.float32))
    assert not np.array_equal(split, reference.matmul(a, b, whole))


@on_both
@pytest.mark.parametrize("dtype", ["float16", "float32", "e4m3"])
@pytest.mark.parametrize("swapped", [False, True])
def test_b_stored_k_by_n_is_read_in_place(side, dtype, swapped):
    block = (32, 64, 128 // MatmulKernels(dtype).a_type.itemsize)
    config = MatmulConfig(a_type=dtype, block_tile_shape=block, AB_swapped=swapped)
    a, b = operands(config, 40, 80, 144)
    twins(side).matmul(a, b, config)
    assert len(program_for(config, a, b, "h100").launches) == 1


@on_both
def test_promotion_counts_from_the_start_of_each_slice(side):
    config = MatmulKernels("e4m3", c_type="f32").tuning_config(TUNE_BM=64, TUNE_BN=64)
    config = replace(config, warp_tile_shape=(32, 32, 64), num_warp_k_partitions=2)
    a, b = hostile((20, 2 * 320), E4M3, "wide"), hostile((2 * 320, 32), E4M3, "wide", seed=1)
    run = twins(side, "l40s")
    assert not np.array_equal(
        run.matmul(a, b, config, use_fast_accum=False), run.matmul(a, b, config)
    )


def test_every_fp8_code_is_widened_exactly_below_sm_89():
    codes = np.zeros((256, 32), np.uint8)
    codes[np.arange(256), np.arange(256) % 32] = np.arange(256)
    ones = np.ones((16, 32), np.float32)
    config = MatmulConfig(a_type=E4M3, b_type=E5M2, c_type="f32", transpose_b=True)
    run = twins("simulator", "a100")

    e4m3 = run.matmul(codes.view(E4M3), ones.astype(E5M2), config)[:, 0]
    e5m2 = run.matmul(ones.astype(E4M3), codes.view(E5M2), config)[0]

    every_code = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(e4m3, every_code.view(E4M3).astype(np.float32))
    np.testing.assert_array_equal(e5m2, every_code.view(E5M2).astype(np.float32))


@on_both
@pytest.mark.parametrize(("scheme", "total"), [(1, 258), (2, 256)])
def test_the_narrow_reduction_scheme_loses_small_partials(side, scheme, total):
    config = replace(SMALL, num_k_partitions=3, split_k_reduction_scheme=scheme)
    a, b = np.zeros((1, 96), BFLOAT16), np.ones((1, 96), BFLOAT16)
    a[0, ::32] = 256, 1, 1
    assert twins(side).matmul(a, b, config).item() == total


@on_both
@pytest.mark.parametrize("changes", [{}, {"AB_swapped": True}, {"num_k_partitions": 2}], ids=str)
def test_the_epilogue_is_fused(side, changes):
    config = replace(SMALL, **changes)
    a, b = operands(config, 45, 72, 80)
    residual, bias = operands(config, 45, 1, 72, seed=1)
    epilogue = Epilogue(scale=0.3, bias=bias[0], relu=True, residual=residual)
    twins(side, "a100").matmul(a, b, config, epilogue=epilogue)


@on_both
@pytest.mark.parametrize(
    ("order", "n", "changes"),
    [
        ("interleaved", 144, {}),
        ("gate_up", 74, {"warp_tile_shape": (32, 64, 32)}),
        ("up_gate", 80, {"AB_swapped": True, "num_warp_k_partitions": 2}),
        ("gate_up", 38, {"block_tile_shape": (16, 32, 64), "warp_tile_shape": (16, 32, 64)}),
    ],
)
def test_swiglu_pairs_each_gate_with_its_up_row(side, order, n, changes):
    config = replace(SMALL, **changes)
    x, w = operands(config, 35, n, 72)
    twins(side, "rtx4090").swiglu(x, w, w[:, 0].copy(), config, order=order)


@on_both
def test_quantized_weights_are_widened_first(side):
    x, w = operands(SMALL, 20, 40, 96)
    twins(side, "rtx3090").matmul(x, reference.quantize(w, "nvfp4"), SMALL)


def test_the_default_on_a_consumer_card_is_this_kernel():
    a, b = operands(MatmulConfig(), 24, 40, 56)
    twins("simulator", "rtx3090").matmul(a, b)
    assert [launch.entry for launch in program_for(None, a, b, "rtx3090").launches] == [
        "multistage_matmul"
    ]


def test_a_grid_too_tall_for_the_hardware_lies_flat():
    a = np.empty((32 * 70000, 8), BFLOAT16)
    (launch,) = program_for(SMALL, a, a[:128], "a100").launches
    assert launch.grid == (140000, 1, 1)


@pytest.mark.gpu
def test_many_waves_of_tiles_each_find_their_own_place():
    config = MatmulKernels(transpose_b=True).ampere_128x128_4
    twins("hw").matmul(*operands(config, 2500, 3000, 200), config)


@pytest.mark.gpu
@pytest.mark.peers
@pytest.mark.parametrize("transpose_b", [False, True])
def test_offsets_past_four_gibibytes_do_not_wrap(transpose_b):
    import torch

    config = replace(SMALL, transpose_b=transpose_b)
    memory = torch.empty((72, 2**25), dtype=torch.bfloat16, device="cuda")
    a, b, out = memory[:, :216].normal_().split(72, dim=1)
    hw.matmul(a, b, config, out=out)
    assert_same_bits(out, reference.matmul(a, b, config, gpu=hw.current_gpu()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "dtype"),
    [
        (gpu, dtype)
        for gpu in ("a100", "rtx3090", "l40s", "h100", "b200", "rtx5090")
        for dtype in ("bfloat16", "float32", "e4m3")
        # There the assembler builds FP8 mma.sync out of float16 ones, in registers of its own.
        if (gpu, dtype) not in [("h100", "e4m3"), ("b200", "e4m3")]
    ],
)
@pytest.mark.parametrize("preset", PRESETS)
def test_presets_assemble_without_spills(gpu, dtype, preset):
    gpu = replace(find_gpu(gpu), shared_bytes_per_sm=228 << 10)
    for transpose_b in (False, True):
        config = getattr(MatmulKernels(dtype, transpose_b=transpose_b), preset)
        (launch,) = program_for(config, *operands(config, 16, 16, 16), gpu).launches
        assert assemble(launch.source, gpu.arch).spilled_bytes == 0
