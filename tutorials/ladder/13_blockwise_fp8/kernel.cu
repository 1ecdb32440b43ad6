// Step 13: multiply FP8 that has a scale for every 128 of K.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 13
#include <tiletwin/floats.cuh>
#include <tiletwin/tma.cuh>
#include <tiletwin/wgmma.cuh>

#define MAP const __grid_constant__ TensorMap

constexpr int BM = 128, BN = 128, BK = 128, STAGES = 6, CLUSTER = 2;
constexpr int CONSUMER_WARPS = BM / 16, THREADS = 128 + 32 * CONSUMER_WARPS;

struct alignas(1024) Stage {
  uint8_t a[BM][BK], b[BN][BK];
};

constexpr int BOX_BYTES = 16 * 128, SLOTS = 2;  // each warp has SLOTS boxes of 16 x 64 of C
constexpr int SHARED_BYTES = STAGES * sizeof(Stage) + CONSUMER_WARPS * SLOTS * BOX_BYTES;
using Sums = float[BN / 2];

// One warpgroup sets `sums` to 64 rows of the stage's A times all of its B.
INLINE void multiply(Sums& sums, const Stage& stage, int warpgroup) {
  // TODO: as in step 8, but on e4m3, and the first wgmma must overwrite the old sums.
}

// One warp sends its 16 rows to (column, row) of C, a box at a time, through its own slots.
INLINE void store(const Sums& sums, uint32_t slots, const TensorMap& c, int column, int row) {
  const int lane = lane_index();
#pragma unroll
  for (int box = 0; box < BN / 64; ++box) {
    const uint32_t slot = slots + box % SLOTS * BOX_BYTES;
    tma_store_wait_read<SLOTS - 1>();  // the store that last used this slot has read it,
    __syncwarp();                      // which only lane 0 knew
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      const float* from = sums + 32 * box + 4 * chunk;
      uint32_t pairs[4];
      for (int i = 0; i < 4; ++i) pairs[i] = round_pair_to<bf16>(from[2 * i], from[2 * i + 1]);
      stmatrix<false>(slot + swizzle<128>(lane % 16 * 128 + (chunk + lane / 16) * 16), pairs);
    }
    fence_proxy_async();
    __syncwarp();
    if (lane == 0) tma_store(c, slot, column + 64 * box, row);
    tma_store_commit();
  }
}

// A tile's first column and row. Tiles go down a band of 16, so that neighbours share much in L2.
INLINE int2 corner_of(int tile, int m, int n) {
  const int band_tiles = 16 * (n / BN), top = tile / band_tiles * 16;
  const int height = min(16, m / BM - top), place = tile % band_tiles;
  return make_int2(place / height * BN, (top + place % height) * BM);
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void matmul(
    MAP a, MAP b, const float* a_scales, const float* b_scales, MAP c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  const int tiles = m / BM * (n / BN), warp = warp_index() - 4;  // the consumers' start at 0
  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; ++s) {
      mbarrier_init(shared_address(&full[s]), 1);
      mbarrier_init(shared_address(&empty[s]), CLUSTER * CONSUMER_WARPS);
    }
    fence_mbarrier_init();
  }
  cluster_sync();  // the other block's barriers exist too

  uint32_t count = 0;  // of the stages that this role has been through, in all its tiles
  if (warp < 0) {      // the producer
    shrink_registers<40>();
    const int half = cluster_rank() * BN / CLUSTER;  // the rows of B that it loads for both
    for (int tile = blockIdx.x; tile < tiles && threadIdx.x == 0; tile += gridDim.x) {
      const auto [column, row] = corner_of(tile, m, n);
      for (int step = 0; step < k / BK; ++step, ++count) {
        const uint32_t s = count % STAGES, lap = count / STAGES, landed = shared_address(&full[s]);
        mbarrier_wait(shared_address(&empty[s]), (lap + 1) % 2);
        mbarrier_arrive_expect_tx(landed, sizeof(Stage));
        tma_load(shared_address(stages[s].a), a, step * BK, row, landed);
        tma_multicast(shared_address(stages[s].b[half]), b, step * BK, column + half, landed, 0b11);
      }
    }
  } else {  // the consumers
    grow_registers<232>();
    const uint32_t slots = shared_address(stages + STAGES) + warp * SLOTS * BOX_BYTES;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const auto [column, row] = corner_of(tile, m, n);
      Sums sums = {};
      // TODO: for each stage, multiply into partial sums, release it, and add those times their
      // scales to `sums`.
      store(sums, slots, c, column, row + 16 * warp);
    }
    tma_store_wait_read<0>();  // shared memory goes away with the block
  }
  cluster_sync();  // neither block may leave while the other still arrives on its barriers
}
