"""`tiletwin profile`, and the predictions of `plan` and `tune`."""

import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tiletwin.cli import app
from tiletwin.reference import InvalidValueError

SCALE = 'extern "C" __global__ void scale(float* x) { x[blockIdx.x * 256 + threadIdx.x] *= 2; }'
LAUNCH = "profile k.cu --grid 4096 --block 256 --arg float32:1048576:zeros"


def run(command):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(SCALE)


def test_it_reports_and_saves_the_figures_the_timeline_and_its_picture():
    report = run(f"{LAUNCH} --json p.json --trace t.json --picture t.png")
    figures = json.loads(Path("p.json").read_text())
    assert f"scale: {figures['seconds'] * 1e6:.3g} µs predicted on the NVIDIA H100" in report
    assert "k.cu:1 |" in report
    stalls = [x for x in json.loads(Path("t.json").read_text())["traceEvents"] if x["ph"] == "X"]
    assert {x["tid"] for x in stalls if x["name"] == "long scoreboard"} == set(range(0, 16, 2))
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", ["--json", "--trace", "--picture"])
def test_it_never_writes_over_the_kernel(option):
    with pytest.raises(InvalidValueError, match="would overwrite an input"):
        run(f"{LAUNCH} {option} k.cu")
    assert Path("k.cu").read_text() == SCALE


def test_plan_and_tune_predict_the_same_time_for_the_default():
    planned = re.search(r"Predicted time: (\S+ µs)", run("plan --shape 512x512x512 --transpose-b"))
    ranking = run("tune 512 512 512 --gpu h100 --limit 2")
    assert "predicted for h100" in ranking
    assert planned[1] in ranking
    assert ranking.count("not run") == 2


def test_plan_says_when_a_shape_is_too_large_to_predict():
    assert "No time is predicted" in run("plan --shape 65536x65536x64")


def test_the_figures_and_the_timeline_cannot_share_a_file():
    with pytest.raises(InvalidValueError, match=r"both p\.json"):
        run(f"{LAUNCH} --json p.json --trace ./p.json")
