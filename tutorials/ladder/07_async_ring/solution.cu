// Step 7: cp.async fills a ring of stages, so that copying overlaps multiplying.
#include <tiletwin/floats.cuh>
#include <tiletwin/mma.cuh>

constexpr int BM = 128, BN = 128, BK = 64, STAGES = 3;
constexpr int WM = 64, WN = 32;  // one warp's part of the tile
constexpr int THREADS = BM / WM * BN / WN * 32;
constexpr int ROW_BYTES = BK * 2, ROW_CHUNKS = ROW_BYTES / 16;

struct alignas(1024) Stage {
  bf16 a[BM][BK], b[BN][BK];
};

constexpr int SHARED_BYTES = STAGES * sizeof(Stage);
using Sums = float[WM / 16][WN / 8][4];

// The shared address of one 16-byte chunk of a tile: 8 values of a row. Each of 8 rows in
// turn keeps its chunks in another order.
INLINE uint32_t chunk_address(const void* tile, int row, int chunk) {
  return shared_address(tile) + row * ROW_BYTES + (chunk ^ row % 8) * 16;
}

// The whole block starts to copy ROWS x BK values, from `corner` on, of a matrix with k columns.
template <int ROWS>
INLINE void copy_tile(void* tile, const bf16* corner, int k) {
#pragma unroll
  for (int first = 0; first < ROWS; first += THREADS / ROW_CHUNKS) {
    const int row = first + threadIdx.x / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
    cp_async<16>(chunk_address(tile, row, chunk), corner + row * k + chunk * 8, 16);
  }
}

// One warp multiplies WM rows of the stage's A, from row y on, by WN rows of its B, from x on.
INLINE void multiply(Sums& sums, const Stage& stage, int y, int x) {
  const int lane = lane_index();
#pragma unroll
  for (int chunk = 0; chunk < ROW_CHUNKS; chunk += 2) {
    uint32_t a[WM / 16][4], b[WN / 16][4];
    for (int i = 0; i < WM / 16; ++i) {
      ldmatrix(a[i], chunk_address(stage.a, y + 16 * i + lane % 16, chunk + lane / 16));
    }
    for (int j = 0; j < WN / 16; ++j) {
      ldmatrix(b[j], chunk_address(stage.b, x + 16 * j + lane % 16, chunk + lane / 16));
    }
#pragma unroll
    for (int i = 0; i < WM / 16; ++i) {
      for (int j = 0; j < WN / 16; ++j) {
        mma_bf16(sums[i][2 * j], a[i], b[j][0], b[j][2]);      // the first 8 of B's 16 rows
        mma_bf16(sums[i][2 * j + 1], a[i], b[j][1], b[j][3]);  // and the last 8
      }
    }
  }
}

// One warp stores its sums, from `corner` on, in a matrix with n columns.
INLINE void store(const Sums& sums, bf16* corner, int n) {
  bf16* mine = corner + lane_index() / 4 * n + lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < WM / 16; ++i) {
    for (int j = 0; j < WN / 8; ++j) {
      const float* four = sums[i][j];
      bf16* pair = mine + 16 * i * n + 8 * j;
      *reinterpret_cast<uint32_t*>(pair) = round_pair_to<bf16>(four[0], four[1]);
      *reinterpret_cast<uint32_t*>(pair + 8 * n) = round_pair_to<bf16>(four[2], four[3]);
    }
  }
}

extern "C" __global__ __launch_bounds__(THREADS, 2) void matmul(
    const bf16* a, const bf16* b, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  const int row = blockIdx.y * BM, column = blockIdx.x * BN, warp = threadIdx.x / 32;
  const int y = warp / (BN / WN) * WM, x = warp % (BN / WN) * WN;
  const auto start_copy = [&](int step) {
    if (step < k / BK) {
      copy_tile<BM>(stages[step % STAGES].a, a + row * k + step * BK, k);
      copy_tile<BN>(stages[step % STAGES].b, b + column * k + step * BK, k);
    }
    cp_async_commit();  // even an empty group, so that the count of pending groups stays right
  };

  Sums sums = {};
  for (int step = 0; step < STAGES - 1; ++step) start_copy(step);
  for (int step = 0; step < k / BK; ++step) {
    cp_async_wait<STAGES - 2>();  // this thread's part of the stage has landed
    __syncthreads();              // so has everyone's, and all have finished with the stage before
    start_copy(step + STAGES - 1);
    multiply(sums, stages[step % STAGES], y, x);
  }
  store(sums, c + (row + y) * n + column + x, n);
}
