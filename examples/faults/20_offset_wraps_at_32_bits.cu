// Row times stride passes 2^31 at row 61681, and wraps. Only the last CTA is run here, so nearly
// all of the 2 GiB array is never touched and takes no memory.
//
// tiletwin check 20_offset_wraps_at_32_bits.cu --grid 61682 --cta 61681 --block 32 \
//     --arg uint8:61682x34816:zeros --arg int32=34816
#include "faults.cuh"

KERNEL mark_rows(uint8_t* matrix, int stride) {
  const int row = blockIdx.x;
  const int64_t start = FIXED ? int64_t(row) * stride : row * stride;
  matrix[start + threadIdx.x] = 1;  // <- out-of-bounds
}
