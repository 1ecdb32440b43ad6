// Where a CTA stands in its cluster, and how it reaches the others.
#pragma once
#include "ring.cuh"

// Ranks run down a column of the cluster first, so a pair is two CTAs one above the other.
struct Cta {
  int rank = cluster_rank();
  int down = rank % CLUSTER_M, across = rank / CLUSTER_M;
  int rank_in_pair = rank % CTA_GROUP;
  int leader = rank - rank_in_pair;  // the CTA that issues the pair's MMAs

  INLINE bool leads() const { return rank_in_pair == 0; }

  // Each mask has a bit for every rank that it names.
  INLINE uint16_t pair() const { return ((1 << CTA_GROUP) - 1) << leader; }

  // The CTAs in a row of the cluster need the same rows of A.
  INLINE uint16_t sharers_of_a() const {
    uint16_t mask = 0;
    for (int i = 0; i < CLUSTER_N; ++i) mask |= 1 << (down + i * CLUSTER_M);
    return mask;
  }

  // In a column, the even CTAs of the pairs need one half of B, and the odd ones the other.
  INLINE uint16_t sharers_of_b() const {
    uint16_t mask = 0;
    for (int i = rank_in_pair; i < CLUSTER_M; i += CTA_GROUP) mask |= 1 << (i + across * CLUSTER_M);
    return mask;
  }

  // For a leader: every CTA that copies anything into the stages of its pair.
  INLINE uint16_t suppliers() const {
    const uint16_t mine = sharers_of_a() | sharers_of_b();
    return CTA_GROUP == 2 ? mine | mine << 1 : mine;
  }
};

INLINE void mbarrier_arrive_expect_tx_in(uint32_t barrier, int rank, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;"
               :: "r"(address_in(rank, barrier)), "r"(bytes) : "memory");
}

// Waits for the four epilogue warps alone, on barrier 1. __syncthreads is barrier 0.
INLINE void epilogue_sync() { asm volatile("bar.sync 1, %0;" :: "n"(EPILOGUE_THREADS) : "memory"); }
