// The plain main loop: one chain of wgmmas over all of K.
#pragma once
#include "hopper/consumer.cuh"

INLINE void multiply(Sums (&sums)[ROW_BLOCKS], Consumer& consumer, const Tile& tile,
                     auto meanwhile) {
  if (tile.steps == 0) return;
  StageRing& ring = consumer.ring;
  StageRing previous = ring;
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    const Stage stage = consumer.stage();
    ring.wait_full();
    pin(sums);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < STAGE_TILES * TILE_STEPS; ++i) {
      const int t = i / TILE_STEPS, k = i % TILE_STEPS;
#pragma unroll
      for (int block = 0; block < ROW_BLOCKS; ++block) {
        wgmma(sums[block], stage.a(block, t, k), stage.b(t, k));
      }
    }
    wgmma_commit();

    // This stage's wgmmas keep the tensor cores busy, so it is the previous stage that is free.
    wgmma_wait<1>();
    if (step > 0) previous.release();
    previous = ring;
    meanwhile();  // sends a part of the last tile on its way
  }
  wgmma_wait<0>();
  pin(sums);
  previous.release();
}
