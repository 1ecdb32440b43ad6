// Shorthand for the small kernels of the lessons and of examples/faults.
#pragma once
#include "../../../kernels/mbarrier.cuh"
#include "../../../kernels/tma.cuh"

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
