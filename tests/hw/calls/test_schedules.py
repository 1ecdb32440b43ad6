"""Stream-K, ping-pong and a split of K on the GPU, at sizes that need many waves."""

from dataclasses import replace

import pytest

from tiletwin import hw, reference
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.testing import assert_same_bits

pytestmark = pytest.mark.hopper

WHOLE = reference.MatmulConfig(
    transpose_b=True, mma_shape=(64, 128, 16), num_consumer=2, c_type="float32", pdl_level=1
)
STREAM_K = replace(WHOLE, tile_schedule="stream_k")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def normal(torch, *shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


@pytest.mark.parametrize("cluster", [(1, 1, 1), (2, 1, 1), (2, 2, 1)])
@pytest.mark.parametrize("schedule", ["stream_k", "ping_pong"])
def test_no_schedule_changes_the_bits(torch, schedule, cluster):
    a, b = normal(torch, 2100, 1000), normal(torch, 2500, 1000)
    config = replace(WHOLE, tile_schedule=schedule, cluster_shape=cluster)
    assert_same_bits(hw.matmul(a, b, config), hw.matmul(a, b, WHOLE))


def test_stream_k_is_safe_when_calls_compete_for_the_sms(torch):
    """Each call wants every SM, so most of its CTAs start late."""
    b, streams = normal(torch, 1700, 2048), [torch.cuda.Stream() for _ in range(4)]
    inputs = [normal(torch, 1400, 2048) for _ in range(40)]
    torch.cuda.synchronize()
    results = [hw.matmul(a, b, STREAM_K, stream=streams[i % 4]) for i, a in enumerate(inputs)]
    torch.cuda.synchronize()
    for a, result in zip(inputs, results, strict=True):
        assert torch.equal(result, hw.matmul(a, b, WHOLE))


def test_each_replay_of_stream_k_waits_for_its_own_sums(torch):
    a, b = normal(torch, 1400, 2048), normal(torch, 1700, 2048)
    hw.matmul(a, b, STREAM_K)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = hw.matmul(a, b, STREAM_K)
    for _ in range(5):
        a.normal_()
        graph.replay()
        assert torch.equal(result, hw.matmul(a, b, WHOLE))


@pytest.mark.parametrize("k", [64, 1000])
@pytest.mark.parametrize("swapped", [False, True])
def test_tiles_that_wait_in_registers_have_the_same_bits(torch, swapped, k):
    a, b = normal(torch, 2100, k), normal(torch, 2504, k)
    held = replace(WHOLE, c_type="bfloat16", AB_swapped=swapped)
    assert_same_bits(hw.matmul(a, b, held), hw.matmul(a, b, WHOLE).bfloat16())


@pytest.mark.parametrize(
    "a_format, b_format, rows",
    [
        *((format, format, 8) for format in (None, "fp8_row", "int8_row")),
        *((None, format, 32) for format in ("mxfp4", "nvfp4", "int4_1x32", "mxfp8", "int8_row")),
    ],
)
def test_a_narrow_layers_short_tiles_have_the_bits_of_the_reference(
    torch, a_format, b_format, rows
):
    a, b = normal(torch, 13, 8192), normal(torch, 250, 8192)
    a, b = (hw.quantize(x, format) if format else x for x, format in [(a, a_format), (b, b_format)])
    keywords = {"transpose_b": True, "out_dtype": "float32"}
    assert check_matmul(a, b, gpu="h100", **keywords).config.block_tile_shape[0] == rows
    assert_same_bits(hw.matmul(a, b, **keywords), reference.matmul(a, b, **keywords))


@pytest.mark.parametrize("format", [None, "mxfp4"])
@pytest.mark.parametrize("m, n, k", [(1, 256, 7168), (40, 1000, 4100), (128, 128, 16384)])
def test_any_order_has_the_bits_of_the_reference(torch, m, n, k, format):
    a, b = normal(torch, m, k), normal(torch, n, k)
    b = hw.quantize(b, format) if format else b
    keywords = {"transpose_b": True, "out_dtype": "float32", "batch_invariant": False}
    expected = reference.matmul(a, b, gpu=hw.current_gpu(), **keywords)
    assert_same_bits(hw.matmul(a, b, **keywords), expected)
