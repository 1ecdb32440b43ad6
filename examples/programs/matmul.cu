// A tiled matmul that times itself and checks itself against cuBLAS, as most such programs do.
//
//   tiletwin run matmul.cu 128                  runs it
//   tiletwin run -D FORGET_BARRIER matmul.cu    shows the race that a missing barrier causes
#include <cublas_v2.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int TILE = 16;

__global__ void matmul(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
    b_tile[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
    __syncthreads();
    for (int k = 0; k < TILE; ++k) sum += a_tile[y][k] * b_tile[k][x];
#ifndef FORGET_BARRIER
    __syncthreads();
#endif
  }
  if (row < n && column < n) c[row * n + column] = sum;
}

int main(int argc, char** argv) {
  int n = argc > 1 ? atoi(argv[1]) : 64;
  size_t bytes = sizeof(float) * n * n;
  std::vector<float> a(n * n), b(n * n), ours(n * n), theirs(n * n);
  for (int i = 0; i < n * n; ++i) a[i] = i % 17 / 7.0f - 1, b[i] = i % 13 / 3.0f - 2;

  float *device_a, *device_b, *device_c;
  cudaMalloc(&device_a, bytes);
  cudaMalloc(&device_b, bytes);
  cudaMalloc(&device_c, bytes);
  cudaMemcpy(device_a, a.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(device_b, b.data(), bytes, cudaMemcpyHostToDevice);

  cudaEvent_t start, end;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  dim3 block(TILE, TILE), grid((n + TILE - 1) / TILE, (n + TILE - 1) / TILE);
  cudaEventRecord(start);
  for (int turn = 0; turn < 100; ++turn) matmul<<<grid, block>>>(device_a, device_b, device_c, n);
  cudaEventRecord(end);
  cudaMemcpy(ours.data(), device_c, bytes, cudaMemcpyDeviceToHost);
  float milliseconds;
  cudaEventElapsedTime(&milliseconds, start, end);
  fprintf(stderr, "%.1f microseconds a launch\n", milliseconds * 10);

  // cuBLAS is column-major, so it multiplies the transposes in the other order.
  cublasHandle_t cublas;
  cublasCreate(&cublas);
  float one = 1, zero = 0;
  cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, device_b, n, device_a, n, &zero,
              device_c, n);
  cudaMemcpy(theirs.data(), device_c, bytes, cudaMemcpyDeviceToHost);

  int wrong = 0;  // the two add in different orders, so their last bits differ
  for (int i = 0; i < n * n; ++i) wrong += !(fabsf(ours[i] - theirs[i]) < 1e-5f * n);
  printf("c[0] = %a, c[last] = %a\n", ours.front(), ours.back());
  printf("%d of %d values differ from cuBLAS's\n", wrong, n * n);
  return wrong > 0;
}
