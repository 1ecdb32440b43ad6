// ldmatrix reads 16 bytes from each of eight rows. Rows 128 bytes apart all start in one bank, and
// the 32-byte swizzle spreads them over only two places. The answer is right, but slow.
//
// tiletwin check 21_ldmatrix_bank_conflicts.cu --block 32 --arg uint32:16x32 --arg uint32:32x4
#include "faults.cuh"

constexpr int SWIZZLE = FIXED ? 128 : 32;

INLINE uint4 ldmatrix_x4(uint32_t address) {
  uint4 a;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "r"(address) : "memory");
  return a;
}

KERNEL load_fragment(const uint32_t* in, uint4* out) {
  __shared__ __align__(1024) Row rows[16];
  const uint32_t tile = shared_address(rows), lane = threadIdx.x;
  for (int i = lane; i < 16 * 32; i += 32) {
    shared_at<uint32_t>(tile + swizzle<SWIZZLE>(4 * i)) = in[i];
  }
  __syncthreads();

  const uint32_t address = tile + swizzle<SWIZZLE>(lane % 16 * sizeof(Row) + lane / 16 * 16);
  out[lane] = ldmatrix_x4(address);  // <- bank-conflict
}
