// Both CTAs of a pair report their loads to the even CTA's barrier, which must expect both tiles.
// Told of one, it lets the MMA start when either has landed.
//
// tiletwin check 03_pair_counts_one_tile.cu --gpu b200 --grid 2 --cluster 2 --block 128 \
//     --arg float8_e4m3fn:256x128:box=128x128:swizzle=128 --arg float32:256
#define CTA_GROUP 2
#include "small_tcgen05.cuh"

KERNEL pair(MAP matrix, float* out) {
  __shared__ Tile tile;
  __shared__ uint64_t barriers[2];
  const uint32_t full = set_up(barriers[0], 1), done = set_up(barriers[1], 1);
  cluster_sync();
  const uint32_t tmem = allocate();

  if (threadIdx.x == 0) {
    const bool leads = cluster_rank() == 0;
    if (leads) mbarrier_arrive_expect_tx(full, (FIXED ? 2 : 1) * sizeof(Tile));  // <- phase
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".cta_group::2 [%0], [%1, {0, %2}], [%3];"
                 :: "r"(shared_address(&tile)), "l"(&matrix), "r"(cluster_rank() * ROWS),
                    "r"(address_in(0, &barriers[0])) : "memory");
    if (leads) {
      mbarrier_wait(full, 0);
      multiply(tmem, tile);
      tcgen05_commit(done, 0b11);
    }
  }
  store_first_column(out, tmem, done);
  release(tmem);
}
