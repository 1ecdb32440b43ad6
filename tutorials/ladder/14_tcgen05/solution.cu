// Step 14: MXFP8 on Blackwell, whose tensor core applies the scales and sums into tensor memory.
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
  constexpr uint32_t SHAPE = BM / 16 << 24 | BN / 8 << 17, E8M0_SCALES = 1 << 23;
  const uint32_t a_scales = tmem + BN, b_scales = a_scales + 4;
  tcgen05_copy_scales(a_scales, describe(ATOM_OF_SCALES, shared_address(stage.a_scales)));
  tcgen05_copy_scales(b_scales, describe(ATOM_OF_SCALES, shared_address(stage.b_scales)));
#pragma unroll
  for (uint32_t block = 0; block < BK / 32; ++block) {
    const uint64_t a = describe(TILE_OF_128_BYTE_ROWS, shared_address(stage.a) + 32 * block);
    const uint64_t b = describe(TILE_OF_128_BYTE_ROWS, shared_address(stage.b) + 32 * block);
    const uint32_t instruction = SHAPE | E8M0_SCALES | block << 29 | block << 4;
    tcgen05_mma(tmem, a, b, instruction, a_scales, b_scales, !is_first || block > 0);
  }
}

// Each thread of a warp stores one row. `tmem` is the first of the warp's 32 lanes.
INLINE void store(uint32_t tmem, bf16* row) {
  for (int x = 0; x < BN; x += 8) {
    float sums[8];
    tmem_load_32_lanes(sums, tmem + x);
    tmem_wait_for_loads();
    uint32_t pairs[4];
    for (int i = 0; i < 4; ++i) pairs[i] = round_pair_to<bf16>(sums[2 * i], sums[2 * i + 1]);
    *reinterpret_cast<uint4*>(row + x) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
}

extern "C" __global__ __launch_bounds__(THREADS) void matmul(
    MAP a, MAP b, MAP a_scales, MAP b_scales, bf16* c, int m, int n, int k) {
  extern __shared__ Stage stages[];
  __shared__ uint64_t full[STAGES], empty[STAGES], done;
  __shared__ uint32_t tmem;
  const int row = blockIdx.y * BM, column = blockIdx.x * BN, warp = warp_index(), steps = k / BK;
  if (warp == 0) tmem_allocate(shared_address(&tmem), TMEM_COLUMNS);
  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; ++s) {
      mbarrier_init(shared_address(&full[s]), 1);
      mbarrier_init(shared_address(&empty[s]), 1);
    }
    mbarrier_init(shared_address(&done), 1);
    fence_mbarrier_init();
  }
  tcgen05_fence_before_sync();
  __syncthreads();
  tcgen05_fence_after_sync();

  if (threadIdx.x == 0) {  // the producer
    for (int step = 0; step < steps; ++step) {
      const int s = step % STAGES, lap = step / STAGES;
      const uint32_t landed = shared_address(&full[s]);
      mbarrier_wait(shared_address(&empty[s]), (lap + 1) % 2);
      mbarrier_arrive_expect_tx(landed, sizeof(Stage));
      tma_load(shared_address(stages[s].a), a, step * BK, row, landed);
      tma_load(shared_address(stages[s].b), b, step * BK, column, landed);
      tma_load(shared_address(stages[s].a_scales), a_scales, 0, blockIdx.y * steps + step, landed);
      tma_load(shared_address(stages[s].b_scales), b_scales, 0, blockIdx.x * steps + step, landed);
    }
  } else if (threadIdx.x == 32) {  // the one thread that drives the tensor core
    for (int step = 0; step < steps; ++step) {
      const int s = step % STAGES, lap = step / STAGES;
      mbarrier_wait(shared_address(&full[s]), lap % 2);
      tcgen05_fence_after_sync();
      multiply(tmem, stages[s], step == 0);
      tcgen05_commit(shared_address(&empty[s]), 1);  // arrives once the MMAs have read the stage
    }
    tcgen05_commit(shared_address(&done), 1);
  }

  __syncwarp();
  mbarrier_wait(shared_address(&done), 0);
  tcgen05_fence_after_sync();
  store(tmem + (32 * warp << 16), c + (row + threadIdx.x) * n + column);
  tcgen05_fence_before_sync();
  __syncthreads();  // every warp has read its sums
  if (warp == 0) tmem_free(tmem, TMEM_COLUMNS);
}
