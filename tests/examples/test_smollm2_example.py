"""The example that runs a real MLP in each format."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.tiletwin.checkpoints.files import save
from tiletwin import hw, reference

EXAMPLE = Path(__file__).parents[2] / "examples" / "smollm2_mlp.py"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(*arguments):
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *map(str, arguments)])
        assert runpy.run_path(str(EXAMPLE))["main"]() == 0
        rows = re.findall(r"^(.+?) +([\d.]+)%", capsys.readouterr().out, re.MULTILINE)
        return {name: float(error) for name, error in rows}

    return run_example


@pytest.fixture
def local_file(tmp_path):
    shapes = {
        "post_attention_layernorm": (64,),
        "mlp.gate_proj": (128, 64),
        "mlp.up_proj": (128, 64),
        "mlp.down_proj": (64, 128),
    }
    rng = np.random.default_rng(0)
    layer = {
        f"model.layers.0.{name}.weight": rng.normal(0, 0.3, shape).astype(np.float16)
        for name, shape in shapes.items()
    }
    return save(tmp_path / "layer.safetensors", layer)


def test_a_gpu_before_hopper_runs_every_row(run, local_file, monkeypatch):
    products = []

    def on_the_gpu(name, *arguments, **keywords):
        products.append(name)
        return getattr(reference, name)(*arguments, **keywords, gpu="l40s")

    monkeypatch.setattr(hw, "current_gpu", lambda: reference.find_gpu("l40s"))
    monkeypatch.setattr(hw, "quantize", reference.quantize)
    for name in ("matmul", "swiglu"):
        monkeypatch.setattr(hw, name, partial(on_the_gpu, name))
    assert len(run(local_file, "--layer", 0)) == products.count("matmul") == 6


def test_narrower_formats_have_larger_errors_on_a_local_file(run, local_file):
    errors = run(local_file, "--layer", 0)
    assert errors["bfloat16"] < errors["FP8"] < errors["NVFP4 weights"] < errors["NVFP4"]
    assert errors["NVFP4"] < errors["MXFP4"] < 50


@pytest.mark.network
def test_the_real_layer_has_the_errors_that_the_docs_give(run):
    docs = (EXAMPLE.parents[1] / "docs" / "checkpoints.md").read_text(encoding="utf-8")
    documented = [float(error) for error in re.findall(r"\| ([\d.]+)% \|", docs)]
    # Another GPU's arithmetic moves a few roundings, and so perhaps the last digit.
    assert list(run().values()) == pytest.approx(documented, abs=0.05)
