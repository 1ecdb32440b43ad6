// The smallest tcgen05.mma: 128 rows a CTA by 16 columns, on FP8 tiles with rows of 128 bytes.
#pragma once
#ifndef CTA_GROUP
#define CTA_GROUP 1
#endif
#define CLUSTER_SIZE CTA_GROUP
#if HAS_SCALES
#define MMA_KIND "mxf8f6f4.block_scale"
#else
#define MMA_KIND "f8f6f4"
#endif
#include "basics.cuh"
#include "../../../kernels/blackwell/tcgen05.cuh"

constexpr int ROWS = 128, COLUMNS = 16, TMEM_COLUMNS = 32;

struct alignas(1024) Tile {
  uint8_t values[ROWS][128];
};

// Multiplies a tile by its own first rows. `sfa` and `sfb` are addresses in tensor memory.
INLINE void multiply(uint32_t d, const Tile& tile, uint32_t sfa = 0, uint32_t sfb = 0) {
  constexpr uint32_t SHAPE = ROWS * CTA_GROUP / 16 << 24 | COLUMNS / 8 << 17;
  constexpr uint32_t E8M0_SCALES = 1 << 23, FLOAT32_SUMS = 1 << 4;
  const uint32_t instruction = SHAPE | (sfa ? E8M0_SCALES : FLOAT32_SUMS);
  const uint64_t operand = describe(0x4000404000000000, shared_address(&tile));  // 128-byte swizzle
  tcgen05_mma(d, operand, operand, instruction, sfa, sfb, false);
}

// A barrier for every thread that also orders their tcgen05 work.
INLINE void sync_tensor_memory() {
  tcgen05_fence_before_sync();
  if constexpr (CTA_GROUP == 2) cluster_sync();
  else __syncthreads();
  tcgen05_fence_after_sync();
}

// Every thread calls these two.
INLINE uint32_t allocate() {
  __shared__ uint32_t address;
  if (warp_index() == 0) tmem_allocate(shared_address(&address), TMEM_COLUMNS);
  sync_tensor_memory();
  return address;
}

INLINE void release(uint32_t tmem) {
  sync_tensor_memory();
  if (warp_index() == 0) tmem_free(tmem, TMEM_COLUMNS);
}

// The address of this warp's quarter of the lanes.
INLINE uint32_t quarter_of(uint32_t tmem) { return tmem + (warp_index() % 4 * WARP_THREADS << 16); }

// Once `done` has ended its first phase, each thread stores the first sum of its row.
INLINE void store_first_column(float* out, uint32_t tmem, uint32_t done) {
  mbarrier_wait(done, 0);
  tcgen05_fence_after_sync();
  float sums[8];
  tmem_load_32_lanes(sums, quarter_of(tmem));
  tmem_wait_for_loads();
  out[blockIdx.x * ROWS + threadIdx.x] = sums[0];
}
