// NVIDIA's header, with a curand_init for XORWOW that gives the same state and simulates quickly.
//
// NVIDIA's jumps to a thread's subsequence in loops whose lengths depend on the thread's number, so
// no two CTAs behave alike and each must be simulated on its own. That takes minutes for the grids
// with which programs fill their inputs. Here every thread takes the same path.
#pragma once
#include_next <curand_kernel.h>

#ifdef __CUDACC__
namespace tiletwin_curand {

constexpr int DIGITS = 6;

// Row 16 * d + n is the polynomial of one step that skips n * 16**d subsequences.
static __device__ const unsigned JUMPS[DIGITS * 16][5] = {
#include "xorwow_jumps.inc"
};

__device__ inline void jump(unsigned (&v)[5], const unsigned (&polynomial)[5]) {
  unsigned sum[5] = {};
#pragma unroll 1
  for (int word = 0; word < 5; ++word) {
    unsigned coefficients = polynomial[word];
#pragma unroll
    for (int bit = 0; bit < 32; ++bit) {
      unsigned mask = 0u - (coefficients >> bit & 1), t = v[0] ^ v[0] >> 2;
      asm("" : "+r"(mask));  // or the compiler may turn the mask back into a branch
      for (int i = 0; i < 5; ++i) sum[i] ^= v[i] & mask;
      for (int i = 0; i < 4; ++i) v[i] = v[i + 1];
      v[4] ^= v[4] << 4 ^ t ^ t << 1;
    }
  }
  for (int i = 0; i < 5; ++i) v[i] = sum[i];
}

}  // namespace tiletwin_curand

template <class... Arguments>
__device__ inline void tiletwin_curand_init(Arguments... arguments) {
  curand_init(arguments...);
}

template <class Seed, class Subsequence, class Offset>
__device__ inline void tiletwin_curand_init(Seed seed, Subsequence number, Offset offset,
                                            curandStateXORWOW_t* state) {
  using namespace tiletwin_curand;
  unsigned long long subsequence = number, near = subsequence % (1ull << 4 * DIGITS);
  curand_init(seed, subsequence - near, offset, state);
  unsigned v[5] = {state->v[0], state->v[1], state->v[2], state->v[3], state->v[4]};
#pragma unroll 1
  for (int digit = 0; near; ++digit, near /= 16) jump(v, JUMPS[16 * digit + near % 16]);
  for (int i = 0; i < 5; ++i) state->v[i] = v[i];
}

#ifdef __CUDA_ARCH__
#define curand_init(...) tiletwin_curand_init(__VA_ARGS__)
#endif
#endif
