"""Each dialect decodes to the values that its own library gives, or that its layout defines."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests.tiletwin.checkpoints.files import save
from tiletwin.checkpoints import Checkpoint, CheckpointError, inspect_checkpoint
from tiletwin.reference import Quantized, quantize
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, E5M2, E8M0
from tiletwin.testing import assert_same_bits

DATA = Path(__file__).parents[2] / "data" / "checkpoints"
RNG = np.random.default_rng(0)


def values(weight):
    return weight.dequantize() if isinstance(weight, Quantized) else weight


def stored(name):
    """Return the tensors of a file that a library wrote, by name, and its decoder's values."""
    checkpoint = Checkpoint(DATA / "libraries" / f"{name}.safetensors")
    parts = checkpoint.entries["fc.weight"].parts
    return {part.name: part.read() for part in parts}, checkpoint["values"]


def open_folder(folder, tensors, **quantization):
    save(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    return Checkpoint(folder)


@pytest.mark.parametrize("dialect", ["deepseek", "compressed_tensors", "modelopt"])
def test_a_folder_that_tiletwin_0_1_wrote_opens_with_the_values_that_it_read(dialect):
    expected = json.loads((DATA / "released" / "values.json").read_text())[dialect]
    found = {
        name: [
            getattr(weight, "format", "float16"),
            list(weight.shape),
            hashlib.sha256(values(weight).tobytes()).hexdigest()[:16],
        ]
        for name, weight in Checkpoint(DATA / "released" / dialect).items()
    }
    assert found == expected


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("gptq", "int4_1x32"),  # AutoGPTQ 0.7.1
        ("gptq_shuffled", "int4"),
        ("awq", "int4_1x32"),  # AutoAWQ 0.2.7
        ("comfyui_nvfp4", "nvfp4"),  # comfy-kitchen 0.2.44
        ("comfyui_mxfp8", "mxfp8"),
        ("modelopt_nvfp4", "nvfp4"),  # ModelOpt 0.49
        ("modelopt_mxfp4", "mxfp4"),
    ],
)
def test_a_weight_has_the_values_that_its_librarys_decoder_recorded(name, format):
    file = DATA / "libraries" / f"{name}.safetensors"
    checkpoint, report = Checkpoint(file), inspect_checkpoint(file)[-2]
    expected = checkpoint["values"]
    np.testing.assert_array_equal(values(checkpoint["fc.weight"]).astype(expected.dtype), expected)
    assert (report.dialect, report.format) == (name.split("_")[0], format)


def test_comfyuis_mark_is_also_found_in_the_metadata(tmp_path):
    tensors, expected = stored("comfyui_nvfp4")
    metadata = {"_quantization_metadata": json.dumps({"layers": {"fc": {"format": "nvfp4"}}})}
    prefixed = {"model." + name: x for name, x in tensors.items()}
    file = save(tmp_path / "a.safetensors", prefixed, metadata)
    assert_same_bits(Checkpoint(file)["model.fc.weight"].dequantize(), expected)


@pytest.mark.parametrize(
    ("config", "is_less"),
    [
        ({"quant_method": "gptq", "version": "0.7.1"}, True),
        ({"checkpoint_format": "gptq_v2"}, False),
        ({"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq"}, True),
        ({"quant_method": "auto-round", "packing_format": "auto_round"}, False),
    ],
)
def test_the_config_says_whether_gptqs_zero_points_are_one_less(tmp_path, config, is_less):
    tensors, expected = stored("gptq")
    tensors["fc.qzeros"] = tensors["fc.qzeros"] + (0 if is_less else 0x11111111)
    weight = open_folder(tmp_path, tensors, **config)["fc.weight"]
    np.testing.assert_array_equal(weight.dequantize().astype(expected.dtype), expected)


def test_a_zero_point_on_which_gptq_kernels_disagree_is_flagged(tmp_path):
    tensors, _ = stored("gptq")
    tensors["fc.qzeros"][0, 0] |= 15
    assert open_folder(tmp_path, tensors)["fc.weight"].zero_points[0, 0] == 0
    assert "1 zero points are stored as 15" in inspect_checkpoint(tmp_path)[0].problems[0]


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({}, {"bits": 8}, "8 bits"),
        ({}, {"checkpoint_format": "marlin"}, "packed for 'marlin'"),
        ({}, {"quant_method": "paroquant"}, "packed for 'paroquant'"),
        ({"fc.qzeros": np.zeros((2, 8), np.int32)}, {}, "no other width"),
        ({"fc.qzeros": np.full((2, 4), 0x88888888, np.uint32).view(np.int32)}, {}, "gptq_v2"),
        ({"fc.g_idx": np.full(64, 2, np.int32)}, {}, "one of 2 groups"),
    ],
)
def test_other_packings_under_gptqs_names_are_refused(tmp_path, changes, config, message):
    with pytest.raises(CheckpointError, match=message):
        open_folder(tmp_path, stored("gptq")[0] | changes, **config)["fc.weight"]


# The format, the scales' shape as stored, and the block, for a weight of 192 × 256.
GRIDS = [
    ("fp8_tensor", (), (192, 256)),
    ("fp8_tensor", (1,), (192, 256)),
    ("fp8_row", (192,), (1, 256)),
    ("fp8_row", (192, 1), (1, 256)),
    ("fp8_128x128", (2, 2), (128, 128)),
    ("fp8_128x128", (2, 1, 2, 1), (128, 128)),
    ("fp8_1x128", (192, 2), (1, 128)),
]


def scaled(codes, scales, block):
    rows, k = codes.shape[-2:]
    grid = scales.astype(np.float32).reshape(*codes.shape[:-2], -(-rows // block[0]), -1)
    return codes.astype(np.float32) * grid.repeat(block[0], -2).repeat(block[1], -1)[..., :rows, :k]


@pytest.mark.parametrize(
    "ending", ["weight_scale", "weight_scale_inv", "scale", "scale_weight", "qscale_weight"]
)
@pytest.mark.parametrize(("format", "shape", "block"), GRIDS)
def test_fp8_is_told_by_its_scales_shape_under_each_name(tmp_path, ending, format, shape, block):
    codes = RNG.normal(size=(192, 256)).astype(E4M3)
    scales = RNG.uniform(1, 2, shape).astype(BFLOAT16)
    weight = open_folder(tmp_path, {"fc.weight": codes, "fc." + ending: scales})["fc.weight"]
    assert weight.format == format
    assert_same_bits(weight.dequantize(), scaled(codes, scales, block))


@pytest.mark.parametrize("ending", ["_scale", "_scale_inv", "_weight_scale"])
@pytest.mark.parametrize(
    ("shape", "block"), [((3,), (192, 256)), ((3, 192, 1), (1, 256)), ((3, 2, 2), (128, 128))]
)
def test_stacked_fp8_experts_each_have_their_scales(tmp_path, ending, shape, block):
    codes, scales = RNG.normal(size=(3, 192, 256)).astype(E4M3), RNG.random(shape, np.float32)
    checkpoint = open_folder(tmp_path, {"experts.up": codes, "experts.up" + ending: scales})
    assert_same_bits(checkpoint["experts.up"].dequantize(), scaled(codes, scales, block))


@pytest.mark.parametrize("copies", [1, 2])
def test_stacked_nvfp4_experts_each_have_their_tensor_scale(tmp_path, copies):
    experts = [quantize(RNG.normal(0, e, (4, 32)).astype("f4"), "nvfp4") for e in (1, 5, 9)]
    tensors = {
        "experts.up": np.stack([q.data for q in experts]),
        "experts.up_weight_scale": np.stack([q.scales for q in experts]),
        "experts.up_weight_scale_2": np.float32([[q.tensor_scale] * copies for q in experts]),
    }
    weight = open_folder(tmp_path, tensors)["experts.up"]
    assert_same_bits(weight.dequantize(), np.stack([q.dequantize() for q in experts]))


@pytest.mark.parametrize(("dtype", "block"), [(E4M3, (96, 192)), (E5M2, (128, 128))])
def test_a_weight_that_no_format_holds_comes_as_its_values(tmp_path, dtype, block):
    codes, scales = RNG.normal(size=(192, 256)).astype(dtype), RNG.random((2, 2), np.float32)
    tensors = {"fc.weight": codes, "fc.weight_scale_inv": scales}
    weight = open_folder(tmp_path, tensors, weight_block_size=block)["fc.weight"]
    assert_same_bits(weight, scaled(codes, scales, block))


@pytest.mark.parametrize(("format", "recipe"), [("mxfp4", None), ("fp8_128x128", "power_of_two")])
def test_deepseeks_exponent_scales_are_read(tmp_path, format, recipe):
    q = quantize(RNG.normal(size=(130, 256)).astype("f4"), format, recipe)
    data = q.data.view(np.int8) if format == "mxfp4" else q.data
    checkpoint = open_folder(tmp_path, {"fc.weight": data, "fc.scale": q.scales.astype(E8M0)})
    assert_same_bits(checkpoint["fc.weight"], q)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("preset", "format"),
    [
        ("FP8", "fp8_tensor"),
        ("FP8_DYNAMIC", "fp8_row"),
        ("FP8_BLOCK", "fp8_128x128"),
        ("W8A8", "int8_row"),
        ("W4A16", "int4_1x128"),
        ("W4A16_ASYM", "int4_1x128"),
        ("MXFP4A16", "mxfp4"),
        ("MXFP8A16", "mxfp8"),
        ("NVFP4A16", "nvfp4"),
        ("W8A16", None),
    ],
)
def test_what_compressed_tensors_writes_has_the_values_that_it_decodes(tmp_path, preset, format):
    import torch
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization import (
        initialize_module_for_quantization,
        preset_name_to_scheme,
    )
    from safetensors.torch import save_file

    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 132, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    initialize_module_for_quantization(layer, preset_name_to_scheme(preset, ["Linear"]))
    layer.weight.normal_(0, 4)
    layer.weight_scale.uniform_(1, 4)
    layer.weight_zero_point.copy_(
        torch.randint(-8, 8, layer.weight_scale.shape) * ("ASYM" in preset)
    )
    if format == "nvfp4":
        layer.weight_global_scale.fill_(3)
    compress_module(layer)
    file = tmp_path / "layer.safetensors"
    save_file(layer.state_dict(prefix="fc."), file)
    if format is None:
        with pytest.raises(CheckpointError, match="no other width"):
            Checkpoint(file)["fc.weight"]
        return
    decompress_module(layer)
    weight = Checkpoint(file)["fc.weight"]
    assert weight.format == format
    assert torch.equal(torch.from_numpy(weight.dequantize()).bfloat16(), layer.weight)
