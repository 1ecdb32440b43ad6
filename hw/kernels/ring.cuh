// A ring of stages between a producer and its consumers.
//
// Each stage has two mbarriers: `full` ends a phase when the stage has been filled, and `empty`
// when every consumer has finished with it. In shared memory all the full barriers come first.
#pragma once
#include "mbarrier.cuh"

struct RingPlan {
  int offset, stages, full_arrivals, empty_arrivals, expected_bytes;
};

// One role's place in a ring. The producer and each consumer have their own.
template <RingPlan PLAN>
struct Ring {
  uint32_t shared;  // the start of shared memory
  int stage = 0;
  int lap = 0;  // only its parity is kept

  INLINE uint32_t full() const { return shared + PLAN.offset + stage * BARRIER_BYTES; }
  INLINE uint32_t empty() const { return full() + PLAN.stages * BARRIER_BYTES; }

  INLINE void wait_full() const { mbarrier_wait(full(), lap); }

  // Waits for the previous lap's release. A fresh barrier counts that phase as ended, so the first
  // lap never waits.
  INLINE void wait_empty() const { mbarrier_wait(empty(), lap ^ 1); }

  INLINE void advance() {
    if (++stage == PLAN.stages) {
      stage = 0;
      lap ^= 1;
    }
  }

  INLINE void initialise() const {
    for (Ring each{shared}; each.stage < PLAN.stages; ++each.stage) {
      mbarrier_init(each.full(), PLAN.full_arrivals);
      mbarrier_init(each.empty(), PLAN.empty_arrivals);
    }
  }
};
