"""Quantizing a checkpoint: what is written, and that a failure writes nothing."""

import errno
import json
import os
import tracemalloc

import numpy as np
import pytest
from safetensors import safe_open

from tests.tiletwin.checkpoints.files import deepseek, save, save_sharded, wide_model
from tiletwin.checkpoints import Checkpoint, inspect_checkpoint, quantize_checkpoint
from tiletwin.reference import quantize
from tiletwin.reference.base.element_types import BFLOAT16
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.testing import assert_same_bits

LAYER = "model.layers.0."
O_PROJ = LAYER + "self_attn.o_proj."

LAYOUTS = {
    ("fp8_128x128", "deepseek", "float32"): {
        "weight": ("F8_E4M3", [600, 160]),
        "weight_scale_inv": ("F32", [5, 2]),
    },
    ("nvfp4", "modelopt", "modelopt"): {
        "weight": ("U8", [600, 80]),
        "weight_scale": ("F8_E4M3", [600, 10]),
        "weight_scale_2": ("F32", []),
    },
    ("nvfp4", "compressed_tensors", "compressed_tensors"): {
        "weight_packed": ("U8", [600, 80]),
        "weight_scale": ("F8_E4M3", [600, 10]),
        "weight_global_scale": ("F32", [1]),
    },
}


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "in.safetensors", wide_model(), {"licence": "MIT"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(("format", "dialect", "recipe"), LAYOUTS)
def test_a_weight_is_stored_as_its_dialect_says_with_the_quantizers_bytes(
    source, out, format, dialect, recipe
):
    reports = {r.name: r for r in quantize_checkpoint(source, out, format, dialect=dialect)}
    with safe_open(out, "numpy") as file:
        parts = {
            n.removeprefix(O_PROJ): file.get_slice(n)
            for n in file.offset_keys()
            if n.startswith(O_PROJ)
        }
        assert {n: (x.get_dtype(), x.get_shape()) for n, x in parts.items()} == LAYOUTS[
            format, dialect, recipe
        ]
        assert file.metadata() == {"format": "pt", "licence": "MIT"}
    weight = wide_model()[O_PROJ + "weight"].astype(np.float32)
    expected = quantize(weight, format, recipe)
    assert_same_bits(Checkpoint(out)[O_PROJ + "weight"], expected)
    error, report = expected.dequantize() - weight.astype(float), reports[O_PROJ + "weight"]
    assert report.largest_error == np.abs(error).max()
    # The sums are taken in another order.
    assert report.relative_error == pytest.approx(
        np.linalg.norm(error) / np.linalg.norm(weight.astype(float))
    )
    assert not any(report.problems for report in inspect_checkpoint(out))


def test_fused_weights_have_the_bytes_of_their_stack(source, out):
    quantize_checkpoint(source, out, "nvfp4")
    names = [LAYER + "mlp.gate_proj.weight", LAYER + "mlp.up_proj.weight"]
    stack = quantize(
        np.vstack([wide_model()[name] for name in names]), "nvfp4", "compressed_tensors"
    )
    parts = [Checkpoint(out)[name] for name in names]
    assert [part.tensor_scale for part in parts] == [stack.tensor_scale] * 2
    assert np.vstack([part.data for part in parts]).tobytes() == stack.data.tobytes()


def test_what_is_kept_is_unchanged_and_says_why(source, out):
    reports = quantize_checkpoint(source, out, "nvfp4", keep=["*.up_proj.*"])
    kept = {r.name: r.kept_because for r in reports if r.kept_because}
    assert kept == {
        "model.embed_tokens.weight": "embedding",
        "lm_head.weight": "output head",
        LAYER + "norm.weight": "not a linear weight",
        LAYER + "mlp.gate.weight": "router",
        LAYER + "mlp.down_proj.weight": "K is not a multiple of 16",
        LAYER + "mlp.up_proj.weight": "asked for",
        LAYER + "mlp.gate_proj.weight": "fused with a kept weight",
    }
    for name in kept:
        np.testing.assert_array_equal(Checkpoint(out)[name], wide_model()[name], strict=True)


def test_a_folder_keeps_its_shards_and_companions_and_its_config_names_the_dialect(tmp_path, out):
    folder, copy = save_sharded(tmp_path / "in", wide_model()), tmp_path / "copy"
    (folder / "config.json").write_text('{"vocab_size": 8}')
    (folder / "tokenizer.json").write_text("{}")
    for target in (copy, out):
        quantize_checkpoint(folder, target, "FP8_128x128", recipe="power_of_two")
    assert sorted(os.listdir(copy)) == sorted(os.listdir(folder))
    config = json.loads((copy / "config.json").read_text())
    assert (config["vocab_size"], config["quantization_config"]["scale_fmt"]) == (8, "ue8m0")
    assert inspect_checkpoint(copy) == inspect_checkpoint(out)
    assert_same_bits(Checkpoint(copy)[O_PROJ + "weight"], Checkpoint(out)[O_PROJ + "weight"])


def test_progress_climbs_to_one_with_a_step_for_each_tensor(source, out):
    fractions = []
    quantize_checkpoint(source, out, "nvfp4", progress=fractions.append)
    assert fractions == sorted(set(fractions))
    assert (len(fractions), fractions[-1]) == (len(wide_model()), 1)


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
def test_the_input_is_never_overwritten_under_any_name(tmp_path, source, out, alias):
    if alias:
        alias(source, out)
    before = contents(tmp_path)
    with pytest.raises(TiletwinError, match="never overwritten"):
        quantize_checkpoint(source, out if alias else source, "nvfp4", overwrite=True)
    assert contents(tmp_path) == before


def test_another_file_is_replaced_only_when_asked_and_a_full_folder_never(tmp_path, source, out):
    out.write_text("precious")
    with pytest.raises(TiletwinError, match="--overwrite"):
        quantize_checkpoint(source, out, "nvfp4")
    with pytest.raises(TiletwinError, match="not an empty folder"):
        quantize_checkpoint(source, tmp_path, "nvfp4", overwrite=True)
    quantize_checkpoint(source, out, "nvfp4", overwrite=True)
    assert Checkpoint(out).keys() == wide_model().keys()


@pytest.mark.parametrize("name", ["out.safetensors", "folder"])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), TiletwinError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_full_disk_or_an_interrupt_leaves_everything_as_it_was(
    tmp_path, source, out, monkeypatch, name, failure, raised
):
    def fail(descriptor):
        raise failure

    out.write_text("precious")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        quantize_checkpoint(source, tmp_path / name, "nvfp4", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        (wide_model(), {"format": "mxfp6_e2m3"}, "'mxfp6_e2m3'.*fp8_128x128"),
        (wide_model(), {"dialect": "deepseek"}, "compressed_tensors or modelopt"),
        (wide_model(), {"recipe": "torchao"}, "cannot hold"),
        (wide_model(), {"keep": ["o_proj"]}, "matches no tensor"),
        (wide_model() | {"z.weight": np.full((1, 16), np.inf, BFLOAT16)}, {}, "NaN or infinity"),
        (deepseek(), {}, "already fp8_128x128"),
        ({"bias": np.float32([1])}, {}, "nothing to quantize"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, source, out, tensors, options, message):
    with pytest.raises(TiletwinError, match=message):
        quantize_checkpoint(save(source, tensors), out, **{"format": "nvfp4"} | options)
    assert list(tmp_path.iterdir()) == [source]


def test_no_more_than_three_times_the_largest_tensor_is_allocated_at_once(source, out):
    weight = np.ones((2048, 1024), BFLOAT16)
    save(source, {f"{name}_proj.weight": weight for name in "qkvo"})
    tracemalloc.start()
    try:
        quantize_checkpoint(source, out, "nvfp4")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert weight.nbytes < peak < 3 * weight.nbytes


@pytest.mark.parametrize(
    ("format", "recipe", "most"),
    [
        ("fp8_row", None, 0.03),
        ("mxfp8", None, 0.04),
        ("mxfp4", None, 0.13),
        ("int4_1x32", None, 0.11),
        ("int4_1x32", "asymmetric", 0.09),
    ],
)
def test_each_format_reads_back_with_the_error_that_was_reported(source, out, format, recipe, most):
    reports = {r.name: r for r in quantize_checkpoint(source, out, format, recipe=recipe)}
    weight, report = Checkpoint(out)[O_PROJ + "weight"], reports[O_PROJ + "weight"]
    error = weight.dequantize() - wide_model()[O_PROJ + "weight"].astype(float)
    assert (weight.format, report.largest_error) == (format, np.abs(error).max())
    assert report.relative_error < most  # a little over the format's rounding on normal values


def model_folder(folder, model_type, tensors):
    folder.mkdir()
    save(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


@pytest.mark.parametrize(
    ("model_type", "name", "message"),
    [("gpt2", "out.safetensors", "Conv1D"), ("novel", "out", "has not been tested")],
)
def test_the_config_can_rule_a_model_out(tmp_path, model_type, name, message):
    folder = model_folder(tmp_path / "in", model_type, wide_model())
    with pytest.raises(TiletwinError, match=message):
        quantize_checkpoint(folder, tmp_path / name, "nvfp4")


def test_stacked_experts_and_strange_modules_stay_wide_and_are_listed(tmp_path):
    extra = {"mlp.experts.down_proj": (2, 16, 16), "strange.weight": (16, 16)}
    tensors = wide_model() | {
        LAYER + name: np.ones(shape, BFLOAT16) for name, shape in extra.items()
    }
    folder = model_folder(tmp_path / "in", "gpt_oss", tensors)
    result = quantize_checkpoint(folder, tmp_path / "out", "nvfp4", dialect="modelopt")
    kept = {report.name.removeprefix(LAYER): report.kept_because for report in result}
    assert "stacked experts" in kept["mlp.experts.down_proj"] and kept["strange.weight"]
    listed = Checkpoint(tmp_path / "out").config.quantization["ignore"]
    assert {LAYER + "mlp.experts", LAYER + "strange"} <= set(listed)
    assert "vLLM" in result.untried_because


def test_all_other_files_are_copied_but_wide_copies_of_the_weights(tmp_path):
    folder = model_folder(tmp_path / "in", "llama", wide_model())
    copied = ["source.spm", ".gitattributes", "1_Pooling/config.json", "2_Dense/model.safetensors"]
    for name in [*copied, "pytorch_model.bin", ".git/HEAD"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    out = folder / "1_Pooling" / "narrow"  # inside the input, which must not be copied into itself
    assert quantize_checkpoint(folder, out, "nvfp4").left_out == [".git", "pytorch_model.bin"]
    assert [(out / name).read_text() for name in copied] == copied
    assert len([path for path in out.rglob("*") if path.is_file()]) == len(copied) + 2


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["out.safetensors", "out/theirs"])
def test_an_output_that_appears_during_the_run_is_left_alone(tmp_path, source, name, overwrite):
    def appear(fraction):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("theirs")

    out = tmp_path / name.removesuffix("/theirs")
    with pytest.raises(TiletwinError, match="appeared"):
        quantize_checkpoint(source, out, "nvfp4", overwrite=overwrite, progress=appear)
    assert (tmp_path / name).read_text() == "theirs"
    assert set(tmp_path.iterdir()) == {source, out}


def test_the_working_directory_is_not_replaced(tmp_path, source, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(TiletwinError, match="working directory"):
        quantize_checkpoint(source, "../empty", "nvfp4")


def test_a_killed_runs_stage_is_cleared_and_a_live_runs_is_not(tmp_path, source, out):
    dead, users = tmp_path / ".tiletwin-dead", tmp_path / ".tiletwin-notes"
    for path in (dead / "partial", users / "partial", users / "notes"):
        path.mkdir(parents=True)

    def run_another(fraction):
        quantize_checkpoint(source, tmp_path / "second.safetensors", "nvfp4", overwrite=True)

    quantize_checkpoint(source, out, "nvfp4", progress=run_another)
    assert set(tmp_path.glob(".*")) == {users}
    assert Checkpoint(out).keys() == wide_model().keys()


def test_an_adapter_is_copied_and_only_wide_copies_are_left_out(tmp_path):
    folder, out = model_folder(tmp_path / "in", "llama", wide_model()), tmp_path / "out"
    copies = ["consolidated.safetensors", "model.fp16.safetensors"]
    others = ["adapter_model.safetensors", "model.projector.bin"]
    for name in copies + others:
        save(folder / name, wide_model())
    assert quantize_checkpoint(folder, out, "fp8_row").left_out == copies
    assert sorted(os.listdir(out)) == sorted([*others, "config.json", "model.safetensors"])
    assert all((out / name).read_bytes() == (folder / name).read_bytes() for name in others)


def test_a_folder_made_of_a_lone_file_has_no_config_and_is_untried(tmp_path):
    file = model_folder(tmp_path / "in", "llama", wide_model()) / "model.safetensors"
    assert "no config" in quantize_checkpoint(file, tmp_path / "out", "fp8_row").untried_because


def test_a_tested_wrapper_of_an_untested_language_model_is_refused(tmp_path):
    folder = model_folder(tmp_path / "in", "llava", wide_model())
    config = {"model_type": "llava", "text_config": {"model_type": "mixtral"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(TiletwinError, match="language model of this llava is a 'mixtral'"):
        quantize_checkpoint(folder, tmp_path / "out", "nvfp4")
