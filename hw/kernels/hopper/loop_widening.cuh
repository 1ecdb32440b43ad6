// The main loop for quantized weights that stay packed until they are in registers.
//
// At small M a matmul is as slow as its weights are large. wgmma can take A from registers, so the
// weights are A: each thread widens just the elements of its own fragment, to 16 bits.
#pragma once
#include "hopper/consumer.cuh"
#include "hopper/widen.cuh"

constexpr int PER_BYTE = A.per_coordinate;

// A stage is an even number of passes, each over some steps along K of one block of rows.
constexpr int PASS_STEPS = STAGE_TILES * ROW_BLOCKS % 2 ? TILE_STEPS / 2 : TILE_STEPS;
constexpr int PASSES = STAGE_TILES * TILE_STEPS / PASS_STEPS * ROW_BLOCKS;

using Fragment = uint32_t[4];  // one thread's share of 64 x 16 weights, in pairs

// Lane 4g + t holds rows g and g + 8, at k = 2t, 2t + 1, 2t + 8 and 2t + 9 of the step.
INLINE void widen_fragment(Fragment& fragment, const Consumer& consumer, const Tile& tile,
                           int block, int step) {
  const int row = consumer.thread_row(block);
  const uint32_t weights = tile_address<A>(consumer.ring, 0);
  const uint32_t mine = swizzle<A.row_bytes>(row * A.row_bytes + lane_index() % 4 * 2 / PER_BYTE);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int down = i % 2 * 8, k = step * 16 + i / 2 * 8, group = k / SCALE_BLOCK;
    const int chunk = k / PER_BYTE / 16 * 16, byte = k / PER_BYTE % 16;  // chunks are swizzled
    uint32_t zero = U4::ZERO_CODE;
    if constexpr (HAS_ZERO_POINTS) {
      const uint32_t points = zero_points_address(consumer.ring, consumer.batch, row + down);
      zero = shared_at<uint8_t>(points + group);
    }
    const uint32_t address = weights + (mine ^ chunk) + down * A.row_bytes + byte;
    const uint32_t pair = widen_pair(address, on_base(zero * 0x00010001u, 0x007F007F));
    fragment[i] = scale_pair(pair, consumer.row_scales(tile, row + down), group);
  }
}

INLINE void multiply(Sums (&sums)[ROW_BLOCKS], Consumer& consumer, const Tile& tile) {
  if (tile.steps == 0) return;
  StageRing& ring = consumer.ring;
  StageRing previous = ring;
  Fragment fragments[2][PASS_STEPS];  // one set is being widened while wgmma reads the other
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    consumer.batch.advance(tile, step);
    const Stage stage = consumer.stage();
    ring.wait_full();
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int first = pass / ROW_BLOCKS * PASS_STEPS, block = pass % ROW_BLOCKS;
#pragma unroll
      for (int i = 0; i < PASS_STEPS; ++i) {
        widen_fragment(fragments[pass % 2][i], consumer, tile, block, first + i);
      }
      pin(fragments[pass % 2]);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < PASS_STEPS; ++i) {
        const int t = (first + i) / TILE_STEPS, k = (first + i) % TILE_STEPS;
        wgmma(sums[block], fragments[pass % 2][i], stage.b(t, k));
      }
      wgmma_commit();
      wgmma_wait<1>();  // the pass before has ended, and has freed the other set
      if (pass == 0 && step > 0) previous.release();
    }
    __syncwarp();  // the release will speak for every lane's loads
    previous = ring;
  }
  wgmma_wait<0>();
  pin(sums);
  previous.release();
}
