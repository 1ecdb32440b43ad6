// mbarriers and clusters. A phase of an mbarrier ends once all its arrivals, and all the bytes that
// they announced, are in. A waiter names the phase by its parity.
#pragma once
#include "ptx.cuh"

constexpr int BARRIER_BYTES = 8;

INLINE void mbarrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}

INLINE void mbarrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

INLINE void mbarrier_arrive_expect_tx(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(barrier), "r"(bytes) : "memory");
}

// The address that a place in this CTA's shared memory has in CTA `rank`.
INLINE uint32_t address_in(int rank, uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void store_in(int rank, uint32_t address, uint32_t x) {
  asm volatile("st.shared::cluster.u32 [%0], %1;"
               :: "r"(address_in(rank, address)), "r"(x) : "memory");
}

// The same for 16 bytes, which that CTA's `barrier` counts when they land, as it does TMA's.
INLINE void send_to(int rank, uint32_t address, float4 x, uint32_t barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [%0], {%1, %2, %3, %4}, [%5];"
               :: "r"(address_in(rank, address)), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w),
                  "r"(address_in(rank, barrier)) : "memory");
}

// Arrives on the same barrier in CTA `rank` of the cluster. Its scope is the CTA, which is enough
// to say "I have finished reading". It would not publish writes.
INLINE void mbarrier_arrive_in(uint32_t barrier, int rank) {
  const uint32_t remote = address_in(rank, barrier);
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(remote) : "memory");
}

INLINE void mbarrier_wait(uint32_t barrier, int parity) {
  uint32_t ended;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "  selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended) : "r"(barrier), "r"(parity) : "memory");
  } while (!ended);
}

// Publishes this thread's mbarrier_init calls to TMA, and through the next cluster barrier.
INLINE void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Waits for every thread of the cluster. Relaxed: it publishes only what a fence has released.
INLINE void cluster_sync_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Waits for every thread of the cluster, and publishes all their writes.
INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

INLINE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
