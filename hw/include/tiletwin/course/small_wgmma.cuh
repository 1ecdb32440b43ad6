// The smallest wgmma, 64 x 8 x 16 in bfloat16, on tiles whose rows are 128 bytes long.
#pragma once
#include "basics.cuh"

#define BN 8
#define SUM float
#define WGMMA(accumulate)                                                           \
  "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, " \
  accumulate ", 1, 1, 0, 0;"
#define WGMMA_SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#include "../../../kernels/hopper/wgmma.cuh"

struct alignas(1024) Tile {
  uint16_t values[64][64];
};

enum Swizzle : uint64_t { SWIZZLE_128B = 1, SWIZZLE_64B = 2 };

// The start address, the distance between groups of eight rows, and the swizzle.
INLINE uint64_t descriptor(const Tile& tile, Swizzle swizzle) {
  return shared_address(&tile) % (1 << 18) / 16 | uint64_t(1024 / 16) << 32 | swizzle << 62;
}

INLINE void store_sums(float* out, Sums& sums) {
  pin(sums);
  for (int i = 0; i < 4; ++i) out[4 * threadIdx.x + i] = sums[i];
}
