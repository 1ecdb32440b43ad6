// The scale of a whole tensor, worked out on the GPU so that the host need not wait for it.
//
// Each CTA writes its tile's maximum, and one CTA then reads them all. Atomics would spare that
// second kernel, but would need a kernel before them to clear the maximum.
#include "quantize/recipes.cuh"
#include "quantize/tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
find_tile_maxima(uint32_t* __restrict__ maxima, Matrix x) {
  Run runs[PASSES];
  read_runs(runs, x, Place(x));

  // A run is one NVFP4 block. One that is not finite is left out, and spoils only itself. Under
  // fp8_tensor the block is the whole tensor.
  uint32_t largest = 0;
#pragma unroll
  for (const Run& run : runs) {
    const uint32_t amax = run.amax_bits();
    if (PER_TENSOR || amax < FLOAT32_INFINITY) largest = max(largest, amax);
  }
  largest = max_over_cta(largest);
  if (threadIdx.x == 0) maxima[blockIdx.x] = largest;
}

extern "C" __global__ void __launch_bounds__(THREADS)
choose_tensor_scale(TensorScale* found, float* stored, const uint32_t* __restrict__ maxima,
                    int count) {
  uint32_t largest = 0;
#pragma unroll 16
  for (int i = threadIdx.x; i < count; i += THREADS) largest = max(largest, maxima[i]);
  largest = max_over_cta(largest);
  if (threadIdx.x == 0) {
    const float amax = __uint_as_float(largest);
    TensorScale tensor = {__uint_as_float(FLOAT32_NAN)};
    if (!PER_TENSOR) tensor = tensor_scale_for(amax);
    else if (amax <= FLOAT32_MAX) tensor.decode = __uint_as_float(float32_scaling(amax).scale_bits);
    *found = tensor;
    *stored = RECIPE == COMPRESSED_TENSORS ? tensor.encode : tensor.decode;
  }
}
