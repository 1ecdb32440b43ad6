// What a matmul needs from Ampere on: mma.sync, ldmatrix, cp.async and the swizzle.
#pragma once
#include "../../kernels/multistage/instructions.cuh"

// sums[16 x 8] += a[16 x 16] * b[8 x 16]^T in bfloat16. All 32 lanes call it, with their fragments.
INLINE void mma_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
