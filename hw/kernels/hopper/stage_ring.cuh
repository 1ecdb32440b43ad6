// The ring that carries tiles from the producer to the consumers. It runs on from one output tile
// to the next.
#pragma once
#include "ring.cuh"

constexpr int CLUSTER_SIZE = CLUSTER_M * CLUSTER_N;

constexpr RingPlan STAGE_RING = {FULL_OFFSET, STAGES, FULL_ARRIVALS, EMPTY_ARRIVALS, TILE_BYTES};
static_assert(EMPTY_OFFSET == FULL_OFFSET + STAGES * BARRIER_BYTES);

struct StageRing : Ring<STAGE_RING> {
  // One arrival for this warp in each CTA of the cluster, since any may multicast into the stage.
  INLINE void release() const {
    if (lane_index() < CLUSTER_SIZE) {
      if constexpr (CLUSTER_SIZE == 1) mbarrier_arrive(empty());
      else mbarrier_arrive_in(empty(), lane_index());
    }
  }
};
