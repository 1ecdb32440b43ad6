"""The guide's examples run in order, and so does the example of a real model."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.peers
def test_the_guides_examples_run(torch, monkeypatch):
    compile_ = torch.compile  # the default backend needs a C++ compiler
    monkeypatch.setattr(torch, "compile", lambda f, **kw: compile_(f, backend="aot_eager", **kw))
    page, names = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(example, names)
    assert "tally" in names


@pytest.mark.network
def test_every_linear_layer_of_smollm2_ignores_the_batch(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["smollm2_exact.py"])
    assert runpy.run_path(str(ROOT / "examples" / "smollm2_exact.py"))["main"]() == 0
    output = capsys.readouterr().out
    assert "is Paris" in output and "211 of 211" in output
    assert "0dd5b2ca4df5a8f7" in output  # from numpy and `reference.matmul` alone, with no torch
