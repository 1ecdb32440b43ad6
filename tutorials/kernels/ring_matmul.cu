// Hopper's matmul with everything optional taken out: C[64, 8] = A[64, K] * B[8, K]^T in one CTA.
// Warps 0 to 3 are the consumers, and one thread of warp 4 is the producer. Their loops are not
// unrolled, so that a finding can tell one call from the next. Lessons 6 and 7 run it.
#include <tiletwin/course/small_wgmma.cuh>

constexpr int STAGES = 2, BK = 64, CONSUMER_THREADS = 128;
constexpr int A_BYTES = 64 * BK * 2, B_BYTES = 8 * BK * 2;

KERNEL ring_matmul(MAP a_map, MAP b_map, float* c, int k) {
  __shared__ Tile a[STAGES], b[STAGES];  // only the first 8 rows of a `b` are used
  __shared__ uint64_t full[STAGES], empty[STAGES];
  for (int stage = 0; stage < STAGES; ++stage) {
    set_up(full[stage], 1);
    set_up(empty[stage], CONSUMER_THREADS);
  }
  const int steps = cdiv(k, BK);

  if (threadIdx.x == CONSUMER_THREADS) {  // the producer
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % STAGES, lap = step / STAGES;
      const uint32_t landed = shared_address(&full[stage]);
      mbarrier_wait(shared_address(&empty[stage]), (lap + 1) % 2);
      mbarrier_arrive_expect_tx(landed, A_BYTES + B_BYTES);
      load_box(&a[stage], a_map, step * BK, 0, landed);
      load_box(&b[stage], b_map, step * BK, 0, landed);
    }
  } else if (threadIdx.x < CONSUMER_THREADS) {  // the consumers
    Sums sums = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % STAGES, lap = step / STAGES;
      mbarrier_wait(shared_address(&full[stage]), lap % 2);
      wgmma_fence();
      for (int i = 0; i < BK / 16; ++i) {  // 16 of K is 32 bytes, and descriptors count in 16s
        wgmma(sums, descriptor(a[stage], SWIZZLE_128B) + 2 * i,
              descriptor(b[stage], SWIZZLE_128B) + 2 * i);
      }
      wgmma_commit();
      wgmma_wait<0>();
      mbarrier_arrive(shared_address(&empty[stage]));
    }

    pin(sums);
    const int row = threadIdx.x / 32 * 16 + lane_index() / 4, column = lane_index() % 4 * 2;
    for (int i = 0; i < 4; ++i) c[(row + i / 2 * 8) * 8 + column + i % 2] = sums[i];
  }
}
