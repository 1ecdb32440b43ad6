"""The quantizing and widening kernels on a GPU, and what the compiler makes of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.block_scaling import (
    RECIPES,
    WIDENED_FORMATS,
    assert_widens_like_the_reference,
    hostile_values,
    inputs,
    near_ties,
)
from tiletwin import reference
from tiletwin.hw.calls.gpu_quantize import quantize
from tiletwin.hw.compiler import assemble
from tiletwin.hw.lowering.quantize import lower_quantize
from tiletwin.hw.program.launches import View
from tiletwin.hw.runtime import programs as call
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT32
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import find_gpu
from tiletwin.reference.scaling.formats import NVFP4_RECIPES
from tiletwin.reference.scaling.quantized import FORMATS
from tiletwin.reference.scaling.request import QuantizeRequest
from tiletwin.testing import assert_same_bits


def lowered(name, gpu, shape=(8192, 8192)):
    request = QuantizeRequest.of(np.broadcast_to(BFLOAT16.type(0), shape), name, None, None)
    return lower_quantize(request, find_gpu(gpu), {"x": View.dense("x", BFLOAT16, shape)})


@pytest.mark.parametrize("gpu", ["a100", "h100"])
@pytest.mark.parametrize("name", ["mxfp8", "nvfp4", "fp8_128x128"])
def test_the_kernel_uses_16_byte_loads_and_spills_nothing(name, gpu):
    binary = assemble(lowered(name, gpu).launches[-1].source, find_gpu(gpu).arch)
    assert "ld.global.nc.v4" in binary.ptx or "ld.global.v4" in binary.ptx
    assert ("cvt.rn.satfinite" in binary.ptx) == (gpu == "h100")
    assert binary.spilled_bytes == 0


@pytest.mark.parametrize(
    ("gpu", "shape", "message"), [("v100", (1, 32), "sm_80"), ("h100", (1, 2**31), "limit")]
)
def test_a_call_past_a_limit_is_refused(gpu, shape, message):
    with pytest.raises(TiletwinError, match=message):
        lowered("mxfp4", gpu, shape)


@pytest.mark.gpu
@examples(20)
@given(inputs(), st.sampled_from(RECIPES))
def test_any_input_gives_the_references_bytes(x, case):
    assert_same_bits(quantize(x, *case), reference.quantize(x, *case))


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "recipe"), RECIPES)
def test_every_recipe_gives_the_references_bytes_on_hostile_values_and_ties(name, recipe):
    hostile = [hostile_values(seed, (130, 2064), FLOAT32) for seed in range(8)]
    for x in [*hostile, near_ties(name, recipe, (130, 2064))]:
        assert_same_bits(quantize(x, name, recipe), reference.quantize(x, name, recipe))


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", NVFP4_RECIPES)
@pytest.mark.parametrize("scale", [1e-44, 1e-30, 0.37, 3e38])
def test_any_given_tensor_scale_gives_the_references_bytes(recipe, scale):
    x = hostile_values(3, (130, 2064), FLOAT32)
    ours, expected = (
        f(x, "nvfp4", recipe, tensor_scale=scale) for f in (quantize, reference.quantize)
    )
    assert_same_bits(ours, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_tensor_gives_the_references_result(name):
    x = np.zeros((0, 32), FLOAT32)
    assert_same_bits(quantize(x, name), reference.quantize(x, name))


@pytest.mark.gpu
@pytest.mark.parametrize("name", WIDENED_FORMATS)
def test_widening_gives_the_references_bits_for_every_code_and_scale(name):
    assert_widens_like_the_reference(name, lambda named, lower: call.run(object(), named, lower))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("name", ["mxfp6_e2m3", "nvfp4", "fp8_128x128"])
def test_views_on_the_gpu_give_arrays_there_with_the_references_bytes(library, name):
    module = pytest.importorskip(library, reason=f"takes {library}'s arrays")
    host = hostile_values(4, (3, 144, 160), np.dtype(np.float16))
    x = module.asarray(host, device="cuda") if library == "torch" else module.asarray(host)
    for view in [x, x[1].T, x[:, :, 1:], x[:, :130], x[0, ::2, ::3]]:
        q = quantize(view, name)
        assert type(q.data) is type(q.scales) is type(x) and q.data.device == x.device
        assert_same_bits(q, reference.quantize(to_numpy(view), name))


@pytest.mark.gpu
def test_nvfp4_never_waits_for_the_gpu_so_a_graph_can_replay_it():
    torch = pytest.importorskip("torch", reason="captures with torch")
    x = torch.randn(256, 512, device="cuda", dtype=torch.bfloat16)

    def both():
        first = quantize(x, "nvfp4")
        return first, quantize(x, "nvfp4", tensor_scale=first.tensor_scale)

    both()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = both()
    x.mul_(3)
    graph.replay()
    for q in results:
        assert_same_bits(q, reference.quantize(to_numpy(x), "nvfp4"))


@pytest.mark.gpu
def test_a_bad_tensor_scale_on_the_gpu_makes_every_block_nan():
    torch = pytest.importorskip("torch", reason="takes torch's arrays")
    x = torch.ones(2, 32, device="cuda")
    assert quantize(x, "nvfp4", tensor_scale=x.new_zeros(1)).dequantize().isnan().all()
