// Step 3: a block copies tiles of A and B into shared memory, where all its threads reuse them.
constexpr int BM = 32, BN = 32, BK = 32;
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float a_tile[BM][BK], b_tile[BK][BN];
  const int y = threadIdx.x / BN, x = threadIdx.x % BN;
  const int row = blockIdx.y * BM + y, column = blockIdx.x * BN + x;

  float sum = 0;
  for (int k0 = 0; k0 < k; k0 += BK) {
    a_tile[y][x] = a[row * k + k0 + x];
    b_tile[y][x] = b[(k0 + y) * n + column];
    __syncthreads();  // the tiles are whole
    for (int i = 0; i < BK; ++i) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();  // everyone has read them, so they may be overwritten
  }
  c[row * n + column] = sum;
}
