// Step 2: the 32 threads of a warp take neighbouring columns, so their loads are neighbours too.
constexpr int BM = 8, BN = 32;  // the rows and columns of C that one block computes
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  const int row = blockIdx.y * BM + threadIdx.x / BN;
  const int column = blockIdx.x * BN + threadIdx.x % BN;
  if (row >= m || column >= n) return;  // the last blocks hang over the edges

  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
  c[row * n + column] = sum;
}
