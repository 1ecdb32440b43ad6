"""Batched and grouped calls give the reference's bits on every kernel, and no error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.groups import PAIRS, group_calls
from tiletwin import reference, simulator
from tiletwin.hw.lowering.matmul import lower_product
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.simulator.calls import binding
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

GPUS = ["h100", "a100", "b200"]


@pytest.mark.parametrize("gpu", GPUS)
@examples(4)
@given(
    data=st.data(),
    ragged=st.booleans(),
    seed=st.integers(0, 2**32),
    sm_count=st.sampled_from([2, 132]),
)
def test_no_config_or_interleaving_changes_the_bits(gpu, ragged, data, seed, sm_count):
    kinds = list(PAIRS)
    call = data.draw(group_calls(data.draw(st.sampled_from(kinds)), ragged=ragged, gpu=gpu))
    result = call.on(simulator, gpu=gpu, seed=seed, sm_count=sm_count)
    assert_same_bits(result, call.on(reference, gpu=gpu))


@pytest.mark.slow
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("kind", ["blockwise", "4-bit weights", "microscaled"])
def test_each_expert_has_its_own_scales_and_bias(kind, gpu):
    x, w = (
        (hostile if name == "bfloat16" else hostile_quantized)(shape, name, "normal")
        for name, shape in zip(PAIRS[kind][0], [(150, 256), (3, 48, 256)], strict=True)
    )
    args = (x, w, [5, 5, 147], hostile((3, 48), "float32", "normal"))
    result = simulator.grouped_swiglu(*args, order="gate_up", gpu=gpu, sm_count=2)
    assert_same_bits(result, reference.grouped_swiglu(*args, order="gate_up", gpu=gpu))


@pytest.mark.parametrize("gpu", GPUS)
def test_groups_are_found_past_the_first_32_and_bad_ends_are_clamped(gpu):
    """The public call refuses such ends, so the program is run as `hw` runs it."""
    a, b = hostile((40, 16), "bfloat16", "normal"), hostile((70, 8, 16), "bfloat16", "normal", 1)
    ends = np.zeros(70, np.int32)
    ends[[0, 3, 4, 31, 32, 66]] = -(2**31), 5, 2, 9, 20, 2**31 - 1

    def lower(gpu, views):
        product = check_matmul(a, b, gpu=gpu, transpose_b=True, ends=ends)
        return lower_product(product, a, b, None, views)

    result = binding.run({"a": a, "b": b, "ends": ends}, lower, reference.find_gpu(gpu), 0)["out"]
    clamped = np.maximum.accumulate(ends.clip(0, 40))
    assert_same_bits(result, reference.grouped_matmul(a, b, clamped, transpose_b=True, gpu=gpu))


@pytest.mark.parametrize("groups, k, ends", [(0, 8, []), (2, 0, [1, 3]), (2, 8, [0, 0])])
def test_rows_in_no_group_are_written_and_get_no_bias(groups, k, ends):
    a, b = hostile((5, k), "bfloat16", "normal"), hostile((groups, k, 8), "bfloat16", "normal")
    epilogue = reference.Epilogue(bias=np.ones((groups, 8), np.float32))
    result = simulator.grouped_matmul(a, b, ends, epilogue=epilogue)
    assert result[:, 0].tolist() == ([1, 1, 1, 0, 0] if k == 0 else [0] * 5)


@pytest.mark.parametrize(
    "b",
    [
        hostile((3, 64, 512), "bfloat16"),
        hostile((3, 512, 64), "bfloat16").mT,
        hostile_quantized((3, 64, 512), "mxfp4"),
    ],
    ids=["stored [N, K]", "stored [K, N]", "4-bit"],
)
def test_a_grouped_call_is_one_launch(b):
    runs = []
    simulator.grouped_matmul(
        hostile((9, 512), "bfloat16"), b, [2, 2, 8], transpose_b=True, runs=runs
    )
    assert len(runs) == 1
