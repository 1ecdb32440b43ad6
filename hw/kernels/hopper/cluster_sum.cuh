// Split K inside a cluster. CLUSTER_K CTAs each sum one partition of K for the same tile, and add
// their sums through each other's shared memory, with no workspace and no second kernel.
//
// The tile's strips of 16 rows are dealt out among those CTAs. Each collects every partition's sums
// for its own strips, adds them in rising order, and goes on to store them.
#pragma once
#include "hopper/consumer.cuh"

// The partition whose CTA finishes the strip that starts at this row of the tile.
INLINE int finisher_of(int row) { return row / STRIP_ROWS % CLUSTER_K; }

// Where that CTA collects four of this lane's sums. Neighbouring lanes use neighbouring banks.
INLINE uint32_t quad_address(uint32_t shared, int row, int partition, int quad) {
  const int slot = row / STRIP_ROWS / CLUSTER_K * CLUSTER_K + partition;
  return shared + ((slot * QUADS + quad) * WARP_THREADS + lane_index()) * sizeof(float4);
}

// Returns the totals of the strips that this CTA finishes. They pass through the ring's bytes, so a
// cluster that splits K computes only one tile.
INLINE void add_partitions(float (&totals)[ROW_BLOCKS][BN / 2], const Sums (&sums)[ROW_BLOCKS],
                           const Consumer& consumer, const Tile& tile) {
  const uint32_t shared = consumer.ring.shared, arrived = shared + SUMS_ARRIVED_OFFSET;
  if (consumer.warp == 0 && lane_index() == 0) {
    const int strips = cdiv(BM / STRIP_ROWS - tile.partition, CLUSTER_K);
    mbarrier_init(arrived, 1);
    mbarrier_arrive_expect_tx(arrived, strips * CLUSTER_K * STRIP_ROWS * BN * sizeof(float));
    fence_mbarrier_init();
  }
  cluster_sync_relaxed();  // those barriers exist, and no wgmma reads any of the rings now
#pragma unroll
  for (int block = 0; block < ROW_BLOCKS; ++block) {
    const int row = consumer.strip_row(block);
    const int rank = finisher_of(row) * TEAM_SIZE + blockIdx.x % TEAM_SIZE;
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
      const Sum* four = &sums[block][4 * quad];
      send_to(rank, quad_address(shared, row, tile.partition, quad),
              make_float4(four[0], four[1], four[2], four[3]), arrived);
    }
  }

#pragma unroll
  for (int block = 0; block < ROW_BLOCKS; ++block) {
    const int row = consumer.strip_row(block);
    for (float& total : totals[block]) total = -0.0f;  // adding x to it gives x, even if that is -0
    if (finisher_of(row) != tile.partition) continue;
    mbarrier_wait(arrived, 0);
#pragma unroll 1
    for (int partition = 0; partition < CLUSTER_K; ++partition) {
#pragma unroll
      for (int quad = 0; quad < QUADS; ++quad) {
        const float4 part = shared_at<float4>(quad_address(shared, row, partition, quad));
        const float parts[] = {part.x, part.y, part.z, part.w};
        float* four = &totals[block][4 * quad];
        for (int j = 0; j < 4; ++j) four[j] = __fadd_rn(four[j], parts[j]);
      }
    }
  }
}
