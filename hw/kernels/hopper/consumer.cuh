// What a consumer warpgroup carries from one stage to the next.
#pragma once
#include "hopper/scales.cuh"
#include "hopper/wgmma.cuh"

// A tile that is shorter than a wgmma spreads few rows over more SMs. Each warp keeps only the upper
// half of its strip.
constexpr bool SHORT_TILE = BM < WGMMA_M;
constexpr int WARP_ROWS = SHORT_TILE ? STRIP_ROWS / 2 : STRIP_ROWS;

constexpr int ROW_BLOCKS = cdiv(BM / TILE_CONSUMERS, WGMMA_M);  // down a consumer's share of a tile
constexpr int QUADS = BN / 8;  // runs of four sums, in a thread's share of a block

// A stage, as one consumer's wgmmas see it.
struct Stage {
  uint64_t first_a, first_b;

  INLINE uint64_t a(int block, int tile, int step) const {
    return advanced<A>(first_a, tile, step, block * WGMMA_M);
  }
  INLINE uint64_t b(int tile, int step) const { return advanced<B>(first_b, tile, step); }
};

struct Consumer {
  const Work& work;
  int warp;  // among those of all consumers
  StageRing ring;
  ScaleBatch batch;
  int row = warp / WARPGROUP_WARPS % TILE_CONSUMERS * ROW_BLOCKS * WGMMA_M;  // of its share

  // Where this warp's rows of a block begin.
  INLINE int strip_row(int block) const {
    return row + block * WGMMA_M + warp % WARPGROUP_WARPS * WARP_ROWS;
  }

  // The upper of this thread's two rows of a block. The other is 8 further down.
  INLINE int thread_row(int block) const { return strip_row(block) + lane_index() / 4; }

  INLINE Stage stage() const { return {descriptor<A>(ring, row), descriptor<B>(ring)}; }

  // Steps over the stages of another consumer's tile.
  INLINE void skip(const Tile& tile) {
    for (int step = 0; step < tile.steps; ++step, ring.advance()) batch.advance(tile, step);
  }

  // Hands back the stages of a tile in which it has no rows, and leaves the tensor cores to others.
  INLINE void sit_out(const Tile& tile) {
    for (int step = 0; step < tile.steps; ++step, ring.advance()) {
      batch.advance(tile, step);
      ring.wait_full();
      ring.release();
    }
  }

  INLINE uint32_t row_scales(const Tile& tile, int r) const {
    return scales_address<A>(ring, batch, work, tile.row, r);
  }

  INLINE uint32_t column_scales(const Tile& tile, int column) const {
    return scales_address<B>(ring, batch, work, tile.column, column);
  }
};
