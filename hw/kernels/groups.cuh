// Which rows of a meet which matrix of b. Every matmul kernel shares this.
//
// A group is a run of a's rows with one matrix of b, and a plain matmul is one group. A kernel cuts
// each group into slabs, as high as its tile, and each slab into tiles. It numbers the tiles group
// after group, and asks here which group a number belongs to.
//
// Constants: RAGGED (an array of type END says where each group ends), or else BATCH_AXES (the
// groups are equal, and are counted along so many axes, or none in a plain matmul).
#pragma once
#include "ptx.cuh"

constexpr bool HAS_GROUPS = RAGGED || BATCH_AXES > 0;

// A step along an axis moves on by so many matrices of each operand: none, if it is broadcast.
struct BatchAxis {
  uint32_t size, a_step, b_step;
};

struct Groups {
  const END* ends;
  int64_t ends_stride;
  int count;
  int rows;  // of each group, or of all together if they are ragged
  BatchAxis axes[BATCH_AXES ? BATCH_AXES : 1];  // the fastest first

  // Nobody has checked ends that were made on the GPU, so they are kept within the rows.
  INLINE int end(int group) const {
    return group < count ? min(max(ends[group * ends_stride], END(0)), END(rows)) : 0;
  }

  // The first row that is in no group. The whole warp calls this.
  INLINE int last_end() const {
    int last = 0;
    for (int first = 0; first < count; first += WARP_THREADS) {
      last = max(last, end(first + lane_index()));
    }
    return __reduce_max_sync(~0u, last);
  }
};

struct Group {
  int matrix = 0;          // of b
  int first = 0, end = 0;  // rows of a
  int out_shift = 0;       // from a row of a to its row of the output, where a is broadcast
  uint32_t first_tile = 0, slabs = 0;
};

// Gives each lane the combination of its value with those of all the lanes below it.
template <class Combine>
INLINE int warp_scan(int value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) {
    const int below = __shfl_up_sync(~0u, value, distance);
    if (lane_index() >= distance) value = combine(below, value);
  }
  return value;
}

// Finds the groups of tiles whose numbers never fall. The whole warp asks for the same one.
template <uint32_t HEIGHT>
struct GroupFinder {
  const Groups& groups;
  uint32_t slab_tiles = 1;  // tiles in a slab

  // Ragged groups are read 32 at a time, one a lane.
  int groups_read = 0;
  int my_first = 0, my_end = 0;
  uint32_t my_tiles_end = 0;  // the tiles of this lane's group and all before it

  // Returns false if the tile lies past the last group.
  INLINE bool find(uint32_t tile, Group& group) {
    if constexpr (RAGGED) return find_ragged(tile, group);
    group.slabs = slabs_of(groups.rows);
    const uint32_t tiles = group.slabs * slab_tiles;
    const uint32_t index = BATCH_AXES ? tile / tiles : 0;
    uint32_t rest = index, a_matrix = 0;
    group.matrix = 0;
#pragma unroll
    for (int i = 0; i < BATCH_AXES; ++i) {
      const BatchAxis axis = groups.axes[i];
      const uint32_t along = i == BATCH_AXES - 1 ? rest : rest % axis.size;
      a_matrix += along * axis.a_step;
      group.matrix += along * axis.b_step;
      rest /= axis.size;
    }
    group.first = a_matrix * groups.rows;
    group.end = group.first + groups.rows;
    group.out_shift = index * groups.rows - group.first;
    group.first_tile = index * tiles;
    return tile < groups.count * tiles;
  }

 private:
  static INLINE uint32_t slabs_of(uint32_t rows) { return (rows + HEIGHT - 1) / HEIGHT; }

  INLINE bool find_ragged(uint32_t tile, Group& group) {
    uint32_t reach_it;  // a bit for each lane whose group ends after the tile
    while (!(reach_it = __ballot_sync(~0u, tile < my_tiles_end))) {
      if (groups_read >= groups.count) return false;
      read_more();
    }
    const int lane = WARP_THREADS - __popc(reach_it);
    group.matrix = groups_read - WARP_THREADS + lane;
    group.first = __shfl_sync(~0u, my_first, lane);
    group.end = __shfl_sync(~0u, my_end, lane);
    group.slabs = slabs_of(group.end - group.first);
    group.first_tile = __shfl_sync(~0u, my_tiles_end, lane) - group.slabs * slab_tiles;
    return true;
  }

  // The running maximum makes a group empty if its end lies before its start.
  INLINE void read_more() {
    constexpr int LAST_LANE = WARP_THREADS - 1;
    const int rows_before = __shfl_sync(~0u, my_end, LAST_LANE);
    const uint32_t tiles_before = __shfl_sync(~0u, my_tiles_end, LAST_LANE);
    const int end = max(rows_before, groups.end(groups_read + lane_index()));
    my_end = warp_scan(end, [](int x, int y) { return max(x, y); });
    my_first = __shfl_up_sync(~0u, my_end, 1);
    if (lane_index() == 0) my_first = rows_before;
    const int tiles = slabs_of(my_end - my_first) * slab_tiles;
    my_tiles_end = tiles_before + warp_scan(tiles, [](int x, int y) { return x + y; });
    groups_read += WARP_THREADS;
  }
};
