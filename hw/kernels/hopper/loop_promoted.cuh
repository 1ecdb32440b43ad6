// The main loop for promoted FP8.
//
// An FP8 wgmma keeps only 13 fraction bits of its sum. So each K tile (128 deep) is summed afresh,
// and the CUDA cores add it into a true float32 total, times its block scales if it has any.
// While one consumer adds, another has the tensor cores.
#pragma once
#include "hopper/consumer.cuh"

// This thread's scales for one stage. The compiler keeps each distinct one, and product, once.
struct BlockScales {
  float rows[ROW_BLOCKS][2], columns[BN / 8][2];

  INLINE void read(const Consumer& consumer, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < 2 * ROW_BLOCKS; ++i) {
      const int row = consumer.thread_row(i / 2) + i % 2 * 8;
      rows[i / 2][i % 2] = shared_at<float>(consumer.row_scales(tile, row));
    }
#pragma unroll
    for (int i = 0; i < BN / 4; ++i) {
      const int column = i / 2 * 8 + (B.scale_group > 1 ? 0 : lane_index() % 4 * 2 + i % 2);
      columns[i / 2][i % 2] = shared_at<float>(consumer.column_scales(tile, column));
    }
  }

  INLINE float of(int block, int i) const {
    return __fmul_rn(rows[block][i / 2 % 2], columns[i / 4][i % 2]);
  }
};

INLINE void multiply(Sums (&sums)[ROW_BLOCKS], Consumer& consumer, const Tile& tile, auto) {
  constexpr int PASSES = STAGE_TILES * ROW_BLOCKS;
  StageRing& ring = consumer.ring;
  Stage next;
  BlockScales next_scales;
  const auto acquire = [&](int step) {
    consumer.batch.advance(tile, step);
    next = consumer.stage();
    ring.wait_full();
    if constexpr (HAS_SCALES) next_scales.read(consumer, tile);
  };

  Sums partial = {};
  if (tile.steps == 0) return;
  acquire(0);
  for (int step = 0; step < tile.steps; ++step) {
    const StageRing held = ring;
    const Stage stage = next;
    const BlockScales scales = next_scales;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int t = pass / ROW_BLOCKS, block = pass % ROW_BLOCKS;
      pin(partial);
      wgmma_fence();
      wgmma_overwrite(partial, stage.a(block, t, 0), stage.b(t, 0));
#pragma unroll
      for (int k = 1; k < TILE_STEPS; ++k) {
        wgmma(partial, stage.a(block, t, k), stage.b(t, k));
      }
      wgmma_commit();

      // Get the next stage ready while these run. Only the adds then lie between two groups.
      if (pass == PASSES - 1) {
        ring.advance();
        if (step + 1 < tile.steps) acquire(step + 1);
      }
      wgmma_wait<0>();
      pin(partial);
      if (pass == PASSES - 1) {
        if constexpr (HAS_SCALES) __syncwarp();  // the release speaks for every lane's scale reads
        held.release();
      }

#pragma unroll
      for (int i = 0; i < BN / 2; ++i) {
        float& total = sums[block][i];
        if constexpr (HAS_SCALES) total = __fmaf_rn(partial[i], scales.of(block, i), total);
        else total = __fadd_rn(total, partial[i]);
      }
    }
  }
}
