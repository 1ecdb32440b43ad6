"""Our bytes beside torchao 0.18's and compressed-tensors', and the few places where they part."""

import numpy as np
import pytest

from tests.cases.block_scaling import raw
from tiletwin.reference import quantize
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.layouts.scale_tiles import tile_scales
from tiletwin.reference.scaling.formats import MX_RECIPES
from tiletwin.reference.scaling.quantized import Quantized

pytestmark = pytest.mark.peers

MX_FORMATS = ["mxfp8", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"]


@pytest.fixture(
    scope="module",
    params=["bfloat16", "float32", pytest.param("real weights", marks=pytest.mark.network)],
)
def x(request):
    import torch

    if request.param == "real weights":
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
        with safe_open(path, "pt") as file:
            return file.get_tensor("model.layers.11.mlp.down_proj.weight")[:512]
    torch.manual_seed(0)
    values = torch.randn(256, 1024) * torch.logspace(-3, 2, 256)[:, None]
    return values.to(getattr(torch, request.param))


def torchao_mx(x, name, recipe):
    import torch
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

    element = {
        "mxfp8": torch.float8_e4m3fn,
        "mxfp8_e5m2": torch.float8_e5m2,
        "mxfp4": torch.float4_e2m1fn_x2,
    }.get(name, name.removeprefix("mx"))
    mode = ScaleCalculationMode["RCEIL" if recipe == "round_up" else recipe.upper()]
    scales, data = to_mx(torch.as_tensor(x), element, 32, mode)
    return Quantized(format=name, data=data, scales=scales)


def assert_holds(q, data, scales):
    np.testing.assert_array_equal(raw(q.scales), raw(scales))
    np.testing.assert_array_equal(raw(q.data), raw(data))


@pytest.mark.parametrize("name", MX_FORMATS)
@pytest.mark.parametrize("recipe", MX_RECIPES)
def test_mx_bytes_equal_torchao(x, name, recipe):
    theirs = torchao_mx(x, name, recipe)
    assert_holds(quantize(x, name, recipe), theirs.data, theirs.scales)


def test_nvfp4_bytes_and_values_equal_torchao(x):
    import torch
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    tensor_scale = per_tensor_amax_to_scale(x.abs().max())
    theirs = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=tensor_scale)
    ours = quantize(x, "nvfp4")
    assert ours.tensor_scale == tensor_scale.item()
    assert_holds(ours, theirs.qdata, theirs.scale)
    assert torch.equal(ours.dequantize(), theirs.dequantize(torch.float32))


def test_a_tensor_scale_of_one_is_torchao_without_one(x):
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

    scales, data = nvfp4_quantize(x)
    assert_holds(quantize(x, "nvfp4", tensor_scale=1), data, scales)


@pytest.mark.parametrize(("name", "rows"), [("fp8_1x128", 1), ("fp8_128x128", 128)])
def test_fp8_bytes_equal_torchao_given_deepseeks_least_amax(x, name, rows):
    from torchao.quantization import Float8Tensor
    from torchao.quantization.granularity import PerBlock

    theirs = Float8Tensor.from_hp(x.float(), granularity=PerBlock([rows, 128]), hp_value_lb=1e-4)
    assert_holds(quantize(x, name), theirs.qdata, theirs.scale)


def test_nvfp4_bytes_equal_compressed_tensors_given_its_tensor_scale(x):
    from compressed_tensors.compressors.nvfp4.helpers import quantize_and_pack_fp4
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    x = x.float()
    blocks = x.unflatten(-1, (-1, 16))
    arguments = preset_name_to_scheme("NVFP4A16", ["Linear"]).weights
    encode = generate_gparam(x.min(), x.max())
    scales, _ = calculate_qparams(blocks.amin(-1), blocks.amax(-1), arguments, encode)
    ours = quantize(x, "nvfp4", "compressed_tensors", tensor_scale=encode)
    data = quantize_and_pack_fp4(x, scales, encode)
    assert_holds(ours, data, scales.to(ours.scales.dtype))
    # It works 2688 / amax out as 2688 * (1 / amax), which may round the other way.
    own = np.float32(quantize(x, "nvfp4", "compressed_tensors").tensor_scale)
    assert abs(own - encode.item()) <= np.spacing(own)


def test_tiled_scales_equal_torchao():
    import torch
    from torchao.prototype.mx_formats.utils import to_blocked

    scales = torch.randint(1, 255, (300, 90), dtype=torch.uint8)
    assert torch.equal(tile_scales(scales), to_blocked(scales))


@pytest.mark.parametrize(
    ("recipe", "value", "ours", "theirs"),
    [
        # Its float32 log2 rounds the quotient down to the power of two, so the value is clipped.
        ("round_up", np.nextafter(np.float32(448 * 2**20), np.inf), (148, 0x76), (147, 0x7E)),
        # Under scale byte 0 it divides by 2^-126, or by 1, in place of 2^-127.
        ("floor", 2.0**-127, (0, 0x38), (0, 0x30)),
        ("round_up", 2.0**-127, (0, 0x38), (0, 0x00)),
        # It gives infinity a finite scale.
        ("floor", np.inf, (255, 0x7F), (247, 0x7E)),
        ("round_up", np.inf, (255, 0x7F), (254, 0x7E)),
    ],
)
def test_where_torchao_departs_from_the_rule(recipe, value, ours, theirs):
    x = np.float32([[value] + [0] * 31])
    for q, expected in [
        (quantize(x, "mxfp8", recipe), ours),
        (torchao_mx(x, "mxfp8", recipe), theirs),
    ]:
        assert (raw(q.scales).item(), raw(q.data)[0, 0]) == expected


@pytest.mark.parametrize("name", [*MX_FORMATS, "nvfp4", "fp8_1x128"])
def test_a_torch_parameter_gives_torch_tensors_with_numpys_bytes(name):
    import torch

    x = torch.nn.Parameter(torch.randn(40, 3, dtype=torch.bfloat16)).T
    q, expected = quantize(x, name), quantize(to_numpy(x), name)
    assert all(isinstance(part, torch.Tensor) for part in (q.data, q.scales, q.dequantize()))
    assert_holds(q, expected.data, expected.scales)


def test_torchs_packed_fp4_type_is_taken_as_bytes():
    import torch

    data = torch.tensor([0x27], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    q = Quantized(format="mxfp4", data=data, scales=torch.ones(1, dtype=torch.float8_e8m0fnu))
    assert q.dequantize().tolist() == [6, 1]
