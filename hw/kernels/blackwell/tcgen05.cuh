// Blackwell's own instructions, one function each: tcgen05, and cluster launch control.
//
// Constants: CTA_GROUP (1 or 2), MMA_KIND (what follows `kind::`), HAS_SCALES, CLUSTER_SIZE.
#pragma once
#include "../ptx.cuh"

// Every tcgen05 instruction of a kernel must name the same CTA group.
#if CTA_GROUP == 2
#define GROUP ".cta_group::2"
#else
#define GROUP ".cta_group::1"
#endif

// ---- Tensor memory. A whole warp runs each of these. An address is lane << 16 | column.

// Writes the address of the columns to shared memory. In a pair, a warp of each CTA must ask.
INLINE void tmem_allocate(uint32_t result, int columns) {
  asm volatile("tcgen05.alloc" GROUP ".sync.aligned.shared::cta.b32 [%0], %1;"
               :: "r"(result), "r"(columns) : "memory");
}

INLINE void tmem_free(uint32_t address, int columns) {
  asm volatile("tcgen05.relinquish_alloc_permit" GROUP ".sync.aligned;");
  asm volatile("tcgen05.dealloc" GROUP ".sync.aligned.b32 %0, %1;"
               :: "r"(address), "r"(columns) : "memory");
}

// Thread t starts to load eight columns of lane t.
INLINE void tmem_load_32_lanes(float* to, uint32_t address) {
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]),
                 "=f"(to[4]), "=f"(to[5]), "=f"(to[6]), "=f"(to[7])
               : "r"(address) : "memory");
}

// Thread t starts to load four columns of lane t % 16. The last 16 threads skip SKIP columns.
template <int SKIP>
INLINE void tmem_load_16_lanes(float* to, uint32_t address) {
  asm volatile("tcgen05.ld.sync.aligned.16x32bx2.x4.b32 {%0, %1, %2, %3}, [%4], %5;"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
               : "r"(address), "n"(SKIP) : "memory");
}

INLINE void tmem_wait_for_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }

// Barriers do not order tcgen05's work by themselves. One of these goes on each side of a barrier.
INLINE void tcgen05_fence_before_sync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}

INLINE void tcgen05_fence_after_sync() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// ---- The tensor core. One thread runs each of these, for both CTAs of a pair.

// A matrix descriptor is its constant fields, plus a shared address in units of 16 bytes.
INLINE uint64_t describe(uint64_t fields, uint32_t address) {
  return fields | (address & 0x3FFFF) >> 4;
}

// Copy an atom of scales into four columns. Each quarter of the lanes gets all of it.
INLINE void tcgen05_copy_scales(uint32_t tmem, uint64_t atom) {
  asm volatile("tcgen05.cp" GROUP ".32x128b.warpx4 [%0], %1;" :: "r"(tmem), "l"(atom) : "memory");
}

// d = a * b, plus the old d if `accumulate`. Without scales, `sfa` and `sfb` are not used.
INLINE void tcgen05_mma(uint32_t d, uint64_t a, uint64_t b,
                        uint32_t instruction, uint32_t sfa, uint32_t sfb, bool accumulate) {
  asm volatile("{\n\t.reg .pred accumulate;\n\tsetp.ne.b32 accumulate, %6, 0;\n\t"
               "tcgen05.mma" GROUP ".kind::" MMA_KIND " [%0], %1, %2, %3, "
#if HAS_SCALES
               "[%4], [%5], "
#endif
               "accumulate;\n\t}"
               :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(sfa), "r"(sfb),
                  "r"(int(accumulate)) : "memory");
}

// Once this thread's earlier copies and MMAs have finished, arrive on `barrier` in each CTA of
// `ranks`, a mask.
INLINE void tcgen05_commit(uint32_t barrier, uint16_t ranks) {
  if constexpr (CLUSTER_SIZE == 1)
    asm volatile("tcgen05.commit" GROUP ".mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :: "r"(barrier) : "memory");
  else
    asm volatile("tcgen05.commit" GROUP ".mbarrier::arrive::one.shared::cluster"
                 ".multicast::cluster.b64 [%0], %1;" :: "r"(barrier), "h"(ranks) : "memory");
}

// ---- Cluster launch control: a running cluster cancels one that has not started, and stands in.

// The 16-byte response lands in every CTA of the cluster, and is counted on each one's `barrier`.
INLINE void clc_try_cancel(uint32_t response, uint32_t barrier) {
  asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
               ".multicast::cluster::all.b128 [%0], [%1];"
               :: "r"(response), "r"(barrier) : "memory");
}

// Returns whether a cluster was cancelled, and if so sets the block index of its first CTA.
INLINE bool clc_read_response(uint32_t response, int& x, int& y) {
  int cancelled;
  asm volatile("{\n\t.reg .b128 response;\n\t.reg .pred cancelled;\n\t"
               "ld.shared.b128 response, [%3];\n\t"
               "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, response;\n\t"
               "@cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 "
               "{%1, %2, _, _}, response;\n\t"
               "selp.b32 %0, 1, 0, cancelled;\n\t}"
               : "=r"(cancelled), "+r"(x), "+r"(y) : "r"(response) : "memory");
  return cancelled;
}
