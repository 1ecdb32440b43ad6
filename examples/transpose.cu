// A transpose through shared memory, with two faults to find. -D FIXED mends both.
//
//   tiletwin check examples/transpose.cu --launch examples/transpose.py      finds the race
//   tiletwin profile examples/transpose.cu --launch examples/transpose.py    finds what is slow
#ifdef FIXED
constexpr int PITCH = 33;  // one word of padding puts each row of a column in another bank
#else
constexpr int PITCH = 32;
#endif

extern "C" __global__ void transpose(const float* x, float* y, int n) {
  __shared__ float tile[32][PITCH];
  int left = blockIdx.x * 32, top = blockIdx.y * 32, lane = threadIdx.x;
  for (int turn = 0, row = threadIdx.y; turn < 4; ++turn, row += 8)
    tile[row][lane] = x[(top + row) * n + left + lane];
#ifdef FIXED
  __syncthreads();
#endif
  for (int turn = 0, row = threadIdx.y; turn < 4; ++turn, row += 8)
    y[(left + row) * n + top + lane] = tile[lane][row];
}
