// Step 3: copy tiles of A and B into shared memory, and multiply from there.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 3
constexpr int BM = 32, BN = 32, BK = 32;
constexpr int THREADS = BM * BN;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  // TODO: declare a tile of A and a tile of B in shared memory.
  // TODO: for each BK of k, fill the tiles together, and add their products to your sum.
  // TODO: store the sum.
}
