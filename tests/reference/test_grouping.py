"""Batched and grouped calls are plain calls, one matrix at a time."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tiletwin import hw, reference, simulator
from tiletwin.reference import Epilogue
from tiletwin.reference.grouping import Grouping
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized
from tiletwin.testing.values import names_a_format

stacks = mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=4)


@given(stacks, st.sampled_from([(), (0,), (2,)]))
def test_leading_axes_broadcast_as_in_numpy(stacks, rows):
    """Sums of small integers are exact, so numpy has the same bits."""
    rng, (a_stack, b_stack) = np.random.default_rng(0), stacks.input_shapes
    a = rng.integers(1, 9, (*a_stack, *rows, 4) if rows else (4,)).astype(np.float32)
    b = rng.integers(1, 9, (*b_stack, 4, 3)).astype(np.float32)
    assert_same_bits(reference.matmul(a, b), a @ b)


@given(stacks.filter(lambda stacks: 0 not in stacks.result_shape))
def test_merged_axes_pair_the_matrices_that_numpy_pairs(stacks):
    numbered = [
        np.arange(np.prod(stack, dtype=int)).reshape(stack) for stack in stacks.input_shapes
    ]
    axes = Grouping.batch(*stacks.input_shapes, rows=1).axes[::-1]
    steps = np.array([(axis.a_step, axis.b_step) for axis in axes])
    pairs = [tuple(index @ steps) for index in np.ndindex(*(axis.size for axis in axes))]
    assert pairs == list(np.broadcast(*numbered))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6), st.sampled_from([1, 8, 16]))
def test_no_ends_need_more_slabs_than_the_grid_has(sizes, height):
    grouping = Grouping(stack_shape=(len(sizes),), rows=sum(sizes))
    assert sum(-(-size // height) for size in sizes) <= grouping.most_slabs(height)


@pytest.mark.parametrize(
    "kinds", [("float16",) * 2, ("fp8_1x128", "fp8_128x128"), ("bfloat16", "nvfp4")]
)
def test_a_row_has_the_bits_that_its_own_matrix_gives_it(kinds):
    a, b = (
        (hostile_quantized if names_a_format(kind) else hostile)(shape, kind, "normal")
        for shape, kind in zip([(12, 300), (4, 6, 300)], kinds, strict=True)
    )
    bias, ends = hostile((4, 6), "float32", "normal"), [3, 3, 4, 10]
    plain = reference.grouped_matmul(a, b, ends, transpose_b=True, epilogue=Epilogue(bias=bias))
    gated = reference.grouped_swiglu(a, b, ends, bias, order="gate_up")
    for group, rows in enumerate(itertools.starmap(slice, itertools.pairwise([0, *ends]))):
        alone = reference.matmul(a, b[group], transpose_b=True, epilogue=Epilogue(bias=bias[group]))
        assert_same_bits(plain[rows], alone[rows])
        assert_same_bits(
            gated[rows], reference.swiglu(a, b[group], bias[group], order="gate_up")[rows]
        )
    assert not any(plain[10:].tobytes() + gated[10:].tobytes())


A, B = np.ones((6, 4), np.float16), np.ones((2, 4, 3), np.float16)
BAD_ENDS = [
    ([3, 2], r"ends\[1\] is 2, but must be from 3.*to 6"),
    ([-1, 2], r"ends\[0\] is -1"),
    (np.int32([3, 7]), r"ends\[1\] is 7"),
    (np.int64([3, 2**32 + 4]), r"ends\[1\] is 4294967300"),
    ([1, 2**70], r"ends\[1\] is 1180"),
    ([1, 2.0], r"ends\[1\] is 2.0, but must be an integer"),
    (np.float32([1, 2]), "ends is float32"),
    (np.int32([[1, 2]]), "must have one axis"),
    (None, "ends is a NoneType"),
]


@pytest.mark.parametrize("side", [reference, simulator, hw])
@pytest.mark.parametrize("ends, message", BAD_ENDS)
def test_bad_ends_on_the_host_are_refused(side, ends, message):
    with pytest.raises(reference.TiletwinError, match=message):
        side.grouped_matmul(A, B, ends)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: reference.grouped_matmul(A, B, [0, 3, 6]), "3 values, but b has 2 matrices"),
        (lambda: reference.grouped_matmul(A, B[0], [6]), r"a is \[T, K\] and b has one matrix"),
        (lambda: reference.matmul(A.reshape(3, 2, 4), B), r"\(3,\) and \(2,\) do not broadcast"),
        (lambda: reference.matmul(A, B, epilogue=Epilogue(bias=A)), r"\(3,\) or \(2, 3\)"),
        (lambda: reference.matmul(A, B, batch_invariant="no"), "batch_invariant is 'no'"),
    ],
)
def test_shapes_that_make_no_groups_are_refused(call, message):
    with pytest.raises(reference.TiletwinError, match=message):
        call()
