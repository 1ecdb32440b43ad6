// Quantize with one scale for each whole row. A CTA takes a row, and reads it twice: first for its
// largest magnitude, and then, from the cache, for its codes.
#include "quantize/codes.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
quantize_rows(uint8_t* __restrict__ data, ScaleBits* __restrict__ scales, Matrix x) {
  const uint32_t row = blockIdx.x, first = threadIdx.x * RUN;

  uint32_t largest = 0;
#pragma unroll 2
  for (uint32_t column = first; column < x.k; column += THREADS * RUN) {
    largest = max(largest, read_run(x, row, column).amax_bits());
  }
  const float amax = __uint_as_float(max_over_cta(largest));

  // One NaN or infinity makes the whole row NaN.
  const bool is_finite = amax <= FLOAT32_MAX;
  const Scaling scaling = is_finite ? float32_scaling(amax) : Scaling{NAN_SCALE};
  if (threadIdx.x == 0) scales[row] = scaling.scale_bits;

#pragma unroll 2
  for (uint32_t column = first; column < x.k; column += THREADS * RUN) {
    Codes codes;
    if (is_finite) codes.encode(read_run(x, row, column), amax, scaling);
    else codes.fill(Element::NAN_CODE);
    codes.store(data + uint64_t(row) * x.k + column, x.k - column);
  }
}
