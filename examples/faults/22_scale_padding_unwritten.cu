// Three blocks are padded to four. The fourth block's values are zero, so its scale seems not to
// matter; but whatever was left in that memory may be a NaN.
//
// tiletwin check 22_scale_padding_unwritten.cu --block 32 --arg float32:3x32 --arg float32:3 \
//     --arg int32=3 --arg float32:32
#include "faults.cuh"

constexpr int PADDED_BLOCKS = 4;

KERNEL scaled_sum(const Row* blocks, const float* block_scales, int count, float* out) {
  __shared__ float scales[PADDED_BLOCKS];
  const int lane = threadIdx.x;
  if (lane < count) {
    scales[lane] = block_scales[lane];
  } else if (FIXED && lane < PADDED_BLOCKS) {
    scales[lane] = 0;
  }
  __syncthreads();

  float sum = 0;
  for (int block = 0; block < PADDED_BLOCKS; ++block) {
    const float value = block < count ? blocks[block].values[lane] : 0;
    sum = fmaf(value, scales[block], sum);  // <- uninitialized
  }
  out[lane] = sum;
}
