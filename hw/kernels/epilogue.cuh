// What happens to one finished sum before it is stored. Every matmul kernel shares this.
//
// Constants: OUT, ROW_SCALE, COLUMN_SCALE, SCALES, BIAS and RESIDUAL are types (Absent if there is
// none). HAS_TENSOR_SCALE, HAS_SCALE and RELU switch steps on, and SCALES_MERGE says that both
// operands are fp8_tensor. GATED is SwiGLU, by ACTIVATION, and UP_FIRST says which of its two rows
// comes first in memory. WHOLE_VECTORS says that 16-byte stores suit the output.
#pragma once
#include "activations.cuh"
#include "groups.cuh"
#include "minifloat.cuh"

template <class T> constexpr bool present = !is_same<const T, const Absent>;

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;  // in elements

  INLINE T& at(int row, int column) const {
    return data[row * row_stride + column * column_stride];
  }

  INLINE float value(int row, int column) const {
    if constexpr (present<T>) return to_float(at(row, column));
    else return 0;
  }
};

// NVFP4's scale for a whole operand: a number, or the address of one that a kernel computed.
struct TensorScale {
  const float* address;
  int64_t matrix_stride;  // where each matrix of a stack has its own
  float value;
  int divides;

  INLINE float get() const { return address ? *address : value; }
  INLINE float numerator() const { return divides ? 1.0f : get(); }
  INLINE float denominator() const { return divides ? get() : 1.0f; }
};

struct Output {
  Matrix<OUT> out;
  Matrix<const ROW_SCALE> row_scales;  // of a's rows: one column
  Matrix<const COLUMN_SCALE> column_scales;  // of b's rows: one row, or two for SwiGLU
  int64_t column_scales_matrix_stride;  // to the scales of b's next matrix
  Matrix<const SCALES> scales;  // the epilogue's own, where it is an array
  Matrix<const BIAS> bias;  // one row, or two for SwiGLU
  int64_t bias_matrix_stride;  // to the bias of b's next matrix
  Matrix<const RESIDUAL> residual;
  TensorScale a_scale, b_scale;
  float scale;
  int rows, columns;  // of `out`
};

// Zeroes the rows that are in no group. `warps` warps share the work, and this is number `warp`.
INLINE void clear_unused_rows(const Output& output, const Groups& groups, int64_t warp,
                              int64_t warps) {
  constexpr int STEP = WHOLE_VECTORS ? 16 / sizeof(OUT) : 1;
  for (int64_t m = groups.last_end() + warp; m < output.rows; m += warps) {
    for (int n = lane_index() * STEP; n < output.columns; n += WARP_THREADS * STEP) {
      if constexpr (WHOLE_VECTORS) reinterpret_cast<uint4&>(output.out.at(m, n)) = {};
      else output.out.at(m, n) = round_to<OUT>(0.0f);
    }
  }
}

// The scales of the row of a and the row of b that made a sum, where whole rows have scales.
struct RowScales {
  float a, b;
};

// The output as one group sees it: m counts the rows of a, and the last row is the group's.
struct Epilogue : Output {
  float alpha = 1.0f;

  // Reads global memory, so build it after griddepcontrol_wait.
  INLINE Epilogue(const Output& output, const Group& group) : Output(output) {
    if constexpr (HAS_GROUPS) {
      rows = group.end;
      out.data += group.out_shift * out.row_stride;
      residual.data += group.out_shift * residual.row_stride;
      scales.data += group.out_shift * scales.row_stride;
      column_scales.data += group.matrix * column_scales_matrix_stride;
      b_scale.address += group.matrix * b_scale.matrix_stride;
      bias.data += group.matrix * bias_matrix_stride;
    }
    if constexpr (HAS_TENSOR_SCALE) {
      alpha = __fdiv_rn(__fmul_rn(a_scale.numerator(), b_scale.numerator()),
                        __fmul_rn(a_scale.denominator(), b_scale.denominator()));
    }
  }

  INLINE bool contains(int m, int n) const { return m < rows && n < columns; }

  // `half` says which of SwiGLU's two rows of b.
  INLINE RowScales scales_at(int m, int n, int half = 0) const {
    return {row_scales.value(min(m, rows - 1), 0), column_scales.value(half, min(n, columns - 1))};
  }

  // Every scale, and then the bias. As in torch and vLLM, b's scale comes before a's.
  INLINE float scale_and_add(float sum, RowScales by, float factor, float addend) const {
    if constexpr (HAS_TENSOR_SCALE) sum = __fmul_rn(sum, alpha);
    if constexpr (SCALES_MERGE) by.a = __fmul_rn(by.a, by.b);
    else if constexpr (present<COLUMN_SCALE>) sum = __fmul_rn(sum, by.b);
    if constexpr (present<ROW_SCALE>) sum = __fmul_rn(sum, by.a);
    if constexpr (HAS_SCALE) sum = __fmul_rn(sum, factor);
    return present<BIAS> ? __fadd_rn(sum, addend) : sum;
  }

  // The value of out[m, n]. Past an edge it is garbage, which nobody stores.
  INLINE float finish(float sum, RowScales by, int m, int n, int half = 0) const {
    m = min(m, rows - 1);
    n = min(n, columns - 1);
    const float factor = present<SCALES> ? scales.value(m, n) : scale;
    sum = scale_and_add(sum, by, factor, bias.value(half, n));
    if constexpr (RELU) sum = relu(sum);
    if constexpr (present<RESIDUAL>) sum = __fadd_rn(sum, residual.value(m, n));
    return sum;
  }

  // SwiGLU, from its two finished sums in the order that the weights have in memory.
  static INLINE float gated(float first, float second) {
    return UP_FIRST ? gate_by<ACTIVATION>(second, first) : gate_by<ACTIVATION>(first, second);
  }
};
