// c = a·b for square matrices, from uncoalesced to tensor cores.
#include <mma.h>
#define KERNEL extern "C" __global__ void

__device__ void dot(const float* a, const float* b, float* c, int n, int row, int column) {
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

KERNEL uncoalesced(const float* a, const float* b, float* c, int n) {
  dot(a, b, c, n, blockIdx.x * 32 + threadIdx.x, blockIdx.y * 32 + threadIdx.y);
}

KERNEL coalesced(const float* a, const float* b, float* c, int n) {
  dot(a, b, c, n, blockIdx.y * 32 + threadIdx.y, blockIdx.x * 32 + threadIdx.x);
}

template <int T>
__device__ void tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float as[T][T], bs[T][T];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * T + y, column = blockIdx.x * T + x;
  float sum = 0;
  for (int first = 0; first < n; first += T) {
    as[y][x] = a[row * n + first + x];
    bs[y][x] = b[(first + y) * n + column];
    __syncthreads();
    for (int k = 0; k < T; ++k) sum += as[y][k] * bs[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
KERNEL tiles_32(const float* a, const float* b, float* c, int n) { tiled<32>(a, b, c, n); }
KERNEL tiles_16(const float* a, const float* b, float* c, int n) { tiled<16>(a, b, c, n); }

// A thread keeps TM x TN sums of its CTA's T x T.
template <int T, int BK, int TM, int TN, bool VECTORS>
__device__ void in_registers(const float* a, const float* b, float* c, int n) {
  constexpr int THREADS = T * T / (TM * TN);
  __shared__ __align__(16) float as[T * BK], bs[BK * T];
  int top = threadIdx.x / (T / TN) * TM, left = threadIdx.x % (T / TN) * TN;
  a += blockIdx.y * T * n, b += blockIdx.x * T, c += blockIdx.y * T * n + blockIdx.x * T;
  float sums[TM][TN] = {};
  for (int first = 0; first < n; first += BK, a += BK, b += BK * n) {
    if constexpr (VECTORS) {
#pragma unroll
      for (int turn = 0; turn < T * BK / 4 / THREADS; ++turn) {
        int i = 4 * (turn * THREADS + threadIdx.x);
        float4 v = *(const float4*)&a[i / BK * n + i % BK];
        float* to = &as[i % BK * T + i / BK];
        to[0] = v.x, to[T] = v.y, to[2 * T] = v.z, to[3 * T] = v.w;
        *(float4*)&bs[i] = *(const float4*)&b[i / T * n + i % T];
      }
    } else {
#pragma unroll
      for (int turn = 0; turn < T * BK / THREADS; ++turn) {
        int i = turn * THREADS + threadIdx.x;
        as[i] = a[i / BK * n + i % BK], bs[i] = b[i / T * n + i % T];
      }
    }
    __syncthreads();
    for (int k = 0; k < BK; ++k)
      for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j)
          sums[i][j] += as[VECTORS ? k * T + top + i : (top + i) * BK + k] * bs[k * T + left + j];
    __syncthreads();
  }
  for (int i = 0; i < TM; ++i)
    for (int j = 0; j < TN; ++j) c[(top + i) * n + left + j] = sums[i][j];
}
#define IN_REGISTERS(name, ...) \
  KERNEL name(const float* a, const float* b, float* c, int n) { in_registers<__VA_ARGS__>(a, b, c, n); }
IN_REGISTERS(registers_8x1, 64, 8, 8, 1, false)
IN_REGISTERS(registers_4x4, 64, 16, 4, 4, false)
IN_REGISTERS(registers_8x4, 64, 16, 8, 4, false)
IN_REGISTERS(registers_8x8, 128, 8, 8, 8, false)
IN_REGISTERS(vectors_8x8, 128, 8, 8, 8, true)
IN_REGISTERS(vectors_4x4, 64, 16, 4, 4, true)

using namespace nvcuda::wmma;
using A = fragment<matrix_a, 16, 16, 16, half, row_major>;
using B = fragment<matrix_b, 16, 16, 16, half, col_major>;
using Sums = fragment<accumulator, 16, 16, 16, float>;

KERNEL wmma_direct(const half* a, const half* b, float* c, int n) {
  int row = blockIdx.y * 64 + threadIdx.x / 128 * 16, column = blockIdx.x * 64 + threadIdx.x / 32 % 4 * 16;
  A x;
  B y;
  Sums sums;
  fill_fragment(sums, 0);
  for (int k = 0; k < n; k += 16) {
    load_matrix_sync(x, a + row * n + k, n);
    load_matrix_sync(y, b + column * n + k, n);
    mma_sync(sums, x, y, sums);
  }
  store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

template <int PITCH>
__device__ void wmma_tiled(const half* a, const half* b, float* c, int n) {
  __shared__ __align__(32) half as[128][PITCH], bs[128][PITCH];
  int top = threadIdx.x / 128 * 64, left = threadIdx.x / 32 % 4 * 32;
  Sums sums[4][2];
  for (auto& pair : sums) fill_fragment(pair[0], 0), fill_fragment(pair[1], 0);
  for (int first = 0; first < n; first += 32) {
    for (int turn = 0, r = threadIdx.x / 4, k = threadIdx.x % 4 * 8; turn < 2; ++turn, r += 64) {
      *(int4*)&as[r][k] = *(const int4*)&a[(blockIdx.y * 128 + r) * n + first + k];
      *(int4*)&bs[r][k] = *(const int4*)&b[(blockIdx.x * 128 + r) * n + first + k];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 32; k += 16) {
      A x[4];
      B y[2];
      for (int i = 0; i < 4; ++i) load_matrix_sync(x[i], &as[top + 16 * i][k], PITCH);
      for (int j = 0; j < 2; ++j) load_matrix_sync(y[j], &bs[left + 16 * j][k], PITCH);
      for (int i = 0; i < 8; ++i) mma_sync(sums[i / 2][i % 2], x[i / 2], y[i % 2], sums[i / 2][i % 2]);
    }
    __syncthreads();
  }
  c += (blockIdx.y * 128 + top) * n + blockIdx.x * 128 + left;
  for (int i = 0; i < 8; ++i)
    store_matrix_sync(c + i / 2 * 16 * n + i % 2 * 16, sums[i / 2][i % 2], n, mem_row_major);
}
KERNEL wmma_conflicted(const half* a, const half* b, float* c, int n) { wmma_tiled<32>(a, b, c, n); }
KERNEL wmma_padded(const half* a, const half* b, float* c, int n) { wmma_tiled<40>(a, b, c, n); }
