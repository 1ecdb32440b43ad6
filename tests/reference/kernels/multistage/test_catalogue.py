"""The catalogue's entries, their derived values, and `select_config`."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.kernels.multistage.catalogue import MatmulKernels, select_config


@pytest.mark.parametrize(
    ("dtype", "base", "mma_k"),
    [("bfloat16", 32, 16), ("float16", 32, 16), ("float32", 16, 8), ("e4m3", 64, 32)],
)
def test_presets_have_the_tiles_and_stages_of_their_names(dtype, base, mma_k):
    presets = MatmulKernels(dtype).presets

    found = {
        name: (config.block_tile_shape, config.warp_tile_shape, config.num_pipeline_stages)
        for name, config in presets.items()
    }

    assert found == {
        "ampere_128x128_4": ((128, 128, base), (64, 64, base), 4),
        "hopper_128x128_4": ((128, 128, base), (64, 64, base), 4),
        "ampere_256x64_4": ((64, 256, base), (64, 64, base), 4),
        "ampere_256x128_3": ((128, 256, 2 * base), (64, 64, 2 * base), 3),
    }
    assert {config.mma_shape for config in presets.values()} == {(16, 8, mma_k)}


def test_the_derived_values_of_ampere_128x128_4():
    config = MatmulKernels("bfloat16").ampere_128x128_4
    assert (config.block_dim, config.shared_mem_usage) == ((128, 1, 1), 65536)
    assert config.grid_dim(1000, 4096) == (32, 8, 1)
    assert config.name == "kernel_bfloat16_bfloat16_128x128_4_NN"


def test_the_derived_values_of_ampere_256x128_3():
    config = MatmulKernels("float32").ampere_256x128_3
    assert (config.num_threads, config.shared_mem_usage) == (256, 147456)
    assert config.grid_dim(1000, 4096) == (16, 8, 1)


def test_types_that_cannot_be_multiplied_are_refused_at_once():
    with pytest.raises(InvalidTypeError, match="a_type is float64"):
        MatmulKernels("float64")


def test_tuning_config_defaults_to_the_first_preset():
    for dtype in ("bfloat16", "e5m2"):
        assert MatmulKernels(dtype).tuning_config() == MatmulKernels(dtype).ampere_128x128_4


def test_tuning_arguments_beat_the_environment_which_beats_the_defaults(monkeypatch):
    monkeypatch.setenv("TUNE_BM", "256")
    monkeypatch.setenv("TUNE_NUM_K_PARTITIONS", "2")

    config = MatmulKernels().tuning_config(TUNE_BM=64, TUNE_WN=32, TUNE_NUM_WARP_K_PARTITIONS=2)

    assert (config.block_tile_shape, config.warp_tile_shape) == ((64, 128, 32), (64, 32, 32))
    assert config.name == "kernel_bfloat16_bfloat16_128x64_4_k2_warp_k2_NN"


def test_a_bad_tuning_value_is_named(monkeypatch):
    with pytest.raises(InvalidValueError, match="TUNE_STAGES is not a tuning value"):
        MatmulKernels().tuning_config(TUNE_STAGES=3)
    with pytest.raises(InvalidValueError, match=r"nearest valid value is \(128, 128, 32\)"):
        MatmulKernels().tuning_config(TUNE_BK=40)
    monkeypatch.setenv("TUNE_BK", "deep")
    with pytest.raises(InvalidValueError, match="TUNE_BK is 'deep'"):
        MatmulKernels().tuning_config()


def test_select_config_splits_a_short_wide_matmul_three_ways_on_an_a100():
    config = select_config(128, 4096, 8192, gpu="a100")

    assert config == replace(MatmulKernels().ampere_128x128_4, num_k_partitions=3)
    assert [part.stop - part.start for (part,) in config.k_slices(8192)] == [2752, 2752, 2688]
    assert config.grid_dim(128, 4096) == (32, 1, 3)
    assert config.work_space_size(128, 4096) == 3 * 128 * 4096


def test_select_config_counts_the_real_sms():
    assert select_config(128, 4096, 8192, gpu="h100").num_k_partitions == 4
    assert select_config(128, 4096, 8192, gpu=replace(GPUS["h100"], sm_count=108)) == (
        select_config(128, 4096, 8192, gpu="a100")
    )


def test_select_config_takes_the_flat_tile_for_few_rows():
    assert select_config(64, 108 * 256, 1024, gpu="a100") == MatmulKernels().ampere_256x64_4


def test_select_config_falls_back_below_a_k_of_1024():
    assert select_config(64, 108 * 256, 1023, gpu="a100") == MatmulKernels().ampere_128x128_4


@given(st.tuples(*[st.integers(0, 20000)] * 3), st.sampled_from(list(GPUS.values())))
def test_a_selected_config_fits_and_its_partitions_are_deep(shape, gpu):
    config = select_config(*shape, gpu=gpu)
    assert config.shared_mem_usage <= gpu.shared_bytes_per_cta
    assert config.num_k_partitions <= max(1, shape[2] // 1024)
