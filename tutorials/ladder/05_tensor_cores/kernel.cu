// Step 5: write C[m, n] = A[m, k] * B[n, k]^T in bfloat16, on the tensor cores.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 5
#include <tiletwin/floats.cuh>
#include <tiletwin/mma.cuh>

constexpr int BM = 128, BN = 128, BK = 64;
constexpr int WM = 64, WN = 32;  // one warp's part of the tile
constexpr int THREADS = BM / WM * BN / WN * 32;
constexpr int ROW_BYTES = BK * 2, ROW_CHUNKS = ROW_BYTES / 16;

struct alignas(1024) Stage {
  bf16 a[BM][BK], b[BN][BK];
};

using Sums = float[WM / 16][WN / 8][4];

// The shared address of one 16-byte chunk of a tile: 8 values of a row.
INLINE uint32_t chunk_address(const void* tile, int row, int chunk) {
  return shared_address(tile) + row * ROW_BYTES + chunk * 16;
}

// The whole block copies ROWS x BK values, from `corner` on, of a matrix with k columns.
template <int ROWS>
INLINE void copy_tile(void* tile, const bf16* corner, int k) {
#pragma unroll
  for (int first = 0; first < ROWS; first += THREADS / ROW_CHUNKS) {
    const int row = first + threadIdx.x / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
    const bf16* from = corner + row * k + chunk * 8;
    shared_at<uint4>(chunk_address(tile, row, chunk)) = *reinterpret_cast<const uint4*>(from);
  }
}

// One warp multiplies WM rows of the stage's A, from row y on, by WN rows of its B, from x on.
INLINE void multiply(Sums& sums, const Stage& stage, int y, int x) {
  // TODO: for each 16 of K, load the fragments with ldmatrix, and multiply with mma_bf16.
}

// One warp stores its sums, from `corner` on, in a matrix with n columns.
INLINE void store(const Sums& sums, bf16* corner, int n) {
  // TODO: round each pair of neighbours with round_pair_to<bf16>, and store it.
}

extern "C" __global__ __launch_bounds__(THREADS, 2) void matmul(
    const bf16* a, const bf16* b, bf16* c, int m, int n, int k) {
  // TODO: declare a Stage in shared memory, and find this warp's y and x in the block's tile.
  // TODO: for each BK of k, copy the tiles and multiply them. Then store the sums.
}
