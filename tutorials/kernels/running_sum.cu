// Adds up the rows of a matrix 32 floats wide, through a ring, with three mistakes for lesson 7.
// Warps 0 and 1 are the consumers, and each takes one row of a stage. Warp 2 has the producer.
#include <tiletwin/course/basics.cuh>

constexpr int STAGES = 2, CONSUMER_THREADS = 64;

KERNEL running_sum(MAP map, float* out, int steps) {
  __shared__ Row rows[STAGES][2];  // a box is two rows
  __shared__ uint64_t full[STAGES], empty[STAGES];
  for (int stage = 0; stage < STAGES; ++stage) {
    set_up(full[stage], 1);
    set_up(empty[stage], blockDim.x);
  }

  if (threadIdx.x == CONSUMER_THREADS) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % STAGES, lap = step / STAGES;
      const uint32_t landed = shared_address(&full[stage]);
      mbarrier_wait(shared_address(&empty[stage]), lap % 2);
      mbarrier_arrive_expect_tx(landed, sizeof(rows[stage]));
      load_box(rows[stage], map, 0, 2 * step, landed);
    }
  } else if (threadIdx.x < CONSUMER_THREADS) {
    float sum = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % STAGES, lap = step / STAGES;
      mbarrier_wait(shared_address(&full[stage]), lap % 2);
      sum += rows[stage][threadIdx.x / 32].values[lane_index()];
      mbarrier_arrive(shared_address(&empty[stage]));
    }
    out[threadIdx.x] = sum;
  }
}
