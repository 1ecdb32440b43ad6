// The persistent tile scheduler. The grid is only as large as the GPU, and team t takes tiles
// t, t + teams, t + 2 * teams ... Every warp walks the same list by itself.
#pragma once
#include "groups.cuh"
#include "hopper/stage_ring.cuh"

// Stream-K's part of the work. Each team's run has `share` steps, and the first `longer` one more.
struct Runs {
  void* sums;       // that each CTA hands on
  uint32_t* flags;  // the next ticket, then one for each consumer warp: its sums are there
  uint32_t whole_tiles, share, longer;
};

// The work, counted in tiles as large as a whole team's.
struct Work {
  Groups groups;
  uint32_t tiles, slab_tiles;  // in all, and along the rows of b
  uint32_t band;  // rows of tiles that are walked together
  int depth, partition_depth;  // K, and how much of it one partition takes
  int h_stride, gate_stride;  // SwiGLU: row h * h_stride of w has its partner gate_stride later
  Runs runs;
};

struct Tile {
  Group group;
  int row, column;  // of this CTA's first accumulator, as rows of A and B
  int partition, k, steps;  // its part of K starts at k, and fills `steps` stages
};

struct Scheduler {
  const Work& work;
  uint32_t index;
  GroupFinder<SLAB_ROWS> finder{work.groups, work.slab_tiles};

  INLINE Scheduler(const Work& work, uint32_t team = blockIdx.x / TEAM_SIZE)
      : work(work), index(team) {}

  static INLINE int rank_down() { return blockIdx.x % CLUSTER_M; }
  static INLINE int rank_across() { return blockIdx.x % TEAM_SIZE / CLUSTER_M; }

  INLINE bool next(Tile& tile) {
    // Neighbouring SMs share loads only within one partition, so partitions come one after another.
    // But a cluster needs all of a tile's at once, and ragged groups can be walked only once.
    constexpr bool IN_TURN = K_PARTITIONS > 1 && CLUSTER_K == 1 && !RAGGED;
    tile.partition = IN_TURN ? index / work.tiles : index % K_PARTITIONS;
    if (tile.partition >= K_PARTITIONS) return false;
    if (!locate(IN_TURN ? index % work.tiles : index / K_PARTITIONS, tile)) return false;
    tile.k = tile.partition * work.partition_depth;
    tile.steps = cdiv(max(0, min(work.partition_depth, work.depth - tile.k)), STAGE_DEPTH);
    index += gridDim.x / TEAM_SIZE;
    return true;
  }

  // A group's tiles go down a band before they go across it. The tiles in flight then form a
  // near-square, which shares the most rows of A and B in L2. Odd bands run backwards, and so start
  // on the columns that the last band left there.
  INLINE bool locate(uint32_t number, Tile& tile) {
    Group& group = tile.group;
    if (!finder.find(number, group)) return false;
    const uint32_t tiles_down = SWAPPED ? work.slab_tiles : group.slabs;
    const uint32_t tiles_across = SWAPPED ? group.slabs : work.slab_tiles;
    const uint32_t place = number - group.first_tile, band_tiles = work.band * tiles_across;
    const uint32_t band = place / band_tiles, within = place % band_tiles;
    const uint32_t height = min(work.band, tiles_down - band * work.band);
    const int down = band * work.band + within % height;
    const int across = band % 2 ? tiles_across - 1 - within / height : within / height;

    tile.row = (down * CLUSTER_M + rank_down()) * BM + (SWAPPED ? 0 : group.first);
    tile.column = (across * CLUSTER_N + rank_across()) * BN + (SWAPPED ? group.first : 0);
    return true;
  }
};
