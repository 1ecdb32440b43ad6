// The main loop for MX and NVFP4 weights that stay packed until they are in registers.
//
// At small M a matmul is as slow as its weights are large. wgmma can take A from registers, so the
// weights are A: each thread widens just the elements of its own fragment, to bfloat16.
//
// Constants: PACKED_FP4 or else PACKED_FP8 (the conversion's name for it), SCALE_BLOCK, and
// E8M0_SCALES or else E4M3 ones.
#pragma once
#include "hopper/consumer.cuh"

constexpr int PER_BYTE = A.per_coordinate;

using Fragments = uint32_t[TILE_STEPS][4];  // one thread's share of 64 x BK weights, in pairs

INLINE uint32_t multiply_pairs(uint32_t x, uint32_t y) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

// Two FP8 values as two bfloat16. Both conversions are exact.
#define WIDEN_FP8_PAIR(type, wide, pair)                                     \
  asm("{ .reg .b32 h; .reg .b16 h0, h1; .reg .f32 f0, f1;"                   \
      "  cvt.rn.f16x2." type "x2 h, %1; mov.b32 {h0, h1}, h;"                \
      "  cvt.f32.f16 f0, h0; cvt.f32.f16 f1, h1; cvt.rn.bf16x2.f32 %0, f1, f0; }" \
      : "=r"(wide) : "h"(uint16_t(pair)))

// The two weights at `address`, as two bfloat16.
INLINE uint32_t widen_pair(uint32_t address) {
  uint32_t wide;
  if constexpr (PACKED_FP4) {
    // Give each nibble a half, then put its sign on top and its magnitude at the bottom of the
    // exponent. That is the value times 2^-126, subnormals included.
    const uint32_t nibbles = shared_at<uint8_t>(address) * 0x1001u & 0x000F000Fu;
    wide = multiply_pairs(nibbles * 0x1040u & 0x81C081C0u, 0x7E807E80u);
  } else {
    WIDEN_FP8_PAIR(PACKED_FP8, wide, shared_at<uint16_t>(address));
  }
  return wide;
}

// The scale at `address`, twice, as bfloat16.
INLINE uint32_t widen_scale(uint32_t address) {
  const uint32_t byte = shared_at<uint8_t>(address);
  uint32_t wide;
  if constexpr (E8M0_SCALES) {
    // The byte is a bfloat16's exponent, but 0 means 2^-127, and 255 means NaN: infinity * 0.
    wide = max(byte * 0x00800080u, 0x00400040u);
    asm("fma.rn.bf16x2 %0, %0, %1, %0;" : "+r"(wide) : "r"(0));
  } else {
    WIDEN_FP8_PAIR("e4m3", wide, (byte & 0x7F) * 0x0101);
  }
  return wide;
}

// Of each 64 x 16 step, lane 4g + t holds rows g and g + 8, at k = 2t, 2t + 1, 2t + 8 and 2t + 9.
INLINE void widen_fragments(Fragments& fragments, const Consumer& consumer, const Tile& tile,
                            int block, int t) {
  const int row = consumer.thread_row(block);
  const uint32_t weights = tile_address<A>(consumer.ring, 0);
  const uint32_t mine = swizzle<A.row_bytes>(row * A.row_bytes + lane_index() % 4 * 2 / PER_BYTE);
#pragma unroll
  for (int step = 0; step < TILE_STEPS; ++step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int down = i % 2 * 8, k = t * BK + step * 16 + i / 2 * 8;
      const int chunk = k / PER_BYTE / 16 * 16, byte = k / PER_BYTE % 16;  // chunks are swizzled
      const uint32_t pair = widen_pair(weights + (mine ^ chunk) + down * A.row_bytes + byte);
      const uint32_t scale = widen_scale(consumer.row_scales(tile, row + down) + k / SCALE_BLOCK);
      fragments[step][i] = multiply_pairs(pair, scale);
    }
  }
}

INLINE void multiply(Sums (&sums)[ROW_BLOCKS], Consumer& consumer, const Tile& tile) {
  StageRing& ring = consumer.ring;
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    consumer.batch.advance(tile, step);
    const Stage stage = consumer.stage();
    ring.wait_full();
    Fragments fragments[2];  // one is being widened while wgmma reads the other
#pragma unroll
    for (int pass = 0; pass < STAGE_TILES * ROW_BLOCKS; ++pass) {
      const int t = pass / ROW_BLOCKS, block = pass % ROW_BLOCKS;
      if (pass >= 2) wgmma_wait<1>();  // for the group that last read these registers
      widen_fragments(fragments[pass % 2], consumer, tile, block, t);
      pin(fragments[pass % 2]);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < TILE_STEPS; ++k) {
        wgmma(sums[block], fragments[pass % 2][k], stage.b(t, k));
      }
      wgmma_commit();
    }
    wgmma_wait<0>();
    pin(sums);
    __syncwarp();  // the release speaks for every lane's loads
    ring.release();
  }
}
