// How the quantizing kernels share a matrix out among threads, and read it.
//
// A thread owns a run of 16 values along K, in each of PASSES rows. LANES_PER_ROW neighbouring
// lanes lie side by side, so a block of 32 values is two lanes' runs and a block of 128 is eight.
//
// Constants: Input, BLOCK_ROWS, THREADS, RUN, LANES_PER_ROW, PASSES, and LOADS_VECTORS, which says
// that every run is whole, contiguous and on 16 bytes.
#pragma once
#include "floats.cuh"
#include "minifloat.cuh"

constexpr int INPUT_BYTES = sizeof(Input);
constexpr int RUN_WORDS = RUN * INPUT_BYTES / 4;
constexpr int WARPS = THREADS / WARP_THREADS;
constexpr int ROWS_PER_PASS = THREADS / LANES_PER_ROW;

// One of the values in a word of input.
template <class T>
INLINE float value_in(uint32_t word, bool high) {
  if constexpr (is_same<T, f32>) return __uint_as_float(word);
  else return to_float(T{uint16_t(high ? word >> 16 : word)});
}

// max(so_far, |word|), for both halves at once where a word holds two values. NaN wins.
INLINE uint32_t max_magnitude(uint32_t so_far, uint32_t word) {
  if constexpr (is_same<Input, f32>) return max(so_far, word & ~FLOAT32_SIGN);
  if constexpr (is_same<Input, bf16>) {
    asm("abs.bf16x2 %0, %0;" : "+r"(word));
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(so_far) : "r"(word));
  } else {
    asm("abs.f16x2 %0, %0;" : "+r"(word));
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(so_far) : "r"(word));
  }
  return so_far;
}

// A run as it lay in memory. It is widened only when used, which halves the registers that wait.
struct Run {
  uint32_t words[RUN_WORDS] = {};

  float operator[](int i) const { return value_in<Input>(words[i * INPUT_BYTES / 4], i % 2); }

  void load(const char* first) {
#pragma unroll
    for (int word = 0; word < RUN_WORDS; word += 4) {
      const uint4 four = *(const uint4*)(first + 4 * word);
      words[word] = four.x, words[word + 1] = four.y;
      words[word + 2] = four.z, words[word + 3] = four.w;
    }
  }

  void gather(const char* first, int64_t stride, int count) {
#pragma unroll
    for (int i = 0; i < RUN; ++i, first += stride) {
      if constexpr (is_same<Input, f32>) words[i] = i < count ? *(const uint32_t*)first : 0;
      else words[i / 2] |= (i < count ? *(const uint16_t*)first : 0u) << 16 * (i % 2);
    }
  }

  // The bits of the largest magnitude. They order as the floats do, and NaN comes after infinity.
  uint32_t amax_bits() const {
    uint32_t amax = 0;
#pragma unroll
    for (uint32_t word : words) amax = max_magnitude(amax, word);
    const float low = value_in<Input>(amax, false), high = value_in<Input>(amax, true);
    return max(__float_as_uint(low), __float_as_uint(high));
  }
};

// A matrix with any strides, which count bytes. It is a stack of layers, one for each index of the
// batch axes, and no tile runs from one layer into the next.
struct Matrix {
  const char* first;
  int64_t row_stride, k_stride;
  uint32_t layer_rows, k;
};

// This thread's part of its CTA's tile. Tiles are numbered along K first, the order of memory.
struct Place {
  uint32_t first_row, end_row, column;

  explicit Place(const Matrix& x) {
    constexpr uint32_t TILE_ROWS = ROWS_PER_PASS * PASSES, TILE_COLUMNS = LANES_PER_ROW * RUN;
    const uint32_t tiles_per_band = (x.k + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const uint32_t bands_per_layer = (x.layer_rows + TILE_ROWS - 1) / TILE_ROWS;
    const uint32_t band = blockIdx.x / tiles_per_band;
    const uint32_t layer = BLOCK_ROWS == 1 ? 0 : band / bands_per_layer;  // only tall blocks care
    const uint32_t tile_row = layer * x.layer_rows + (band - layer * bands_per_layer) * TILE_ROWS;
    first_row = tile_row + threadIdx.x / LANES_PER_ROW;
    column = blockIdx.x % tiles_per_band * TILE_COLUMNS + threadIdx.x % LANES_PER_ROW * RUN;
    end_row = column < x.k ? (layer + 1) * x.layer_rows : 0;
  }

  uint32_t row(int pass) const { return first_row + pass * ROWS_PER_PASS; }
  bool is_inside(int pass) const { return row(pass) < end_row; }
};

INLINE Run read_run(const Matrix& x, uint32_t row, uint32_t column) {
  const char* first = x.first + row * x.row_stride + column * x.k_stride;
  Run run;
  if constexpr (LOADS_VECTORS) run.load(first);
  else run.gather(first, x.k_stride, x.k - column);
  return run;
}

// All the loads come first, so that they wait for memory together. Outside the matrix is zero.
INLINE void read_runs(Run (&runs)[PASSES], const Matrix& x, const Place& place) {
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    if (place.is_inside(pass)) runs[pass] = read_run(x, place.row(pass), place.column);
  }
}

// The largest value in each aligned group of LANES lanes.
template <int LANES>
INLINE uint32_t max_over_lanes(uint32_t value) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2)
    value = max(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

// The largest value in the CTA. A kernel calls this once, so the slots are never reused.
INLINE uint32_t max_over_cta(uint32_t value) {
  __shared__ uint32_t of_warp[WARPS];
  value = __reduce_max_sync(~0u, value);
  if (lane_index() == 0) of_warp[threadIdx.x / WARP_THREADS] = value;
  __syncthreads();
  return __reduce_max_sync(~0u, of_warp[threadIdx.x % WARPS]);
}
