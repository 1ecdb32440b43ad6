// The output types and their conversions. Every operation names its rounding, which also stops the
// compiler from fusing a multiply with an add.
#pragma once
#include "ptx.cuh"

using f32 = float;
struct bf16 { uint16_t bits; };
struct f16 { uint16_t bits; };

struct Absent {};  // the type of an array that is not there

template <class T, class U> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;

INLINE float to_float(float x) { return x; }
INLINE float to_float(int x) { return __int2float_rn(x); }
INLINE float to_float(bf16 x) { return __uint_as_float(uint32_t(x.bits) << 16); }
INLINE float to_float(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <class T>
INLINE uint32_t bits_of(T x) {
  if constexpr (is_same<T, f32>) return __float_as_uint(x);
  else return x.bits;
}

template <class T>
INLINE T round_to(float x) {
  if constexpr (is_same<T, f32>) {
    return x;
  } else {
    uint16_t bits;
    if constexpr (is_same<T, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    if constexpr (is_same<T, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return T{bits};
  }
}

// Rounds two neighbours into one value that a single store can write. `x` has the lower address.
template <class T>
INLINE auto round_pair_to(float x, float y) {
  if constexpr (is_same<T, f32>) {
    return make_float2(x, y);
  } else {
    uint32_t bits;
    if constexpr (is_same<T, bf16>) {
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y));
    }
    return bits;
  }
}

// max(x, +0), keeping a NaN.
INLINE float relu(float x) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}

// silu(gate) * up. The two approximate instructions are fast, and the reference has their bits.
INLINE float swiglu(float gate, float up) {
  constexpr float LOG2_E = 1.4426950408889634f;
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__fmul_rn(gate, -LOG2_E)));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(__fadd_rn(1.0f, power)));
  return __fmul_rn(__fmul_rn(gate, sigmoid), up);
}
