// Where a stage keeps each operand, how it gets there, and how wgmma is told about it.
// A supplies the accumulator's rows and B its columns.
#pragma once
#include "hopper/stage_ring.cuh"
#include "strip.cuh"
#include "tma.cuh"

constexpr int BK = STAGE_DEPTH / STAGE_TILES;
constexpr int TILE_STEPS = 4;  // wgmmas along one K tile
constexpr int PANEL_ROWS = 64;  // an MN-major tile is cut into panels one swizzled row wide

// One operand's part of the plan.
struct OperandPlan {
  int offset, rows, row_bytes, tiles;  // a stage is `tiles` tiles of rows x row_bytes
  int per_coordinate;  // elements of K in one step of the tensor map: 2 for FP4
  bool is_stack;  // of matrices, which the tensor map's last axis counts
  bool mn_major;  // stored with M or N contiguous, not K
  bool streamed;  // no other cluster reads the same tile
  int sharers, parts;  // CTAs that need the same tile, and how many of them each fetch a part
  int gated_box_rows;  // for SwiGLU's weights, the rows that one TMA box brings; else 0
  uint64_t descriptor;  // of a tile at address 0
  int step_bytes;  // from one wgmma's K to the next one's
  int scales_offset, scale_slot_bytes;
  int rows_per_scale;  // rows of the operand that share their scales, or 0 if it has none
  int scale_group;  // rows of a tile that are sure to
};

constexpr OperandPlan A = A_PLAN;
constexpr OperandPlan B = B_PLAN;

template <OperandPlan X>
INLINE uint32_t tile_address(const StageRing& ring, int tile) {
  return ring.shared + X.offset + (ring.stage * X.tiles + tile) * X.rows * X.row_bytes;
}

// Describes a stage's first tile to wgmma, from `row` on. Addresses count 16-byte units.
template <OperandPlan X>
INLINE uint64_t descriptor(const StageRing& ring, int row = 0) {
  return X.descriptor | (tile_address<X>(ring, 0) + row * X.row_bytes & 0x3FFFF) / 16;
}

// The swizzle acts on the whole address, so moving within a stage is just an add to the low word.
template <OperandPlan X>
INLINE uint64_t advanced(uint64_t descriptor, int tile, int step, int rows = 0) {
  const uint32_t bytes = (tile * X.rows + rows) * X.row_bytes + step * X.step_bytes;
  return X.descriptor >> 32 << 32 | (uint32_t(descriptor) + bytes / 16);
}

template <OperandPlan X, bool MULTICAST = false, bool STREAMED = false, class... Coordinates>
INLINE void load_box(const TmaLoad& load, uint32_t to, Coordinates... at) {
  if constexpr (X.is_stack) tma_load<MULTICAST, STREAMED>(load, to, at..., load.matrix);
  else tma_load<MULTICAST, STREAMED>(load, to, at...);
}

// Asks TMA for `rows` rows of a K-major matrix, from column x and from row `first` of the product.
template <OperandPlan X, bool MULTICAST, bool STREAMED>
INLINE void load_rows(const TmaLoad& load, uint32_t to, int row_bytes, int rows, int x, int first) {
  if constexpr (X.gated_box_rows == 0) {
    load_box<X, MULTICAST, STREAMED>(load, to, x, first);
  } else {
    // The map's axes are (k, row in a group, gate or up, group). If H is not a whole number of
    // groups, the second axis is all of H instead, and a box is one group.
    constexpr bool GROUPED = X.gated_box_rows > 2 * GATE_ROWS;
    for (int r = 0; r < rows; r += X.gated_box_rows) {
      const int h = (first + r) / 2;
      load_box<X, MULTICAST, STREAMED>(load, to + r * row_bytes, x, GROUPED ? 0 : h, 0,
                                       GROUPED ? h / GATE_ROWS : 0);
    }
  }
}

// Asks TMA for this CTA's part of a stage. `part` is the CTA's place among the sharers.
template <OperandPlan X>
INLINE void load_stage(const TmaLoad& load, const StageRing& ring, int part, int row, int k) {
  constexpr bool MULTICAST = X.sharers > 1;
  if (part >= X.parts) return;
#pragma unroll
  for (int tile = 0; tile < X.tiles; ++tile, k += BK) {
    const uint32_t start = tile_address<X>(ring, tile);
    if constexpr (X.mn_major) {
      const int first = part * BK / X.parts;  // the parts split K, so that panels stay whole
#pragma unroll
      for (int r = 0; r < X.rows; r += PANEL_ROWS) {
        const uint32_t to = start + (r + first) * X.row_bytes;
        load_box<X, MULTICAST, X.streamed>(load, to, row + r, k + first);
      }
    } else {
      const int rows = X.rows / X.parts, first = part * rows;
      load_rows<X, MULTICAST, X.streamed>(load, start + first * X.row_bytes, X.row_bytes, rows,
                                          k / X.per_coordinate, row + first);
    }
  }
}
