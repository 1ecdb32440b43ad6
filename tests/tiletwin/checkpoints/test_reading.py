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
        (without(deepseek(), "_inv"), "'fc.weight_scale_inv' is missing"),
        (without(deepseek(), "weight"), "'fc.weight' is missing"),
        (without(gpt_oss(), "scales"), "'fc.weight_scales' is missing"),
        (without(modelopt(), "scale"), "'fc.weight_scale' is missing"),
        (without(modelopt(), "_2"), "'fc.weight_scale_2' is missing"),
        (without(compressed_tensors(), "global_scale"), "'fc.weight_global_scale' is missing"),
        (without(compressed_tensors(), "weight_scale"), "'fc.weight_scale' is missing"),
        ({"fc.qweight": np.int32([1]), "fc.scales": np.float16([1])}, "unknown dialect"),
        (
            {"fc.weight_packed": np.int32([1]), "fc.weight_scale": np.float16([1])},
            "unknown dialect",
        ),
        ({"fc.weight_packed": np.uint8([1]), "fc.weight_scale": np.uint8([1])}, "unknown dialect"),
        ({"fc.weight": np.ones(1, E4M3), "fc.weight_scale": np.float32(1)}, "unknown dialect"),
        ({"fc.weight": np.int8([1])}, "unknown dialect"),
        (modelopt() | compressed_tensors(), "stored both as"),
        (compressed_tensors() | {"fc.weight": np.float32([1])}, "both plain and quantized"),
    ],
)
def test_a_missing_tensor_or_an_unknown_dialect_is_named(file, tensors, message):
    with pytest.raises(CheckpointError, match=message):
        Checkpoint(save(file, tensors))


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
