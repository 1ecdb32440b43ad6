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

template <int COLUMNS, class Sum = float>
struct Strip {
  static constexpr int HALVES = GATED && SWAPPED ? 1 : 2;
  static constexpr int BLOCKS = GATED && !SWAPPED ? COLUMNS / 16 : COLUMNS / 8;
  static constexpr int CHUNK_BLOCKS = (SWAPPED ? BOX_ROWS : BOX_COLUMNS) / 8;
  static constexpr int CHUNKS = BLOCKS / CHUNK_BLOCKS;

  const Sum (&sums)[COLUMNS / 2];
  const Epilogue& epilogue;
  int row, column;  // of the first accumulator, as rows of the two operands

  // Where the outputs of a block begin.
  INLINE Position corner(int block) const {
    if constexpr (SWAPPED) return {column + 8 * block, GATED ? row / 2 : row};
    else return {row, (GATED ? column / 2 : column) + 8 * block};
  }

  // Where one of this thread's outputs lies within its block.
  static INLINE Position offset(int h, int e) {
    const int down = lane_index() / 4 + 8 * h, across = lane_index() % 4 * 2 + e;
    return SWAPPED ? Position{across, down} : Position{down, across};
  }

  INLINE Position position(int block, int h, int e) const {
    return {corner(block).m + offset(h, e).m, corner(block).n + offset(h, e).n};
  }

  INLINE float value(int block, int h, int e) const {
    const auto [m, n] = position(block, h, e);
    if constexpr (!GATED) return epilogue.finish(to_float(sums[4 * block + 2 * h + e]), m, n);
    const int first = SWAPPED ? 4 * block + e : 8 * block + 2 * h + e;
    const int second = first + (SWAPPED ? 2 : 4);
    return epilogue.finish_gated(to_float(sums[first]), to_float(sums[second]), m, n);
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

  // Where a box in shared memory keeps one output.
  static INLINE uint32_t box_offset(int m, int n) {
    return swizzle<BOX_SWIZZLE>((m * BOX_COLUMNS + n) * sizeof(OUT));
  }

  // The staged route: write one chunk as a swizzled box, whose rows can then leave whole.
  // Returns the corner of the box in the output.
  INLINE Position stage(int chunk, uint32_t box) const {
    // A swizzle is an XOR of address bits, so the lane's part and the block's part can be swizzled
    // apart. The block's part is then a constant.
    const uint32_t mine = box_offset(offset(0, 0).m, offset(0, 0).n);
#pragma unroll
    for (int j = 0; j < CHUNK_BLOCKS; ++j) {
#pragma unroll
      for (int h = 0; h < HALVES; ++h) {
        const int block = chunk * CHUNK_BLOCKS + j;
        const float x = value(block, h, 0), y = value(block, h, 1);
        if constexpr (SWAPPED) {
          shared_at<OUT>(box + (mine ^ box_offset(8 * j, 8 * h))) = round_to<OUT>(x);
          shared_at<OUT>(box + (mine ^ box_offset(8 * j + 1, 8 * h))) = round_to<OUT>(y);
        } else {
          auto pair = round_pair_to<OUT>(x, y);
          const uint32_t place = (mine ^ box_offset(0, 8 * j)) + box_offset(8 * h, 0);
          shared_at<decltype(pair)>(box + place) = pair;
        }
      }
    }
    return corner(chunk * CHUNK_BLOCKS);
  }

  // Sends a staged box on without TMA. Each lane stores 16 bytes of a row at a time.
  INLINE void store_box(uint32_t box, Position corner) const {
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
};
