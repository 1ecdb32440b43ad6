// The core of cuda_fp16.h and cuda_bf16.h for clang: the types, their conversions, and + - *.
#pragma once

// Arithmetic goes through float32, which is wide enough that rounding twice changes nothing.
#define TILETWIN_HALF(T, Pair, name, type, WIDEN)                                              \
  struct T {                                                                                   \
    unsigned short bits;                                                                       \
    T() = default;                                                                             \
    template <class Number> requires(__is_arithmetic(Number))                                  \
    T(Number x) { asm("cvt.rn." type ".f32 %0, %1;" : "=h"(bits) : "f"(float(x))); }           \
    operator float() const { float x; asm(WIDEN : "=f"(x) : "h"(bits)); return x; }            \
  };                                                                                           \
  struct alignas(4) Pair { T x, y; };                                                          \
  TILETWIN_BUILTIN T __float2##name(float x) { return x; }                                     \
  TILETWIN_BUILTIN T __float2##name##_rn(float x) { return x; }                                \
  TILETWIN_BUILTIN float __##name##2float(T x) { return x; }                                   \
  TILETWIN_BUILTIN Pair __floats2##name##2_rn(float x, float y) { return {x, y}; }             \
  TILETWIN_BUILTIN Pair __float22##name##2_rn(float2 x) { return {x.x, x.y}; }                 \
  TILETWIN_BUILTIN Pair __halves2##name##2(T x, T y) { return {x, y}; }                        \
  TILETWIN_BUILTIN float2 __##name##22float2(Pair x) { return {x.x, x.y}; }                    \
  TILETWIN_BUILTIN float __low2float(Pair x) { return x.x; }                                   \
  TILETWIN_BUILTIN float __high2float(Pair x) { return x.y; }                                  \
  TILETWIN_CAST(__##name##_as_ushort, unsigned short, T)                                       \
  TILETWIN_CAST(__ushort_as_##name, T, unsigned short)                                         \
  TILETWIN_HALF_OPERATOR(T, +, __hadd, __fadd_rn)                                              \
  TILETWIN_HALF_OPERATOR(T, -, __hsub, __fsub_rn)                                              \
  TILETWIN_HALF_OPERATOR(T, *, __hmul, __fmul_rn)
#define TILETWIN_HALF_OPERATOR(T, sign, function, wide)                                        \
  TILETWIN_BUILTIN T function(T x, T y) { return wide(x, y); }                                 \
  TILETWIN_BUILTIN T operator sign(T x, T y) { return wide(x, y); }                            \
  TILETWIN_BUILTIN T& operator sign##=(T& x, T y) { return x = wide(x, y); }

TILETWIN_HALF(__half, __half2, half, "f16", "cvt.f32.f16 %0, %1;")
TILETWIN_HALF(__nv_bfloat16, __nv_bfloat162, bfloat16, "bf16", "mov.b32 %0, {0, %1};")

using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
