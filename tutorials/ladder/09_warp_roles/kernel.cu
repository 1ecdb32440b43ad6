// Step 9: split the warps into a producer and consumers, with a ring between them.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 9
#include <tiletwin/floats.cuh>
#include <tiletwin/tma.cuh>
#include <tiletwin/wgmma.cuh>

#define MAP const __grid_constant__ TensorMap

constexpr int BM = 128, BN = 256, BK = 64, STAGES = 4;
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

extern "C" __global__ __launch_bounds__(THREADS, 1) void matmul(
    MAP a, MAP b, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  // TODO: initialise a `full` and an `empty` mbarrier for each stage.
  // TODO: warps 0 to 3 give up registers, and one of their threads keeps the ring full.
  // TODO: the other warps take those registers, multiply each stage, and store the sums.
}
