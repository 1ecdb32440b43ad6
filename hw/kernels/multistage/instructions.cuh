// The instructions that only the multistage kernel uses.
#pragma once
#include "../ptx.cuh"

// 16 rows by 32 bytes of K: four 8 x 8 matrices, of which each lane holds a register.
struct Fragment {
  uint32_t x[4];
};

// base + x * y. Left to itself the compiler would keep every such product in two registers.
INLINE const uint8_t* mad_wide(uint32_t x, uint32_t y, const uint8_t* base) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(base) : "r"(x), "r"(y));
  return base;
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane 8i + r gives row r of matrix i.
INLINE void ldmatrix(uint32_t (&x)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row_address) : "memory");
}

INLINE void ldmatrix_trans(uint32_t (&x)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row_address) : "memory");
}

#ifdef MMA_SYNC
// sums[16 x 8] += a[16 x k] * b[8 x k]. MMA_SYNC is the instruction, with its shape and types, and
// MMA_SUM binds a register of its sums.
template <class Sum>
INLINE void mma_sync(Sum* sums, const Fragment& a, const uint32_t* b) {
  asm volatile(MMA_SYNC " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : MMA_SUM(sums[0]), MMA_SUM(sums[1]), MMA_SUM(sums[2]), MMA_SUM(sums[3])
               : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b[0]), "r"(b[1]));
}
#endif
