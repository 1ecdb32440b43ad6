// The tensor memory accelerator: one thread asks for a whole box, and the hardware does the
// addressing, the swizzle and the edges. Coordinates go innermost first.
#pragma once
#include "ptx.cuh"

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

INLINE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map));
}

// The parts of a load that stay the same for every box of a stage.
struct TmaLoad {
  const TensorMap& map;
  uint32_t barrier;  // is credited with the box's bytes, even those filled in past an edge
  uint16_t ctas;     // with multicast, a bit for each rank that receives the box and the credit
  int matrix;        // of a stack
};

// Bytes that are read only once should push nothing else out of L2. All other loads go without a
// hint: any hint, even evict_normal, slows SMs that fetch the same tile at the same time.
INLINE uint64_t evict_first_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// PTX wants the rank and the options spelled out, so one macro spells all the forms.
#define TMA_LOAD_FORM(rank, coordinates, modifiers, options, ...)                            \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global"                        \
               ".mbarrier::complete_tx::bytes" modifiers                                     \
               " [%0], [%1, {" coordinates "}], [%2]" options ";"                            \
               :: "r"(destination), "l"(&load.map), "r"(load.barrier), "h"(load.ctas),       \
                  "l"(STREAMED ? evict_first_policy() : 0), __VA_ARGS__ : "memory")
#define TMA_LOAD(rank, coordinates, ...)                                                     \
  if constexpr (MULTICAST && STREAMED)                                                       \
    TMA_LOAD_FORM(rank, coordinates, ".multicast::cluster.L2::cache_hint", ", %3, %4", __VA_ARGS__); \
  else if constexpr (MULTICAST)                                                              \
    TMA_LOAD_FORM(rank, coordinates, ".multicast::cluster", ", %3", __VA_ARGS__);            \
  else if constexpr (STREAMED)                                                               \
    TMA_LOAD_FORM(rank, coordinates, ".L2::cache_hint", ", %4", __VA_ARGS__);                \
  else                                                                                       \
    TMA_LOAD_FORM(rank, coordinates, "", "", __VA_ARGS__)

template <bool MULTICAST, bool STREAMED = false>
INLINE void tma_load(const TmaLoad& load, uint32_t destination, int x, int y) {
  TMA_LOAD("2d", "%5, %6", "r"(x), "r"(y));
}

template <bool MULTICAST, bool STREAMED = false>
INLINE void tma_load(const TmaLoad& load, uint32_t destination, int x, int y, int z) {
  TMA_LOAD("3d", "%5, %6, %7", "r"(x), "r"(y), "r"(z));
}

template <bool MULTICAST, bool STREAMED = false>
INLINE void tma_load(const TmaLoad& load, uint32_t destination, int x, int y, int z, int w) {
  TMA_LOAD("4d", "%5, %6, %7, %8", "r"(x), "r"(y), "r"(z), "r"(w));
}

template <bool MULTICAST, bool STREAMED = false>
INLINE void tma_load(const TmaLoad& load, uint32_t destination, int x, int y, int z, int w, int v) {
  TMA_LOAD("5d", "%5, %6, %7, %8, %9", "r"(x), "r"(y), "r"(z), "r"(w), "r"(v));
}

INLINE void tma_store(const TensorMap& map, uint32_t source, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
               :: "l"(&map), "r"(source), "r"(x), "r"(y) : "memory");
}

INLINE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's newest store groups still read shared memory.
template <int PENDING>
INLINE void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

// TMA and wgmma reach shared memory by another path than loads and stores, the async proxy.
// This orders the thread's earlier accesses before later ones that take that path.
INLINE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
