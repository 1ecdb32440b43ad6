// One thread's share of an accumulator, on its way from tensor memory to the output.
//
// The epilogue drains DRAIN_WIDTH columns of tensor memory at a time. A thread gets SUMS
// neighbouring sums of one accumulator row, and turns them into RESULTS elements of the output.
#pragma once
#include "blackwell/schedule.cuh"
#include "epilogue.cuh"
#include "tma.cuh"

// A lone CTA with 64 rows fills only 16 lanes of each quarter, so two threads share a row.
constexpr bool HALF_LANES = BM == 64 && CTA_GROUP == 1;
// A CTA of a pair with 64 rows keeps the right half of its columns in the upper 64 lanes.
constexpr int FOLDS = MMA_N / ACCUMULATOR_WIDTH;

constexpr int SUMS = HALF_LANES ? DRAIN_WIDTH / 2 : DRAIN_WIDTH;
constexpr int SUMS_PER_RESULT = GATED ? 2 : 1;
constexpr int RESULTS = SUMS / SUMS_PER_RESULT;

struct Position { int m, n; };

// The output element to which the sum at (row, column) of the accumulators belongs.
INLINE Position position_of(int row, int column) {
  return SWAPPED ? Position{column, row / SUMS_PER_RESULT}
                 : Position{row, column / SUMS_PER_RESULT};
}

// COUNT values that one load or store moves.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Run {
  T values[COUNT];
};

struct Drain {
  int row, fold = 0, first_column = 0;  // within the tile, and within a step
  float sums[SUMS];  // the results take the place of the first RESULTS of them

  INLINE Drain() {
    const int thread = threadIdx.x;
    if constexpr (HALF_LANES) {
      row = thread / WARP_THREADS * 16 + thread % 16;
      first_column = lane_index() / 16 * SUMS;
    } else {
      row = thread % BM;
      fold = thread / BM;
    }
  }

  // The tile's column at which a step starts, for the threads of one fold.
  static INLINE int step_column(int step, int fold) {
    return fold * ACCUMULATOR_WIDTH + step * DRAIN_WIDTH;
  }

  // Where result `i` lies, from the corner of the step.
  INLINE Position place(int i) const {
    const int turn = SWAPPED && GATED ? row % 2 : 0;  // see finish_gated
    return position_of(row, first_column + i * SUMS_PER_RESULT + turn);
  }

  INLINE void start_loading(uint32_t accumulator, int step) {
    const int quarter = threadIdx.x / WARP_THREADS * WARP_THREADS;
    const uint32_t address = accumulator + (quarter << 16) + step * DRAIN_WIDTH;
#pragma unroll
    for (int i = 0; i < SUMS; i += HALF_LANES ? 4 : 8) {
      if constexpr (HALF_LANES) tmem_load_16_lanes<SUMS>(sums + i, address + i);
      else tmem_load_32_lanes(sums + i, address + i);
    }
  }

  // The sums of int8 arrive as integers.
  INLINE void convert() {
#pragma unroll
    for (float& sum : sums) sum = is_same<SUM, int> ? to_float(__float_as_int(sum)) : sum;
  }

  INLINE void finish(const Epilogue& epilogue, Position corner) {
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) {
      const int m = corner.m + place(i).m, n = corner.n + place(i).n;
      // Nobody stores what lies past an edge. The branch also keeps the compiler from fetching
      // every bias and residual of the step at once, for which there are too few registers.
      if (i % 16 == 0 && !epilogue.contains(m, n)) break;
      sums[i] = epilogue.finish(sums[i], epilogue.scales_at(m, n), m, n);
    }
  }

  // `bias` is the tile's, in shared memory, with a value for each row of the weights.
  INLINE void finish_gated(const Epilogue& epilogue, Position corner, uint32_t bias, int step) {
    constexpr int COUNT = SWAPPED ? 1 : SUMS;
    Run<BIAS, COUNT> biases;
    if constexpr (present<BIAS>) {
      const int first = SWAPPED ? row : step_column(step, fold) + first_column;
      biases = shared_at<decltype(biases)>(bias + first * sizeof(BIAS));
    }
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
      const Position at = position_of(row, first_column + i);
      const int half = (SWAPPED ? row : i) % 2;
      const RowScales by = epilogue.scales_at(corner.m + at.m, corner.n + at.n, half);
      const float addend = Matrix<BIAS>{biases.values, 0, 1}.value(0, i % COUNT);
      sums[i] = epilogue.scale_and_add(sums[i], by, 1, addend);
    }
#pragma unroll
    for (int i = 0; i < SUMS / 2; ++i) {
      float first = sums[2 * i], second = sums[2 * i + 1];
      if constexpr (SWAPPED) {
        // A pair lies in two neighbouring lanes. They trade, and take the columns in turns.
        const bool odd = row % 2;
        const float received = __shfl_xor_sync(~0u, odd ? first : second, 1);
        first = odd ? received : first;
        second = odd ? second : received;
      }
      sums[i] = Epilogue::gated(first, second);
    }
  }

  // Unswapped, a thread's results are neighbours in the output, and leave up to 16 bytes at a time.
  static constexpr int VECTOR = RESULTS * sizeof(OUT) < 16 ? RESULTS : 16 / sizeof(OUT);
  using Vector = Run<decltype(round_pair_to<OUT>(0, 0)), VECTOR / 2>;

  INLINE Vector vector(int first) const {
    Vector rounded;
#pragma unroll
    for (int i = 0; i < VECTOR / 2; ++i) {
      rounded.values[i] = round_pair_to<OUT>(sums[first + 2 * i], sums[first + 2 * i + 1]);
    }
    return rounded;
  }

  // The register route.
  INLINE void store(const Epilogue& epilogue, Position corner) const {
    constexpr bool IN_VECTORS = WHOLE_VECTORS && !SWAPPED;
#pragma unroll
    for (int i = 0; i < RESULTS; i += IN_VECTORS ? VECTOR : 1) {
      const int m = corner.m + place(i).m, n = corner.n + place(i).n;
      if (!epilogue.contains(m, n)) continue;
      if constexpr (IN_VECTORS) reinterpret_cast<Vector&>(epilogue.out.at(m, n)) = vector(i);
      else epilogue.out.at(m, n) = round_to<OUT>(sums[i]);
    }
  }

  // The staged route. An output tile is a run of boxes, each of which is one TMA store.
  static constexpr int BOX_BYTES = BOX_ROWS * BOX_COLUMNS * sizeof(OUT);
  static constexpr int BOXES_PER_FOLD = SWAPPED ? BM / SUMS_PER_RESULT / BOX_COLUMNS : 1;
  static_assert(!STAGED || FOLDS * BOXES_PER_FOLD * BOX_BYTES == OUTPUT_TILE_BYTES);

  INLINE uint32_t staged_at(uint32_t tile, uint32_t m, uint32_t n) const {
    const uint32_t box = fold * BOXES_PER_FOLD + n / BOX_COLUMNS;
    const uint32_t offset = box * BOX_BYTES + (m * BOX_COLUMNS + n % BOX_COLUMNS) * sizeof(OUT);
    return tile + swizzle<BOX_SWIZZLE>(offset);
  }

  INLINE void stage(uint32_t tile) const {
    if constexpr (SWAPPED) stage_singles(tile);
    else stage_vectors(tile);
  }

  // Swapped, a thread's results lie down a column of the output. Where two threads share that
  // column, their i-th results would share a bank, so the second stores its own in another order.
  INLINE void stage_singles(uint32_t tile) const {
    constexpr int OTHER = !HALF_LANES ? 0 : BOX_SWIZZLE ? 4 % RESULTS : 1;
    const bool differs = first_column > 0;
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) {
      const Position at = place(differs ? i ^ OTHER : i);
      const float usual = sums[i], other = sums[i ^ OTHER];
      shared_at<OUT>(staged_at(tile, at.m, at.n)) = round_to<OUT>(differs ? other : usual);
    }
  }

  // Neighbouring threads hold neighbouring rows. With no swizzle, rows that are 128 bytes apart
  // share their banks, so each stores its vectors in an order of its own: the i-th is i ^ order.
  INLINE void stage_vectors(uint32_t tile) const {
    constexpr int MINE = RESULTS / VECTOR, IN_A_ROW = BOX_SWIZZLE ? 1 : BOX_COLUMNS / VECTOR;
    const int order = row * BOX_COLUMNS * sizeof(OUT) / 128 % IN_A_ROW;
    Vector vectors[MINE];
#pragma unroll
    for (int i = 0; i < MINE; ++i) {
      vectors[i] = vector(i * VECTOR);
      if constexpr (HALF_LANES && IN_A_ROW > 1) {  // a row's two threads may trade their halves
#pragma unroll
        for (auto& pair : vectors[i].values) pair = trade(pair, order & MINE ? 16 : 0);
      }
    }
#pragma unroll
    for (int i = 0; i < MINE; ++i) {
      Vector chosen = vectors[i];
#pragma unroll
      for (int other = 1; other < MINE; ++other) {
        if (order % MINE == other) chosen = vectors[i ^ other];
      }
      const int n = (place(0).n + i * VECTOR) ^ order * VECTOR;
      shared_at<Vector>(staged_at(tile, row, n)) = chosen;
    }
  }

  template <class Pair>
  static INLINE Pair trade(Pair pair, int distance) {
    if constexpr (is_same<Pair, float2>) return {trade(pair.x, distance), trade(pair.y, distance)};
    else return __shfl_xor_sync(~0u, pair, distance);
  }

  static INLINE void send_boxes(const TensorMap& map, uint32_t staged, Tile tile, int step) {
#pragma unroll
    for (int box = 0; box < FOLDS * BOXES_PER_FOLD; ++box) {
      const int column = tile.column + step_column(step, box / BOXES_PER_FOLD);
      const Position corner = position_of(tile.row, column);
      const int n = corner.n + box % BOXES_PER_FOLD * BOX_COLUMNS;
      tma_store(map, staged + box * BOX_BYTES, n, corner.m);
    }
  }
};
