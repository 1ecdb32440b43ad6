"""What real kernels use can follow, and gives what the plain path gives."""

import numpy as np
import pytest

from tests.simulator.kernels import run
from tests.simulator.replay.twins import both_ways, kinds
from tests.simulator.sides import normal

INDEX = "int i = blockIdx.x * blockDim.x + tid;"
HELPERS = """
struct Pair { float a; short b; };
__noinline__ __device__ Pair split(float x, int n) { return {x * n, short(x * 9)}; }
__noinline__ __device__ float power(float x, int n) { return n ? x * power(x, n - 1) + n : x; }
"""
BODIES = {
    "in place": "x[i] = x[i] * 3 + y[i];",
    "vectors": "if (tid < 16) ((float4*)y)[blockIdx.x * 16 + tid] = ((float4*)x)[i / 4];",
    "bytes": "((char*)y)[4 * i + 1] = ((signed char*)x)[i] >> 1;",
    "doubles": "y[i] = sqrt(fabs(double(x[i]))) / 3;",
    "gather": "y[i] = x[__float_as_uint(x[i]) % 384];",
    "shared tile": "__shared__ float s[64]; s[tid] = x[i]; __syncthreads(); y[i] = s[63 - tid];",
    "bank conflicts": "__shared__ float s[2048]; s[32 * tid] = x[i]; __syncthreads();"
    "y[i] = s[32 * (tid ^ 1)];",
    "through global memory": "y[i] = x[i]; __syncthreads(); x[i] = y[i ^ 33];",
    "shuffles": "float v = x[i]; for (int o = 16; o; o /= 2) v += __shfl_xor_sync(~0u, v, o);"
    "y[i] = v;",
    "votes": "y[i] = __ballot_sync(~0u, x[i] > 0) + __reduce_max_sync(~0u, int(99 * x[i]));",
    "local memory": "float t[9]; for (int j = 0; j < 9; ++j) t[(tid + j) % 9] = x[i] + j;"
    "y[i] = t[tid % 7];",
    "calls": "Pair p = split(x[i], tid); y[i] = p.a + p.b + power(x[i], tid % 3);",
    "shared atomics": "__shared__ int s[4]; if (tid < 4) s[tid] = 0; __syncthreads();"
    "atomicAdd(s + tid % 4, int(99 * x[i])); __syncthreads(); y[i] = s[tid % 4];",
    "shared histogram": "__shared__ int s[64]; s[tid] = 0; __syncthreads();"
    "for (int j = 0; j < 9; j += 4) atomicAdd(s + (__float_as_uint(x[i]) >> j) % 61, tid);"
    "__syncthreads(); atomicAdd((int*)y + tid, s[tid] * i);",
    "bulk reduction": "__shared__ alignas(16) int s[64]; s[tid] = 99 * x[i]; fence_proxy_async();"
    '__syncthreads(); if (tid == 0) PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32'
    ' [%0], [%1], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"'
    ':: "l"(y + blockIdx.x % 2 * 64), "r"(shared_address(s)));',
    "histogram": "atomicAdd((int*)y + __float_as_uint(x[i]) % 7, i);",
    "extremes": "atomicMin((int*)y, int(99 * x[i])); atomicInc((unsigned*)y + 1, 50);",
    "whole float sums": "atomicAdd(y + tid % 2, rintf(9 * x[i]));",
    "flushed float sums": "atomicAdd(y + tid % 2, 1e-40f * fabsf(x[i]));",
    "branches on data": "y[i] = x[i] > 0 ? sqrtf(x[i]) * x[i] : floorf(9 * x[i]) / 7;",
    "loops on data": "unsigned n = __float_as_uint(x[i]) % 99 + 1, c = 0;"
    "while (n > 1) n = n % 2 ? 3 * n + 1 : n / 2, ++c; y[i] = c;",
    "sums a ragged row": "float v = 0; for (int j = __float_as_uint(x[i]) % 9; j; --j) v += x[j];"
    "y[i] = v;",
    "searches": "int j = 0; while (j < 384 && x[j] < x[i]) j += 1 + j % (tid + 1); y[i] = j;",
    "uses its stack": "float t[4] = {}; for (int j = 0; j < 9; ++j) if (x[(i + j) % 384] > 0)"
    "t[(tid + j) % 4] += sqrtf(x[j]); y[i] = t[tid % 3];",
    "stores if its data says so": "if (x[i] < 0) x[i] = 0; else if (x[i] > 1) y[i] += x[i];",
    "keeps the larger": "__shared__ float s[64]; s[tid] = x[i]; __syncthreads();"
    "for (int d = 32; d; d /= 2) { if (tid < d && s[tid + d] > s[tid]) s[tid] = s[tid + d];"
    "__syncthreads(); } y[i] = s[0];",
    "one value from all": "y[blockIdx.x] = x[blockIdx.x];",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_every_cluster_but_the_first_follows(body):
    kernel = f"k(float* x, float* y) {{ {INDEX} {body} }}"
    arrays = normal(384), np.zeros(384, np.float32)
    replayed = both_ways(kernel, *arrays, grid=6, block=64, before=HELPERS)
    assert replayed.followers == 5
    assert not replayed.errors


def test_each_kind_of_ragged_edge_has_one_leader():
    kernel = """k(float* x) {
      int column = blockIdx.x * 8 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
      if (row < 37 && column < 43) x[row * 43 + column] += row;
    }"""
    assert both_ways(kernel, normal(37, 43), grid=(6, 5), block=(8, 8)).followers == 30 - 4


def test_counts_cover_the_followers():
    kernel = "k(float* x) { x[blockIdx.x * 64 + tid] = 1; __syncthreads(); }"
    replayed, plain = (run(kernel, normal(512), grid=8, block=64, replay=x) for x in (True, False))
    assert (replayed.followers, replayed.steps) == (7, plain.steps)
    assert {event.cta for event in replayed.events} == {(x, 0, 0) for x in range(8)}


def test_steps_count_each_followers_own_turns_of_a_loop():
    kernel = f"k(int* x) {{ {INDEX} int c = 0; for (int n = i; n > 0; n /= 3) c += n; x[i] = c; }}"
    replayed, plain = (run(kernel, np.zeros(256, "i4"), grid=8, replay=x) for x in (True, False))
    assert (replayed.followers, replayed.steps) == (7, plain.steps)


def test_a_long_launch_goes_in_batches_and_reports_its_progress():
    x, calls = np.zeros(3000, np.int32), []
    finished = run(
        "k(int* x) { x[blockIdx.x] += 1; }", x, grid=3000, block=1, progress=calls.append
    )
    assert (x == 1).all()
    assert 2990 < finished.followers < 2999
    assert calls == sorted(calls) and calls[0] < 0.1 and calls[-1] == 1


def test_an_interrupt_stops_a_batch_in_its_course():
    kernel = f"k(volatile int* x, int n) {{ {INDEX} for (int j = 0; j < n; ++j) x[i] = j; }}"

    def interrupt(fraction):
        raise KeyboardInterrupt

    x = np.zeros(256, np.int32)
    with pytest.raises(KeyboardInterrupt):
        run(kernel, x, np.int32(10**6), grid=8, progress=interrupt)
    assert 0 < x.min() <= x.max() < 10**6


def test_a_batch_whose_log_grows_too_long_is_run_in_smaller_ones(monkeypatch):
    monkeypatch.setattr("tiletwin.simulator.machine.batch.MAX_LOG_BYTES", 100_000)
    kernel = f"k(volatile float* y) {{ {INDEX} for (int j = 0; j < 20; ++j) y[j * 1280 + i] = i; }}"
    assert 30 < both_ways(kernel, normal(20, 1280), grid=40).followers < 39


def test_an_array_that_only_a_late_cluster_writes_is_still_followed():
    kernel = f"k(float* x, float* y) {{ {INDEX} y[i] = x[i]; if (blockIdx.x == 7) x[i] = 0; }}"
    assert both_ways(kernel, normal(256), normal(256), grid=8).followers == 6


def test_what_a_follower_wrote_before_it_left_is_undone():
    kernel = f"""k(float* x, float* y, int* n) {{ {INDEX}
      x[i] += 1, atomicAdd(n, 1); __syncthreads();
      if (blockIdx.x % 3 == 1) y[i] = 2;
    }}"""
    assert both_ways(kernel, normal(288), normal(288), np.int32([0]), grid=9).followers == 7


def test_each_cluster_prints_for_itself():
    kernel = 'k(int* x) { if (blockIdx.x % 5 == 0) printf("%d", x[blockIdx.x]); }'
    finished = run(kernel, np.arange(10, dtype=np.int32), grid=10, block=1)
    assert (finished.output, finished.followers) == ("05", 7)


def test_clusters_that_take_tickets_run_as_on_the_plain_path():
    kernel = "k(int* next, int* x) { x[atomicAdd(next, 1)] = blockIdx.x; }"
    assert both_ways(kernel, np.int32([0]), np.zeros(256, np.int32), grid=8).followers == 0


def test_with_no_checks_a_launch_gives_its_values_and_says_that_it_checked_nothing():
    kernel = "k(int* x) { __shared__ int s[64]; s[tid] = 1; x[blockIdx.x * 64 + tid] = s[0] + 1; }"
    finished = run(kernel, x := np.ones(512, np.int32), grid=8, block=64, checks=False)
    assert [(f.kind, f.severity) for f in finished.findings] == [("unchecked", "note")]
    assert (x.reshape(8, 64)[:, :32] == 2).all()
    stray = run(kernel, x[:-1], grid=8, block=64, checks=False)
    assert kinds(stray) == {("error", "out-of-bounds")}
