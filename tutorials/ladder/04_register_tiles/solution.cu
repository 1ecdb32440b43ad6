// Step 4: each thread keeps TM x TN sums in registers, and reuses every value that it loads.
constexpr int BM = 128, BN = 128, BK = 16;
constexpr int TM = 8, TN = 8;
constexpr int DOWN = BM / TM, ACROSS = BN / TN;  // how the block's threads are arranged
constexpr int THREADS = DOWN * ACROSS;

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float a_tile[BM][BK], b_tile[BK][BN];
  const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
  const int row = blockIdx.y * BM, column = blockIdx.x * BN;

  // The thread has rows y, y + DOWN, ... and columns x, x + ACROSS, ... of the block's tile.
  float sums[TM][TN] = {};
  for (int k0 = 0; k0 < k; k0 += BK) {
#pragma unroll
    for (int first = 0; first < BM * BK; first += THREADS) {
      const int i = first + threadIdx.x;
      a_tile[i / BK][i % BK] = a[(row + i / BK) * k + k0 + i % BK];
    }
#pragma unroll
    for (int first = 0; first < BK * BN; first += THREADS) {
      const int i = first + threadIdx.x;
      b_tile[i / BN][i % BN] = b[(k0 + i / BN) * n + column + i % BN];
    }
    __syncthreads();  // the tiles are whole

#pragma unroll
    for (int depth = 0; depth < BK; ++depth) {
      float from_a[TM], from_b[TN];
      for (int i = 0; i < TM; ++i) from_a[i] = a_tile[y + i * DOWN][depth];
      for (int j = 0; j < TN; ++j) from_b[j] = b_tile[depth][x + j * ACROSS];
      for (int i = 0; i < TM; ++i) {
        for (int j = 0; j < TN; ++j) sums[i][j] += from_a[i] * from_b[j];
      }
    }
    __syncthreads();  // everyone has read them, so they may be overwritten
  }

#pragma unroll
  for (int i = 0; i < TM; ++i) {
    for (int j = 0; j < TN; ++j) c[(row + y + i * DOWN) * n + column + x + j * ACROSS] = sums[i][j];
  }
}
