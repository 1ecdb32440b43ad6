// Two tiles of C pass through one accumulator: thread 128 multiplies, and four warps store.
// The handover between them has two mistakes.
#include <tiletwin/course/small_tcgen05.cuh>

KERNEL two_tiles(MAP map, float* c) {
  __shared__ Tile tiles[2];
  __shared__ uint64_t operands, accumulator_full, accumulator_empty;
  const uint32_t landed = set_up(operands, 1);
  const uint32_t full = set_up(accumulator_full, 1), empty = set_up(accumulator_empty, ROWS);
  const uint32_t tmem = allocate();

  if (threadIdx.x == ROWS) {
    mbarrier_arrive_expect_tx(landed, sizeof(tiles));
    for (int t = 0; t < 2; ++t) load_box(&tiles[t], map, 0, t * ROWS, landed);
    mbarrier_wait(landed, 0);
    for (int t = 0; t < 2; ++t) {
      mbarrier_wait(empty, (t + 1) % 2);
      tcgen05_fence_after_sync();
      multiply(tmem, tiles[t]);
      mbarrier_arrive(full);
    }
  } else if (threadIdx.x < ROWS) {
    for (int t = 0; t < 2; ++t) {
      mbarrier_wait(full, t % 2);
      tcgen05_fence_after_sync();
      float sums[8];
      tmem_load_32_lanes(sums, quarter_of(tmem));
      tcgen05_fence_before_sync();
      mbarrier_arrive(empty);
      tmem_wait_for_loads();
      for (int i = 0; i < 8; ++i) c[8 * (t * ROWS + threadIdx.x) + i] = sums[i];
    }
  }
  release(tmem);
}
