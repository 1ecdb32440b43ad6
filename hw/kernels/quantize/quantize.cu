// Quantize to a block-scaled format: find each block's largest magnitude, choose a scale, round.
//
// A value is read once, into a register, and leaves as a code. NVFP4 first needs the largest
// magnitude of the whole tensor, which takes two more kernels and one more pass over the input.
//
// Constants: BLOCK, ScaleBits (an unsigned type of a scale's size), STORES_VECTORS (K is whole
// runs), and those of the two headers.
#include "quantize/recipes.cuh"
#include "quantize/tile.cuh"

constexpr int PER_BYTE = 8 / Element::STORED_BITS;
constexpr int CODE_WORDS = RUN / PER_BYTE / 4;
static_assert(RUN == 16, "the codes of a run are one store");
static_assert(BLOCK % RUN == 0 && LANES_PER_ROW * RUN % BLOCK == 0, "a block is whole runs");
static_assert(BLOCK_ROWS == 1 ||
                  (BLOCK_ROWS == ROWS_PER_PASS * PASSES && BLOCK == LANES_PER_ROW * RUN),
              "a tall block is one CTA's tile");

// x / divisor, correctly rounded, in three instructions where a division takes about ten. The first
// quotient may be off in its last bit; the fused multiply-add finds by how much, and mends it
// (Markstein's step). Subtracting an excess, and not adding a remainder, keeps the sign of -0.
INLINE float divide(float x, float divisor, float reciprocal) {
  const float quotient = __fmul_rn(x, reciprocal);
  const float excess = __fmaf_rn(quotient, divisor, -x);
  return __fmaf_rn(-excess, reciprocal, quotient);
}

INLINE void scale_run(float (&scaled)[RUN], const Run& run, float amax, float factor) {
  if constexpr (FACTOR_DIVIDES) {
    // The short division holds while no step overflows or underflows. An FP8 scale sees to that,
    // but a tensor scale can be anything.
    const float reciprocal = __frcp_rn(factor);
    const bool is_tame = factor > 0x1p-64f && factor < 0x1p64f && amax < 0x1p60f;
    if (!IS_NVFP4 || is_tame) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) scaled[i] = divide(run[i], factor, reciprocal);
    } else {
#pragma unroll
      for (int i = 0; i < RUN; ++i) scaled[i] = __fdiv_rn(run[i], factor);
    }
  } else {
#pragma unroll
    for (int i = 0; i < RUN; ++i) scaled[i] = __fmul_rn(run[i], factor);
  }
}

// A run's codes, the first in the lowest bits.
struct Codes {
  uint32_t words[CODE_WORDS] = {};

  void encode(const float (&scaled)[RUN]) {
#pragma unroll
    for (int i = 0; i < RUN; i += 2) {
      const int bit = i * Element::STORED_BITS;
      words[bit / 32] += encode_pair<Element>(scaled[i], scaled[i + 1]) << bit % 32;
    }
  }

  void fill(uint32_t code) {
#pragma unroll
    for (uint32_t& word : words) word = code * (PER_BYTE == 2 ? 0x11111111 : 0x01010101);
  }

  void store(uint8_t* first) const {
    if constexpr (PER_BYTE == 2) *(uint2*)first = {words[0], words[1]};
    else *(uint4*)first = {words[0], words[1], words[2], words[3]};
  }

  // Store the first `count` codes byte by byte. An odd FP4 code is paired with zero.
  void scatter(uint8_t* first, int count) const {
#pragma unroll
    for (int byte = 0; byte < 4 * CODE_WORDS; ++byte) {
      const uint32_t mask = (byte + 1) * PER_BYTE <= count ? 0xFF : 0x0F;
      if (byte * PER_BYTE < count) first[byte] = words[byte / 4] >> 8 * (byte % 4) & mask;
    }
  }
};

// `data` and `scales` are dense. NVFP4's tensor scale is the first of these that is there: `found`
// by the kernels below, `given` in memory, or `given_value`.
extern "C" __global__ void __launch_bounds__(THREADS)
quantize(uint8_t* __restrict__ data, ScaleBits* __restrict__ scales, Matrix x,
         const TensorScale* found, const float* given, float given_value) {
  const Place place(x);
  Run runs[PASSES];
  read_runs(runs, x, place);

  TensorScale tensor = {1, 1};
  bool tensor_is_sound = true;  // the host cannot check a scale that lives on the GPU
  if (IS_NVFP4 && found) {
    tensor = *found;
  } else if (IS_NVFP4) {
    const float value = given ? *given : given_value;
    tensor = given_tensor_scale(value, RECIPE == COMPRESSED_TENSORS);
    tensor_is_sound = value > 0 && value <= FLOAT32_MAX;
  }

  // 1. Each block's largest magnitude.
  uint32_t amax_bits[PASSES];
  uint32_t of_all_passes = 0;
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    amax_bits[pass] = runs[pass].amax_bits();
    if (BLOCK_ROWS == 1) amax_bits[pass] = max_over_lanes<BLOCK / RUN>(amax_bits[pass]);
    of_all_passes = max(of_all_passes, amax_bits[pass]);
  }
  if (BLOCK_ROWS > 1) of_all_passes = max_over_cta(of_all_passes);

#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    if (!place.is_inside(pass)) return;

    // 2. Its scale, and 3. its codes. One NaN or infinity makes the whole block NaN.
    const float amax = __uint_as_float(BLOCK_ROWS == 1 ? amax_bits[pass] : of_all_passes);
    uint32_t scale_bits = NAN_SCALE;
    Codes codes;
    if (amax <= FLOAT32_MAX && tensor_is_sound) {
      const Scaling scaling = choose_scaling(amax, tensor);
      float scaled[RUN];
      scale_run(scaled, runs[pass], amax, scaling.factor);
      codes.encode(scaled);
      scale_bits = scaling.scale_bits;
    } else {
      codes.fill(Element::NAN_CODE);
    }

    // 4. Store the codes. The thread at the block's corner stores the scale.
    const uint64_t row = place.row(pass);
    uint8_t* first = data + row * ((x.k + PER_BYTE - 1) / PER_BYTE) + place.column / PER_BYTE;
    if constexpr (STORES_VECTORS) codes.store(first);
    else codes.scatter(first, x.k - place.column);
    if constexpr (BLOCK_ROWS > 1) {
      if (pass == 0 && threadIdx.x == 0) scales[blockIdx.x] = scale_bits;
    } else if (place.column % BLOCK == 0) {
      scales[row * ((x.k + BLOCK - 1) / BLOCK) + place.column / BLOCK] = scale_bits;
    }
  }
}
