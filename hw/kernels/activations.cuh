// The ways to gate: each makes one output from a gate and an up projection. This follows
// reference/arithmetic/activations.py operation by operation.
#pragma once
#include "floats.cuh"

enum Activation { SILU, GELU, GELU_TANH, GPT_OSS };

INLINE float ex2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// 1 / (1 + 2^x)
INLINE float falling_sigmoid(float x) { return rcp(__fadd_rn(1.0f, ex2(x))); }

// The chance that a standard normal value is below x. Its tail is t * 2^(P(t) - x^2 / (2 ln 2)).
INLINE float normal_cdf(float x) {
  constexpr float P[] = {-0.327775538f, 1.8177948f,  -3.81854081f, 3.77443647f, -2.16999578f,
                         1.14246309f,   0.442456335f, 1.46614695f, -3.32698512f};
  const float t = rcp(__fmaf_rn(fabsf(x), 0.25f, 1.0f));
  float power = P[0];
#pragma unroll
  for (int i = 1; i < 9; ++i) power = __fmaf_rn(power, t, P[i]);
  const float tail = __fmul_rn(t, ex2(__fmaf_rn(__fmul_rn(x, x), -0.721347520f, power)));
  return x < 0 ? tail : __fsub_rn(1.0f, tail);
}

// min(x, limit), keeping a NaN.
INLINE float at_most(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}

template <Activation KIND>
INLINE float gate_by(float gate, float up) {
  if constexpr (KIND == SILU) return swiglu(gate, up);
  float share;  // of the gate that passes
  if constexpr (KIND == GELU) {
    share = normal_cdf(gate);
  } else if constexpr (KIND == GELU_TANH) {
    const float slope = __fmaf_rn(__fmul_rn(gate, gate), -0.102943240f, -2.30220819f);
    share = falling_sigmoid(__fmul_rn(gate, slope));
  } else {
    gate = at_most(gate, 7);
    up = __fsub_rn(1.0f, at_most(-at_most(up, 7), 7));
    share = falling_sigmoid(__fmul_rn(gate, -2.45546696f));
  }
  return __fmul_rn(__fmul_rn(gate, share), up);
}
