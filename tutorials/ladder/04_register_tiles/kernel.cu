// Step 4: give each thread TM x TN elements of C, with their sums in registers.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 4
constexpr int BM = 128, BN = 128, BK = 16;
constexpr int TM = 8, TN = 8;
constexpr int DOWN = BM / TM, ACROSS = BN / TN;  // how the block's threads are arranged
constexpr int THREADS = DOWN * ACROSS;

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    const float* a, const float* b, float* c, int m, int n, int k) {
  // TODO: for each BK of k, fill the shared tiles. Each thread now copies several values.
  // TODO: at each depth, load TM values of A and TN of B, and add all their products.
  // TODO: store the sums.
}
