// Step 2: make the threads of a warp load neighbouring addresses.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 2
constexpr int BM = 32, BN = 8;  // the rows and columns of C that one block computes
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  // TODO: bring your kernel from step 1, and change which element each thread takes.
}
