// One warp stores the scales, and so fills only its own 32 lanes of tensor memory. The MMA needs a
// copy in every quarter of the lanes, and whatever was left in the others may be a NaN.
//
// tiletwin check 22_scales_in_one_quarter.cu --gpu b200 --block 128 \
//     --arg float8_e4m3fn:128x128:box=128x128:swizzle=128 --arg float32:128
#define HAS_SCALES 1
#include "small_tcgen05.cuh"

KERNEL scaled(MAP matrix, float* out) {
  __shared__ Tile tile;
  __shared__ uint64_t barriers[2];
  const uint32_t full = set_up(barriers[0], 1), done = set_up(barriers[1], 1);
  const uint32_t tmem = allocate(), scales = tmem + COLUMNS;

  if (FIXED || warp_index() == 0) {
    constexpr uint32_t FOUR_ONES = 0x7F7F7F7F;  // in E8M0
    asm volatile("tcgen05.st.sync.aligned.32x32b.x4.b32 [%0], {%1, %1, %1, %1};\n\t"
                 "tcgen05.wait::st.sync.aligned;"
                 :: "r"(quarter_of(scales)), "r"(FOUR_ONES) : "memory");
  }
  sync_tensor_memory();

  if (threadIdx.x == 0) {
    mbarrier_arrive_expect_tx(full, sizeof(Tile));
    load_box(&tile, matrix, 0, 0, full);
    mbarrier_wait(full, 0);
    multiply(tmem, tile, scales, scales);  // <- uninitialized
    tcgen05_commit(done, 1);
  }
  store_first_column(out, tmem, done);
  release(tmem);
}
