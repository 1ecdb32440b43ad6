// Step 11: share B's tile between the two blocks of a cluster.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 11
#include <tiletwin/floats.cuh>
#include <tiletwin/tma.cuh>
#include <tiletwin/wgmma.cuh>

#define MAP const __grid_constant__ TensorMap

constexpr int BM = 128, BN = 256, BK = 64, STAGES = 4, CLUSTER = 2;
constexpr int CONSUMER_WARPS = BM / 16, THREADS = 128 + 32 * CONSUMER_WARPS;

struct alignas(1024) Stage {
  bf16 a[BM][BK], b[BN][BK];
};

constexpr int SHARED_BYTES = STAGES * sizeof(Stage);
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

// A tile's first column and row. Tiles go down a band of 16, so that neighbours share much in L2.
INLINE int2 corner_of(int tile, int m, int n) {
  const int band_tiles = 16 * (n / BN), top = tile / band_tiles * 16;
  const int height = min(16, m / BM - top), place = tile % band_tiles;
  return make_int2(place / height * BN, (top + place % height) * BM);
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void matmul(
    MAP a, MAP b, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  const int tiles = m / BM * (n / BN), warp = warp_index() - 4;  // the consumers' start at 0
  // TODO: the other block's consumers must release our stages too, once our barriers exist.
  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; ++s) {
      mbarrier_init(shared_address(&full[s]), 1);
      mbarrier_init(shared_address(&empty[s]), CONSUMER_WARPS);
    }
    fence_mbarrier_init();
  }
  __syncthreads();

  uint32_t count = 0;  // of the stages that this role has been through, in all its tiles
  if (warp < 0) {      // the producer
    shrink_registers<40>();
    for (int tile = blockIdx.x; tile < tiles && threadIdx.x == 0; tile += gridDim.x) {
      const auto [column, row] = corner_of(tile, m, n);
      for (int step = 0; step < k / BK; ++step, ++count) {
        const uint32_t s = count % STAGES, lap = count / STAGES, landed = shared_address(&full[s]);
        mbarrier_wait(shared_address(&empty[s]), (lap + 1) % 2);
        mbarrier_arrive_expect_tx(landed, sizeof(Stage));
        tma_load(shared_address(stages[s].a), a, step * BK, row, landed);
        // TODO: load this block's half of B's tile, for both blocks.
      }
    }
  } else {  // the consumers
    grow_registers<232>();
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const auto [column, row] = corner_of(tile, m, n);
      Sums sums = {};
      for (int step = 0; step < k / BK; ++step, ++count) {
        const uint32_t s = count % STAGES, lap = count / STAGES;
        mbarrier_wait(shared_address(&full[s]), lap % 2);
        multiply(sums, stages[s], warp / 4);
        // TODO: release the stage.
      }
      store(sums, c + (row + 16 * warp) * n + column, n);
    }
  }
  // TODO: when may a block leave?
}
