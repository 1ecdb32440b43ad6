// From a run of values and its scale to the codes in memory.
//
// Constants: STORES_VECTORS (K is whole runs), and those of the two headers.
#pragma once
#include "quantize/recipes.cuh"
#include "quantize/tile.cuh"

constexpr int PER_BYTE = 8 / Element::STORED_BITS;
constexpr int CODE_WORDS = RUN / PER_BYTE / 4;
static_assert(RUN == 16, "the codes of a run are one store");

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
    // The short division holds while no step overflows or underflows. Blockwise FP8's scale sees
    // to that, but others can be anything.
    const float reciprocal = __frcp_rn(factor);
    const bool is_tame = factor > 0x1p-64f && factor < 0x1p64f && amax < 0x1p60f;
    if ((RECIPE == FLOAT32 && !WHOLE_ROWS) || is_tame) {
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

  void encode(const Run& run, float amax, const Scaling& scaling) {
    float scaled[RUN];
    scale_run(scaled, run, amax, scaling.factor);
    if constexpr (RECIPE == ASYMMETRIC) {
#pragma unroll
      for (float& value : scaled) value = __fadd_rn(value, scaling.zero_point);
    }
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

  // Store the first `count` codes. An odd four-bit code is paired with zero.
  void store(uint8_t* first, int count) const {
    if constexpr (!STORES_VECTORS) {
#pragma unroll
      for (int byte = 0; byte < 4 * CODE_WORDS; ++byte) {
        const uint32_t mask = (byte + 1) * PER_BYTE <= count ? 0xFF : 0x0F;
        if (byte * PER_BYTE < count) first[byte] = words[byte / 4] >> 8 * (byte % 4) & mask;
      }
    } else if constexpr (PER_BYTE == 2) {
      *(uint2*)first = {words[0], words[1]};
    } else {
      *(uint4*)first = {words[0], words[1], words[2], words[3]};
    }
  }
};
