// Our quick curand_init against NVIDIA's, which the host runs.
#define QUALIFIERS static inline __host__ __device__
#include <curand_kernel.h>

#include <cstdio>

constexpr int COUNT = 2048;

// An odd stride reaches every value of every digit, and subsequences beyond the table.
__host__ __device__ unsigned first_value(unsigned i) {
  curandState state;
  curand_init(1234, i < COUNT - 32 ? i * 8321 : i * 1000003ull, i < COUNT - 32 ? 0 : 5, &state);
  return curand(&state);
}

__global__ void draw(unsigned* values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = first_value(i);
}

int main() {
  unsigned* values;
  cudaMallocManaged(&values, sizeof(unsigned) * COUNT);
  draw<<<COUNT / 32, 32>>>(values);
  cudaDeviceSynchronize();
  int same = 0;
  for (int i = 0; i < COUNT; ++i) same += values[i] == first_value(i);
  printf("%d\n", same);
}
