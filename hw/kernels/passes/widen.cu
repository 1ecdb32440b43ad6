// Widen a quantized matrix to 16 bits: out = (element - zero point) * block scale.
//
// A GPU with no block-scaled instruction multiplies the result. The kernel only moves memory: a
// thread makes 8 values, which are one 16-byte store, in each of ROWS rows.
//
// Constants: the types Element, Scale (Absent if the epilogue scales whole rows) and Wide; BLOCK,
// THREADS, RUN and ROWS.
#include "minifloat.cuh"

static_assert(RUN * 2 == sizeof(uint4), "a run is one store");
constexpr int RUN_BYTES = RUN * Element::STORED_BITS / 8;

// A run's codes, the first in the lowest bits. Bytes past the end of the row are not read.
INLINE uint64_t gather_run(const uint8_t* first, int64_t stride, int values) {
  uint64_t codes = 0;
#pragma unroll
  for (int byte = 0; byte < RUN_BYTES; ++byte)
    if (byte * 8 / Element::STORED_BITS < values)
      codes |= uint64_t(first[byte * stride]) << 8 * byte;
  return codes;
}

INLINE uint64_t load_run(const uint8_t* first) {
  if constexpr (RUN_BYTES == 4) return *(const uint32_t*)first;
  else return *(const uint64_t*)first;
}

// A byte or a scale for each block of each row.
template <class T>
struct PerBlock {
  const T* data;
  int64_t row_stride, block_stride;  // in elements

  INLINE T at(int row, uint32_t block) const {
    return data[row * row_stride + block * block_stride];
  }
};

INLINE float to_float(Absent) { return 1; }

INLINE uint32_t widen_pair(uint64_t codes, int first, float zero, float scale) {
  const auto value = [=](int i) {
    const float element = decode<Element>(codes >> i * Element::STORED_BITS);
    return __fmul_rn(is_same<Element, U4> ? __fsub_rn(element, zero) : element, scale);
  };
  return round_pair_to<Wide>(value(first), value(first + 1));
}

// Strides count bytes. The rows of `out` are padded to 16 bytes, and the padding is written too.
extern "C" __global__ void __launch_bounds__(THREADS)
widen(uint8_t* __restrict__ out, int64_t out_row_stride,
      const uint8_t* __restrict__ data, int64_t data_row_stride, int64_t data_k_stride,
      PerBlock<Scale> scales, PerBlock<uint8_t> zero_points,
      int rows, int k, int data_is_aligned) {
  // Threads are numbered along K, then down the bands of rows, so no lane idles at a short K.
  const uint32_t runs_per_row = cdiv(k, RUN);
  const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
  const uint32_t run = thread % runs_per_row;
  const int first_row = thread / runs_per_row * ROWS;
  const int values = k - run * RUN;

  out += first_row * out_row_stride + run * (int64_t)sizeof(uint4);
  data += first_row * data_row_stride + run * RUN_BYTES * data_k_stride;
  const uint32_t block = run / (BLOCK / RUN);

  // All the loads come first, so that they wait for memory together.
  uint64_t codes[ROWS] = {};
  Scale block_scales[ROWS] = {};
  uint32_t zeros[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int inside = min(first_row + row, rows - 1);
    if constexpr (!is_same<Scale, Absent>) block_scales[row] = scales.at(inside, block);
    const bool has_zeros = is_same<Element, U4> && zero_points.data;
    zeros[row] = has_zeros ? zero_points.at(inside, block) : U4::ZERO_CODE;
  }
  if (data_is_aligned && values >= RUN) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      if (first_row + row < rows) codes[row] = load_run(data + row * data_row_stride);
  } else {
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      if (first_row + row < rows)
        codes[row] = gather_run(data + row * data_row_stride, data_k_stride, values);
  }

#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const float zero = zeros[row] & 0x7F, scale = to_float(block_scales[row]);
    const auto pair = [&](int first) { return widen_pair(codes[row], first, zero, scale); };
    const uint4 wide = {pair(0), pair(2), pair(4), pair(6)};
    if (first_row + row < rows) *(uint4*)(out + row * out_row_stride) = wide;
  }
}
