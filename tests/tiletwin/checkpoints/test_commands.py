"""`tiletwin inspect` and `tiletwin quantize`, as a user meets them."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.tiletwin.checkpoints.files import deepseek, modelopt, save, wide_model
from tiletwin import cli


@pytest.fixture
def tiletwin(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and return its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["tiletwin", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_quantize_tables_each_error_and_inspect_passes_its_output(tiletwin, monkeypatch):
    monkeypatch.setattr(cli.quantize, "LOG_EVERY_SECONDS", 0)
    save("in.safetensors", wide_model())
    code, table, log = tiletwin("quantize in.safetensors out.safetensors --format NVFP4")
    assert (code, log.splitlines()[-1]) == (0, "Quantizing: 100%")
    assert re.search(r"model.layers.0.self_attn.o_proj.weight +\[600, 160\] +9\.\d\d%", table)
    assert re.search(r"lm_head.weight .* kept: output head", table)
    assert "3 of 8 tensors in nvfp4: 85.1% of the input's bytes" in table
    assert "untried in a loader: a lone file" in table
    code, table, _ = tiletwin("inspect out.safetensors")
    assert re.search(r"o_proj.weight +\[600, 160\] +nvfp4 +compressed_tensors", table)
    assert (code, table.splitlines()[-1]) == (0, "Tensors: 5 bfloat16, 3 nvfp4. Problems: none.")


def test_inspect_exits_with_one_when_it_flags_a_weight(tiletwin):
    save("in.safetensors", modelopt("gate_proj.") | modelopt("up_proj.", 3))
    code, table, _ = tiletwin("inspect in.safetensors")
    assert code == 1
    assert "gate_proj.weight: weights that get fused have unequal tensor scales" in table


def test_a_weight_with_no_scales_is_flagged_by_inspect_and_refused_by_quantize(tiletwin):
    save("in.safetensors", wide_model() | {"fc.weight": deepseek()["fc.weight"]})
    code, table, _ = tiletwin("inspect in.safetensors")
    assert code == 1 and "scale tensor is missing" in table
    code, _, errors = tiletwin("quantize in.safetensors out --format nvfp4")
    assert code == 2 and "scale tensor is missing" in errors


def test_quantize_shares_a_scale_in_the_group_that_inspect_is_told_of(tiletwin):
    save("in.safetensors", {f"{n}.weight": np.full((1, 16), n, "f2") for n in (1, 2)})
    for option, expected in [("", 1), ("--fuse 1,2", 0)]:
        tiletwin(f"quantize in.safetensors out.safetensors --format nvfp4 --overwrite {option}")
        assert tiletwin("inspect out.safetensors --fuse 1,2")[0] == expected


def test_a_name_is_shown_whole_and_as_text(tiletwin):
    names = ["[/bold]:smile:" + "x" * 300, "\x1b[2J\n"]
    save("in.safetensors", dict.fromkeys(names, np.float32([1])))
    _, table, _ = tiletwin("inspect in.safetensors")
    assert names[0] in table and repr(names[1]) in table


def save_pickle(path):
    with open(path, "wb") as file:
        np.save(file, np.array([{}], object))


BAD_FILES = {
    "is truncated": lambda path: path.write_bytes(save(path, wide_model()).read_bytes()[:-9]),
    "pickles": save_pickle,
    "No such file": lambda path: None,
}


@pytest.mark.parametrize("line", ["inspect bad", "quantize bad out.safetensors --format nvfp4"])
@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gives_one_line_and_no_output(tiletwin, line, message):
    BAD_FILES[message](Path("bad"))
    code, output, errors = tiletwin(line)
    assert (code, output, errors.count("\n")) == (2, "", 1) and message in errors
    assert set(Path().iterdir()) <= {Path("bad")}


def test_a_disk_that_fills_midway_gives_one_line_and_no_output(tiletwin):
    resource = pytest.importorskip("resource", reason="limits the size of files")
    save("in.safetensors", wide_model())
    _, hard = limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, hard))
    try:
        code, output, errors = tiletwin("quantize in.safetensors out --format nvfp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (code, output, errors.count("\n")) == (2, "", 1) and "cannot write out" in errors
    assert list(Path().iterdir()) == [Path("in.safetensors")]
