// Kernels that mostly move data: copies, strided access, transposes, reductions and stencils.
#include <cuda_bf16.h>
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL copy(const float* x, float* y, int n) {
  if (THREAD < n) y[THREAD] = x[THREAD];
}

KERNEL copy_vectors(const float4* x, float4* y, int n) {
  if (THREAD < n / 4) y[THREAD] = x[THREAD];
}

KERNEL saxpy(const float* x, float* y, int n) {
  for (int i = THREAD; i < n; i += gridDim.x * blockDim.x) y[i] += 2.0f * x[i];
}

KERNEL fill(const float*, float4* y, int n) {
  if (THREAD < n / 4) y[THREAD] = make_float4(THREAD, 1, 2, 3);
}

KERNEL gelu(const __nv_bfloat16* x, __nv_bfloat16* y, int n) {
  if (THREAD >= n) return;
  float v = __bfloat162float(x[THREAD]);
  y[THREAD] = __float2bfloat16(0.5f * v * (1 + tanhf(0.79788f * (v + 0.044715f * v * v * v))));
}

KERNEL strided_read(const float* x, float* y, int stride) { y[THREAD] = x[THREAD * stride]; }

KERNEL strided_write(const float* x, float* y, int stride) { y[THREAD * stride] = x[THREAD]; }

KERNEL gather(const float* x, float* y, const int* index) { y[THREAD] = x[index[THREAD]]; }

KERNEL transpose_direct(const float* x, float* y, int n) {
  int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) y[column * n + row + j] = x[(row + j) * n + column];
}

template <int PITCH>
__device__ void transpose_tile(const float* x, float* y, int n) {
  __shared__ float tile[32][PITCH];
  int left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int j = threadIdx.y, turn = 0; turn < 4; j += 8, ++turn)
    tile[j][threadIdx.x] = x[(top + j) * n + left + threadIdx.x];
  __syncthreads();
  for (int j = threadIdx.y, turn = 0; turn < 4; j += 8, ++turn)
    y[(left + j) * n + top + threadIdx.x] = tile[threadIdx.x][j];
}
KERNEL transpose_conflicted(const float* x, float* y, int n) { transpose_tile<32>(x, y, n); }
KERNEL transpose_padded(const float* x, float* y, int n) { transpose_tile<33>(x, y, n); }

KERNEL sum_atomics(const float* x, float* y, int) { atomicAdd(y, x[THREAD]); }

KERNEL sum_interleaved(const float* x, float* y, int) {
  __shared__ float part[256];
  part[threadIdx.x] = x[THREAD];
  __syncthreads();
  for (unsigned gap = 1; gap < blockDim.x; gap *= 2) {
    if (threadIdx.x % (2 * gap) == 0) part[threadIdx.x] += part[threadIdx.x + gap];
    __syncthreads();
  }
  if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

KERNEL sum_tree(const float* x, float* y, int) {
  __shared__ float part[256];
  part[threadIdx.x] = x[THREAD];
  __syncthreads();
  for (unsigned gap = blockDim.x / 2; gap; gap /= 2) {
    if (threadIdx.x < gap) part[threadIdx.x] += part[threadIdx.x + gap];
    __syncthreads();
  }
  if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

__device__ float warp_sum(float v) {
  for (int gap = 16; gap; gap /= 2) v += __shfl_xor_sync(~0u, v, gap);
  return v;
}

KERNEL sum_shuffles(const float4* x, float* y, int n) {
  float sum = 0;
  for (int i = THREAD; i < n / 4; i += gridDim.x * blockDim.x) sum += x[i].x + x[i].y + x[i].z + x[i].w;
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(y, sum);
}

KERNEL histogram(const unsigned* x, unsigned* y, int n) {
  __shared__ unsigned bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = THREAD; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[x[i] >> 4 & 255], 1);
  __syncthreads();
  atomicAdd(&y[threadIdx.x], bins[threadIdx.x]);
}

KERNEL row_sums_by_thread(const float* x, float* y, int n) {
  float sum = 0;
  for (int j = 0; j < n; ++j) sum += x[THREAD * n + j];
  y[THREAD] = sum;
}

KERNEL row_sums_by_warp(const float* x, float* y, int n) {
  float sum = 0;
  for (int j = threadIdx.x % 32; j < n; j += 32) sum += x[THREAD / 32 * n + j];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) y[THREAD / 32] = sum;
}

KERNEL softmax_three_passes(const float* x, float* y, int n) {
  x += THREAD / 32 * n, y += THREAD / 32 * n;
  float top = -1e30f, sum = 0;
  for (int j = threadIdx.x % 32; j < n; j += 32) top = fmaxf(top, x[j]);
  for (int gap = 16; gap; gap /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, gap));
  for (int j = threadIdx.x % 32; j < n; j += 32) sum += expf(x[j] - top);
  sum = warp_sum(sum);
  for (int j = threadIdx.x % 32; j < n; j += 32) y[j] = expf(x[j] - top) / sum;
}

KERNEL scan(const float* x, float* y, int) {
  __shared__ float part[2][256];
  int side = 0;
  part[0][threadIdx.x] = x[THREAD];
  for (int gap = 1; gap < 256; gap *= 2, side ^= 1) {
    __syncthreads();
    float before = threadIdx.x >= gap ? part[side][threadIdx.x - gap] : 0;
    part[side ^ 1][threadIdx.x] = part[side][threadIdx.x] + before;
  }
  y[THREAD] = part[side][threadIdx.x];
}

KERNEL five_points(const float* x, float* y, int n) {
  int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y, i = row * n + column;
  if (row > 0 && row < n - 1 && column > 0 && column < n - 1)
    y[i] = 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - n] + x[i + n]);
}

KERNEL blur_direct(const float* __restrict__ x, float* y, int n) {
  int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
  float sum = 0;
  for (int r = -3; r <= 3; ++r)
    for (int c = -3; c <= 3; ++c)
      sum += x[min(max(row + r, 0), n - 1) * n + min(max(column + c, 0), n - 1)];
  y[row * n + column] = sum * (1.0f / 49);
}

KERNEL blur_tiled(const float* x, float* y, int n) {
  __shared__ float tile[14][38];
  int left = blockIdx.x * 32, top = blockIdx.y * 8;
  for (int i = threadIdx.y * 32 + threadIdx.x; i < 14 * 38; i += 256)
    tile[i / 38][i % 38] = x[min(max(top + i / 38 - 3, 0), n - 1) * n + min(max(left + i % 38 - 3, 0), n - 1)];
  __syncthreads();
  float sum = 0;
  for (int r = 0; r < 7; ++r)
    for (int c = 0; c < 7; ++c) sum += tile[threadIdx.y + r][threadIdx.x + c];
  y[(top + threadIdx.y) * n + left + threadIdx.x] = sum * (1.0f / 49);
}

KERNEL filter(const float* x, float* y, int) {
  __shared__ float window[256 + 32], taps[32];
  for (int i = threadIdx.x; i < 256 + 32; i += 256) window[i] = x[blockIdx.x * 256 + i];
  if (threadIdx.x < 32) taps[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  float sum = 0;
  for (int tap = 0; tap < 32; ++tap) sum += taps[tap] * window[threadIdx.x + tap];
  y[THREAD] = sum;
}

KERNEL column_sums(const float* x, float* y, int n) {
  float sum = 0;
  for (int row = blockIdx.y; row < n; row += gridDim.y) sum += x[row * n + THREAD];
  atomicAdd(&y[THREAD], sum);
}
