// one_tcgen05.cu on MXFP8. B is the top of A, so one atom of scales serves for both.
#define HAS_SCALES 1
#include <tiletwin/course/small_tcgen05.cuh>

constexpr uint64_t LINES_OF_16_BYTES = 0x400800000000;  // a descriptor, less its address

KERNEL one_mma(MAP map, MAP scales, float* c) {
  __shared__ Tile tile;
  __shared__ alignas(128) uint8_t atom[512];
  __shared__ uint64_t barriers[2];
  const uint32_t full = set_up(barriers[0], 1), done = set_up(barriers[1], 1);
  const uint32_t tmem = allocate();

  if (threadIdx.x == 0) {
    mbarrier_arrive_expect_tx(full, sizeof(tile) + sizeof(atom));
    load_box(&tile, map, 0, 0, full);
    load_box(atom, scales, 0, 0, full);
    mbarrier_wait(full, 0);
    const uint32_t sf = tmem + 16;  // the four columns after the accumulator
    tcgen05_copy_scales(sf, describe(LINES_OF_16_BYTES, shared_address(atom)));
    multiply(tmem, tile, sf, sf);  // an MMA follows its own thread's copies, with no wait
    tcgen05_commit(done, 1);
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
