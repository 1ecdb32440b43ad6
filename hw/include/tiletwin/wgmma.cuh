// Hopper's tensor core for any tile: four warps multiply 64 x K by K x N, where K is 32 bytes and N
// is any multiple of 8 up to 256. A taller or deeper tile takes several calls.
#pragma once
#include "../../kernels/hopper/wgmma.cuh"
#include "wgmma_widths.cuh"

enum class Input { bf16, f16, tf32, e4m3, e5m2 };

// Describes a tile that TMA wrote with a swizzle of ROW_BYTES, which is also a row's length in K.
// The tile starts on a multiple of 8 rows' bytes. Add 32 to `address` for each step along K.
template <int ROW_BYTES = 128>
INLINE uint64_t wgmma_descriptor(uint32_t address) {
  static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128,
                "a swizzled row has 32, 64 or 128 bytes");
  constexpr uint64_t SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
  constexpr uint64_t EIGHT_ROWS = 8 * ROW_BYTES / 16;  // a descriptor counts in 16 bytes
  return SWIZZLE << 62 | EIGHT_ROWS << 32 | (address & 0x3FFFF) >> 4;
}

#define WGMMA_FIRST_NAME(i) "%" #i
#define WGMMA_NAME(i) ", %" #i
#define WGMMA_FIRST_SUM(i) "+f"(sums[i])
#define WGMMA_SUM(i) , "+f"(sums[i])
#define WGMMA_FORM(type, depth, transposes, n, a_number, b_number, flag_number)                 \
  if constexpr (TYPE == Input::type)                                                            \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #flag_number ", 0; "                        \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k" #depth ".f32." #type "." #type " {" \
                 WGMMA_N##n(WGMMA_FIRST_NAME, WGMMA_NAME) "}, %" #a_number ", %" #b_number      \
                 ", p, 1, 1" transposes "; }"                                                   \
                 : WGMMA_N##n(WGMMA_FIRST_SUM, WGMMA_SUM)                                       \
                 : "l"(a), "l"(b), "r"(int(accumulate)) : "memory");
#define WGMMA_WIDTH(n, ...)                        \
  if constexpr (2 * COUNT == n) {                  \
    WGMMA_FORM(bf16, 16, ", 0, 0", n, __VA_ARGS__) \
    WGMMA_FORM(f16, 16, ", 0, 0", n, __VA_ARGS__)  \
    WGMMA_FORM(tf32, 8, "", n, __VA_ARGS__)        \
    WGMMA_FORM(e4m3, 32, "", n, __VA_ARGS__)       \
    WGMMA_FORM(e5m2, 32, "", n, __VA_ARGS__)       \
  }

// Starts sums = a * b^T, plus the old sums if `accumulate`. A thread holds N / 2 sums, so their
// count gives N. `a` and `b` describe tiles in shared memory whose rows run along K.
template <Input TYPE, int COUNT>
INLINE void wgmma(float (&sums)[COUNT], uint64_t a, uint64_t b, bool accumulate = true) {
  static_assert(COUNT % 4 == 0 && COUNT <= 128,
                "wgmma takes N / 2 sums, where N is a multiple of 8 up to 256");
  WGMMA_WIDTHS(WGMMA_WIDTH)
}
