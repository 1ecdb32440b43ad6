// Step 8: copy the tiles with TMA, and multiply them with wgmma.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 8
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
  // TODO: fence, start a wgmma for each 32 bytes of K, commit, and wait.
}

// One warp stores its 16 rows, from `corner` on, in a matrix with n columns.
INLINE void store(const Sums& sums, bf16* corner, int n) {
  // TODO: every four sums are a 16 x 8 fragment, as in step 5.
}

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    MAP a, MAP b, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  // TODO: declare an mbarrier, and have one thread initialise it.
  // TODO: for each BK of k, one thread starts both loads, and all wait for them and multiply.
  // TODO: store the sums.
}
