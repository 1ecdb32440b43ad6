// Storing a strip: the 16 rows of accumulators that one warp holds after mma.sync or wgmma.
//
// A strip is a row of 16 x 8 blocks. Of block j, the thread in lane 4g + t holds
//   sums[4j + 2h + e]  at  (row g + 8h, column 8j + 2t + e),  for h and e in {0, 1}.
//
// For SwiGLU the loader alternates 8 gate rows of the weights with their 8 up rows. A gate and its
// up are then in one thread: in neighbouring blocks or, with SWAPPED operands, in h = 0 and 1.
//
// Constants: SWAPPED (accumulator rows are output columns), PAIRED_STORES (two neighbouring outputs
// are one aligned store), and for staging BOX_ROWS, BOX_COLUMNS and BOX_SWIZZLE.
#pragma once
#include "epilogue.cuh"

constexpr int STRIP_ROWS = 16;
constexpr int GATE_ROWS = 8;

struct Position {
  int m, n;
};

// The scales of a strip's rows and columns, if whole rows of the operands have them. The lanes
// share those of the columns. That takes so few registers that a kernel can read them early.
template <int COLUMNS>
struct StripScales {
  float of_rows[2], of_columns[cdiv(COLUMNS, WARP_THREADS)];

  StripScales() = default;

  INLINE StripScales(const Epilogue& epilogue, int row, int column) {
    const auto read = [&](uint32_t index, bool of_b) {
      const int n = GATED ? index / (2 * GATE_ROWS) * GATE_ROWS + index % GATE_ROWS : index;
      const RowScales both = epilogue.scales_at(index, n, GATED ? index / GATE_ROWS % 2 : 0);
      return of_b ? both.b : both.a;
    };
#pragma unroll
    for (int h = 0; h < 2; ++h) of_rows[h] = read(row + lane_index() / 4 + 8 * h, SWAPPED);
#pragma unroll
    for (int i = 0; i < cdiv(COLUMNS, WARP_THREADS); ++i) {
      of_columns[i] = read(column + i * WARP_THREADS + lane_index(), !SWAPPED);
    }
  }

  // Those of sums[i]. The whole warp calls this.
  INLINE RowScales of(int i) const {
    float across = 0;
    if constexpr (SWAPPED ? present<ROW_SCALE> : present<COLUMN_SCALE>) {
      across = __shfl_sync(~0u, of_columns[i / 16], i / 4 % 4 * 8 + lane_index() % 4 * 2 + i % 2);
    }
    const float down = of_rows[i / 2 % 2];
    return SWAPPED ? RowScales{across, down} : RowScales{down, across};
  }
};

// Where a box in shared memory keeps one output. A swizzle is an XOR of address bits, so the lane's
// part and the block's part can be swizzled apart. The block's part is then a constant.
INLINE uint32_t box_offset(int m, int n) {
  return swizzle<BOX_SWIZZLE>((m * BOX_COLUMNS + n) * sizeof(OUT));
}

// Sends a staged box on without TMA. Each lane stores 16 bytes of a row at a time.
INLINE void store_box(const Epilogue& epilogue, uint32_t box, Position corner) {
  constexpr int VECTOR = 16 / sizeof(OUT), VECTORS = BOX_ROWS * BOX_COLUMNS / VECTOR;
#pragma unroll
  for (int turn = 0; turn < cdiv(VECTORS, WARP_THREADS); ++turn) {
    const int element = (turn * WARP_THREADS + lane_index()) * VECTOR;
    const int m = element / BOX_COLUMNS, n = element % BOX_COLUMNS;
    if (VECTORS % WARP_THREADS && m >= BOX_ROWS) break;
    const uint4 vector = shared_at<uint4>(box + box_offset(m, n));
    OUT* target = epilogue.out.data + (corner.m + m) * epilogue.out.row_stride + corner.n + n;
    if (epilogue.contains(corner.m + m, corner.n + n)) *reinterpret_cast<uint4*>(target) = vector;
  }
}

// A thread's share of a box of 16-bit outputs.
struct RoundedBox {
  static constexpr int BLOCKS = (SWAPPED ? BOX_ROWS : BOX_COLUMNS) / 8;
  uint32_t pairs[cdiv(BLOCKS, 2)][4];

  // One stmatrix stores two blocks, as four 8 x 8 matrices, and can transpose them on the way.
  INLINE void stage(uint32_t box) const {
    const int r = lane_index() % 8, h = lane_index() / 8 % 2, second = lane_index() / 16;
    const uint32_t mine =
        SWAPPED ? box_offset(8 * second + r, 8 * h) : box_offset(8 * h + r, 8 * second);
#pragma unroll
    for (int j = 0; j < BLOCKS; j += 2) {
      const uint32_t place = SWAPPED ? mine + box_offset(8 * j, 0) : mine ^ box_offset(0, 8 * j);
      stmatrix<SWAPPED>(box + place, pairs[j / 2]);
    }
  }
};

// Where the outputs of a strip's block begin. `row` and `column` are of its first accumulator.
INLINE Position block_corner(int row, int column, int block) {
  if constexpr (SWAPPED) return {column + 8 * block, GATED ? row / 2 : row};
  else return {row, (GATED ? column / 2 : column) + 8 * block};
}

template <int COLUMNS, class Sum = float>
struct Strip {
  static constexpr int HALVES = GATED && SWAPPED ? 1 : 2;
  static constexpr int BLOCKS = GATED && !SWAPPED ? COLUMNS / 16 : COLUMNS / 8;
  static constexpr int CHUNK_BLOCKS = RoundedBox::BLOCKS;
  static constexpr int CHUNKS = BLOCKS / CHUNK_BLOCKS;

  const Sum (&sums)[COLUMNS / 2];
  const Epilogue& epilogue;
  int row, column;  // of the first accumulator, as rows of the two operands
  StripScales<COLUMNS> scales = {epilogue, row, column};

  INLINE Position corner(int block) const { return block_corner(row, column, block); }

  // Where one of this thread's outputs lies within its block.
  static INLINE Position offset(int h, int e) {
    const int down = lane_index() / 4 + 8 * h, across = lane_index() % 4 * 2 + e;
    return SWAPPED ? Position{across, down} : Position{down, across};
  }

  INLINE Position position(int block, int h, int e) const {
    return {corner(block).m + offset(h, e).m, corner(block).n + offset(h, e).n};
  }

  INLINE float value(int block, int h, int e) const {
    const Position at = position(block, h, e);
    const auto finished = [&](int i, int half) {
      return epilogue.finish(to_float(sums[i]), scales.of(i), at.m, at.n, half);
    };
    if constexpr (!GATED) return finished(4 * block + 2 * h + e, 0);
    const int first = SWAPPED ? 4 * block + e : 8 * block + 2 * h + e;
    return Epilogue::gated(finished(first, 0), finished(first + (SWAPPED ? 2 : 4), 1));
  }

  INLINE auto pair(int block, int h) const {
    const float x = value(block, h, 0), y = value(block, h, 1);
    return round_pair_to<OUT>(x, y);
  }

  // The register route: each thread stores its own outputs, to any strides.
  INLINE void store(const Matrix<OUT>& out) const {
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
#pragma unroll
      for (int h = 0; h < HALVES; ++h) {
        const float x = value(block, h, 0), y = value(block, h, 1);
        const Position p = position(block, h, 0), q = position(block, h, 1);
        if constexpr (PAIRED_STORES) {
          auto pair = round_pair_to<OUT>(x, y);
          OUT* address = out.data + p.m * out.row_stride + p.n;
          if (epilogue.contains(p.m, p.n)) *reinterpret_cast<decltype(pair)*>(address) = pair;
        } else {
          if (epilogue.contains(p.m, p.n)) out.at(p.m, p.n) = round_to<OUT>(x);
          if (epilogue.contains(q.m, q.n)) out.at(q.m, q.n) = round_to<OUT>(y);
        }
      }
    }
  }

  // The staged route: write one chunk as a swizzled box, whose rows can then leave whole.
  // Returns the corner of the box in the output.
  INLINE Position stage(int chunk, uint32_t box) const {
    constexpr bool IN_MATRICES = HAS_STMATRIX && sizeof(OUT) == 2 && HALVES == 2;
    const int first = chunk * CHUNK_BLOCKS;
    if constexpr (IN_MATRICES && CHUNK_BLOCKS % 2 == 0) rounded(chunk).stage(box);
    else if constexpr (SWAPPED) stage_singles(first, box);
    else stage_pairs(first, box);
    return corner(first);
  }

  INLINE RoundedBox rounded(int chunk) const {
    RoundedBox box;
#pragma unroll
    for (int i = 0; i < 2 * CHUNK_BLOCKS; ++i) {
      box.pairs[i / 4][i % 4] = pair(chunk * CHUNK_BLOCKS + i / 2, i % 2);
    }
    return box;
  }

  // Half a warp stores four rows of a float32 block at once, and the swizzle puts those in the same
  // banks two by two. So one row of each two takes its blocks in another order.
  INLINE void stage_pairs(int first, uint32_t box) const {
    constexpr int OTHER = sizeof(OUT) == 4 ? CHUNK_BLOCKS / 2 : 0;
    const bool differs = OTHER > 0 && lane_index() / 4 & (OTHER == 1 ? 2 : 1);
    const uint32_t mine = box_offset(offset(0, 0).m, offset(0, 0).n + differs * 8 * OTHER);
#pragma unroll
    for (int h = 0; h < HALVES; ++h) {
      decltype(pair(0, 0)) pairs[CHUNK_BLOCKS];
#pragma unroll
      for (int j = 0; j < CHUNK_BLOCKS; ++j) pairs[j] = pair(first + j, h);
#pragma unroll
      for (int j = 0; j < CHUNK_BLOCKS; ++j) {
        const uint32_t place = (mine ^ box_offset(0, 8 * j)) + box_offset(8 * h, 0);
        const auto usual = pairs[j], other = pairs[j ^ OTHER];
        shared_at<decltype(pair(0, 0))>(box + place) = differs ? other : usual;
      }
    }
  }

  // Swapped, a thread's two outputs lie in two rows. Every thread's first row is even, and float32
  // rows that are all even share banks. So half the threads store their odd row first.
  INLINE void stage_singles(int first, uint32_t box) const {
    const bool differs = sizeof(OUT) == 4 && lane_index() & (GATED ? 2 : 1);
    const uint32_t mine = box_offset(offset(0, differs).m, offset(0, 0).n);
#pragma unroll
    for (int j = 0; j < CHUNK_BLOCKS; ++j) {
#pragma unroll
      for (int h = 0; h < HALVES; ++h) {
        const float x = value(first + j, h, 0), y = value(first + j, h, 1);
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const uint32_t place = mine ^ box_offset(8 * j + e, 8 * h);
          shared_at<OUT>(box + place) = round_to<OUT>(differs == e ? x : y);
        }
      }
    }
  }
};
