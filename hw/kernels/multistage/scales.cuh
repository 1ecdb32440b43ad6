// Blockwise FP8's scales. They are few and are needed once in 128 of K, so each thread reads its
// own from global memory, through L1.
#pragma once
#include "strip.cuh"

// ROWS_PER_SCALE is 1 or 128, or 0 for an operand with no such scales.
template <int ROWS_PER_SCALE, bool IS_GATED>
struct BlockScales {
  Matrix<const float> scales;
  int64_t matrix_stride;      // in a stack
  int rows;                   // of the operand
  int h_stride, gate_stride;  // SwiGLU: row h * h_stride of w has its partner gate_stride later

  INLINE BlockScales of(int matrix) const {
    BlockScales own = *this;
    own.scales.data += matrix * matrix_stride;
    return own;
  }

  // The scale of the row that lies `offset` past the warp's `first`, in the accumulators' order.
  INLINE float at(uint32_t first, uint32_t offset, int block) const {
    // A warp's rows lie in one tall block, so the compiler reads its scale once.
    uint32_t r = ROWS_PER_SCALE > 1 && !IS_GATED ? first : first + offset;
    if constexpr (IS_GATED) {
      const uint32_t h = r / (2 * GATE_ROWS) * GATE_ROWS + r % GATE_ROWS;
      r = h * h_stride + r / GATE_ROWS % 2 * gate_stride;
    }
    return __ldg(&scales.at(min(r, rows - 1) / max(ROWS_PER_SCALE, 1), block));
  }
};
