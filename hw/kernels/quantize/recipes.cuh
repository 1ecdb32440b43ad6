// How each recipe turns a block's largest magnitude, `amax`, into a scale.
//
// This follows reference/scaling/recipes.py operation by operation.
// Constants: Element, Input, ScaleBits (an unsigned type of a scale's size), RECIPE,
// WHOLE_ROWS, PER_TENSOR.
#pragma once
#include "floats.cuh"
#include "minifloat.cuh"

enum Recipe {
  FLOOR, ROUND_UP, EVEN, CEIL,                                // MX
  TORCHAO, MODELOPT, TRANSFORMER_ENGINE, COMPRESSED_TENSORS,  // NVFP4
  FLOAT32, POWER_OF_TWO,                                      // FP8 and int8
  SYMMETRIC, ASYMMETRIC,                                      // int4
};

constexpr bool IS_MX = RECIPE <= CEIL;
constexpr bool IS_NVFP4 = TORCHAO <= RECIPE && RECIPE <= COMPRESSED_TENSORS;
constexpr bool IS_INT4 = RECIPE >= SYMMETRIC;
constexpr bool FACTOR_DIVIDES = RECIPE == MODELOPT || RECIPE == COMPRESSED_TENSORS ||
                                RECIPE == FLOAT32 || IS_INT4 || PER_TENSOR;
constexpr uint32_t NAN_SCALE = IS_MX ? 0xFF : (1u << (8 * sizeof(ScaleBits) - 1)) - 1;

constexpr float FLOAT32_MAX = 0x1.fffffep127f;
constexpr float FLOAT32_LEAST = 0x1p-149f;

// A scale of the whole tensor, both ways up. Inverting can move the last bit.
struct TensorScale {
  float decode;
  float encode;
};

// A block's stored scale, and the factor that brings its values into the elements' range.
struct Scaling {
  uint32_t scale_bits;
  float factor;
  float zero_point = 0;  // int4, counted from its midpoint
};

INLINE float inverse(float x) { return fminf(__frcp_rn(x), FLOAT32_MAX); }

INLINE TensorScale given_tensor_scale(float value, bool divides) {
  return divides ? TensorScale{inverse(value), value} : TensorScale{value, inverse(value)};
}

INLINE TensorScale tensor_scale_for(float amax) {
  if (RECIPE == TORCHAO || RECIPE == MODELOPT) {
    const float decode = __fdiv_rn(amax, E2M1::MAX * E4M3::MAX);
    return given_tensor_scale(decode > 0 ? decode : 1, false);
  }
  float encode = __fdiv_rn(E2M1::MAX * E4M3::MAX, amax);
  if (encode > FLOAT32_MAX) encode = RECIPE == TRANSFORMER_ENGINE && amax > 0 ? FLOAT32_MAX : 1;
  return given_tensor_scale(encode, true);
}

// float32's biased exponent after adding `carry` to the fraction, which may bump it.
INLINE int exponent_field(float magnitude, uint32_t carry) {
  return (__float_as_uint(magnitude) + carry) >> 23;
}

template <class F>
INLINE Scaling mx_scaling(float amax) {
  int biased;
  if (RECIPE == ROUND_UP) {
    constexpr float INVERSE_MAX = 1 / F::MAX;
    const float quotient = __fmul_rn(amax, INVERSE_MAX);
    biased = quotient > 0x1p-127f ? exponent_field(quotient, FLOAT32_FRACTION) : 0;
  } else {
    constexpr uint32_t HALF_AN_ULP = 1 << (F::DROPPED_BITS - 1);
    constexpr uint32_t CARRY = RECIPE == CEIL ? FLOAT32_FRACTION : RECIPE == EVEN ? HALF_AN_ULP : 0;
    biased = max(exponent_field(amax, CARRY) - F::MAX_EXPONENT, 0);
  }
  return {uint32_t(biased), power_of_two(127 - biased)};
}

INLINE Scaling nvfp4_scaling(float amax, TensorScale tensor) {
  float wanted;
  if (RECIPE == TORCHAO) {
    wanted = fmaxf(__fdiv_rn(__fdiv_rn(amax, E2M1::MAX), tensor.decode), 0x1p-6f);
  } else if (RECIPE == MODELOPT) {
    wanted = __fdiv_rn(amax, __fmul_rn(E2M1::MAX, tensor.decode));
    wanted = wanted == 0 ? 1 : fmaxf(wanted, 0x1p-9f);
  } else if (RECIPE == TRANSFORMER_ENGINE) {
    constexpr float INVERSE_MAX = 1 / E2M1::MAX;
    wanted = __fmul_rn(amax, __fmul_rn(tensor.encode, INVERSE_MAX));
  } else {
    wanted = __fmul_rn(tensor.encode, __fdiv_rn(amax, E2M1::MAX));
  }

  // The values are scaled by what is really stored, and not by what was wanted.
  uint32_t code = encode_pair<E4M3>(wanted, 0);
  if (RECIPE == COMPRESSED_TENSORS && code == 0) code = 0x20;  // 0.125
  const float scale = decode_ue4m3(code);

  if (RECIPE == TORCHAO) return {code, fminf(__fdiv_rn(tensor.encode, scale), FLOAT32_MAX)};
  if (RECIPE == MODELOPT) return {code, fmaxf(__fmul_rn(scale, tensor.decode), FLOAT32_LEAST)};
  if (RECIPE == TRANSFORMER_ENGINE) return {code, inverse(__fmul_rn(scale, tensor.decode))};
  return {code, __fdiv_rn(scale, tensor.encode)};
}

INLINE Scaling float32_scaling(float amax) {
  const float scale = __fdiv_rn(fmaxf(amax, WHOLE_ROWS ? 1e-12f : 1e-4f), Element::MAX);
  if (RECIPE == FLOAT32) return {__float_as_uint(scale), scale};
  // Multiplying by the inverse of a power of two is dividing by it, bit for bit.
  const int biased = exponent_field(scale, FLOAT32_FRACTION);
  return {uint32_t(biased) << 23, power_of_two(127 - biased)};
}

// From how far a block reaches above and below zero. The scale is kept in the input's type.
INLINE Scaling int4_scaling(float above, float below) {
  constexpr float EPSILON =
      is_same<Input, f32> ? 0x1p-23f : is_same<Input, f16> ? 0x1p-10f : 0x1p-7f;
  const float wanted = RECIPE == SYMMETRIC
      ? __fdiv_rn(fmaxf(above, below), 7.5f)
      : __fdiv_rn(fminf(__fadd_rn(above, below), FLOAT32_MAX), 15);
  float scale = to_float(round_to<Input>(wanted));
  if (scale == 0) scale = EPSILON;
  const uint32_t stored = bits_of(round_to<Input>(scale));
  if (RECIPE == SYMMETRIC) return {stored, scale};
  return {stored, scale, rintf(fminf(__fsub_rn(__fdiv_rn(below, scale), U4::ZERO_CODE), U4::MAX))};
}

// For every format but int4. `amax` is finite.
template <class F = Element>
INLINE Scaling choose_scaling(float amax, TensorScale tensor) {
  if constexpr (IS_MX) return mx_scaling<F>(amax);
  else if constexpr (IS_NVFP4) return nvfp4_scaling(amax, tensor);
  else if constexpr (PER_TENSOR) return {__float_as_uint(tensor.decode), tensor.decode};
  else return float32_scaling(amax);
}
