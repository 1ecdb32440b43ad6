// Fill the first stage with the wgmma kernel's own loader, and dump its A and then its B.
#include "hopper/operands.cuh"

extern "C" __global__ void dump_stage(const __grid_constant__ TensorMap a_map,
                                      const __grid_constant__ TensorMap b_map, int down, int across,
                                      int step, int k, uint4* dump) {
  extern __shared__ __align__(1024) uint4 shared[];
  const StageRing ring{{shared_address(shared)}};
  if (threadIdx.x == 0) {
    mbarrier_init(ring.full(), 1);
    fence_proxy_async();
    mbarrier_arrive_expect_tx(ring.full(), TILE_BYTES);
    load_stage<A>({a_map, ring.full(), 1}, ring, 0, down * BM, step * STAGE_DEPTH);
    load_stage<B>({b_map, ring.full(), 1}, ring, 0, across * BN, step * STAGE_DEPTH);
  }
  __syncthreads();
  ring.wait_full();
  constexpr int A_VECTORS = A.tiles * A.rows * A.row_bytes / 16;
  for (int i = threadIdx.x; i < TILE_BYTES / 16; i += blockDim.x) {
    dump[i] = shared[i < A_VECTORS ? A.offset / 16 + i : B.offset / 16 + i - A_VECTORS];
  }
}
