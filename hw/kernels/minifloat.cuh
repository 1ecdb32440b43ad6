// The 8-, 6- and 4-bit floats, and the integers that share their formats: to and from float32, on
// any GPU from Ampere on.
#pragma once
#include "floats.cuh"

template <int EXPONENT, int FRACTION, uint32_t LARGEST>
struct Minifloat {
  static constexpr bool IS_INTEGER = false;
  static constexpr int BITS = 1 + EXPONENT + FRACTION;
  static constexpr int FRACTION_BITS = FRACTION;
  static constexpr int BIAS = (1 << (EXPONENT - 1)) - 1;
  static constexpr int STORED_BITS = BITS == 4 ? 4 : 8;  // FP6 takes a whole byte

  static constexpr uint32_t SIGN = 1u << (BITS - 1);
  static constexpr uint32_t MAX_CODE = LARGEST;
  static constexpr uint32_t NAN_CODE = SIGN - 1;  // FP6 and FP4 have no NaN: this is their MAX_CODE

  static constexpr int MAX_EXPONENT = int(LARGEST >> FRACTION) - BIAS;
  static constexpr float MAX =
      (1 + float(LARGEST % (1 << FRACTION)) / (1 << FRACTION)) * (1 << MAX_EXPONENT);

  // How many more fraction bits float32 has.
  static constexpr int DROPPED_BITS = 23 - FRACTION;
};

using E4M3 = Minifloat<4, 3, 0x7E>;  // 448
using E5M2 = Minifloat<5, 2, 0x7B>;  // 57344
using E2M3 = Minifloat<2, 3, 0x1F>;  // 7.5
using E3M2 = Minifloat<3, 2, 0x1F>;  // 28
using E2M1 = Minifloat<2, 1, 0x07>;  // 6

// A whole number from -MAX - 1 to MAX, whose code is itself plus OFFSET.
template <int WIDTH, int OFFSET>
struct SmallInteger {
  static constexpr bool IS_INTEGER = true;
  static constexpr int BITS = WIDTH, STORED_BITS = WIDTH, ZERO_CODE = OFFSET;
  static constexpr float MAX = (1 << (WIDTH - 1)) - 1;
  static constexpr uint32_t NAN_CODE = ZERO_CODE;  // the scale is what says NaN
};

using S8 = SmallInteger<8, 0>;
using U4 = SmallInteger<4, 8>;

constexpr uint32_t FLOAT32_SIGN = 0x80000000;
constexpr uint32_t FLOAT32_INFINITY = 0x7F800000;  // also the mask of the exponent field
constexpr uint32_t FLOAT32_NAN = 0x7FFFFFFF;
constexpr uint32_t FLOAT32_FRACTION = 0x007FFFFF;

// 2^exponent, for exponents from -126 to 127.
INLINE float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

// The value of the code in the low bits of `code`. Higher bits are ignored.
template <class F>
INLINE float decode(uint32_t code) {
  // Lined up with float32's fields, the code is the right number times 2^(BIAS - 127). That holds
  // for subnormals too, because they land on float32's own.
  const uint32_t magnitude = code & (F::SIGN - 1);
  const uint32_t sign = (code << (32 - F::BITS)) & FLOAT32_SIGN;
  uint32_t lined_up = sign | magnitude << F::DROPPED_BITS;
  if (magnitude > F::MAX_CODE) lined_up |= FLOAT32_INFINITY;  // with a fraction, that is NaN
  return __fmul_rn(__uint_as_float(lined_up), power_of_two(127 - F::BIAS));
}

template <>
INLINE float decode<S8>(uint32_t code) { return __int2float_rn(int(code << 24) >> 24); }

// Before its zero point is taken off. As the last bits of 2^23, it needs no conversion.
template <>
INLINE float decode<U4>(uint32_t code) {
  return __fsub_rn(__uint_as_float(0x4B000000 | code & 0xF), 0x1p23f);
}

// An MX scale. A plain shift would turn 2^-127 into zero, and NaN into infinity.
INLINE float decode_e8m0(uint32_t byte) {
  return __uint_as_float(byte == 0 ? 1 << 22 : byte == 0xFF ? FLOAT32_NAN : byte << 23);
}

// An NVFP4 scale, whose sign bit tensor cores ignore.
INLINE float decode_ue4m3(uint32_t byte) { return decode<E4M3>(byte & 0x7F); }

// Those two as they lie in memory.
struct ue8m0 { uint8_t bits; };
struct ue4m3 { uint8_t bits; };
INLINE float to_float(ue8m0 x) { return decode_e8m0(x.bits); }
INLINE float to_float(ue4m3 x) { return decode_ue4m3(x.bits); }

// Round a magnitude to the nearest code, ties to even, and saturate.
template <class F>
INLINE uint32_t encode_magnitude(float x) {
  constexpr uint32_t LEAST_NORMAL = (128 - F::BIAS) << 23;
  const float magnitude = fminf(fabsf(x), F::MAX);
  const uint32_t binade = max(__float_as_uint(magnitude) & FLOAT32_INFINITY, LEAST_NORMAL);

  // Add a power of two so large that its last bit is worth one step of F in this binade. The adder
  // then does the rounding, and leaves the number of steps in the sum's lowest bits.
  const float sum = __fmaf_rn(__uint_as_float(binade), power_of_two(F::DROPPED_BITS), magnitude);
  const uint32_t steps = __float_as_uint(sum) & 0xFF;
  return steps + ((binade - LEAST_NORMAL) >> F::DROPPED_BITS);
}

// E2M1's codes climb three ramps: 4 steps from 0 to 2, then 2 steps up to 4, then 1 step up to 6.
// Counting them in units of float32's least subnormal rounds to whole steps, and the bits of the
// count are the code. Float instructions issue twice as fast as the integer ones above.
template <>
INLINE uint32_t encode_magnitude<E2M1>(float x) {
  constexpr float STEP = 0x1p-149f;
  const auto ramp = [=](float start) { return __saturatef(__fmaf_rn(fabsf(x), 0.5f, start)); };
  float count = __fmul_rn(ramp(0), 4 * STEP);
  count = __fmaf_rn(ramp(-1), 2 * STEP, count);
  count = __fmaf_rn(ramp(-2), 1 * STEP, count);
  return __float_as_uint(count);
}

// The nearest code to `x`. A zero keeps its sign. Only FP8 may be given NaN.
template <class F>
INLINE uint32_t encode(float x) {
  if constexpr (F::IS_INTEGER) {
    // At 1.5 * 2^23 a float's last bit is worth 1, so the adder rounds, and the code is at the end.
    const float clamped = fminf(fmaxf(x, -F::MAX - 1), F::MAX);
    return __float_as_uint(__fadd_rn(clamped, 0x1.8p23f + F::ZERO_CODE)) % (1 << F::BITS);
  } else {
    if (F::BITS == 8 && x != x) return F::NAN_CODE;
    return encode_magnitude<F>(x) | ((__float_as_uint(x) >> (32 - F::BITS)) & F::SIGN);
  }
}

// Encode two values side by side. PTX puts its first source in the HIGH half, so it gets `high`.
template <class F>
INLINE uint32_t encode_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  if constexpr (F::BITS == 8 && !F::IS_INTEGER) {
    uint16_t pair;
    if constexpr (F::FRACTION_BITS == 3)
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
  }
#endif
  return encode<F>(low) + (encode<F>(high) << F::STORED_BITS);
}

// FP8 as an output type, which saturates.
struct e4m3 { uint8_t bits; };
struct e5m2 { uint8_t bits; };

template <>
INLINE auto round_pair_to<e4m3>(float x, float y) { return uint16_t(encode_pair<E4M3>(x, y)); }
template <>
INLINE auto round_pair_to<e5m2>(float x, float y) { return uint16_t(encode_pair<E5M2>(x, y)); }
template <>
INLINE e4m3 round_to<e4m3>(float x) { return {uint8_t(encode_pair<E4M3>(x, 0))}; }
template <>
INLINE e5m2 round_to<e5m2>(float x) { return {uint8_t(encode_pair<E5M2>(x, 0))}; }
