// The tiles that a CTA computes. The grid has a CTA for every tile, but most never start: a running
// cluster cancels them one by one, and takes over their block indices.
#pragma once
#include "blackwell/cluster.cuh"
#include "blackwell/tcgen05.cuh"
#include "groups.cuh"
#include "tma.cuh"

struct Tile {
  int down, across;  // in the grid, which counts tiles of BM x MMA_N
  int row, column;   // of its first accumulator, as rows of A and B
  Group group;
  bool exists;  // the host does not know where ragged groups end, so the grid has tiles to spare
};

// Tiles that run at the same time share their operands in L2, so the grid's order is turned into
// strips STRIP_WIDTH wide, walked down one and up the next. Ragged edges stay in place.
INLINE void remap_cluster(int& m, int& n) {
  const int down = gridDim.x / CLUSTER_M, across = gridDim.y / CLUSTER_N;
  if constexpr (RASTER_ALONG_N) {
    const int64_t index = int64_t(m) * across + n;
    m = index % down;
    n = index / down;
  }
  if constexpr (STRIP_WIDTH > 0) {
    constexpr int WIDTH = STRIP_WIDTH ? STRIP_WIDTH : 1;
    const int whole_down = down / WIDTH * WIDTH, whole_across = across / WIDTH * WIDTH;
    if (m >= whole_down || n >= whole_across) return;
    const int along_strip = m / WIDTH + down / WIDTH * (n % WIDTH), strip = n / WIDTH;
    n = strip * WIDTH + m % WIDTH;
    m = strip % 2 ? whole_down - 1 - along_strip : along_strip;
  }
}

INLINE uint32_t response_of(const Ring<CLC>& ring) {
  return ring.shared + RESPONSES_OFFSET + ring.stage * CLC.expected_bytes;
}

// Every working warp walks the same tiles, each at its own pace.
struct Schedule {
  Ring<CLC> responses;
  const Cta& cta;
  const Groups& groups;
  int x = blockIdx.x, y = blockIdx.y;

  // The whole warp calls this.
  INLINE Tile tile() const {
    int m = x / CLUSTER_M, n = y / CLUSTER_N;
    remap_cluster(m, n);
    Tile tile{m * CLUSTER_M + cta.down, n * CLUSTER_N + cta.across};
    tile.exists = GroupFinder<SLAB_ROWS>{groups}.find(SWAPPED ? n : m, tile.group) || !RAGGED;
    const int shift = tile.group.first - tile.group.first_tile * SLAB_ROWS;
    tile.row = tile.down * BM + (SWAPPED ? 0 : shift);
    tile.column = tile.across * MMA_N + (SWAPPED ? shift : 0);
    return tile;
  }

  // Moves to the next tile, and returns whether there is one.
  INLINE bool advance() {
    if constexpr (CLC.stages == 0) return false;
    responses.wait_full();
    const bool found = clc_read_response(response_of(responses), x, y);
    fence_proxy_async();  // the next response is written through the async proxy
    mbarrier_arrive_in(responses.empty(), 0);
    responses.advance();
    return found;
  }
};
