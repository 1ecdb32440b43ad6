// Step 14: multiply MXFP8 on Blackwell, with the sums in tensor memory.
// Read README.md beside this file, and grade it with: python -m tutorials.ladder 14
#define MMA_KIND "mxf8f6f4.block_scale"
#define HAS_SCALES 1
#include <tiletwin/floats.cuh>
#include <tiletwin/tcgen05.cuh>
#include <tiletwin/tma.cuh>

#define MAP const __grid_constant__ TensorMap

constexpr int BM = 128, BN = 128, BK = 128, STAGES = 3;
constexpr int THREADS = 128;
constexpr int TMEM_COLUMNS = 256;  // a power of two, with room for BN sums and 8 of scales

struct alignas(1024) Stage {
  uint8_t a[BM][BK], b[BN][BK], a_scales[512], b_scales[512];
};

constexpr int SHARED_BYTES = STAGES * sizeof(Stage);

// One thread starts to add a stage's product to the sums at `tmem`.
INLINE void multiply(uint32_t tmem, const Stage& stage, bool is_first) {
  // TODO: copy both atoms of scales to tensor memory, and start an MMA for each 32 of K.
}

// Each thread of a warp stores one row. `tmem` is the first of the warp's 32 lanes.
INLINE void store(uint32_t tmem, bf16* row) {
  // TODO: load 8 columns at a time from tensor memory, wait for them, round and store.
}

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    MAP a, MAP b, MAP a_scales, MAP b_scales, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  // TODO: allocate tensor memory, and initialise the ring's barriers and one for the end.
  // TODO: one thread keeps the ring full, and a thread of another warp multiplies.
  // TODO: all four warps wait for the last MMA and store. Then free the tensor memory.
}
