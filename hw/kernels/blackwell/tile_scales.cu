// Gather plain row-major scales into atoms of 128 rows by 4 scales: one CTA an atom, one thread a
// row. The rows of each MMA tile start a new atom, so a tile may have any number of rows, and with
// 128 or 256 this is the usual tiled layout. All padding is zero, since a stale byte may be a NaN.
//
// A SwiGLU's stacked weights reach shared memory interleaved, so their scales are interleaved here.
// `stacked_rows` is then H, and otherwise 0. `mask` clears the sign that an NVFP4 scale may carry.
// Strides count bytes.
//
// Constants: THREADS, the rows of an atom; TILE_ROWS; and SLAB_ROWS, those of a cluster's tiles.
#include "groups.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
tile_scales(uint32_t* __restrict__ atoms, const uint8_t* __restrict__ scales, int64_t matrix_stride,
            int64_t row_stride, int64_t column_stride, const Groups groups, int bands, int columns,
            int stacked_rows, uint32_t mask) {
  constexpr int TILE_BANDS = cdiv(TILE_ROWS, THREADS);
  const int atoms_along_k = cdiv(columns, 4), first_column = blockIdx.x % atoms_along_k * 4;
  const int band = blockIdx.x / atoms_along_k % bands, matrix = blockIdx.x / atoms_along_k / bands;

  // Each group's rows begin a new slab.
  Group group;
  const uint32_t top = band / TILE_BANDS * TILE_ROWS;
  const bool exists = GroupFinder<SLAB_ROWS>{groups}.find(top / SLAB_ROWS, group);

  // Word w of an atom holds the scales of row 32 * (w % 4) + w / 4.
  const int row_in_tile = band % TILE_BANDS * THREADS + threadIdx.x % 4 * 32 + threadIdx.x / 4;
  const int row = group.first + top - group.first_tile * SLAB_ROWS + row_in_tile;
  const bool has_scales = exists && row_in_tile < TILE_ROWS && row < group.end;
  const int source_row = stacked_rows ? row % 2 * stacked_rows + row / 2 : row;
  scales += matrix * matrix_stride + source_row * row_stride;

  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (has_scales && first_column + i < columns)
      word |= (scales[(first_column + i) * column_stride] & mask) << 8 * i;
  atoms[int64_t(blockIdx.x) * THREADS + threadIdx.x] = word;
}
