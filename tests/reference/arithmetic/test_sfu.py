import hashlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from scripts import record_sfu
from tiletwin import hw
from tiletwin.reference.arithmetic import interpolator, sfu
from tiletwin.simulator import alu
from tiletwin.testing import assert_same_bits

DATA = Path(__file__).parents[2] / "data"
NAMES = ["ex2", "rcp", "sqrt", "rsqrt", "lg2", "sin", "cos", "tanh"]


def recorded_checksum(name, binade):
    with np.load(DATA / "h100_sfu_checksums.npz") as sums:
        assert sums["version"] == record_sfu.CHECKSUMS_VERSION
        return int(sums[name][binade])


@pytest.mark.parametrize("name", ["ex2", "rcp", "tanh"])
def test_an_h100s_results_are_matched_in_every_binade_of_either_sign(name):
    with np.load(DATA / "h100_sfu_samples.npz") as samples:
        modelled = getattr(sfu, name)(samples["x"].view(np.float32))
        assert_same_bits(modelled, samples[name].view(np.float32))


@pytest.mark.parametrize(
    ("name", "binade"),  # between them, they read every segment of each table but tanh's
    [
        *((f"{name}.approx.ftz.f32", 127) for name in ("ex2", "rcp", "sqrt", "rsqrt")),
        *((f"{name}.approx.f32", 0) for name in ("sqrt", "rsqrt", "lg2")),
        ("lg2.approx.f32", 126),
        ("sin.approx.f32", 256 + 129),
        ("cos.approx.f32", 128),
        ("tanh.approx.f32", 128),
        ("div.approx.f32", 0),
        ("div.full.f32", 253),
    ],
)
def test_every_input_of_a_binade_gives_the_h100s_result(name, binade):
    assert record_sfu.modelled_checksum(name, binade) == recorded_checksum(name, binade)


@pytest.mark.parametrize(
    ("function", "dtype", "digest"),
    [
        (sfu.ex2, np.float16, "0b1bab5ab5e9f0b6"),
        (sfu.tanh, np.float16, "52bd79238ac307ca"),
        (sfu.ex2, ml_dtypes.bfloat16, "b70d00fc43d804d6"),
        (sfu.tanh, ml_dtypes.bfloat16, "d7cc5224b1ee4e49"),
    ],
)
def test_every_16_bit_input_gives_the_h100s_result(function, dtype, digest):
    results = sfu.in_16_bits(function, np.arange(1 << 16, dtype=np.uint16).view(dtype))
    assert hashlib.sha256(results.tobytes()).hexdigest().startswith(digest)


@pytest.mark.hopper
@pytest.mark.parametrize("name", ["ex2.f16", "tanh.f16", "ex2.ftz.bf16", "tanh.bf16"])
def test_every_16_bit_input_gives_this_gpus_result(name):
    name, x = name.replace(".", ".approx.", 1), np.arange(1 << 16, dtype=np.uint16)
    expected = alu.lanewise(name)(x)
    kernel = f"""__global__ void k(short* x) {{
      asm("{name} %0, %0;" : "+h"(x[blockIdx.x * 256 + threadIdx.x]));
    }}"""
    hw.launch(kernel, "k", grid=256, block=256, args=[x])
    assert_same_bits(x, expected)


@pytest.mark.parametrize("name", NAMES)
def test_scalars_and_empty_arrays_keep_their_shape(name):
    for shape in [(), (0, 3)]:
        assert getattr(sfu, name)(np.ones(shape, np.float32)).shape == shape


def test_a_table_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(interpolator, "TABLE_VERSION", 3)
    with pytest.raises(interpolator.TiletwinError, match="has version 2"):
        interpolator.read_table.__wrapped__("ex2")


def test_the_fit_finds_a_segment_again_and_refuses_one_wrong_bit():
    x = np.arange(1 << interpolator.SEGMENT_BITS)
    y = sfu.sqrt(1 + x / sfu.FRACTIONS)
    _, *coefficients = record_sfu.fit_segment(x, *record_sfu.sums_behind(y))
    assert coefficients == [column[0] for column in interpolator.read_table("sqrt")[1:]]
    y.view(np.int32)[5000] += 1
    with pytest.raises(SystemExit, match="No quadratic"):
        record_sfu.fit_segment(x, *record_sfu.sums_behind(y))


@pytest.mark.hopper
def test_recording_again_gives_the_shipped_checksums(tmp_path):
    record_sfu.record_checksums(tmp_path / "sums.npz")
    with np.load(tmp_path / "sums.npz") as new, np.load(DATA / "h100_sfu_checksums.npz") as old:
        assert {name: new[name].tolist() for name in new} == {x: old[x].tolist() for x in old}


@pytest.mark.hopper
@pytest.mark.parametrize("name", [name for name in NAMES if name != "cos"])
def test_the_shipped_table_fits_all_that_the_gpu_shows_of_it(name):
    position, low, high = record_sfu.evidence(name)
    total = interpolator.interpolate(name, position)
    assert ((low <= total) & (total <= high)).all()
