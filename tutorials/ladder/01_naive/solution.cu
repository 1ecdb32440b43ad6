// Step 1: each thread computes one element of C[m, n] = A[m, k] * B[k, n].
constexpr int BM = 32, BN = 8;  // the rows and columns of C that one block computes
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  const int row = blockIdx.y * BM + threadIdx.x % BM;
  const int column = blockIdx.x * BN + threadIdx.x / BM;
  if (row >= m || column >= n) return;  // the last blocks hang over the edges

  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
  c[row * n + column] = sum;
}
