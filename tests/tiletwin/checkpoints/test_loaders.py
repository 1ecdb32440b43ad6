"""A folder that we write loads in transformers as the weights that we decode, or is refused.

Each family is tried in each way of storing a weight. The deep profile tries every model type in
every format.
"""

import json
import os
import shutil

import pytest

from tiletwin.checkpoints import CheckpointError, inspect_checkpoint, quantize_checkpoint
from tiletwin.checkpoints.families import FAMILIES, FAMILY_OF

TARGETS = {
    "deepseek": {"format": "fp8_128x128"},
    "fp8_row": {"format": "fp8_row"},
    "int4": {"format": "int4_1x32"},
    "nvfp4": {"format": "nvfp4"},
    "fp8_block": {"format": "fp8_128x128", "dialect": "compressed_tensors"},
    "mxfp8": {"format": "mxfp8"},
    "mxfp4": {"format": "mxfp4"},
    "int4_64": {"format": "int4_1x64"},
    "int4_zeros": {"format": "int4_1x128", "recipe": "asymmetric"},
    "ue8m0": {"format": "fp8_128x128", "recipe": "power_of_two"},
}
PACKED = {"int4", "nvfp4", "mxfp4", "int4_64", "int4_zeros"}
BYTES = {"fp8_row", "fp8_block", "mxfp8"}
REFUSED = {
    **{name: {"nvfp4", "int4_zeros"} for name in FAMILY_OF if FAMILY_OF[name].stacks_experts},
    **dict.fromkeys(["t5", "bart", "llama4_text"], PACKED | BYTES),
    **dict.fromkeys(["gpt_bigcode", "modernbert"], PACKED),
    "falcon": PACKED | {"deepseek", "ue8m0"},
}


def targets_to_try(model_type):
    if os.environ.get("TILETWIN_TEST_PROFILE") == "deep" or model_type in ("llama", "mixtral"):
        return list(TARGETS)
    if any(family.types.split()[0] == model_type for family in FAMILIES):
        return list(TARGETS)[:3]
    return ["int4"]


@pytest.fixture(scope="module")
def models():
    from tests.tiletwin.checkpoints import models

    return models


@pytest.mark.peers
@pytest.mark.parametrize("model_type", FAMILY_OF)
def test_each_type_loads_as_we_decode_it_or_is_refused(models, tmp_path, model_type):
    wide, auto = models.save_model(tmp_path / "wide", model_type), models.model_class(model_type)
    for name in targets_to_try(model_type):
        narrow = tmp_path / name
        if name in REFUSED.get(model_type, ()):
            with pytest.raises(CheckpointError, match="transformers cannot load"):
                quantize_checkpoint(wide, narrow, **TARGETS[name])
            continue
        assert quantize_checkpoint(wide, narrow, **TARGETS[name]).untried_because is None
        assert not any(report.problems for report in inspect_checkpoint(narrow))
        models.assert_loads_as_decoded(wide, narrow, auto)
        if name in ("deepseek", "ue8m0"):
            models.assert_fills_the_gpu_modules(narrow, auto)


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("target", ["fp8_row", "nvfp4", "mxfp8", "int4_zeros"])
def test_a_model_of_another_type_loads_whether_decoded_early_or_late(
    models, tmp_path, dtype, target
):
    from transformers import AutoModelForCausalLM, CompressedTensorsConfig

    wide, narrow = models.save_model(tmp_path / "wide", "llama", dtype), tmp_path / "narrow"
    result = quantize_checkpoint(wide, narrow, **TARGETS[target])
    assert result.now_bfloat16 == (target in ("nvfp4", "mxfp8"))
    for options in [{}, {"quantization_config": CompressedTensorsConfig(dequantize=True)}]:
        models.assert_loads_as_decoded(wide, narrow, AutoModelForCausalLM, **options)


@pytest.mark.peers
@pytest.mark.parametrize("target", ["deepseek", "fp8_block", "int4_zeros"])
def test_sides_that_are_not_whole_blocks_load(models, tmp_path, target):
    wide = models.save_model(tmp_path / "wide", "llama", intermediate_size=196)
    quantize_checkpoint(wide, tmp_path / "narrow", **TARGETS[target])
    models.assert_loads_as_decoded(wide, tmp_path / "narrow", models.model_class("llama"))


@pytest.mark.peers
@pytest.mark.parametrize("target", ["deepseek", "fp8_row"])
def test_keeping_one_expert_keeps_its_layers_stack(models, tmp_path, target):
    wide = models.save_model(tmp_path / "wide", "mixtral", num_hidden_layers=2)
    narrow, auto = tmp_path / "narrow", models.model_class("mixtral")
    quantize_checkpoint(wide, narrow, keep=["*layers.1.*experts.0.w2*"], **TARGETS[target])
    models.assert_loads_as_decoded(wide, narrow, auto)
    if target == "deepseek":
        models.assert_fills_the_gpu_modules(narrow, auto)


@pytest.mark.peers
@pytest.mark.parametrize(("model_type", "saved_bare"), [("bert", False), ("gemma", True)])
def test_a_model_loads_with_or_without_the_head_that_it_was_saved_with(
    models, tmp_path, model_type, saved_bare
):
    from transformers import AutoModel

    saved, loaded = [AutoModel, models.model_class(model_type)][:: 1 if saved_bare else -1]
    wide = models.save_model(tmp_path / "wide", model_type, auto=saved)
    quantize_checkpoint(
        wide, tmp_path / "narrow", "nvfp4", keep=["*.o_proj.*" if saved_bare else "*.query.*"]
    )
    models.assert_loads_as_decoded(wide, tmp_path / "narrow", loaded)


@pytest.mark.peers
@pytest.mark.parametrize("model_type", ["qwen3", "bert", "roberta", "distilbert"])
def test_a_model_loads_under_a_new_classifier(models, tmp_path, model_type):
    from transformers import AutoModelForSequenceClassification

    wide, narrow = models.save_model(tmp_path / "wide", model_type), tmp_path / "narrow"
    quantize_checkpoint(wide, narrow, "int4_1x32")
    models.assert_loads_as_decoded(wide, narrow, AutoModelForSequenceClassification)


@pytest.mark.peers
@pytest.mark.parametrize("target", ["deepseek", "nvfp4"])
def test_a_model_whose_config_names_no_type_keeps_its_own(models, tmp_path, target):
    wide, narrow = models.save_model(tmp_path / "wide", "gpt_neo"), tmp_path / "narrow"
    config = json.loads((wide / "config.json").read_text())
    del config["dtype"]  # and the file's first float will be a float32 scale
    (wide / "config.json").write_text(json.dumps(config))
    assert not quantize_checkpoint(wide, narrow, **TARGETS[target]).now_bfloat16
    auto = models.model_class("gpt_neo")
    assert models.load(narrow, auto)[0].dtype == models.torch.bfloat16
    models.assert_loads_as_decoded(wide, narrow, auto)


@pytest.mark.peers
@pytest.mark.parametrize("target", ["deepseek", "nvfp4"])
def test_a_vision_tower_stays_wide_under_its_older_names(models, tmp_path, target):
    wide = models.save_model(tmp_path / "wide", "llava", "float16")
    tensors = models.load_file(wide / "model.safetensors")
    older = {key.replace("_tower.", "_tower.vision_model."): x for key, x in tensors.items()}
    models.save_file(older, wide / "model.safetensors", {"format": "pt"})
    narrow, auto = tmp_path / "narrow", models.model_class("llava")
    reports = quantize_checkpoint(wide, narrow, **TARGETS[target])
    assert all(report.kept_because for report in reports if "vision" in report.name)
    models.assert_loads_as_decoded(wide, narrow, auto)
    if target == "deepseek":
        models.assert_fills_the_gpu_modules(narrow, auto)


@pytest.mark.network
@pytest.mark.parametrize("target", TARGETS)
def test_smollm2_loads_as_we_decode_it(models, tmp_path, target):
    from huggingface_hub import hf_hub_download

    wide, narrow = tmp_path / "wide", tmp_path / "narrow"
    wide.mkdir()
    for name in ("config.json", "model.safetensors"):
        (wide / name).symlink_to(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))
    if target in ("deepseek", "ue8m0"):
        assert json.loads((wide / "config.json").read_text())["hidden_size"] % 128
        with pytest.raises(CheckpointError, match="compressed_tensors dialect takes partial"):
            quantize_checkpoint(wide, narrow, **TARGETS[target])
        return
    quantize_checkpoint(wide, narrow, **TARGETS[target])
    models.assert_loads_as_decoded(wide, narrow, models.model_class("llama"))
    shutil.rmtree(tmp_path)  # each format takes 500 MB
