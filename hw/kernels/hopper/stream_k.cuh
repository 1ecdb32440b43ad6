// Stream-K that keeps the order of summation. When the last wave would leave SMs idle, the steps of
// the last tiles are laid end to end, and each team takes an equal run of them:
//
//   tiles   |     0     |     1     |     2     |     3     |
//   teams   |       0       |       1       |       2       |
//
// Team 0 sums the head of tile 1 and hands its accumulators to team 1, which carries on the same
// chain, so the bits are those of an uncut tile. A team walks its run backwards. It hands its head
// on first and needs its neighbour's last, and so hardly ever waits.
#pragma once
#include "hopper/consumer.cuh"

struct alignas(16) Quad {
  Sum sums[4];
};

INLINE void store_release(uint32_t* flag, uint32_t value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" :: "l"(flag), "r"(value) : "memory");
}

INLINE uint32_t load_acquire(const uint32_t* flag) {
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

// Teams are numbered in the order in which they start, not by their place in the grid. A team then
// waits only for one that is already running, however few of them the GPU has room for.
INLINE uint32_t draw_ticket(const Runs& runs, uint32_t shared) {
  const uint32_t mailbox = shared + TICKET_OFFSET;
  if (threadIdx.x == 0 && blockIdx.x % TEAM_SIZE == 0) {
    const uint32_t ticket = atomicAdd(runs.flags, 1);
    for (int rank = 0; rank < TEAM_SIZE; ++rank) store_in(rank, mailbox, ticket);
  }
  cluster_sync();
  return __shfl_sync(~0u, shared_at<uint32_t>(mailbox), 0);
}

struct StreamK : Scheduler {
  uint32_t team, stop;  // what is left of its run ends before step `stop`

  INLINE StreamK(const Work& work, uint32_t team)
      : Scheduler(work, team), team(team), stop(start_of(team + 1)) {}

  INLINE uint32_t start_of(uint32_t run) const {
    return run * work.runs.share + min(run, work.runs.longer);
  }

  INLINE bool next(Tile& tile) {
    if (index < work.runs.whole_tiles) return Scheduler::next(tile);
    if (stop == start_of(team)) return false;
    const uint32_t steps = cdiv(work.depth, STAGE_DEPTH), number = (stop - 1) / steps;
    const uint32_t first = max(start_of(team), number * steps);
    locate(work.runs.whole_tiles + number, tile);
    tile.k = (first - number * steps) * STAGE_DEPTH;
    tile.steps = stop - first;
    stop = first;
    return true;
  }

  // Starts a tile's tail from the sums of its head.
  INLINE void take_over(Sums (&sums)[ROW_BLOCKS], const Consumer& consumer,
                        const Tile& tile) const {
    if (tile.k > 0) {
      const uint32_t giver = place(team - 1, consumer);
      while (!load_acquire(work.runs.flags + 1 + giver)) {}
#pragma unroll
      for (int i = 0; i < ROW_BLOCKS * QUADS; ++i) {
        const Quad quad = handed(giver, i);
        for (int j = 0; j < 4; ++j) sums[i / QUADS][i % QUADS * 4 + j] = quad.sums[j];
      }
    }
    // With a way round the main loop, ptxas would copy the sums and serialise every wgmma.
    __builtin_assume(tile.steps > 0);
  }

  // Passes a head's sums on, and returns false if the tile is finished instead.
  INLINE bool hand_on(const Sums (&sums)[ROW_BLOCKS], const Consumer& consumer,
                      const Tile& tile) const {
    if (tile.k + tile.steps * STAGE_DEPTH >= work.depth) return false;
    const uint32_t giver = place(team, consumer);
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS * QUADS; ++i) {
      const Sum* four = &sums[i / QUADS][i % QUADS * 4];
      handed(giver, i) = {four[0], four[1], four[2], four[3]};
    }
    __syncwarp();  // the flag speaks for every lane's stores
    if (lane_index() == 0) store_release(work.runs.flags + 1 + giver, 1);
    return true;
  }

 private:
  // A warp hands its sums to the warp that has its place in the next team.
  static INLINE uint32_t place(uint32_t team, const Consumer& consumer) {
    const uint32_t cta = team * TEAM_SIZE + blockIdx.x % TEAM_SIZE;
    return cta * CONSUMERS * WARPGROUP_WARPS + consumer.warp;
  }

  INLINE Quad& handed(uint32_t giver, int i) const {
    const uint32_t first = giver * ROW_BLOCKS * QUADS * WARP_THREADS + lane_index();
    return (static_cast<Quad*>(work.runs.sums) + first)[i * WARP_THREADS];
  }
};
