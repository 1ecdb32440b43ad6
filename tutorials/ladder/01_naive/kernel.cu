// Step 1: write C[m, n] = A[m, k] * B[k, n], with one thread for each element of C.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 1
constexpr int BM = 32, BN = 8;  // the rows and columns of C that one block computes
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  // TODO: find this thread's row and column, and leave if they are outside C.
  // TODO: add up the k products, and store the sum.
}
