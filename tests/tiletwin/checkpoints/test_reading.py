"""Reading and inspecting checkpoints in each dialect."""

import json

import numpy as np
import pytest

from tests.tiletwin.checkpoints.files import (
    compressed_tensors,
    deepseek,
    gpt_oss,
    modelopt,
    save,
    save_sharded,
    wide_model,
)
from tiletwin.checkpoints import Checkpoint, CheckpointError, inspect_checkpoint
from tiletwin.reference.base.element_types import BFLOAT16, E4M3

DIALECTS = [
    (deepseek(), "deepseek", "fp8_128x128", (130, 32)),
    (
        deepseek() | {"fc.weight_scale_inv": np.full((2, 1), 4, BFLOAT16)},
        "deepseek",
        "fp8_128x128",
        (130, 32),
    ),
    (gpt_oss("_"), "gpt_oss", "mxfp4", (2, 3, 128)),
    (gpt_oss("."), "gpt_oss", "mxfp4", (2, 3, 128)),
    (modelopt(), "modelopt", "nvfp4", (3, 32)),
    (compressed_tensors(), "compressed_tensors", "nvfp4", (3, 32)),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


def without(tensors, ending):
    return {name: x for name, x in tensors.items() if not name.endswith(ending)}


@pytest.mark.parametrize("write", [save, save_sharded])
@pytest.mark.parametrize(("tensors", "dialect", "format", "shape"), DIALECTS)
def test_each_dialect_is_named_and_decodes_to_its_values(
    file, write, tensors, dialect, format, shape
):
    checkpoint = Checkpoint(write(file, tensors))
    assert list(checkpoint) == ["fc.weight"]
    np.testing.assert_array_equal(
        checkpoint["fc.weight"].dequantize(), np.full(shape, 12, np.float32), strict=True
    )
    (report,) = inspect_checkpoint(file)
    assert (report.dialect, report.format, report.shape, report.problems) == (
        dialect,
        format,
        shape,
        [],
    )


def test_plain_tensors_come_back_as_they_were_saved(file):
    odd = {"step": np.int64(7), "none": np.zeros((0, 3), np.float16), "mask": np.array([True])}
    odd |= {"attn.bias": np.ones((1, 1, 4, 4), np.uint8), "norm.scale": np.float32([2])}
    tensors = wide_model() | odd | {"layer_scales": np.ones(2, np.float32)}
    checkpoint = Checkpoint(save(file, tensors))
    assert checkpoint.keys() == tensors.keys()
    for name, x in tensors.items():
        np.testing.assert_array_equal(checkpoint[name], x, strict=True)


def test_layers_are_listed_in_the_order_of_their_numbers(file):
    names = ["layers.2.bias", "layers.10.bias"]
    assert list(Checkpoint(save(file, dict.fromkeys(names, np.float32([1]))))) == names


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (without(deepseek(), "_inv"), "its scale tensor is missing"),
        (without(deepseek(), "weight"), "its elements is missing"),
        (without(gpt_oss(), "scales"), "its scale tensor is missing"),
        (without(modelopt(), "scale"), "'fc.weight_scale' is missing"),
        (without(modelopt(), "_2"), "'fc.weight_scale_2' is missing"),
        (without(compressed_tensors(), "global_scale"), "'fc.weight_global_scale' is missing"),
        (without(compressed_tensors(), "weight_scale"), "'fc.weight_scale' is missing"),
        ({"fc.qweight": np.int32([[1]]), "fc.scales": np.float16([[1]])}, "'fc.qzeros' is missing"),
        ({"fc.weight": np.int8([1])}, "is missing"),
        ({"fc.weight": np.uint8([[1]]), "fc.weight.absmax": np.float32([1])}, "unknown dialect"),
        ({"fc.weight": np.int8([[1]]), "fc.SCB": np.float32([1])}, "unknown dialect"),
        ({"fc.weight": np.uint32([[1]]), "fc.scales": np.float16([[1]])}, "unknown dialect"),
        (deepseek() | {"fc.weight": np.ones((130, 32), BFLOAT16)}, "codes or values"),
        (deepseek() | {"fc.weight_zero_point": np.int8([1])}, "changes its values"),
        (modelopt() | {"fc.comfy_quant": np.uint8(list(b'{"format": "x"}'))}, "marks it as 'x'"),
        (deepseek() | {"fc.weight_scale": np.float32([2])}, "changes its values"),
        (modelopt() | compressed_tensors(), "stored twice"),
        (compressed_tensors() | {"fc.weight": np.float32([1])}, "stored twice"),
    ],
)
def test_a_weight_that_cannot_be_decoded_is_refused_alone(file, tensors, message):
    checkpoint = Checkpoint(save(file, tensors | modelopt("other.")))
    with pytest.raises(CheckpointError, match=message):
        checkpoint["fc.weight"]
    assert (checkpoint["other.weight"].dequantize() == 12).all()
    assert [report.name for report in inspect_checkpoint(file) if report.problems] == ["fc.weight"]


@pytest.mark.parametrize(
    "tensors",
    [
        {"experts.up": np.ones((2, 4, 4), E4M3)},
        {"experts.up": np.ones((2, 4, 4), np.int8), "experts.up_multiplier_scale": np.float32(2)},
        {"experts.up": np.ones((2, 4), np.int32), "experts.zero": np.float32(2)},
        {"experts.up": np.ones((2, 4), "float8_e4m3fnuz"), "experts.up_scale": np.float32(2)},
    ],
)
def test_codes_are_not_returned_as_values_under_any_name(file, tensors):
    with pytest.raises(CheckpointError, match=r"experts\.up"):
        Checkpoint(save(file, tensors))["experts.up"]


@pytest.mark.parametrize("kept_bytes", [0, 5, 40, -1])
def test_a_truncated_file_is_refused_when_opened(file, kept_bytes):
    file.write_bytes(save(file, deepseek()).read_bytes()[:kept_bytes])
    with pytest.raises(CheckpointError, match="truncated"):
        Checkpoint(file)


def test_a_file_that_shrinks_after_it_is_opened_is_refused_when_read(file):
    checkpoint = Checkpoint(save(file, deepseek()))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(CheckpointError, match="shrank"):
        checkpoint["fc.weight"]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "no JSON object"),
        ("{}", "no weight_map"),
        ({"fc.weight": "../model-0.safetensors"}, "beside its index"),
        ({"fc.weight": "model-9.safetensors"}, "model-9.safetensors: No such file"),
        ({"fc.bias": "model-0.safetensors"}, "lists 'fc.bias'"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, index, message):
    folder = save_sharded(tmp_path / "model", deepseek())
    text = index if isinstance(index, str) else json.dumps({"weight_map": index})
    (folder / "model.safetensors.index.json").write_text(text)
    with pytest.raises(CheckpointError, match=message):
        Checkpoint(folder)


def test_a_folder_with_no_model_or_with_two_is_refused(tmp_path):
    with pytest.raises(CheckpointError, match=r"no \.safetensors file"):
        Checkpoint(tmp_path)
    for name in "ab":
        save(tmp_path / f"{name}.safetensors", deepseek())
    with pytest.raises(CheckpointError, match="is in both"):
        Checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("tensors", "problem"),
    [
        (
            deepseek() | {"fc.weight_scale_inv": np.float32([[1], [np.nan]])},
            "NaN scales: 1 of 2, the first at [1, 0]",
        ),
        (deepseek() | {"fc.weight_scale_inv": np.float32([[np.inf], [1]])}, "infinite scales"),
        (deepseek() | {"fc.weight_scale_inv": np.ones((1, 2), np.float32)}, "needs (2, 1)"),
        (gpt_oss() | {"fc.weight_scales": np.full((2, 3, 4), 255, np.uint8)}, "NaN scales: 24"),
        (gpt_oss() | {"fc.weight_blocks": np.ones((2, 3, 64), np.uint8)}, "K / 32, 16]"),
        (modelopt() | {"fc.weight_scale": np.full((3, 2), np.nan, E4M3)}, "NaN scales: 6"),
        (modelopt() | {"fc.weight_scale": np.full((3, 2), -1, E4M3)}, "negative scales"),
        (modelopt() | {"fc.weight_scale": np.ones((128, 4), E4M3)}, "needs (3, 2)"),
        (modelopt() | {"fc.weight_scale_2": np.float32([1, 1])}, "must be one float32"),
        (modelopt(tensor_scale=np.nan), "tensor_scale is nan"),
        (modelopt() | {"fc.input_scale": np.float32(0)}, "input scale is 0.0"),
        (modelopt("gate_proj.") | modelopt("up_proj.", 3), "unequal tensor scales"),
        (
            modelopt("a.q_proj.") | modelopt("a.k_proj.") | modelopt("a.v_proj.", 3),
            "'a.v_proj.weight_scale_2' is 3",
        ),
        (
            modelopt("w1.")
            | modelopt("w3.")
            | {"w1.input_scale": np.float32(1), "w3.input_scale": np.float32(2)},
            "unequal input scales",
        ),
        (modelopt("w1.") | {"w3.weight": np.ones((3, 32), BFLOAT16)}, "unequal formats"),
        (modelopt("in_proj_qkv.") | modelopt("in_proj_z.", 3), "unequal tensor scales"),
        (
            modelopt("experts.0.")
            | modelopt("experts.1.")
            | {"experts.0.input_scale": np.float32(1)},
            "no input_scale, though its sibling 'experts.0.weight' has",
        ),
        (
            deepseek("q_proj.") | deepseek("k_proj.") | {"q_proj.input_scale": np.float32(1)},
            "no input_scale, though its sibling 'q_proj.weight' has",
        ),
    ],
)
def test_inspection_flags_one_fault_once(file, tensors, problem):
    (found,) = (
        text for report in inspect_checkpoint(save(file, tensors)) for text in report.problems
    )
    assert problem in found


def test_weights_that_are_not_fused_may_have_unequal_scales(file):
    tensors = modelopt("0.gate_proj.") | modelopt("0.down_proj.", 3) | modelopt("1.up_proj.", 4)
    assert [report.problems for report in inspect_checkpoint(save(file, tensors))] == [[], [], []]


def test_the_user_can_name_a_fused_group(file):
    save(file, modelopt("0.left.") | modelopt("0.right.", 3))
    assert not inspect_checkpoint(file)[0].problems
    assert "unequal tensor scales" in inspect_checkpoint(file, fuse=["left,right"])[0].problems[0]
    with pytest.raises(ValueError, match="two or more modules"):
        inspect_checkpoint(file, fuse=["left,rihgt"])


def test_layers_may_differ_where_the_config_mixes_schemes(file):
    save(file, modelopt("0.fc.") | modelopt("1.fc.") | {"0.fc.input_scale": np.float32(1)})
    assert inspect_checkpoint(file)[-1].problems
    config = {"quantization_config": {"quant_algo": "MIXED_PRECISION"}}
    file.with_name("config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert not inspect_checkpoint(file)[-1].problems


def test_a_quantized_conv1d_is_flagged(file):
    save(file, compressed_tensors("h.0.attn.c_attn."))
    file.with_name("config.json").write_text('{"model_type": "gpt2"}')
    assert "Conv1D" in inspect_checkpoint(file)[0].problems[0]


def test_a_weight_that_expects_a_smoothed_input_is_flagged(file):
    save(file, modelopt() | {"fc.pre_quant_scale": np.ones(32, BFLOAT16)})
    (flagged,) = (report for report in inspect_checkpoint(file) if report.problems)
    assert flagged.name == "fc.weight" and "must first be multiplied" in flagged.problems[0]


def test_a_modules_own_integers_are_not_taken_for_the_codes_of_its_weights_scales(tmp_path):
    index = np.ones((4, 4), np.int32)
    file = save(tmp_path / "a.safetensors", deepseek() | {"fc.index": index})
    assert np.array_equal(Checkpoint(file)["fc.index"], index)
