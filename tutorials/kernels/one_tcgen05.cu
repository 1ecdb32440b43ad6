// The smallest Blackwell matmul: 128 rows of FP8 times their own first 16, over 32 of K.
#include <tiletwin/course/small_tcgen05.cuh>

KERNEL one_mma(MAP map, float* c) {
  __shared__ Tile tile;
  __shared__ uint64_t barriers[2];
  const uint32_t full = set_up(barriers[0], 1), done = set_up(barriers[1], 1);
  const uint32_t tmem = allocate();  // the address of 32 columns of tensor memory

  if (threadIdx.x == 0) {
    mbarrier_arrive_expect_tx(full, sizeof(tile));
    load_box(&tile, map, 0, 0, full);
    mbarrier_wait(full, 0);
    multiply(tmem, tile);     // one tcgen05.mma, into the first 16 columns
    tcgen05_commit(done, 1);  // the tensor core will arrive on `done` for us
  }

  mbarrier_wait(done, 0);
  tcgen05_fence_after_sync();
  for (int column = 0; column < 16; column += 8) {
    float sums[8];
    tmem_load_32_lanes(sums, quarter_of(tmem) + column);
    tmem_wait_for_loads();
    for (int i = 0; i < 8; ++i) c[16 * threadIdx.x + column + i] = sums[i];
  }
  release(tmem);
}
