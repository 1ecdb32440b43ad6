// What the faulty kernels share: the library's own PTX wrappers, and a few simpler ones.
//
// Each kernel holds one mistake and its correction. The command at its top finds the mistake, and
// with `-D FIXED` added it finds nothing. An arrow marks the line that is reported.
#pragma once
#include "../../hw/kernels/mbarrier.cuh"
#include "../../hw/kernels/tma.cuh"

#ifndef FIXED
#define FIXED 0
#endif

#define KERNEL extern "C" __global__ void
#define MAP const __grid_constant__ TensorMap

// Most of the kernels move rows of 32 floats, one for each lane.
struct alignas(128) Row {
  float values[WARP_THREADS];
};

// Sets up a barrier for the whole CTA and for TMA. Every thread calls it.
INLINE uint32_t set_up(uint64_t& barrier, int arrivals) {
  if (threadIdx.x == 0) {
    mbarrier_init(shared_address(&barrier), arrivals);
    fence_proxy_async();
  }
  __syncthreads();
  return shared_address(&barrier);
}

INLINE void load_box(void* destination, const TensorMap& map, int x, int y, uint32_t barrier) {
  tma_load<false>({map, barrier, 0}, shared_address(destination), x, y);
}

INLINE void store_box(const TensorMap& map, int x, int y, const void* source) {
  tma_store(map, shared_address(source), x, y);
  tma_store_commit();
}

// Returns the address that a variable of this CTA has in CTA `rank`.
INLINE uint32_t address_in(int rank, const void* variable) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote) : "r"(shared_address(variable)), "r"(rank));
  return remote;
}
