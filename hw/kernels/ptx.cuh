// The PTX that every kernel needs, one instruction a function. Shared memory is named by its
// 32-bit address, as the instructions name it.
#pragma once
#include <stdint.h>

#define INLINE __device__ __forceinline__

constexpr int WARP_THREADS = 32;

__host__ __device__ constexpr int cdiv(int x, int step) { return (x + step - 1) / step; }

// Moves the 16-byte chunks of a row WIDTH bytes wide, so that eight rows use all 32 banks.
template <int WIDTH>
INLINE uint32_t swizzle(uint32_t offset) {
  return WIDTH ? offset ^ (offset >> 3 & (WIDTH - 16)) : offset;
}

// ---- Threads

INLINE int lane_index() { return threadIdx.x % WARP_THREADS; }

// The shuffle tells the compiler that all lanes agree, so it may use uniform registers.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / WARP_THREADS, 0); }

// True in one lane of the warp, and in the same lane each time. Needs sm_90.
INLINE bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// ---- Shared memory

INLINE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <class T>
INLINE T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

#if __CUDA_ARCH__ >= 900
constexpr bool HAS_STMATRIX = true;
#else
constexpr bool HAS_STMATRIX = false;
#endif

// Stores four 8 x 8 matrices of 16-bit elements. Lane 8i + r says where row r of matrix i goes.
template <bool TRANSPOSED>
INLINE void stmatrix(uint32_t row_address, const uint32_t (&x)[4]) {
  if constexpr (TRANSPOSED) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(row_address), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(row_address), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
  }
}

// Copies BYTES (4, 8 or 16) without waiting. Only the first `valid` are read; the rest become zero.
template <int BYTES>
INLINE void cp_async(uint32_t destination, const void* source, int valid) {
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(destination), "l"(source), "r"(valid) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(destination), "l"(source), "n"(BYTES), "r"(valid) : "memory");
  }
}

INLINE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's newest groups are unfinished.
template <int PENDING>
INLINE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// ---- Programmatic dependent launch. Before sm_90 kernels never overlap, so there is no wait.

// Waits until the previous kernel of the stream has finished, and its writes are visible.
INLINE void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel of the stream start its set-up.
INLINE void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
