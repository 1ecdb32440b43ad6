// Widen MX or NVFP4 to bfloat16: out = element * block scale, rounded once.
//
// A GPU with no block-scaled instruction multiplies the result. The kernel only moves memory: a
// thread makes 8 values, which are one 16-byte store, in each of ROWS rows.
//
// Constants: Element, SCALE_IS_E8M0, BLOCK, THREADS, RUN, ROWS.
#include "floats.cuh"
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

INLINE uint32_t widen_pair(uint64_t codes, int first, float scale) {
  const float low = decode<Element>(codes >> first * Element::STORED_BITS);
  const float high = decode<Element>(codes >> (first + 1) * Element::STORED_BITS);
  return round_pair_to<bf16>(__fmul_rn(low, scale), __fmul_rn(high, scale));
}

// Strides count bytes. The rows of `out` are padded to 16 bytes, and the padding is written too.
extern "C" __global__ void __launch_bounds__(THREADS)
widen(uint8_t* __restrict__ out, int64_t out_row_stride,
      const uint8_t* __restrict__ data, int64_t data_row_stride, int64_t data_k_stride,
      const uint8_t* __restrict__ scales, int64_t scale_row_stride, int64_t scale_k_stride,
      int rows, int k, int data_is_aligned) {
  // Threads are numbered along K, then down the bands of rows, so no lane idles at a short K.
  const uint32_t runs_per_row = cdiv(k, RUN);
  const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
  const uint32_t run = thread % runs_per_row;
  const int first_row = thread / runs_per_row * ROWS;
  const int values = k - run * RUN;

  out += first_row * out_row_stride + run * (int64_t)sizeof(uint4);
  data += first_row * data_row_stride + run * RUN_BYTES * data_k_stride;
  scales += first_row * scale_row_stride + run / (BLOCK / RUN) * scale_k_stride;

  // All the loads come first, so that they wait for memory together.
  uint64_t codes[ROWS] = {};
  uint32_t scale_bytes[ROWS] = {};
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
    if (first_row + row < rows) scale_bytes[row] = scales[row * scale_row_stride];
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
    const uint32_t byte = scale_bytes[row];
    const float scale = SCALE_IS_E8M0 ? decode_e8m0(byte) : decode_ue4m3(byte);
    const uint4 wide = {widen_pair(codes[row], 0, scale), widen_pair(codes[row], 2, scale),
                        widen_pair(codes[row], 4, scale), widen_pair(codes[row], 6, scale)};
    if (first_row + row < rows) *(uint4*)(out + row * out_row_stride) = wide;
  }
}
