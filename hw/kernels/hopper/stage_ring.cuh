// The ring that carries tiles from the producer to the consumers. It runs on from one output tile
// to the next.
#pragma once
#include "ring.cuh"

// The CTAs of a cluster that work on one partition of K, and share their loads, are a team.
constexpr int TEAM_SIZE = CLUSTER_M * CLUSTER_N;

INLINE int first_rank_of_team() { return blockIdx.x / TEAM_SIZE % CLUSTER_K * TEAM_SIZE; }

constexpr RingPlan STAGE_RING = {FULL_OFFSET, STAGES, FULL_ARRIVALS, EMPTY_ARRIVALS, TILE_BYTES};
static_assert(EMPTY_OFFSET == FULL_OFFSET + STAGES * BARRIER_BYTES);

struct StageRing : Ring<STAGE_RING> {
  // One arrival for this warp in each CTA of the team, since any may multicast into the stage.
  INLINE void release() const {
    if (lane_index() < TEAM_SIZE) {
      if constexpr (TEAM_SIZE == 1) mbarrier_arrive(empty());
      else mbarrier_arrive_in(empty(), first_rank_of_team() + lane_index());
    }
  }
};
