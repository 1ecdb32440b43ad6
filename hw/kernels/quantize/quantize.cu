// Quantize to a block-scaled format: find each block's largest magnitude, choose a scale, round.
//
// A value is read once, into a register, and leaves as a code. NVFP4 and fp8_tensor first need the
// largest magnitude of the whole tensor, which takes two more kernels and one more pass over it.
//
// Constants: BLOCK, and those of the headers.
#include "quantize/codes.cuh"

static_assert(BLOCK % RUN == 0 && LANES_PER_ROW * RUN % BLOCK == 0, "a block is whole runs");
static_assert(BLOCK_ROWS == 1 ||
                  (BLOCK_ROWS == ROWS_PER_PASS * PASSES && BLOCK == LANES_PER_ROW * RUN),
              "a tall block is one CTA's tile");

// How far the block reaches above zero, or with `sign` -1, below it.
INLINE float reach(const Run& run, float sign) {
  float farthest = 0;
#pragma unroll
  for (int i = 0; i < RUN; ++i) farthest = fmaxf(farthest, __fmul_rn(run[i], sign));
  return __uint_as_float(max_over_lanes<BLOCK / RUN>(__float_as_uint(fabsf(farthest))));
}

// The outputs are dense. A tensor scale is the first of these that is there: `found` by the kernels
// of tensor_scale.cu, `given` in memory, or `given_value`.
extern "C" __global__ void __launch_bounds__(THREADS)
quantize(uint8_t* __restrict__ data, ScaleBits* __restrict__ scales,
         uint8_t* __restrict__ zero_points, Matrix x, const TensorScale* found, const float* given,
         float given_value) {
  const Place place(x);
  Run runs[PASSES];
  read_runs(runs, x, place);

  TensorScale tensor = {1, 1};
  if constexpr (IS_NVFP4 || PER_TENSOR) {
    tensor = found ? *found
                   : given_tensor_scale(given ? *given : given_value, RECIPE == COMPRESSED_TENSORS);
  }
  // The host cannot check a scale that lives on the GPU.
  const float stored = RECIPE == COMPRESSED_TENSORS ? tensor.encode : tensor.decode;
  const bool tensor_is_sound = stored > 0 && stored <= FLOAT32_MAX;

  // 1. Each block's largest magnitude.
  uint32_t amax_bits[PASSES];
  uint32_t of_all_passes = 0;
  float above[PASSES], below[PASSES];  // only zero points need the two sides apart
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    amax_bits[pass] = runs[pass].amax_bits();
    if (BLOCK_ROWS == 1) amax_bits[pass] = max_over_lanes<BLOCK / RUN>(amax_bits[pass]);
    of_all_passes = max(of_all_passes, amax_bits[pass]);
    above[pass] = RECIPE == ASYMMETRIC ? reach(runs[pass], 1) : __uint_as_float(amax_bits[pass]);
    below[pass] = RECIPE == ASYMMETRIC ? reach(runs[pass], -1) : 0;
  }
  if (BLOCK_ROWS > 1) of_all_passes = max_over_cta(of_all_passes);

#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    if (!place.is_inside(pass)) return;

    // 2. Its scale, and 3. its codes. One NaN or infinity makes the whole block NaN.
    const float amax = __uint_as_float(BLOCK_ROWS == 1 ? amax_bits[pass] : of_all_passes);
    Scaling scaling = {NAN_SCALE};
    Codes codes;
    if ((amax <= FLOAT32_MAX || PER_TENSOR) && tensor_is_sound) {
      scaling = IS_INT4 ? int4_scaling(above[pass], below[pass]) : choose_scaling(amax, tensor);
      codes.encode(runs[pass], amax, scaling);
    } else {
      codes.fill(Element::NAN_CODE);
    }

    // 4. Store the codes. The thread at the block's corner stores the scale.
    const uint64_t row = place.row(pass);
    uint8_t* first = data + row * ((x.k + PER_BYTE - 1) / PER_BYTE) + place.column / PER_BYTE;
    codes.store(first, x.k - place.column);
    if constexpr (PER_TENSOR) {
      if (row == 0 && place.column == 0) *scales = scaling.scale_bits;
    } else if constexpr (BLOCK_ROWS > 1) {
      if (pass == 0 && threadIdx.x == 0) scales[blockIdx.x] = scaling.scale_bits;
    } else if (place.column % BLOCK == 0) {
      const uint64_t block = row * ((x.k + BLOCK - 1) / BLOCK) + place.column / BLOCK;
      scales[block] = scaling.scale_bits;
      if constexpr (RECIPE == ASYMMETRIC) zero_points[block] = encode<U4>(scaling.zero_point);
    }
  }
}
