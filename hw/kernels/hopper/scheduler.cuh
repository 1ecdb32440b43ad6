// The persistent tile scheduler. The grid is only as large as the GPU, and cluster c takes tiles
// c, c + clusters, c + 2 * clusters ... Every role walks the same list by itself.
#pragma once
#include "hopper/stage_ring.cuh"

// The work, counted in tiles as large as a whole cluster.
struct Work {
  int tiles_down, tiles_across;
  int band;  // rows of tiles that are walked together
  int depth, partition_depth;  // K, and how much of it one partition takes
  int h_stride, gate_stride;  // SwiGLU: row h * h_stride of w has its partner gate_stride later
};

struct Tile {
  int row, column;  // of this CTA's first accumulator, in the whole product
  int partition, k, steps;  // its part of K starts at k, and fills `steps` stages
};

struct Scheduler {
  const Work& work;
  int index = blockIdx.x / CLUSTER_SIZE;

  static INLINE int rank_down() { return blockIdx.x % CLUSTER_M; }
  static INLINE int rank_across() { return blockIdx.x % CLUSTER_SIZE / CLUSTER_M; }

  // Tiles go down a band before they go across it. The tiles in flight then form a near-square,
  // which shares the most rows of A and B in L2. Odd bands run backwards, and so start on the
  // columns that the last band left there.
  INLINE bool next(Tile& tile) {
    const uint32_t tiles = work.tiles_down * work.tiles_across;
    if (index >= tiles * K_PARTITIONS) return false;
    const uint32_t partition = K_PARTITIONS > 1 ? index / tiles : 0;
    const uint32_t place = index - partition * tiles, band_tiles = work.band * work.tiles_across;
    const uint32_t band = place / band_tiles, within = place % band_tiles;
    const uint32_t height = min(work.band, work.tiles_down - band * work.band);
    const int down = band * work.band + within % height;
    const int across = band % 2 ? work.tiles_across - 1 - within / height : within / height;

    tile.row = (down * CLUSTER_M + rank_down()) * BM;
    tile.column = (across * CLUSTER_N + rank_across()) * BN;
    tile.partition = partition;
    tile.k = partition * work.partition_depth;
    tile.steps = cdiv(max(0, min(work.partition_depth, work.depth - tile.k)), STAGE_DEPTH);
    index += gridDim.x / CLUSTER_SIZE;
    return true;
  }
};
