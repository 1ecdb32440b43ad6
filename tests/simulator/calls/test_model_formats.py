"""Every kernel gives the reference's bits for the formats and epilogues of quantized models."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.model_formats import PAIRS, calls
from tiletwin import reference, simulator
from tiletwin.reference.scaling.formats import find_format
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "gpu", ["h100", pytest.param("a100", marks=SLOW), pytest.param("b200", marks=SLOW)]
)
@examples(4)
@given(data=st.data(), kind=st.sampled_from(list(PAIRS)), seed=st.integers(0, 99))
def test_any_call_has_the_references_bits(gpu, data, kind, seed):
    call = data.draw(calls(kind, gpu))
    assert_same_bits(
        call.on(simulator, gpu=gpu, seed=seed, sm_count=2), call.on(reference, gpu=gpu)
    )


@pytest.mark.parametrize(
    ("activations", "format", "scale_type"),
    [
        ("bfloat16", "int4_1x32", "bfloat16"),
        pytest.param("float16", "int4_1x128", "bfloat16", marks=SLOW),
        pytest.param("bfloat16", "int4_1x32", "float32", marks=SLOW),
    ],
)
def test_int4_is_widened_in_registers_over_several_batches_of_scales(
    activations, format, scale_type
):
    k = 32 * find_format(format).block  # two batches of zero points
    w = reference.quantize(hostile((64, k), scale_type, "normal"), format, "asymmetric")
    x, runs = hostile((3, k), activations, "normal", 1), []
    expected = reference.matmul(x, w.dequantize().astype(x.dtype), transpose_b=True)
    assert_same_bits(simulator.matmul(x, w, transpose_b=True, runs=runs), expected)
    assert len(runs) == 1


def test_the_padding_of_a_ragged_int4_group_never_overflows():
    w = reference.quantize(np.zeros((8, 40), np.float16), "int4_1x32")
    w = replace(w, scales=np.full_like(w.scales, 60000))
    assert not simulator.matmul(np.ones((2, 40), np.float16), w, transpose_b=True).any()


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "gpt_oss"])
def test_an_activation_agrees_on_any_gate_and_up(activation):
    x, w = np.zeros((1, 16), np.float16), np.zeros((1024, 16), np.float16)
    bias = np.concatenate([hostile((512,), "float32", family) for family in ("bits", "wide")])
    bias[:6] = np.nan, 1, 1, np.nan, np.inf, -np.inf
    keywords = {"order": "interleaved", "activation": activation, "out_dtype": "float32"}
    assert_same_bits(
        simulator.swiglu(x, w, bias, **keywords), reference.swiglu(x, w, bias, **keywords)
    )


@pytest.mark.parametrize("m, n, k", [(0, 5, 3), (5, 3, 0)])
def test_empty_operands_with_row_scales_work(m, n, k):
    a, b = hostile_quantized((m, k), "int8_row"), hostile_quantized((n, k), "int8_row")
    assert_same_bits(*(side.matmul(a, b, transpose_b=True) for side in (simulator, reference)))


@pytest.mark.parametrize(
    ("a_kind", "b_kind", "gpu"),
    [
        ("fp8_row", "fp8_tensor", "h100"),
        ("int8_row", "int8_row", "b200"),
        ("bfloat16", "nvfp4", "h100"),
        pytest.param("bfloat16", "int4_1x32", "h100", marks=SLOW),
        pytest.param("bfloat16", "int4_1x32", "a100", marks=SLOW),
        ("fp8_1x128", "fp8_128x128", "a100"),
    ],
)
def test_each_expert_finds_its_own_scales_and_zero_points(a_kind, b_kind, gpu):
    x, w = hostile((21, 256), "bfloat16", "normal"), hostile((3, 32, 256), "bfloat16", "normal", 1)
    x = x if a_kind == "bfloat16" else reference.quantize(x, a_kind)
    w = reference.quantize(w, b_kind, "asymmetric" if "int4" in b_kind else None)
    if field := {"nvfp4": "tensor_scale", "fp8_tensor": "scales"}.get(b_kind):
        w = replace(w, **{field: np.float32([0.01, 0.02, 0.05])})
    bias = hostile((3, 32), "float32", "normal")
    keywords = {"order": "interleaved", "activation": "gpt_oss", "gpu": gpu}
    parts = [(slice(0, 4), 0), (slice(4, 21), 2)]
    expected = [reference.swiglu(x[rows], w[g], bias[g], **keywords) for rows, g in parts]
    for side in (reference, simulator):
        result = side.grouped_swiglu(x, w, [4, 4, 21], bias, **keywords)
        assert_same_bits(result, np.concatenate(expected))


def test_a_batch_finds_the_scales_of_its_rows_and_of_its_outputs():
    a, b = hostile_quantized((5, 64), "fp8_row"), hostile_quantized((3, 16, 64), "fp8_row")
    epilogue = reference.Epilogue(scale=hostile((3, 5, 1), "float16", "normal"))
    keywords = {"transpose_b": True, "epilogue": epilogue}
    assert_same_bits(simulator.matmul(a, b, **keywords), reference.matmul(a, b, **keywords))
