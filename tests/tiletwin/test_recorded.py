"""Both models, and any Hopper at hand, return the bits that an H100 did."""

import pytest

from tiletwin import hw, reference, simulator
from tiletwin.recorded import Recording, digest
from tiletwin.recorded.problems import PROBLEMS

RECORDING = Recording.load()


def test_every_problem_is_recorded_on_an_h100():
    assert "H100" in RECORDING.gpu
    assert list(RECORDING.digests) == list(PROBLEMS)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("side", [reference, simulator, pytest.param(hw, marks=pytest.mark.hopper)])
def test_a_side_gives_the_recorded_digest(side, name):
    assert digest(PROBLEMS[name](side)) == RECORDING.digests[name]


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "digests.json"
    path.write_text(RECORDING.to_json().replace('"version": 1', '"version": 2'))
    with pytest.raises(reference.InvalidValueError, match="format version 2"):
        Recording.load(path)
