"""Configs, keywords and refusals, which the three sides share."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.hopper import PAIRS
from tiletwin import reference, simulator
from tiletwin.planning import placeholder
from tiletwin.reference import Epilogue, MatmulConfig
from tiletwin.reference.base.element_types import BFLOAT16, OUTPUT_TYPES
from tiletwin.reference.calls.checking import check_matmul, check_swiglu

A, B = placeholder("bfloat16", (4, 64)), placeholder("bfloat16", (64, 6))
FP4, BLOCKS = placeholder("mxfp4", (6, 64)), placeholder("fp8_1x128", (4, 64))
BATCH_OF_TILES = reference.quantize(np.ones((2, 3, 64), "f4"), "fp8_128x128")
WGMMA = MatmulConfig(mma_shape=(64, 256, 16), num_consumer=2)
NT = {"transpose_b": True}


@pytest.mark.parametrize("side", [reference, simulator])
@pytest.mark.parametrize(
    "args, keywords, error, message",
    [
        ((A, A), {}, ValueError, r"\(4, 64\).*disagree on K. Pass transpose_b=True"),
        ((A, B[:5]), {}, ValueError, "Give both a K of 64"),
        ((A, B[0]), {}, ValueError, "b a matrix"),
        ((A.astype(float), B), {}, TypeError, "type of a is float64.*Create it"),
        ((A, B.astype("f2")), {}, TypeError, "a is bfloat16 and b is float16"),
        (([[1.0]], B), {}, TypeError, "a is a list"),
        ((A, B), {"gpu": "h1000"}, ValueError, "'h1000'.*a100"),
        ((A, B), {"gpu": "v100"}, Exception, "v100"),
        ((A, B), {"out_dtype": "int8"}, TypeError, "out_dtype is int8"),
        ((A, A, WGMMA), {}, ValueError, "Use a config that has transpose_b=True"),
        ((A, FP4, WGMMA), {}, ValueError, "use a config that has transpose_b=True"),
        ((A, placeholder("mxfp4", (64, 6))), NT, ValueError, r"Quantize b as \[N, K\]"),
        ((A, A), {"transpose_b": "no"}, TypeError, "'no', but must be True or False"),
        ((A, B), {"use_fast_accum": "no"}, TypeError, "'no', but must be True or False"),
        ((A.view("V2"), B), {}, TypeError, r"restore the type with \.view"),
        ((BATCH_OF_TILES, BLOCKS), NT, ValueError, "128 rows high. Quantize a to fp8_1x128"),
        ((A, A, True), {}, TypeError, "config is a bool"),
        ((A, B, "fast"), {}, TypeError, "config is a str"),
        ((A, B, replace(WGMMA, num_pipeline_stages=5)), {}, ValueError, "a 5 × 16384.*232448"),
        ((A, B, WGMMA), {"gpu": "a100"}, ValueError, "only Hopper has"),
        ((A, B, WGMMA), {"out_dtype": "f32"}, ValueError, "the config's c_type is bfloat16"),
        ((A, A, WGMMA), NT, ValueError, "the config's transpose_b is False"),
        ((A, B, MatmulConfig(a_type="f16")), {}, TypeError, "config multiplies float16"),
        ((A, FP4), {}, ValueError, "pass transpose_b=True"),
        ((A.astype("f2"), FP4), NT, TypeError, "pair with each other and with bfloat16"),
        ((BLOCKS, FP4), NT, TypeError, "blockwise FP8 pairs only with itself"),
        ((BLOCKS, BLOCKS), NT | {"use_fast_accum": True}, ValueError, "every 128 of K"),
        ((A, B), {"epilogue": abs}, TypeError, "must be a reference.Epilogue"),
        ((A, B), {"epilogue": Epilogue(bias=A[0])}, ValueError, r"bias of shape \(6,\)"),
        ((placeholder("bfloat16", (2**31, 64)), B), {}, ValueError, "each at most"),
    ],
)
def test_a_bad_matmul_is_refused_with_its_fix(side, args, keywords, error, message):
    with pytest.raises(error, match=message) as caught:
        side.matmul(*args, **keywords)
    assert isinstance(caught.value, reference.TiletwinError)


@pytest.mark.parametrize("side", [reference, simulator])
@pytest.mark.parametrize(
    "args, keywords, message",
    [
        ((A, A), {}, "order is None.*'interleaved'.*'gate_up'.*'up_gate'"),
        ((A, A[:3]), {"order": "gate_up"}, "w has 3 rows"),
        ((A, A, A[0, :2]), {"order": "gate_up"}, r"bias of shape \(4,\)"),
    ],
)
def test_a_bad_swiglu_is_refused_with_its_fix(side, args, keywords, message):
    with pytest.raises(reference.InvalidValueError, match=message):
        side.swiglu(*args, **keywords)


@pytest.mark.parametrize(
    "field, value, nearest",
    [
        ("mma_shape", (64, 260, 16), (64, 256, 16)),
        ("mma_shape", (64, 256, 32), (64, 256, 16)),
        ("block_tile_shape", (100, 256, 64), (128, 256, 64)),
        ("block_tile_shape", (256, 256, 64), (128, 256, 64)),
        ("block_tile_shape", (128, 128, 64), (128, 256, 64)),
        ("block_tile_shape", (128, 256, 32), (128, 256, 64)),
        ("warp_tile_shape", (64, 64, 32), (64, 256, 64)),
        ("cluster_shape", (4, 4, 1), (4, 2, 1)),
        ("num_pipeline_stages", 1, 2),
        ("num_warp_k_partitions", 2, 1),
        ("k_group_size", 8, 4),
        ("pdl_level", -1, 0),
    ],
)
def test_an_invalid_wgmma_config_names_a_value_that_is_valid(field, value, nearest):
    message = f"^{re.escape(f'{field} is {value}')}.*value is {re.escape(str(nearest))}"
    with pytest.raises(reference.InvalidValueError, match=message):
        replace(WGMMA, **{field: value})
    assert getattr(replace(WGMMA, **{field: nearest}), field) == nearest


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: MatmulConfig(AB_swapped="false"), "AB_swapped is 'false'.*True or False"),
        (lambda: MatmulConfig(a_type="MXFP4"), "For mxfp4 operands, use bfloat16"),
        (lambda: MatmulConfig(a_type="fp8_1x128"), "use float8_e4m3fn"),
        (lambda: Epilogue(relu="no"), "relu is 'no'"),
        (lambda: reference.swiglu(A, A, WGMMA, order="gate_up"), "Pass it as config="),
        (lambda: reference.matmul(A, B, progress=True), "progress is True"),
        (lambda: reference.quantize(FP4, "nvfp4"), r"dequantize\(\) gives the values"),
        (lambda: reference.tile_scales(BLOCKS.scales), "Blockwise FP8 takes its scales plain"),
        (lambda: reference.select_config("1", 2, 3), "three integers"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(call, message):
    with pytest.raises(reference.InvalidTypeError, match=message):
        call()


@pytest.mark.peers
@pytest.mark.parametrize("side", [reference, simulator])
def test_a_torch_tensor_with_no_dense_elements_is_refused(side):
    import torch

    x = torch.ones(4, 4)
    for hollow in (x.to("meta"), x.to_sparse()):
        with pytest.raises(reference.InvalidTypeError, match="Pass a dense tensor"):
            side.matmul(hollow, x)


def test_configs_that_differ_only_in_spelling_are_equal():
    spelled = MatmulConfig(a_type="BF16", mma_shape=[np.int64(64), 256, 16], num_consumer=2)
    assert {spelled} == {WGMMA}
    assert replace(WGMMA, pdl_level=1) != WGMMA


def test_keywords_left_out_take_the_configs_values_or_the_defaults():
    fp8 = placeholder("e4m3", (4, 4))
    plain = check_matmul(fp8, fp8, gpu="H100")
    assert (plain.problem.out_type, plain.problem.transpose_b) == (BFLOAT16, False)
    assert plain.promotion_interval == 128
    config = replace(plain.config, c_type="float32", transpose_b=True, use_fast_accum=True)
    given = check_matmul(fp8, fp8, config, gpu="h100")
    assert (given.problem.out_type, given.problem.transpose_b) == ("f4", True)
    assert given.promotion_interval is None


sizes = st.integers(0, 40) | st.integers(0, 20_000)


@pytest.mark.parametrize("kinds", [pair for pairs in PAIRS.values() for pair in pairs])
@given(m=sizes, h=sizes, k=sizes, out=st.sampled_from(OUTPUT_TYPES), gated=st.booleans())
def test_every_shape_has_a_default_that_fits_and_never_splits_k(kinds, m, h, k, out, gated):
    a, b = placeholder(kinds[0], (m, k)), placeholder(kinds[1], (2 * h, k))
    describe, keywords = (check_swiglu, {"order": "gate_up"}) if gated else (check_matmul, NT)
    config = describe(a, b, gpu="h100", out_dtype=out, **keywords).config
    assert config.k_slices(k) == [[slice(0, k)]]
