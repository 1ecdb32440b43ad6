// Step 8: TMA copies the tiles, and wgmma multiplies them straight from shared memory.
#include <tiletwin/floats.cuh>
#include <tiletwin/tma.cuh>
#include <tiletwin/wgmma.cuh>

#define MAP const __grid_constant__ TensorMap

constexpr int BM = 128, BN = 128, BK = 64;
constexpr int THREADS = BM / 64 * 128;  // a warpgroup for every 64 rows

struct alignas(1024) Stage {
  bf16 a[BM][BK], b[BN][BK];
};

constexpr int SHARED_BYTES = sizeof(Stage);
using Sums = float[BN / 2];

// One warpgroup multiplies 64 rows of the stage's A by all of its B, and waits for the result.
INLINE void multiply(Sums& sums, const Stage& stage, int warpgroup) {
  const uint32_t a = shared_address(stage.a[64 * warpgroup]), b = shared_address(stage.b);
  pin(sums);
  wgmma_fence();
#pragma unroll
  for (int byte = 0; byte < 128; byte += 32) {
    wgmma<Input::bf16>(sums, wgmma_descriptor(a + byte), wgmma_descriptor(b + byte));
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
}

// One warp stores its 16 rows, from `corner` on, in a matrix with n columns.
INLINE void store(const Sums& sums, bf16* corner, int n) {
  bf16* pair = corner + lane_index() / 4 * n + lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < BN / 2; i += 4, pair += 8) {
    *reinterpret_cast<uint32_t*>(pair) = round_pair_to<bf16>(sums[i], sums[i + 1]);
    *reinterpret_cast<uint32_t*>(pair + 8 * n) = round_pair_to<bf16>(sums[i + 2], sums[i + 3]);
  }
}

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    MAP a, MAP b, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  __shared__ uint64_t barrier;
  const uint32_t full = shared_address(&barrier);
  const int row = blockIdx.y * BM, column = blockIdx.x * BN, warp = warp_index();
  if (threadIdx.x == 0) {
    mbarrier_init(full, 1);
    fence_mbarrier_init();
  }

  Sums sums = {};
  for (int step = 0; step < k / BK; ++step) {
    __syncthreads();  // the barrier exists, and everyone has finished with the last tiles
    if (threadIdx.x == 0) {
      mbarrier_arrive_expect_tx(full, sizeof(Stage));
      tma_load(shared_address(stages[0].a), a, step * BK, row, full);
      tma_load(shared_address(stages[0].b), b, step * BK, column, full);
    }
    mbarrier_wait(full, step % 2);
    multiply(sums, stages[0], warp / 4);
  }
  store(sums, c + (row + 16 * warp) * n + column, n);
}
