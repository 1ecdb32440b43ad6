// wgmma: four warps multiply 64 x K by K x BN, in the background, where K is 32 bytes.
//
// The instruction lists every accumulator register, so its text depends on BN and comes from the
// host. WGMMA(accumulate) is that text, and WGMMA_SUMS(d) binds the registers.
#pragma once
#include "../ptx.cuh"

constexpr int WGMMA_M = 64;
constexpr int WARPGROUP_WARPS = 4;

#ifdef WGMMA
using Sum = SUM;           // float, or int for int8
using Sums = Sum[BN / 2];  // one thread's share of 64 x BN

// sums += a * b, where `a` and `b` are descriptors of tiles in shared memory.
INLINE void wgmma(Sums& sums, uint64_t a, uint64_t b) {
  asm volatile(WGMMA("1") : WGMMA_SUMS(sums) : "l"(a), "l"(b) : "memory");
}

// sums = a * b.
INLINE void wgmma_overwrite(Sums& sums, uint64_t a, uint64_t b) {
  asm volatile(WGMMA("0") : WGMMA_SUMS(sums) : "l"(a), "l"(b) : "memory");
}

// sums += a * b, with A in registers.
INLINE void wgmma(Sums& sums, const uint32_t (&a)[4], uint64_t b) {
  asm volatile(WGMMA("1") : WGMMA_SUMS(sums)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b) : "memory");
}
#endif

// Orders the thread's own use of registers before the wgmmas that follow.
INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING of the newest groups are unfinished.
template <int PENDING>
INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// The compiler does not know that wgmma is asynchronous. This stops it from moving a use of these
// registers across a fence or a wait, and costs no instruction.
INLINE void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
INLINE void pin(int& value) { asm volatile("" : "+r"(value) :: "memory"); }
INLINE void pin(uint32_t& value) { asm volatile("" : "+r"(value) :: "memory"); }

template <class T, int COUNT>
INLINE void pin(T (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) pin(values[i]);
}

// The producer needs few registers, and hands the rest to the consumers.
template <int COUNT>
INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}

template <int COUNT>
INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}
