// One K tile on its way from global memory, through a slot of the input ring, to the tensor core.
// A and B are the instruction's operands: with SWAPPED, A is the caller's b.
#pragma once
#include "blackwell/cluster.cuh"
#include "blackwell/tcgen05.cuh"
#include "tma.cuh"

constexpr int ROW_BYTES = 128;  // a K tile is one row of the widest swizzle deep
constexpr int MMA_BYTES = 32;   // and an MMA takes a quarter of it
constexpr int ATOM_BYTES = 512, ATOM_SCALES = 4, ATOM_COLUMNS = 4;

// The numbers of one operand. Its scales fill `bands` x ATOMS_ALONG_K atoms, of 128 rows each.
struct OperandPlan {
  int offset, tile_bytes;
  int box_rows;  // fetched by one CTA
  bool is_weights;  // the caller's b, which may be a stack of matrices
  bool stacked;  // SwiGLU weights with all the gates together, which TMA interleaves
  int scales_offset, scales_bytes, scales_column, bands;
};
constexpr OperandPlan A = A_PLAN, B = B_PLAN;

struct OperandMaps {
  const TensorMap &a, &b, &sfa, &sfb;
};

// Where a K tile goes, which barrier counts its bytes, and where it comes from.
struct Slot {
  uint32_t shared;
  int index;
  uint32_t barrier;
  int matrix;  // of the weights
};

// Only Blackwell lets a copy report to a barrier in the other CTA of the pair.
// The box lands at `to` in each CTA of `ranks`, and each reports to its own pair's `barrier`.
template <bool MULTICAST>
INLINE void tma_load_for_group(uint32_t to, const TensorMap& map, int4 at, uint32_t barrier,
                               uint16_t ranks) {
  if constexpr (MULTICAST)
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster" GROUP " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;"
                 :: "r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier),
                    "h"(ranks) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 GROUP " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                 :: "r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
                 : "memory");
}

// Fetches part `part` of the tile's rows, for every CTA in `sharers`.
template <OperandPlan X>
INLINE void load_rows(const TensorMap& map, Slot slot, int first_row, int k_tile, int part,
                      uint16_t sharers) {
  constexpr int BOX_BYTES = X.box_rows * ROW_BYTES;
  const int row = first_row + part * X.box_rows, k = k_tile * BK;
  const int matrix = X.is_weights ? slot.matrix : 0;
  const int4 at = X.stacked ? int4{k, 0, row / 2, matrix} : int4{k, row, 0, matrix};
  const uint32_t to = slot.shared + X.offset + slot.index * X.tile_bytes + part * BOX_BYTES;
  tma_load_for_group<(BOX_BYTES < X.tile_bytes)>(to, map, at, slot.barrier, sharers);
}

// Scales are small, so every CTA fetches its own.
template <OperandPlan X>
INLINE void load_scales(const TensorMap& map, Slot slot, int tile, int k_tile) {
  const int4 at = {0, k_tile * ATOMS_ALONG_K, tile * X.bands, X.is_weights ? slot.matrix : 0};
  const uint32_t to = slot.shared + X.scales_offset + slot.index * X.scales_bytes;
  tma_load_for_group<false>(to, map, at, slot.barrier, 0);
}

// An MMA wants the bands of one atom side by side in tensor memory.
template <OperandPlan X>
INLINE uint32_t scales_in_tmem(uint32_t tmem, int slot, int atom) {
  return tmem + X.scales_column + (slot * ATOMS_ALONG_K + atom) * X.bands * ATOM_COLUMNS;
}

template <OperandPlan X>
INLINE void copy_scales_to_tmem(uint32_t shared, uint32_t tmem, int slot) {
  const uint32_t first = shared + X.scales_offset + slot * X.scales_bytes;
#pragma unroll
  for (int band = 0; band < X.bands; ++band) {
#pragma unroll
    for (int atom = 0; atom < ATOMS_ALONG_K; ++atom) {
      const uint32_t from = first + (band * ATOMS_ALONG_K + atom) * ATOM_BYTES;
      tcgen05_copy_scales(scales_in_tmem<X>(tmem, slot, atom) + band * ATOM_COLUMNS,
                          describe(SCALE_DESCRIPTOR, from));
    }
  }
}

// Issues the four MMAs of a K tile. They run after the copies, in the order of issue.
INLINE void multiply_slot(uint32_t shared, uint32_t tmem, int slot, uint32_t d, bool accumulate) {
  if constexpr (HAS_SCALES) {
    copy_scales_to_tmem<A>(shared, tmem, slot);
    copy_scales_to_tmem<B>(shared, tmem, slot);
  }
  const uint64_t a = describe(OPERAND_DESCRIPTOR, shared + A.offset + slot * A.tile_bytes);
  const uint64_t b = describe(OPERAND_DESCRIPTOR, shared + B.offset + slot * B.tile_bytes);
  constexpr uint32_t instructions[] = INSTRUCTION_DESCRIPTORS;  // they differ in their scale ids
#pragma unroll
  for (int step = 0; step < ROW_BYTES / MMA_BYTES; ++step) {
    const int along_k = step * MMA_BYTES / 16;  // descriptors count in 16 bytes
    const int atom = step * ATOMS_ALONG_K / ATOM_SCALES;
    tcgen05_mma(d, a + along_k, b + along_k, instructions[step],
                scales_in_tmem<A>(tmem, slot, atom), scales_in_tmem<B>(tmem, slot, atom),
                accumulate || step > 0);
  }
}
