"""Batched and grouped calls on the GPU: their bits, and ends that only the GPU sees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.groups import PAIRS, group_calls
from tiletwin import hw, reference
from tiletwin.reference.base.arrays import like
from tiletwin.testing import assert_same_bits, hostile

MMA_SYNC = reference.MatmulConfig(transpose_b=True)


@pytest.mark.hopper
@pytest.mark.parametrize("ragged", [False, True], ids=["batched", "grouped"])
@pytest.mark.parametrize("kind", PAIRS)
@examples(10)
@given(data=st.data())
def test_hardware_gives_the_bits_of_the_reference(kind, ragged, data):
    call = data.draw(group_calls(kind, ragged=ragged, largest=400))
    assert_same_bits(call.on(hw), call.on(reference))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def operands(torch):
    a, b = (
        hostile((700, 192), "bfloat16", "normal"),
        hostile((70, 264, 192), "bfloat16", "normal", 1),
    )
    return [like(x, torch.empty(0, device="cuda")) for x in (a, b)]


@pytest.mark.gpu
@pytest.mark.parametrize("config", [None, MMA_SYNC], ids=["default", "mma.sync"])
def test_a_graph_follows_its_ends_and_clamps_bad_ones(torch, operands, config):
    ends = torch.zeros(70, dtype=torch.int32, device="cuda")
    larger = torch.ones(702, 264, dtype=torch.bfloat16, device="cuda")
    keywords = {"config": config, "transpose_b": True}
    hw.grouped_matmul(*operands, ends, out=larger[1:-1], **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        hw.grouped_matmul(*operands, ends, out=larger[1:-1], **keywords)

    rng = np.random.default_rng(0)
    good, bad = np.sort(rng.integers(0, 600, 70)), np.arange(70) * 12 + rng.integers(-99, 99, 70)
    for values in (good, bad, rng.integers(-(2**31), 2**31, 70), np.zeros(70)):
        ends.copy_(torch.from_numpy(values))
        graph.replay()
        clamped = np.maximum.accumulate(values.clip(0, 700)).astype(np.int32)
        expected = reference.grouped_matmul(*operands, clamped, gpu=hw.current_gpu(), **keywords)
        assert_same_bits(larger[1:-1], expected)
        assert bool((larger[[0, -1]] == 1).all())


@pytest.mark.gpu
def test_ends_on_the_host_are_checked_on_every_call(operands):
    a, b = operands[0], operands[1][:2].mT
    expected = reference.grouped_matmul(a, b, [300, 650], gpu=hw.current_gpu())
    assert_same_bits(hw.grouped_matmul(a, b, [300, 650]), expected)
    with pytest.raises(reference.InvalidValueError, match=r"ends\[1\] is 701"):
        hw.grouped_matmul(a, b, [300, 701])


@pytest.mark.gpu
def test_attention_heads_multiply_in_any_layout(torch):
    q, k = torch.randn(2, 2, 100, 3, 64, device="cuda", dtype=torch.float16).transpose(2, 3)
    assert_same_bits(hw.matmul(q, k.mT), reference.matmul(q, k.mT, gpu=hw.current_gpu()))
