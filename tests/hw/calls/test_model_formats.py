"""The formats and epilogues of quantized models on a GPU, beside the reference and torch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.model_formats import PAIRS, calls
from tiletwin import hw, reference
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized


@pytest.mark.gpu
@pytest.mark.parametrize("kind", PAIRS)
@examples(12)
@given(data=st.data())
def test_any_call_has_the_references_bits(kind, data):
    gpu = hw.current_gpu()
    call = data.draw(calls(kind, gpu, largest=(600, 600)))
    assert_same_bits(call.on(hw), call.on(reference, gpu=gpu))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["fp8", "int8", "blockwise"])
@examples(8)
@given(data=st.data())
def test_so_has_the_mma_sync_kernel(kind, data):
    call = data.draw(
        calls(kind, "a100", largest=(300, 300)).filter(lambda x: "config" in x.keywords)
    )
    assert_same_bits(call.on(hw), call.on(reference, gpu=hw.current_gpu()))


@pytest.mark.hopper
@pytest.mark.parametrize("m", [16, 300, 3000])
@pytest.mark.parametrize("format", ["int4_1x128", "int8_row"])
def test_widened_weights_keep_the_ring_running_over_many_tiles(format, m):
    x, w = hostile((m, 512), "float16", "normal"), hostile_quantized((20000, 512), format, "normal")
    assert_same_bits(hw.matmul(x, w, transpose_b=True), reference.matmul(x, w, transpose_b=True))


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="compares with torch")


@pytest.mark.hopper
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("format", ["fp8_row", "fp8_tensor"])
def test_fp8_has_the_bits_of_torchs_scaled_mm(torch, format, fast, has_bias):
    torch.manual_seed(0)
    a, b = (hw.quantize(torch.randn(2048, 1024, device="cuda"), format) for _ in range(2))
    bias = 30 * torch.randn(2048, device="cuda", dtype=torch.bfloat16) if has_bias else None
    keywords = {"out_dtype": torch.bfloat16, "use_fast_accum": fast}
    theirs = torch._scaled_mm(a.data, b.data.T, a.scales, b.scales.T, bias, **keywords)
    ours = hw.matmul(a, b, transpose_b=True, epilogue=reference.Epilogue(bias=bias), **keywords)
    assert_same_bits(ours, theirs)


@pytest.mark.gpu
def test_int8_has_the_bits_of_torchs_int_mm_and_its_scales(torch):
    a, b = (hw.quantize(torch.rand(512, 8192, device="cuda"), "int8_row") for _ in range(2))
    theirs = torch._int_mm(a.data, b.data.T).float() * b.scales.T * a.scales
    assert_same_bits(hw.matmul(a, b, transpose_b=True, out_dtype="float32"), theirs)


@pytest.mark.gpu
def test_scales_on_the_gpu_are_read_there_so_a_graph_can_replay_them(torch):
    x, scale = torch.randn(64, 256, device="cuda"), torch.ones((), device="cuda")

    def layer(side, **gpu):
        q, epilogue = side.quantize(x, "fp8_tensor"), reference.Epilogue(scale=scale)
        return side.matmul(q, q, transpose_b=True, epilogue=epilogue, out_dtype="e4m3", **gpu)

    layer(hw)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layer(hw)
    x.mul_(3), scale.mul_(0.3)
    graph.replay()
    assert_same_bits(result, layer(reference, gpu=hw.current_gpu()))
