"""A kernel reaches the elements of its own arrays, and nothing else."""

import numpy as np
import pytest

from tests.simulator.kernels import clean, quotes, run, verdicts
from tiletwin import simulator

POKE = "k(int* x, long long index) { x[index] = 1; }"
GATHER = "k(const int* x, long long stride, int* out) { out[tid] = x[tid * stride]; }"


@pytest.mark.parametrize(
    "index, place",
    [
        (-1, "4 bytes before the start of x"),
        (4, "in a gap between the elements"),
        (20, "byte 80 of x"),
        (2**39, "of x"),
        (2**50, "in none of the kernel's arrays"),
    ],
)
def test_a_store_outside_a_view_is_an_error_and_changes_nothing(index, place):
    whole = np.zeros((5, 8), np.int32)
    (error,) = run(POKE, whole[1:4, 2:6], np.int64(index), block=1).errors
    assert error.kind == "out-of-bounds"
    assert place in error.message
    assert not whole.any()


def test_a_read_only_array_stays_so_even_beside_a_writeable_view():
    whole = np.zeros((2, 8), np.int32)
    frozen = whole[:, :4]
    frozen.flags.writeable = False
    kernel = "k(int* x, int* y) { y[0] = 1; x[8] = 1; }"
    for other in (whole[:, 4:], np.zeros(1, np.int32)):
        (error,) = run(kernel, frozen, other, block=1).errors
        assert "x[1, 0], which is read-only" in error.message
        assert not frozen.any()


@pytest.mark.parametrize("view", [lambda x: x[::-2], lambda x: np.broadcast_to(x[5], 32)])
def test_a_kernel_gets_the_first_element_whatever_the_strides(view):
    x, out = view(np.arange(64, dtype=np.int32)), np.zeros(32, np.int32)
    clean(GATHER, x, np.int64(x.strides[0] // 4), out)
    assert np.array_equal(out, x)


def test_two_views_of_one_array_share_their_addresses():
    x = np.zeros(64, np.int32)
    kernel = 'k(int* a, int* b) { a[tid + 1] = 1; PTX("" ::); b[tid] += 2; }'
    assert verdicts(kernel, x, x[1:]) == set()
    assert verdicts(kernel, x, x[2:]) == {("error", "race")}


def test_an_array_keeps_its_misalignment():
    x, kernel = np.zeros(64, np.int32), "k(int4* x) { *x = {1, 2, 3, 4}; }"
    start = -x.ctypes.data % 16 // 4
    clean(kernel, x[start:], block=1)
    (error,) = run(kernel, x[start + 1 :], block=1).errors
    assert error.kind == "misaligned"
    assert "4 past a multiple of 16" in error.message


@pytest.mark.parametrize(
    "kernel, words",
    [
        ("k(int* x, int i) { *x = i; }", "a null pointer"),
        ("k(int* x, int i) { extern __shared__ int s[]; s[i] = 1; }", "the CTA has 64 bytes"),
        ("k(int* x, int i) { volatile int own[4]; own[i] = 1; }", "local memory"),
    ],
)
def test_every_space_has_bounds(kernel, words):
    (error,) = run(kernel, None, np.int32(16), shared_bytes=64).errors
    assert error.kind == "out-of-bounds"
    assert words in error.message


@pytest.mark.parametrize(
    "use, expected",
    [
        ("value", "error"),
        ("tid < limit ? value : 0", "note"),
        ("value * 0.0f", "error"),  # garbage may be a NaN
        ("__shfl_sync(~0u, value, 3)", "note"),
        ("__shfl_sync(~0u, value, 30)", "error"),
    ],
)
def test_an_unwritten_value_is_an_error_only_if_something_depends_on_it(use, expected):
    kernel = f"""k(float* out, int limit) {{
      __shared__ float row[32];
      if (tid < limit) row[tid] = tid;
      __syncwarp();
      const float value = *(volatile float*)&row[tid];
      out[tid] = {use};
    }}"""
    (finding,) = run(kernel, np.zeros(32, np.float32), np.int32(20)).findings
    assert (finding.kind, finding.severity, finding.line) == ("uninitialized", expected, 7)
    assert "byte 80 of row" in finding.message
    assert quotes(finding, "out[tid]") == (expected == "error")


def test_a_marker_follows_an_array_from_launch_to_launch():
    x, out, one = np.zeros(32, np.int32), np.zeros(32, np.int32), np.int64(1)
    blank = simulator.Uninitialized(x)
    clean(POKE, x, np.int64(0), block=1, uninitialized=[blank])
    clean(GATHER, x, one, out, block=1, uninitialized=[blank])
    (error,) = run(GATHER, x, one, out, block=2, uninitialized=[blank]).errors
    assert "x[1], which nothing has written" in error.message


def test_a_struct_is_passed_as_a_tuple():
    before = "struct Inner { char c; double d; }; struct S { short s; double* out; Inner inner; };"
    out = np.zeros(1)
    struct = np.int16(3), out, (np.int8(4), np.float64(0.5))
    clean("k(S x) { *x.out = x.s + x.inner.c + x.inner.d; }", struct, before=before, block=1)
    assert out[0] == 7.5


def test_bank_conflicts_are_counted_for_each_line():
    kernel = """k(float* out) {
      __shared__ float tile[32][32];
      for (int row = 0; row < 32; ++row) tile[row][tid] = row;
      __syncwarp();
      out[tid] = tile[tid][0];
    }"""
    result = run(kernel, np.zeros(32, np.float32))
    counts = {where.line: (cost.count, cost.ideal) for where, cost in result.wavefronts.items()}
    assert counts == {5: (32, 32), 7: (32, 1)}
    assert [(finding.kind, finding.line) for finding in result.findings] == [("bank-conflict", 7)]


@pytest.mark.parametrize(
    "index, place", [("tid + 1", "byte 128 of"), ("int(tid) - 1", "4 bytes before the start of")]
)
@pytest.mark.parametrize("array", ["first", "second"])
def test_an_index_may_not_run_from_one_shared_array_into_another(array, index, place):
    kernel = f"""k(float* out) {{
      __shared__ volatile float first[32], second[32];
      first[tid] = second[tid] = 1;
      __syncwarp();
      out[tid] = {array}[{index}];
    }}"""
    (error,) = run(kernel, np.zeros(32, np.float32)).findings
    assert (error.kind, error.line) == ("out-of-bounds", 7)
    assert f"{place} {array}" in error.message


def test_a_pointer_may_swap_between_shared_arrays():
    kernel = """k(float* out, int steps) {
      __shared__ float ping[32], pong[32];
      float *from = ping, *to = pong;
      ping[tid] = pong[tid] = tid;
      for (int step = 0; step < steps; ++step) {
        __syncwarp();
        to[tid] = from[31 - tid] + (tid % 2 ? ping : pong)[tid] * (step == 99);
        float* spare = from; from = to, to = spare;
      }
      out[tid] = from[tid];
    }"""
    clean(kernel, np.zeros(32, np.float32), np.int32(5))


@pytest.mark.parametrize("kept, severity", [(0, "error"), (1, "note")])
def test_an_unwritten_value_is_followed_through_shared_memory(kept, severity):
    kernel = """k(float* out, int kept) {
      __shared__ volatile float row[64];
      if (tid) row[tid + 32] = tid;
      __syncwarp();
      row[tid] = row[tid + 32] + 1;
      __syncwarp();
      if (tid == 5) out[0] = row[kept];
    }"""
    (finding,) = run(kernel, np.zeros(1, np.float32), np.int32(kept)).findings
    assert (finding.kind, finding.severity, finding.line) == ("uninitialized", severity, 7)


@pytest.mark.parametrize("start, expected", [("", {("error", "uninitialized")}), ("= {}", set())])
def test_a_threads_own_array_must_be_initialised(start, expected):
    kernel = f"""k(float* x, int n) {{
      float sums[16] {start};
      for (int i = 0; i < n; ++i) sums[(i + tid) % 16] += x[32 + i];
      x[tid] = sums[n % 16];
    }}"""
    assert verdicts(kernel, np.ones(64, np.float32), np.int32(5), seeds=[0]) == expected


@pytest.mark.parametrize("limit, expected", [(19, set()), (20, {("error", "uninitialized")})])
def test_a_shuffle_from_an_absent_lane_matters_only_if_its_value_is_used(limit, expected):
    kernel = """k(int* x, int limit) {
      const int next = __shfl_down_sync(~0u, x[tid], 1);
      if (tid < limit) x[32 + tid] = next;
    }"""
    assert verdicts(kernel, np.ones(64, np.int32), np.int32(limit), block=20) == expected


def test_a_misaligned_access_names_its_element():
    (error,) = run("k(float* x) { *(float4*)(x + 5) = {}; }", np.zeros(16, "f4"), block=1).findings
    assert (error.kind, "at x[5]" in error.message) == ("misaligned", True)
