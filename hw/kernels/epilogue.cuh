// What happens to one finished sum before it is stored. Every matmul kernel shares this.
//
// Constants: OUT, BIAS and RESIDUAL are types (Absent if there is none). HAS_TENSOR_SCALE,
// HAS_SCALE and RELU switch steps on. GATED is SwiGLU, and UP_FIRST says which of its two rows
// comes first in memory. WHOLE_VECTORS says that 16-byte stores suit the output.
#pragma once
#include "floats.cuh"
#include "groups.cuh"

struct Absent {};

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;  // in elements

  INLINE T& at(int row, int column) const { return data[row * row_stride + column * column_stride]; }
};

// NVFP4's scale for a whole operand: a number, or the address of one that a kernel computed.
struct TensorScale {
  const float* address;
  float value;
  int divides;

  INLINE float get() const { return address ? *address : value; }
  INLINE float numerator() const { return divides ? 1.0f : get(); }
  INLINE float denominator() const { return divides ? get() : 1.0f; }
};

struct Output {
  Matrix<OUT> out;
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

// The output as one group sees it: m counts the rows of a, and the last row is the group's.
struct Epilogue : Output {
  float alpha = 1.0f;

  // Reads global memory, so build it after griddepcontrol_wait.
  INLINE Epilogue(const Output& output, const Group& group) : Output(output) {
    if constexpr (HAS_GROUPS) {
      rows = group.end;
      out.data += group.out_shift * out.row_stride;
      residual.data += group.out_shift * residual.row_stride;
      bias.data += group.matrix * bias_matrix_stride;
    }
    if constexpr (HAS_TENSOR_SCALE) {
      alpha = __fdiv_rn(__fmul_rn(a_scale.numerator(), b_scale.numerator()),
                        __fmul_rn(a_scale.denominator(), b_scale.denominator()));
    }
  }

  INLINE bool contains(int m, int n) const { return m < rows && n < columns; }

  // The value of out[m, n]. Past an edge it is garbage, which nobody stores.
  INLINE float finish(float sum, int m, int n, int bias_row = 0) const {
    m = min(m, rows - 1);
    n = min(n, columns - 1);
    if constexpr (HAS_TENSOR_SCALE) sum = __fmul_rn(sum, alpha);
    if constexpr (HAS_SCALE) sum = __fmul_rn(sum, scale);
    sum = add(sum, bias, bias_row, n);
    if constexpr (RELU) sum = relu(sum);
    return add(sum, residual, m, n);
  }

  // The same for SwiGLU, from its two sums in the order that the weights have in memory.
  INLINE float finish_gated(float first, float second, int m, int n) const {
    first = finish(first, m, n, 0);
    second = finish(second, m, n, 1);
    return UP_FIRST ? swiglu(second, first) : swiglu(first, second);
  }

  template <class T>
  static INLINE float add(float sum, const Matrix<const T>& term, int row, int column) {
    if constexpr (is_same<T, Absent>) return sum;
    else return __fadd_rn(sum, to_float(term.at(row, column)));
  }
};
