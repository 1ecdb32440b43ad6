// Two streams fill halves of an array, a graph scales it, and Thrust sorts and sums it.
//
//   tiletwin run pipeline.cu                    runs it
//   tiletwin run -D FORGET_EVENT pipeline.cu    shows a race between the streams
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <cstdio>

constexpr int COUNT = 1024, BLOCK = 128;

__constant__ float factor;
__managed__ int large_values = 0;

__global__ void fill(float* values, int first) {
  int i = first + blockIdx.x * BLOCK + threadIdx.x;
  values[i] = __sinf(i) + sqrtf(i);
}

__global__ void scale(float* values) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  values[i] *= factor;
  if (values[i] > 100) atomicAdd(&large_values, 1);
  if (i == 7) printf("value 7 is now %.9g\n", values[i]);
}

int main() {
  float *values, chosen = 1.7f;
  cudaMallocManaged(&values, COUNT * sizeof(float));
  cudaMemcpyToSymbol(factor, &chosen, sizeof chosen);
  cudaStream_t first, second;
  cudaStreamCreate(&first);
  cudaStreamCreate(&second);

  fill<<<COUNT / 2 / BLOCK, BLOCK, 0, first>>>(values, 0);
  fill<<<COUNT / 2 / BLOCK, BLOCK, 0, second>>>(values, COUNT / 2);
#ifndef FORGET_EVENT
  cudaEvent_t filled;
  cudaEventCreate(&filled);
  cudaEventRecord(filled, second);
  cudaStreamWaitEvent(first, filled);
#endif

  cudaGraph_t graph;
  cudaGraphExec_t scaling;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  scale<<<COUNT / BLOCK, BLOCK, 0, first>>>(values);
  cudaStreamEndCapture(first, &graph);
  cudaGraphInstantiate(&scaling, graph);
  for (int turn = 0; turn < 3; ++turn) cudaGraphLaunch(scaling, first);
  cudaDeviceSynchronize();

  thrust::sort(thrust::device, values, values + COUNT);
  // In double this sum is exact, so it does not depend on the order in which Thrust adds.
  double sum = thrust::reduce(thrust::device, values, values + COUNT, 0.0);
  printf("%d large values, median %a, sum %a\n", large_values, values[COUNT / 2], sum);
  return cudaFree(values);
}
