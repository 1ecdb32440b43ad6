// Widening quantized weights in registers, two at a time, with the bits of passes/widen.cu.
//
// Constants: Element, Scale and Wide are the types of a weight, of its block's scale (Absent if the
// epilogue scales whole rows) and of the result.
#pragma once
#include "epilogue.cuh"

constexpr bool TO_BF16 = is_same<Wide, bf16>;

// A power of two whose last bit is worth 1, twice. An integer ORed into it is added to it.
constexpr uint32_t INTEGER_BASE = TO_BF16 ? 0x43004300 : 0x64006400;

INLINE uint32_t multiply_pairs(uint32_t x, uint32_t y) {
  if constexpr (TO_BF16) asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  else asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

INLINE uint32_t subtract_pairs(uint32_t x, uint32_t y) {
  if constexpr (TO_BF16) asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  else asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

// One half of a pair, in both halves. Spelled so, it becomes part of the instruction that uses it.
INLINE uint32_t twice(uint32_t pair, int half) {
  uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[half]));
  return pair;
}

// x & mask | base. The compiler would spend an instruction on each constant.
INLINE uint32_t on_base(uint32_t x, uint32_t mask) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(x) : "r"(mask), "r"(INTEGER_BASE));
  return x;
}

template <class T>
INLINE float2 to_floats(uint32_t pair) {
  return {to_float(T{uint16_t(pair)}), to_float(T{uint16_t(pair >> 16)})};
}

// Two FP8 values. Every conversion is exact.
template <class F>
INLINE uint32_t widen_fp8(uint16_t codes) {
  uint32_t halves;
  if constexpr (is_same<F, E4M3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  else halves = __byte_perm(codes, 0, 0x1404);  // E5M2 is the top half of a float16
  const float2 values = to_floats<f16>(halves);
  return TO_BF16 ? round_pair_to<bf16>(values.x, values.y) : halves;
}

// Two weights, from their codes. `zero` is int4's zero point, twice, on the base.
INLINE uint32_t widen_pair(uint32_t codes, uint32_t zero) {
  if constexpr (is_same<Element, U4>) {
    return subtract_pairs(on_base(codes * 0x1001u, 0x000F000F), zero);
  } else if constexpr (is_same<Element, E2M1>) {
    // Give each nibble a half, then put its sign on top and its magnitude at the bottom of the
    // exponent. That is the value times 2^-126, subnormals included. Folding 2^126 into the block's
    // scale would save a multiply, but any scale above 2 would overflow.
    const uint32_t nibbles = codes * 0x1001u & 0x000F000Fu;
    return multiply_pairs(nibbles * 0x1040u & 0x81C081C0u, 0x7E807E80u);
  } else if constexpr (is_same<Element, S8>) {
    // A byte is its low seven bits, less 128 if the eighth is set.
    const uint32_t bytes = __byte_perm(codes, 0, 0x4140);
    return subtract_pairs(on_base(bytes, 0x007F007F), on_base(bytes, 0x00800080));
  } else {
    return widen_fp8<Element>(codes);
  }
}

// FP4's blocks are short, so the scales of a whole tile of K are read at once.
constexpr int SCALES_PER_READ = is_same<Scale, ue4m3> ? 4 : is_same<Scale, ue8m0> ? 2 : 1;

INLINE uint32_t read_scales(uint32_t address) {
  constexpr int BYTES = SCALES_PER_READ * sizeof(Scale);
  if constexpr (!present<Scale>) return 0;
  else if constexpr (BYTES == 1) return shared_at<uint8_t>(address);
  else if constexpr (BYTES == 2) return shared_at<uint16_t>(address);
  else return shared_at<uint32_t>(address);
}

// Multiplies a pair by scale number `index` of those read. A scale serves several pairs, and the
// compiler widens it once.
template <class S = Scale>
INLINE uint32_t scale_pair(uint32_t pair, uint32_t scales, int index) {
  if constexpr (!present<S>) {
    return pair;
  } else if constexpr (is_same<S, ue8m0>) {
    // The byte is a bfloat16's exponent, but 0 means 2^-127, and 255 means NaN: infinity * 0.
    uint32_t two = __byte_perm(scales, 0, 0x4140) << 7;
    asm("max.bf16x2 %0, %0, %1;" : "+r"(two) : "r"(0x00400040));
    asm("fma.rn.bf16x2 %0, %0, %1, %0;" : "+r"(two) : "r"(0));
    return multiply_pairs(pair, twice(two, index));
  } else if constexpr (is_same<S, ue4m3>) {
    const uint32_t two = widen_fp8<E4M3>((scales & 0x7F7F7F7F) >> index / 2 * 16);
    return multiply_pairs(pair, twice(two, index % 2));
  } else if constexpr (is_same<S, Wide>) {
    return multiply_pairs(pair, twice(scales, 0));
  } else {
    float scale = __uint_as_float(scales);
    if constexpr (sizeof(S) == 2) scale = to_floats<S>(scales).x;
    const float2 values = to_floats<Wide>(pair);
    return round_pair_to<Wide>(__fmul_rn(values.x, scale), __fmul_rn(values.y, scale));
  }
}
