"""Everyday CUDA C++. Each test also runs on a GPU, which shows that its expectation is right."""

import numpy as np
import pytest

from tests.simulator.sides import normal, sides
from tiletwin import simulator
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, bits

LANES = np.arange(32)

on_both_sides = sides()


@on_both_sides
def test_the_headers_of_the_narrow_floats_work(launch):
    x = 8 * normal(32)
    half, brain, eight = np.zeros(32, np.float16), np.zeros((32, 2), BFLOAT16), np.zeros(32, E4M3)
    launch(
        """k(const float* x, __half* half, __nv_bfloat162* brain, __nv_fp8_e4m3* eight) {
          const int i = threadIdx.x;
          half[i] = __hmax(__half(x[i]) * __half(3.0f), __half(-1.0f));
          const __nv_bfloat162 pair = __floats2bfloat162_rn(x[i], -x[i]);
          brain[i] = __hmul2(pair, __lowhigh2highlow(pair));
          eight[i] = __nv_fp8_e4m3(float(__nv_fp8_e4m3(x[i])) * 3);
        }""",
        *(x, half, brain, eight),
        source="#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <cuda_fp8.h>",
    )
    assert np.array_equal(half, np.maximum(x.astype(np.float16) * 3, -1))
    assert np.array_equal(bits(brain[:, 1]), bits(x.astype(BFLOAT16) * -x.astype(BFLOAT16)))
    assert np.array_equal(bits(eight), bits((x.astype(E4M3).astype(np.float32) * 3).astype(E4M3)))


@on_both_sides
def test_shuffles_respect_their_width(launch):
    out = np.zeros((5, 32), np.int32)
    launch(
        """k(int (*out)[32]) {
          const int lane = threadIdx.x;
          out[0][lane] = __shfl_sync(~0u, lane, 11, 8);
          out[1][lane] = __shfl_up_sync(~0u, lane, 3, 16);
          out[2][lane] = __shfl_down_sync(~0u, lane, 5);
          out[3][lane] = __shfl_xor_sync(~0u, double(lane), 9);
          if (lane % 2) out[4][lane] = __shfl_xor_sync(0xaaaaaaaa, lane, 2);
        }""",
        out,
    )
    up, down = LANES - 3 * (LANES % 16 >= 3), LANES + 5 * (LANES < 27)
    assert np.array_equal(out, [LANES // 8 * 8 + 3, up, down, LANES ^ 9, (LANES ^ 2) * (LANES % 2)])


@on_both_sides
def test_votes_matches_and_reductions_see_every_lane(launch):
    out = np.zeros((64, 7), np.uint32)
    launch(
        """k(unsigned (*out)[7]) {
          const int lane = threadIdx.x % 32;
          unsigned* mine = out[threadIdx.x];
          mine[0] = __ballot_sync(~0u, lane % 4 == 0);
          mine[1] = __any_sync(~0u, lane == 9) + 2 * __all_sync(~0u, lane < 31);
          mine[2] = __match_any_sync(~0u, lane / 16);
          mine[3] = __reduce_add_sync(~0u, lane);
          mine[4] = __reduce_min_sync(~0u, 5 - lane);
          mine[5] = __syncthreads_count(lane < 3);
          mine[6] = __syncthreads_or(threadIdx.x == 63) + 2 * __syncthreads_and(lane);
        }""",
        out,
        block=64,
    )
    assert out[40].tolist() == [0x11111111, 1, 0xFFFF, 496, 2**32 - 26, 6, 1]


@on_both_sides
def test_atomics_lose_no_update(launch):
    keys = np.random.default_rng(0).integers(0, 8, 192, np.int32)
    counts, extremes = np.zeros(8, np.int32), np.zeros(4, np.uint64)
    total, tickets = np.zeros(1, np.float32), np.zeros(193, np.uint32)
    launch(
        """k(const int* keys, int* counts, unsigned long long* extremes, float* total,
             unsigned* tickets) {
          __shared__ int local[8];
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (threadIdx.x < 8) local[threadIdx.x] = 0;
          __syncthreads();
          atomicAdd(&local[keys[i]], 1);
          __syncthreads();
          if (threadIdx.x < 8) atomicAdd(&counts[threadIdx.x], local[threadIdx.x]);
          atomicMax(&extremes[0], (unsigned long long)i << 40);
          atomicOr(&extremes[1], 1ull << i % 50);
          unsigned long long seen = 0, old;
          while ((old = atomicCAS(&extremes[2], seen, seen + 2)) != seen) seen = old;
          atomicAdd(total, 0.5f);
          tickets[i] = atomicInc(&tickets[192], 1000);
        }""",
        *(keys, counts, extremes, total, tickets),
        grid=3,
        block=64,
    )
    assert np.array_equal(counts, np.bincount(keys))
    assert (extremes.tolist(), total[0]) == ([191 << 40, 2**50 - 1, 384, 0], 96)
    assert sorted(tickets) == list(range(193))


@on_both_sides
def test_the_last_cta_to_take_a_ticket_sees_every_partial_sum(launch):
    partial, ticket = np.zeros(5, np.int32), np.zeros(1, np.uint32)
    launch(
        """k(int* partial, unsigned* ticket) {
          __shared__ bool is_last;
          if (threadIdx.x == 0) {
            partial[blockIdx.x] = blockIdx.x + 1;
            __threadfence();
            is_last = atomicAdd(ticket, 1) == gridDim.x - 1;
            __threadfence();
          }
          __syncthreads();
          if (is_last && threadIdx.x < gridDim.x) atomicAdd(&partial[4], partial[threadIdx.x]);
        }""",
        *(partial, ticket),
        grid=4,
    )
    assert partial[4] == 10


@on_both_sides
def test_lanes_of_one_warp_can_take_turns_at_a_lock(launch):
    state = np.zeros(2, np.int32)
    launch(
        """k(int* state) {
          while (atomicCAS(&state[0], 0, 1)) {}
          __threadfence();
          state[1] += threadIdx.x;
          __threadfence();
          atomicExch(&state[0], 0);
        }""",
        state,
    )
    assert state.tolist() == [0, 496]


@on_both_sides
def test_each_thread_sorts_in_its_own_local_memory(launch):
    rows = normal(32, 12)
    expected = np.sort(rows)
    launch(
        """k(float* rows, int n) {
          float sorted[64];
          for (int i = 0; i < n; ++i) {
            const float x = rows[threadIdx.x * n + i];
            int at = i;
            for (; at > 0 && sorted[at - 1] > x; --at) sorted[at] = sorted[at - 1];
            sorted[at] = x;
          }
          for (int i = 0; i < n; ++i) rows[threadIdx.x * n + i] = sorted[i];
        }""",
        *(rows, np.int32(12)),
    )
    assert np.array_equal(rows, expected)


@on_both_sides
def test_device_functions_recurse_return_structs_and_are_called_through_pointers(launch):
    out = np.zeros((2, 32), np.int64)
    launch(
        """k(long long (*out)[32]) {
          out[0][threadIdx.x] = fibonacci(threadIdx.x).second;
          out[1][threadIdx.x] = steps[threadIdx.x % 2](threadIdx.x);
        }""",
        out,
        source="""
        struct Pair { short depth; long long first, second; };
        __device__ __noinline__ Pair fibonacci(int n) {
          if (n == 0) return {0, 1, 0};
          const Pair p = fibonacci(n - 1);
          return {short(p.depth + 1), p.second, p.first + p.second};
        }
        __device__ __noinline__ int halve(int x) { return x / 2; }
        __device__ __noinline__ int triple(int x) { return 3 * x + 1; }
        __device__ int (*steps[])(int) = {halve, triple};""",
    )
    assert np.array_equal(out[0], np.rint(((1 + 5**0.5) / 2) ** LANES / 5**0.5))
    assert np.array_equal(out[1], np.where(LANES % 2, 3 * LANES + 1, LANES // 2))


@on_both_sides
def test_one_generic_load_reaches_a_different_space_in_each_lane(launch):
    out = np.full(32, 100, np.int32)
    launch(
        """k(int* out) {
          __shared__ int shared[32];
          const int lane = threadIdx.x;
          int local[2] = {lane, -lane};
          shared[lane] = 2 * lane;
          const int* choices[] = {&out[lane], &shared[lane], &local[lane / 16], &TABLE[1], pointer};
          out[lane] = read(choices[lane % 5]);
        }""",
        out,
        source="""
        __constant__ int TABLE[] = {5, 6};
        __device__ int values[] = {7, 8};
        __device__ int* pointer = &values[1];
        __device__ __noinline__ int read(const int* p) { return *p + 1000 * __isShared(p); }""",
    )
    choices = [100, 2 * LANES + 1000, np.where(LANES < 16, LANES, -LANES), 6, 8]
    assert np.array_equal(out, np.choose(LANES % 5, choices))


@on_both_sides
def test_divergent_loops_and_a_switch_meet_again_at_a_barrier(launch):
    out = np.zeros(48, np.int32)
    launch(
        """k(int* out) {
          extern __shared__ int counts[];
          const int i = threadIdx.z * 24 + threadIdx.y * 6 + threadIdx.x;
          int count = 0;
          for (int x = i + 1; x > 1; ++count) {
            switch (x % 4) {
              case 0: x /= 4; break;
              case 1: x -= 1; continue;
              case 2: x /= 2; break;
              default: x += 1;
            }
          }
          counts[i] = count;
          __syncthreads();
          out[i] = counts[47 - i];
        }""",
        out,
        block=(6, 4, 2),
        shared_bytes=192,
    )

    def count(x):
        return 0 if x == 1 else 1 + count([x // 4, x - 1, x // 2, x + 1][x % 4])

    assert out.tolist() == [count(48 - i) for i in range(48)]


@on_both_sides
def test_a_cluster_reads_and_adds_in_its_peers_shared_memory(launch):
    out = np.zeros((4, 33), np.int32)
    launch(
        """__cluster_dims__(2, 1, 1) k(int (*out)[33]) {
          __shared__ int mine[33];
          mine[threadIdx.x] = 100 * blockIdx.x + threadIdx.x;
          if (threadIdx.x == 0) mine[32] = 0;
          __cluster_barrier_arrive(); __cluster_barrier_wait();
          int* peers = (int*)__cluster_map_shared_rank(mine, __clusterRelativeBlockRank() ^ 1);
          out[blockIdx.x][threadIdx.x] = peers[threadIdx.x];
          atomicAdd(&peers[32], blockIdx.x);
          __cluster_barrier_arrive(); __cluster_barrier_wait();
          if (threadIdx.x == 0) out[blockIdx.x][32] = mine[32];
        }""",
        out,
        grid=4,
        cluster=2,
    )
    peers = np.arange(4)[:, None] ^ 1
    assert np.array_equal(out, np.hstack([100 * peers + LANES, 32 * peers]))


@on_both_sides
def test_vector_and_narrow_accesses_keep_their_bytes_and_signs(launch):
    raw = np.random.default_rng(0).integers(-128, 128, (32, 16), np.int8)
    swapped, sums = np.zeros((32, 4), np.int32), np.zeros(32, np.int64)
    launch(
        """k(const int4* __restrict__ raw, int4* swapped, long long* sums) {
          const int4 v = __ldg(&raw[threadIdx.x]);
          __stcs(&swapped[threadIdx.x], make_int4(v.w, v.z, v.y, v.x));
          sums[threadIdx.x] = ((const signed char*)raw)[threadIdx.x] * 1000000000000ll / 7
                            + ((const volatile short*)raw)[threadIdx.x];
        }""",
        *(raw, swapped, sums),
    )
    assert np.array_equal(swapped, raw.view(np.int32)[:, ::-1])
    sevenths = np.trunc(raw.ravel()[:32] * 1e12 / 7).astype(np.int64)
    assert np.array_equal(sums, sevenths + raw.view(np.int16).ravel()[:32])


@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("double", np.float64)])
@on_both_sides
def test_the_maths_library_is_as_accurate_as_cuda_promises(launch, type, dtype):
    x = (np.abs(normal(32)) * 10.0 ** (LANES % 8 - 1)).astype(dtype)
    out = np.zeros((6, 32), dtype)
    launch(
        f"""k(const {type}* in, {type} (*out)[32]) {{
          const {type} x = in[threadIdx.x];
          const {type} results[] = {{
              sin(x), log(x), tanh(x), rsqrt(x), cbrt(x), pow(x, {type}(1.5))}};
          for (int i = 0; i < 6; ++i) out[i][threadIdx.x] = results[i];
        }}""",
        *(x, out),
    )
    x = x.astype(np.float64)
    expected = [np.sin(x), np.log(x), np.tanh(x), x**-0.5, np.cbrt(x), x**1.5]
    # CUDA promises 4 ulps or better for each of these, and numpy may be off by one more.
    np.testing.assert_array_max_ulp(out, np.array(expected, dtype), 5)


def test_printf_formats_as_c_does():
    source = r"""extern "C" __global__ void k() {
      printf("%d|%-4u|%#llx|%6.2f|%s|%c|%hd|%e|100%%\n",
             -1 - threadIdx.x, 7u, 1ull << 40, 2.5f, "größe", 'x', 65535, 1e10);
    }"""
    run = simulator.launch(source, "k", grid=1, block=2, args=[])
    rest = "|7   |0x10000000000|  2.50|größe|x|-1|1.000000e+10|100%\n"
    assert run.output == f"-1{rest}-2{rest}"


def test_a_failed_assertion_is_an_error_at_its_line():
    source = 'extern "C" __global__ void k() {\n  assert(threadIdx.x < 30);\n}'
    (finding,) = simulator.launch(source, "k", grid=1, block=32, args=[]).findings
    assert (finding.kind, finding.line) == ("assertion", 2)
    assert "`threadIdx.x < 30` is false in lanes 30-31" in finding.message


def test_printf_takes_a_width_from_its_arguments():
    source = '__global__ void k() { printf("%*d|%*d|%.*f|%d", 3, 1, -3, 2, 1, 0.5, 7); }'
    assert simulator.launch(source, "k", grid=1, block=1, args=[]).output == "  1|2  |0.5|7"


def test_repeated_arithmetic_keeps_the_values_of_lanes_that_sit_out():
    source = """__global__ void k(unsigned* out, int rounds) {
      unsigned a = threadIdx.x % 32, b = blockIdx.x;
      #pragma unroll 1
      for (int i = 0; i < rounds + threadIdx.x % 3; ++i) {
        const unsigned old = a;
        a = (b * 3 + 1) % 8, b = old;
      }
      out[blockIdx.x * blockDim.x + threadIdx.x] = a * 100 + b;
    }"""
    out = np.zeros((3, 192), np.uint32)
    simulator.launch(source, "k", grid=3, block=192, args=[out, np.int32(9)]).raise_on_error()
    for (cta, thread), value in np.ndenumerate(out):
        a, b = thread % 32, cta
        for _ in range(9 + thread % 3):
            a, b = (b * 3 + 1) % 8, a
        assert value == a * 100 + b
