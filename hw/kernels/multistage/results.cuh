// What follows the main loop: adding up the warp groups, and storing. Both reuse the ring's bytes.
#pragma once
#include "strip.cuh"

// One thread's accumulators, a strip of 16 rows at a time.
using Sums = float[WM / STRIP_ROWS][WN / 2];

template <class Body>
INLINE void for_each_sum(Body body) {
#pragma unroll
  for (int strip = 0; strip < WM / STRIP_ROWS; ++strip) {
#pragma unroll
    for (int i = 0; i < WN / 2; ++i) body(strip, i);
  }
}

// Leaves the total in warp group 0. Each round, the upper half of the groups hands its sums to the
// lower half. Threads keep their places, so neighbours use neighbouring banks.
INLINE void add_warp_groups(Sums& sums, uint32_t shared, int warp_group, int thread) {
#pragma unroll 1
  for (int half = WARP_K_PARTITIONS / 2; half > 0; half /= 2) {
    const uint32_t mine = shared + (warp_group % half * BM * BN + thread) * sizeof(float);
    const auto handed = [=](int strip, int i) -> float& {
      return shared_at<float>(mine + (strip * WN / 2 + i) * GROUP_THREADS * sizeof(float));
    };
    if (warp_group / half == 1) {
      for_each_sum([&](int strip, int i) { handed(strip, i) = sums[strip][i]; });
    }
    __syncthreads();
    if (warp_group < half) {
      for_each_sum([&](int strip, int i) {
        sums[strip][i] = __fadd_rn(sums[strip][i], handed(strip, i));
      });
    }
    __syncthreads();  // before the next round, or the staging, overwrites them
  }
}

// Sends a strip out through the warp's slot, so that each lane stores 16 bytes of a whole row.
INLINE void store_staged(const Strip<WN>& strip, uint32_t slot) {
#pragma unroll
  for (int chunk = 0; chunk < Strip<WN>::CHUNKS; ++chunk) {
    const Position corner = strip.stage(chunk, slot);
    __syncwarp();
    store_box(strip.epilogue, slot, corner);
    __syncwarp();  // before the next chunk overwrites the slot
  }
}

INLINE void store_sums(const Sums& sums, const Output& output, const Group& group, int row,
                       int column, uint32_t slot) {
  const Epilogue epilogue(output, group);
  Matrix<OUT> out = epilogue.out;  // with split K, each partition has a matrix of its own
  out.data += blockIdx.z * out.row_stride * output.rows;
#pragma unroll
  for (int i = 0; i < WM / STRIP_ROWS; ++i) {
    const Strip<WN> strip{sums[i], epilogue, row + i * STRIP_ROWS, column};
    if constexpr (STAGED) store_staged(strip, slot);
    else strip.store(out);
  }
}
