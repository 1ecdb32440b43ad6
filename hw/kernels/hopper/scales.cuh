// Block scales travel through the ring with their tiles. cp.async and plain loads are both slower.
//
// TMA moves no less than 16 bytes of a row, and a stage may need only one scale. So scales come in
// batches that serve several stages, each with the first of them. Batches take turns in STAGES
// slots of their own: by the time one is reused, every stage that read it has been released.
//
// Constants: a scale has SCALE_BYTES, and covers SCALE_BLOCK of K.
#pragma once
#include "hopper/operands.cuh"
#include "hopper/scheduler.cuh"

constexpr int BATCH_BYTES = 16;
constexpr int BATCH_DEPTH = BATCH_BYTES / SCALE_BYTES * SCALE_BLOCK;
constexpr int BLOCK_ROWS = 128;   // of the one format whose rows share scales
constexpr int BOX_SPACING = 128;  // TMA writes to addresses that are multiples of this

// One role's place among the batches.
struct ScaleBatch {
  int slot = STAGES - 1;
  uint32_t byte = 0;  // where this stage's scales begin, in a row of the scales

  // Moves on to a step of a tile, and returns whether that begins a new batch.
  INLINE bool advance(const Tile& tile, int step) {
    const uint32_t k = tile.k + step * STAGE_DEPTH;
    byte = k / SCALE_BLOCK * SCALE_BYTES;
    const bool fresh = HAS_SCALES && (step == 0 || k % BATCH_DEPTH == 0);
    if (fresh) slot = slot == STAGES - 1 ? 0 : slot + 1;
    return fresh;
  }
};

// The row of the scales that belongs to row `r` of the product.
template <OperandPlan X>
INLINE uint32_t scale_row(const Work& work, uint32_t r) {
  if constexpr (X.gated_box_rows > 0) {
    const uint32_t h = r / (2 * GATE_ROWS) * GATE_ROWS + r % GATE_ROWS;
    r = h * work.h_stride + r / GATE_ROWS % 2 * work.gate_stride;
  }
  return X.rows_per_scale > 1 ? r / BLOCK_ROWS : r;
}

// Asks TMA for the batch of a tile whose first row is `first`.
template <OperandPlan X>
INLINE void load_scales(const TmaLoad& load, const StageRing& ring, const ScaleBatch& batch,
                        const Work& work, int first) {
  const uint32_t slot = ring.shared + X.scales_offset + batch.slot * X.scale_slot_bytes;
  const int x = batch.byte / BATCH_BYTES * BATCH_BYTES;
  if constexpr (X.rows_per_scale == 1) {
    load_rows<X, false, false>(load, slot, BATCH_BYTES, X.rows, x, first);
  } else if constexpr (X.rows_per_scale > 1) {
    // The few blocks that the tile touches. SwiGLU's up rows may lie in others than its gates.
    for (int up = 0; up <= (X.gated_box_rows > 0); ++up) {
      load_box<X>(load, slot + up * BOX_SPACING, x, scale_row<X>(work, first + up * GATE_ROWS));
    }
  }
}

// Where this stage's scales for row `r` of that tile are.
template <OperandPlan X>
INLINE uint32_t scales_address(const StageRing& ring, const ScaleBatch& batch, const Work& work,
                               int first, uint32_t r) {
  const uint32_t start = ring.shared + X.scales_offset + batch.slot * X.scale_slot_bytes
      + batch.byte % BATCH_BYTES;
  if constexpr (X.rows_per_scale == 1) return start + r * BATCH_BYTES;

  // Rows that are sure to share a scale ask for the same one, so the compiler reads it once.
  const uint32_t up = X.gated_box_rows ? r / GATE_ROWS % 2 : 0, leader = first + up * GATE_ROWS;
  if constexpr (X.scale_group > 1) r = r / X.scale_group * X.scale_group + up * GATE_ROWS;
  const uint32_t block = scale_row<X>(work, first + r) - scale_row<X>(work, leader);
  return start + up * BOX_SPACING + (X.scale_group == X.rows ? 0 : block * BATCH_BYTES);
}

// int4's zero points are a byte each. The 16 that hold those of a batch come with it.
INLINE uint32_t zero_points_slot(const StageRing& ring, const ScaleBatch& batch) {
  return ring.shared + ZERO_POINTS_OFFSET + batch.slot * A.scale_slot_bytes;
}

INLINE void load_zero_points(const TmaLoad& load, const StageRing& ring, const ScaleBatch& batch,
                             int first) {
  if constexpr (HAS_ZERO_POINTS) {
    const int x = batch.byte / SCALE_BYTES / BATCH_BYTES * BATCH_BYTES;
    load_rows<A, false, false>(load, zero_points_slot(ring, batch), BATCH_BYTES, A.rows, x, first);
  }
}

INLINE uint32_t zero_points_address(const StageRing& ring, const ScaleBatch& batch, int r) {
  return zero_points_slot(ring, batch) + r * BATCH_BYTES + batch.byte / SCALE_BYTES % BATCH_BYTES;
}
