// Zero the counters and flags of the kernel that follows. Each call has its own, so calls on other
// streams cannot disturb them, and each replay of a graph starts afresh.
#include "ptx.cuh"

extern "C" __global__ void clear_words(uint32_t* words, int count) {
  griddepcontrol_launch_dependents();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) words[index] = 0;
}
