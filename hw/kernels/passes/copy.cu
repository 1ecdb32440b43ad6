// Copy matrices with any strides into rows that TMA and cp.async can read. It transposes, too.
//
// A CTA moves TILE_ROWS x 128 bytes through shared memory, so that it can read along whichever axis
// the source is contiguous in (the rows, if TRANSPOSING) and still write whole lines.
// ELEMENT is an unsigned integer type.
#include "ptx.cuh"

constexpr int TILE_WORDS = 32;
constexpr int PER_WORD = 4 / sizeof(ELEMENT);
constexpr int ROUNDS = TILE_ROWS * TILE_WORDS / THREADS;

extern "C" __global__ __launch_bounds__(THREADS) void copy_rows(
    uint32_t* __restrict__ destination, int64_t destination_words,  // a row
    const ELEMENT* __restrict__ source, int64_t matrix_stride, int64_t row_stride,
    int64_t column_stride, int rows, int columns) {
  __shared__ uint32_t tile[TILE_ROWS][TILE_WORDS + 1];  // the odd pitch spreads a column over banks

  const int tiles_across = cdiv(columns, TILE_WORDS * PER_WORD);
  const int tiles = tiles_across * cdiv(rows, TILE_ROWS), matrix = blockIdx.x / tiles;
  source += matrix * matrix_stride;
  const int first_row = blockIdx.x % tiles / tiles_across * TILE_ROWS;
  const int first_word = blockIdx.x % tiles_across * TILE_WORDS;
  griddepcontrol_launch_dependents();

#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    const int index = round * THREADS + threadIdx.x;
    const int r = TRANSPOSING ? index % TILE_ROWS : index / TILE_WORDS;
    const int w = TRANSPOSING ? index / TILE_ROWS : index % TILE_WORDS;
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < PER_WORD; ++i) {
      const int row = first_row + r, column = (first_word + w) * PER_WORD + i;
      if (row < rows && column < columns) {
        word |= uint32_t(source[row * row_stride + column * column_stride]) << (32 / PER_WORD * i);
      }
    }
    tile[r][w] = word;
  }
  __syncthreads();  // a thread stores words that others loaded

  destination += matrix * destination_words * rows;
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    const int r = round * THREADS / TILE_WORDS + threadIdx.x / TILE_WORDS;
    const int w = threadIdx.x % TILE_WORDS;
    if (first_row + r < rows && first_word + w < destination_words) {
      destination[(first_row + r) * destination_words + first_word + w] = tile[r][w];
    }
  }
}
