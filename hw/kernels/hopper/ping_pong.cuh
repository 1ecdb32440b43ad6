// Ping-pong: two consumers take alternate tiles, and take turns on the tensor cores. While one
// stores its tile, the other multiplies the next.
#pragma once
#include "hopper/consumer.cuh"

// The turn is a ring of one stage, which consumer 0 fills and consumer 1 empties.
constexpr RingPlan TURN_RING = {TURNS_OFFSET, 1, WARPGROUP_WARPS, WARPGROUP_WARPS};

struct Turns {
  Ring<TURN_RING> ring;
  bool goes_first;
  bool mine = !goes_first;  // the last tile

  // Moves on to a tile. If it is this consumer's, waits for the other's main loop to end. A wait
  // on the stages could not do that: their barriers tell only an odd lap from an even one.
  INLINE bool take() {
    mine = !mine;
    if (mine && goes_first) ring.wait_empty();
    if (mine && !goes_first) ring.wait_full();
    return mine;
  }

  INLINE void pass() {
    if (lane_index() == 0) mbarrier_arrive(goes_first ? ring.full() : ring.empty());
    ring.advance();
  }
};
