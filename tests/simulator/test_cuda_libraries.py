"""Kernels in the style of NVIDIA's programming guide, with the headers that it uses."""

import numpy as np
import pytest

from tests.simulator.sides import normal, sides
from tiletwin import hw, reference, simulator
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, bits

on_both_sides = sides(pytest.mark.slow)  # a GPU needs these large headers compiled again

HABITS = "".join(
    f"#include <{name}>\n"
    for name in ("stdio.h", "stdint.h", "cfloat", "limits.h", "math.h", "cuda.h", "cuda_runtime.h")
)
GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
"""


@on_both_sides
def test_the_hosts_headers_may_be_included(launch):
    out = np.zeros(3, np.float32)
    body = "k(float* out) { out[0] = -INFINITY; out[1] = FLT_MAX; out[2] = uint8_t(INT_MAX); }"
    launch(body, out, source=HABITS, block=1)
    assert out.tolist() == [-np.inf, np.finfo(np.float32).max, 255]


@on_both_sides
def test_cooperative_groups_reduce_tiles_and_reach_into_a_cluster(launch):
    out = np.zeros((2, 4), np.int32)
    launch(
        """k(int (*out)[4]) {
          __shared__ int sums[4];
          const auto cluster = cg::this_cluster();
          const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
          const int sum = cg::reduce(tile, int(cluster.thread_rank()), cg::plus<int>());
          if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum;
          cluster.sync();
          const int* peer = cluster.map_shared_rank(sums, cluster.block_rank() ^ 1);
          if (threadIdx.x < 4) out[blockIdx.x][threadIdx.x] = peer[threadIdx.x];
          cluster.sync();
        }""",
        out,
        source=GROUPS,
        grid=2,
        cluster=2,
        block=64,
    )
    assert np.array_equal(out, np.arange(128).reshape(2, 4, 16).sum(axis=2)[::-1])


@on_both_sides
def test_a_pipeline_of_asynchronous_copies_is_clean(launch):
    x, out = np.arange(4 * 64, dtype=np.int32).reshape(4, 64), np.zeros(64, np.int32)
    launch(
        """k(const int (*x)[64], int* out) {
          __shared__ alignas(16) int stages[2][64];
          __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
          auto block = cg::this_thread_block();
          auto pipeline = cuda::make_pipeline(block, &state);
          int sum = 0;
          for (int used = 0, fetched = 0; used < 4; ++used) {
            for (; fetched < 4 && fetched < used + 2; ++fetched) {
              pipeline.producer_acquire();
              cuda::memcpy_async(block, stages[fetched % 2], x[fetched], 256, pipeline);
              pipeline.producer_commit();
            }
            pipeline.consumer_wait();
            sum += stages[used % 2][63 - threadIdx.x];
            pipeline.consumer_release();
          }
          out[threadIdx.x] = sum;
        }""",
        *(x, out),
        source=f"{GROUPS}#include <cuda/pipeline>",
        block=64,
    )
    assert np.array_equal(out, x.sum(axis=0)[::-1])


@on_both_sides
def test_tma_through_the_standard_barrier_is_clean(launch):
    x = normal(8, 32)
    expected = 2 * x
    launch(
        """k(const __grid_constant__ CUtensorMap map) {
          namespace cde = cuda::device::experimental;
          __shared__ alignas(128) float tile[8 * 32];
          #pragma nv_diag_suppress static_var_with_dynamic_init
          __shared__ cuda::barrier<cuda::thread_scope_block> full;
          if (threadIdx.x == 0) {
            init(&full, blockDim.x);
            cde::fence_proxy_async_shared_cta();
          }
          __syncthreads();
          if (threadIdx.x == 0) {
            cde::cp_async_bulk_tensor_2d_global_to_shared(tile, &map, 0, 0, full);
          }
          full.wait(threadIdx.x ? full.arrive()
                                : cuda::device::barrier_arrive_tx(full, 1, sizeof(tile)));
          tile[threadIdx.x] *= 2;
          cde::fence_proxy_async_shared_cta();
          __syncthreads();
          if (threadIdx.x == 0) {
            cde::cp_async_bulk_tensor_2d_shared_to_global(&map, 0, 0, tile);
            cde::cp_async_bulk_commit_group();
            cde::cp_async_bulk_wait_group_read<0>();
            (&full)->~barrier();
          }
        }""",
        hw.TensorMap(x, (8, 32)),
        source=f"{HABITS}#include <cuda/barrier>",
        block=256,
    )
    assert np.array_equal(x, expected)


WMMA = """
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
using Stored = {stored};
using Element = {element};
constexpr int M = {m}, N = {n}, K = {k};
"""


@pytest.mark.parametrize(
    ("dtype", "stored", "element", "m", "n", "k"),
    [
        (FLOAT16, "half", "half", 16, 16, 16),
        (FLOAT16, "half", "half", 8, 32, 16),
        (BFLOAT16, "__nv_bfloat16", "__nv_bfloat16", 32, 8, 16),
        (FLOAT32, "float", "precision::tf32", 16, 16, 8),
    ],
)
@on_both_sides
def test_wmma_gives_the_references_bits(launch, dtype, stored, element, m, n, k):
    a, b = normal(m, 64).astype(dtype), normal(n + 1, 64)[1:].astype(dtype)
    transposed = np.zeros((n, m), np.float32)
    launch(
        """k(const Stored* a, const Stored* b, float* c) {
          fragment<matrix_a, M, N, K, Element, row_major> left;
          fragment<matrix_b, M, N, K, Element, col_major> right;
          fragment<accumulator, M, N, K, float> sums;
          fill_fragment(sums, 0);
          for (int depth = 0; depth < 64; depth += K) {
            load_matrix_sync(left, a + depth, 64);
            load_matrix_sync(right, b + depth, 64);
            mma_sync(sums, left, right, sums);
          }
          for (float& sum : sums.x) sum *= 2;
          store_matrix_sync(c, sums, M, mem_col_major);
        }""",
        *(a, b, transposed),
        source=WMMA.format(stored=stored, element=element, m=m, n=n, k=k),
    )
    sums, depth = np.zeros((m, n), np.float32), 4 if dtype == FLOAT32 else 16  # as ptxas splits it
    for a_part, b_part in zip(np.hsplit(a, 64 // depth), np.hsplit(b, 64 // depth), strict=True):
        sums = reference.mma(a_part, b_part, sums, gpu="h100", instruction="mma")
    assert np.array_equal(bits(transposed.T), bits(2 * sums))


@pytest.mark.slow  # the headers take seconds to compile
def test_cooperative_groups_span_several_warps_and_the_whole_grid():
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int* sums, int* out) {
      const auto pair = cg::tiled_partition<64>(cg::this_thread_block());
      const auto grid = cg::this_grid();
      const int rank = grid.thread_rank();
      sums[rank] = pair.shfl(cg::reduce(pair, rank, cg::plus<int>()), 3);
      grid.sync();
      out[rank] = sums[grid.size() - 1 - rank];
    }"""
    sums, out = np.zeros((2, 384), np.int32)
    run = simulator.launch(source, "k", grid=3, block=128, args=[sums, out])
    assert [finding.severity for finding in run.findings] in ([], ["note"])
    assert out.tolist() == np.arange(384).reshape(-1, 64).sum(axis=1).repeat(64)[::-1].tolist()
