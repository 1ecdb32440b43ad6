// One operand's tile on its way from global memory, through a stage, into a warp's fragments.
//
// Every size is a power of two, so an index splits into the bits that a thread owns and the bits
// that an unrolled loop counts. A thread works its part of an address out once, and the compiler
// folds the loop's part into the instruction.
#pragma once
#include "multistage/instructions.cuh"

// The numbers of reference.plans.multistage.TilePlan.
struct TilePlan {
  int rows, depth, itemsize;
  bool k_major;
  int panel_width, swizzle;
  int traded_low, traded_high;
  bool gated;
  bool ragged;  // the operand's lines are not whole 16-byte chunks
};

// A matrix [rows, K] in global memory, or a stack of them. For SwiGLU, the first row of each pair.
struct GlobalMatrix {
  const uint8_t* data;
  int64_t matrix_bytes;  // from one matrix of a stack to the next
  int64_t pair_offset;  // bytes from such a row to its partner
  uint32_t pitch;       // 16-byte chunks from one row to the next, or one k to the next if MN-major
  int rows;

  INLINE GlobalMatrix of(int matrix) const {
    return {data + matrix * matrix_bytes, 0, pair_offset, pitch, rows};
  }
};

struct Coordinate { uint32_t row, k; };

template <TilePlan PLAN>
struct Tile {
  static constexpr uint32_t WIDTH = PLAN.panel_width;
  static constexpr uint32_t LINES = PLAN.k_major ? PLAN.rows : PLAN.depth;
  static constexpr uint32_t BYTES = PLAN.rows * PLAN.depth * PLAN.itemsize;
  static constexpr int OPERAND_ROWS = PLAN.gated ? PLAN.rows / 2 : PLAN.rows;

  // Some MN-major tiles reorder their lines, so that those read together use different banks.
  static INLINE uint32_t trade_bits(uint32_t k) {
    const uint32_t differ = (k >> PLAN.traded_low ^ k >> PLAN.traded_high) & 1;
    return k ^ differ << PLAN.traded_low ^ differ << PLAN.traded_high;
  }

  // Where an element lives in the stage.
  static INLINE uint32_t offset(Coordinate at) {
    const uint32_t line = PLAN.k_major ? at.row : trade_bits(at.k);
    const uint32_t byte = (PLAN.k_major ? at.k : at.row) * PLAN.itemsize;
    const uint32_t plain = (byte / WIDTH * LINES + line) * WIDTH + byte % WIDTH;
    return swizzle<PLAN.swizzle>(plain);
  }

  // Move a thread's offset on by a constant. Only the swizzle's three bits can collide.
  static INLINE uint32_t moved(uint32_t thread_offset, Coordinate by) {
    constexpr uint32_t SWIZZLED_BITS = 0x70;
    return (thread_offset ^ (offset(by) & SWIZZLED_BITS)) + (offset(by) & ~SWIZZLED_BITS);
  }

  // The first element of a 16-byte chunk. Chunks count along each line of a panel, then down it.
  static INLINE Coordinate chunk(uint32_t index) {
    const uint32_t plain = 16 * index, line = plain / WIDTH % LINES;
    const uint32_t along = (plain / (WIDTH * LINES) * WIDTH + plain % WIDTH) / PLAN.itemsize;
    return PLAN.k_major ? Coordinate{line, along} : Coordinate{along, trade_bits(line)};
  }
};

// One thread's share of copying tile after tile along K. Neighbouring threads take neighbouring
// chunks, which coalesces the reads and spreads the writes over the banks.
template <TilePlan PLAN, uint32_t COPIERS>
struct TileCopier {
  using Layout = Tile<PLAN>;
  static constexpr uint32_t CHUNKS = Layout::BYTES / 16;
  static constexpr uint32_t COPIES = cdiv(CHUNKS, COPIERS);

  GlobalMatrix operand;
  const uint8_t* source;  // this thread's first chunk of the next tile
  uint32_t target;
  int rows_left, k_left;  // from that chunk to the edges
  bool idle;              // a small tile has fewer chunks than there are threads

  INLINE TileCopier(const GlobalMatrix& operand, int first_row, int k_begin, int k_end, int thread)
      : operand(operand), idle(CHUNKS < COPIERS && thread >= CHUNKS) {
    const Coordinate first = Layout::chunk(thread);
    const int64_t line = PLAN.k_major ? first_row : k_begin;
    const int64_t along = PLAN.k_major ? k_begin : first_row;
    source = moved(operand.data + line * 16 * operand.pitch + along * PLAN.itemsize, first);
    target = Layout::offset(first);
    rows_left = operand.rows - first_row - operand_row(first.row);
    set_k_left(k_end - k_begin - int(first.k));
  }

  // Start the `part`-th of `PARTS` parts of the copy. Past an edge, cp.async writes zeros.
  template <uint32_t PARTS>
  INLINE void copy(uint32_t stage, uint32_t part) const {
    if (idle) return;
#pragma unroll
    for (uint32_t i = 0; i < COPIES; ++i) {
      if (i * PARTS / COPIES != part) continue;
      const Coordinate at = Layout::chunk(i * COPIERS);
      cp_async<16>(stage + Layout::moved(target, at), moved(source, at), bytes_inside(at));
    }
  }

  INLINE void advance() {
    source = moved(source, {0, uint32_t(PLAN.depth)});
    set_k_left(k_left - PLAN.depth);
  }

 private:
  // A gated tile holds 8 rows, then their 8 partners.
  static INLINE int operand_row(uint32_t row) { return PLAN.gated ? row / 16 * 8 + row % 8 : row; }

  // Moves a pointer into the operand on, by a way within the tile.
  INLINE const uint8_t* moved(const uint8_t* pointer, Coordinate by) const {
    const uint32_t lines = PLAN.k_major ? operand_row(by.row) : by.k;
    if (lines > 0) pointer = mad_wide(operand.pitch, 16 * lines, pointer);
    if (PLAN.gated && by.row / 8 % 2) pointer += operand.pair_offset;
    return pointer + (PLAN.k_major ? by.k : by.row) * PLAN.itemsize;
  }

  // Past the end of K no row is left either. That spares most copies a second comparison.
  INLINE void set_k_left(int depth) {
    k_left = depth;
    if (k_left <= 0) rows_left = 0;
  }

  // Only a ragged line can end within a chunk.
  INLINE int bytes_inside(Coordinate at) const {
    const int row = operand_row(at.row), k = at.k;
    const int elements = PLAN.k_major ? k_left - k : rows_left - row;
    const int bytes = PLAN.ragged ? min(elements, 16 / PLAN.itemsize) * PLAN.itemsize : 16;
    return row < rows_left && (k == 0 || k < k_left) ? bytes : 0;
  }
};

// One lane's share of reading fragments. mma.sync wants A's four matrices ordered down the rows
// first. B's go along K first, so that each pair of registers serves one instruction.
template <TilePlan PLAN, bool IS_A>
struct TileReader {
  using Layout = Tile<PLAN>;
  static constexpr uint32_t STEP = 32 / PLAN.itemsize;  // the K of one instruction

  uint32_t source;

  INLINE TileReader(int warp_row) {
    const Coordinate at = first_read(lane_index());
    source = Layout::offset({warp_row + at.row, at.k});
  }

  INLINE Fragment read(uint32_t stage, uint32_t strip, uint32_t step) const {
    const auto address = [&](Coordinate at = {}) {
      return stage + Layout::moved(source, {16 * strip + at.row, STEP * step + at.k});
    };
    Fragment fragment;
    if constexpr (PLAN.k_major) {
      ldmatrix(fragment.x, address());
    } else if constexpr (PLAN.itemsize == 2) {
      ldmatrix_trans(fragment.x, address());
    } else if constexpr (PLAN.itemsize == 4) {  // ldmatrix transposes only 16-bit elements
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) fragment.x[i] = shared_at<uint32_t>(address(matrix(i)));
    } else {
      uint32_t pairs[4];
      ldmatrix_trans(pairs, address());
      split_row_pairs(fragment.x[0], fragment.x[IS_A ? 1 : 2], pairs[0], pairs[1]);
      split_row_pairs(fragment.x[IS_A ? 2 : 1], fragment.x[3], pairs[2], pairs[3]);
    }
    return fragment;
  }

 private:
  // The corner of the i-th matrix.
  static INLINE Coordinate matrix(uint32_t i) {
    return {8 * (IS_A ? i % 2 : i / 2), STEP / 2 * (IS_A ? i / 2 : i % 2)};
  }

  // The element whose address this lane gives, in the first fragment of a tile.
  static INLINE Coordinate first_read(uint32_t lane) {
    const Coordinate corner = matrix(lane / 8);
    if (PLAN.k_major) return {corner.row + lane % 8, corner.k};
    if (PLAN.itemsize == 2) return {corner.row, corner.k + lane % 8};
    if (PLAN.itemsize == 4) return {lane / 4, lane % 4};
    return {0, lane / 16 * 16 + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2};
  }

  // ldmatrix transposes FP8 two rows at a time, which leaves quad q with rows 2q and 2q + 1. It
  // should hold rows q and q + 8, and two shuffles deliver those.
  static INLINE void split_row_pairs(uint32_t& upper, uint32_t& lower, uint32_t k01, uint32_t k23) {
    const uint32_t even_row = __byte_perm(k01, k23, 0x6420);
    const uint32_t odd_row = __byte_perm(k01, k23, 0x7531);
    const int quad = lane_index() / 4, odd = quad % 2;
    const int has_upper = quad / 2 * 4 + lane_index() % 4, has_lower = has_upper + 16;
    const uint32_t x = __shfl_sync(~0u, quad < 4 ? even_row : odd_row, odd ? has_lower : has_upper);
    const uint32_t y = __shfl_sync(~0u, quad < 4 ? odd_row : even_row, odd ? has_upper : has_lower);
    upper = odd ? y : x;
    lower = odd ? x : y;
  }
};
