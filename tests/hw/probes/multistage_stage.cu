// Fill one stage of A and one of B with the multistage kernel's own copier, and dump them.
#include "multistage/tile.cuh"

template <TilePlan PLAN>
INLINE void fill(uint32_t stage, const GlobalMatrix& operand, int tile, int step, int k) {
  TileCopier<PLAN, GROUP_THREADS> copier(operand, tile * PLAN.rows, 0, k, threadIdx.x);
  for (int i = 0; i < step; ++i) copier.advance();
  copier.template copy<1>(stage, 0);
}

extern "C" __global__ void dump_stage(const GlobalMatrix a, const GlobalMatrix b, int down,
                                      int across, int step, int k, uint4* dump) {
  extern __shared__ __align__(1024) uint4 shared[];
  constexpr TilePlan A = A_PLAN, B = B_PLAN;
  if (threadIdx.x < GROUP_THREADS) {
    fill<A>(shared_address(shared), a, down, step, k);
    fill<B>(shared_address(shared) + Tile<A>::BYTES, b, across, step, k);
  }
  cp_async_commit();
  cp_async_wait<0>();
  __syncthreads();
  for (int i = threadIdx.x; i < (Tile<A>::BYTES + Tile<B>::BYTES) / 16; i += blockDim.x) {
    dump[i] = shared[i];
  }
}
