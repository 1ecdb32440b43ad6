import hashlib
from pathlib import Path

import numpy as np
import pytest

from scripts import record_sfu
from tiletwin.reference.arithmetic import sfu
from tiletwin.testing import assert_same_bits

SAMPLES = Path(__file__).parents[2] / "data" / "h100_sfu_samples.npz"
NAMES = ["ex2", "rcp", "tanh"]


@pytest.mark.parametrize("name", NAMES)
def test_an_h100s_results_are_matched_in_every_binade_of_either_sign(name):
    with np.load(SAMPLES) as samples:
        modelled = getattr(sfu, name)(samples["x"].view(np.float32))
        assert_same_bits(modelled, samples[name].view(np.float32))


@pytest.mark.parametrize(
    ("name", "digest"), [("rcp", "c408381446132e07"), ("ex2", "cce5df10202dbfcd")]
)
def test_every_result_between_one_and_two_is_the_h100s(name, digest):
    """This also shows that the platform's exp2 rounds as the recording machine's did."""
    x = np.arange(0x3F800000, 0x40000000, dtype=np.uint32).view(np.float32)
    results = hashlib.sha256()
    for chunk in x.reshape(512, -1):
        results.update(getattr(sfu, name)(chunk).astype("<f4").tobytes())
    assert results.hexdigest().startswith(digest)


@pytest.mark.parametrize("name", NAMES)
def test_scalars_and_empty_arrays_keep_their_shape(name):
    for shape in [(), (0, 3)]:
        assert getattr(sfu, name)(np.ones(shape, np.float32)).shape == shape


def test_a_table_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(sfu, "TABLE_VERSION", 2)
    with pytest.raises(sfu.TiletwinError, match="has version 1"):
        sfu._read_table("ex2")


def test_the_check_reports_one_wrong_bit(monkeypatch):
    results = np.full(sfu.FRACTIONS, 0x3F800000, np.uint32)
    monkeypatch.setattr(record_sfu, "measure", lambda name, binade: results)
    assert record_sfu.disagreements("tanh", 200) is None
    results[5] -= 1
    assert "1 wrong: tanh(64000005) is 3f7fffff" in record_sfu.disagreements("tanh", 200)


@pytest.mark.hopper
def test_recording_again_gives_the_shipped_tables(tmp_path):
    record_sfu.record(tmp_path / "tables.npz")
    with np.load(tmp_path / "tables.npz") as recorded:
        for name in recorded:
            assert_same_bits(recorded[name], sfu._read_table(name))
