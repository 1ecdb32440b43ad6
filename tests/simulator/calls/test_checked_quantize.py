"""The quantizing and widening kernels in the simulator, beside the reference and an H100."""

import json
from pathlib import Path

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
from tests.cases.quantize_digests import digest, recorded_input
from tiletwin import reference
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT32
from tiletwin.reference.scaling.formats import NVFP4_RECIPES
from tiletwin.simulator.calls import binding
from tiletwin.simulator.calls.checked_quantize import quantize
from tiletwin.testing import assert_same_bits

RECORDING = Path(__file__).parents[2] / "data" / "h100_quantize.json"


def check(x, *arguments, gpu="h100", seed=0, **options):
    actual = quantize(x, *arguments, gpu=gpu, seed=seed, **options)
    assert_same_bits(actual, reference.quantize(x, *arguments, **options))


# Each case compiles a kernel, so the MX formats take turns at the recipes that they share.
SAMPLED = [*RECIPES[0:20:5], *RECIPES[19:28]]


@pytest.mark.parametrize(
    ("side", "name", "recipe"),
    [(reference.quantize, *case) for case in RECIPES] + [(quantize, *case) for case in SAMPLED],
)
def test_the_bytes_are_those_recorded_on_an_h100(side, name, recipe):
    recorded = json.loads(RECORDING.read_text())["digests"]
    assert digest(side(recorded_input(), name, recipe)) == recorded[f"{name} {recipe}"]


@examples(6)
@given(
    inputs(max_rows=33),
    st.sampled_from(RECIPES),
    st.sampled_from(["a100", "l40s", "h100", "b200"]),
    st.integers(0, 99),
)
def test_any_input_gives_the_references_bytes_on_any_gpu(x, case, gpu, seed):
    check(x, *case, gpu=gpu, seed=seed)


@pytest.mark.parametrize(
    "name", ["mxfp8", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "fp8_1x128"]
)
def test_software_conversion_rounds_every_tie_like_the_reference(name):
    check(
        np.vstack([near_ties(name, None, (32, 256)), hostile_values(0, (32, 256), FLOAT32)]),
        name,
        gpu="a100",
    )


@pytest.mark.parametrize("recipe", NVFP4_RECIPES)
def test_nvfp4_agrees_on_ties_and_under_extreme_tensor_scales(recipe):
    x = near_ties("nvfp4", recipe, (32, 128))
    for scale in (None, 1e-44, np.float32([0.37]), 3e38):
        check(x, "nvfp4", recipe, tensor_scale=scale, gpu="a100")
    for magnitude in (0, 1e-44, 1e-37, 1e37):
        check(x * np.float32(magnitude), "nvfp4", recipe, gpu="a100")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("fp8_128x128", (2, 129, 130)), ("mxfp4", (17, 2064)), ("nvfp4", (7,)), ("nvfp4", (0, 16))],
)
def test_batches_of_tall_blocks_long_rows_vectors_and_empty_tensors_agree(name, shape):
    check(hostile_values(1, shape, BFLOAT16), name)


@pytest.mark.parametrize("name", WIDENED_FORMATS)
def test_widening_gives_the_references_bits_for_every_code_and_scale(name):
    a100 = reference.find_gpu("a100")
    assert_widens_like_the_reference(name, lambda named, lower: binding.run(named, lower, a100, 0))


@pytest.mark.parametrize(
    ("name", "recipe", "dtype"),
    [
        ("fp8_tensor", "float32", BFLOAT16),
        ("fp8_row", "power_of_two", FLOAT32),
        ("int8_row", "float32", FLOAT32),
        ("int4_1x32", "asymmetric", FLOAT32),
        ("int4_1x128", "symmetric", "float16"),
    ],
)
def test_the_formats_of_models_agree_on_ties_and_hostile_values(name, recipe, dtype):
    ties = near_ties(name, recipe, (4, 600)).astype(dtype)
    for x in (ties, hostile_values(0, (9, 600), np.dtype(dtype)), ties[:0], ties[:, :0]):
        check(x, name, recipe, gpu="a100")


@pytest.mark.parametrize("scale", [1e-44, 0.37, np.float32([3e38])])
def test_a_given_scale_for_fp8_saturates_like_the_reference(scale):
    x = np.float32([[np.nan, -np.inf, 1e-45, 3e38, -0.0, 1]])
    for values in (x, x[:0]):
        check(values, "fp8_tensor", tensor_scale=scale, gpu="a100")
