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
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "tokenizer.json").write_text("{}")
    for target in (copy, out):
        quantize_checkpoint(folder, target, "FP8_128x128", recipe="power_of_two")
    assert sorted(os.listdir(copy)) == sorted(os.listdir(folder))
    config = json.loads((copy / "config.json").read_text())
    assert (config["model_type"], config["quantization_config"]["scale_fmt"]) == ("llama", "ue8m0")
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
        (wide_model(), {"format": "mxfp4"}, "'mxfp4'.*fp8_128x128"),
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


@pytest.mark.peers
def test_compressed_tensors_decodes_our_file_to_our_values(tmp_path):
    import torch
    from compressed_tensors.compressors.nvfp4 import NVFP4PackedCompressor
    from compressed_tensors.quantization import QuantizationConfig
    from safetensors.torch import load_file

    folder, copy = tmp_path / "in", tmp_path / "copy"
    folder.mkdir()
    save(folder / "model.safetensors", wide_model())
    (folder / "config.json").write_text("{}")
    reports = quantize_checkpoint(folder, copy, "nvfp4")
    config = json.loads((copy / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(config).config_groups.values()
    tensors = load_file(copy / "model.safetensors")
    names = [report.name for report in reports if not report.kept_because]
    assert len(names) == 3
    for name in names:
        stem = name.removesuffix("weight")
        parts = {
            part: tensors[stem + part]
            for part in NVFP4PackedCompressor.compression_param_names(scheme)
        }
        theirs = NVFP4PackedCompressor.decompress(parts, scheme)["weight"]
        ours = torch.from_numpy(Checkpoint(copy)[name].dequantize())
        assert torch.equal(theirs, ours.to(theirs.dtype))
