// Loops bound by an arithmetic pipe, by shared memory or by latency.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

template <class T, int CHAINS>
__device__ void horner(const float* x, float* y, int turns) {
  T v = x[THREAD], sums[CHAINS], total = 0;
  for (int c = 0; c < CHAINS; ++c) sums[c] = c;
  for (int turn = 0; turn < turns; ++turn)
    for (T& sum : sums) sum = sum * v + T(0.5);
  for (T sum : sums) total += sum;
  y[THREAD] = total;
}
KERNEL fma_eight_chains(const float* x, float* y, int n) { horner<float, 8>(x, y, n); }
KERNEL fma_one_chain(const float* x, float* y, int n) { horner<float, 1>(x, y, n); }
KERNEL fma_doubles(const float* x, float* y, int n) { horner<double, 4>(x, y, n); }

KERNEL fast_sines(const float* x, float* y, int n) {
  float v = x[THREAD], sum = 0;
  for (int turn = 0; turn < n; ++turn) sum += __sinf(v += 0.01f);
  y[THREAD] = sum;
}

KERNEL exps_and_logs(const float* x, float* y, int n) {
  float v = x[THREAD];
  for (int turn = 0; turn < n; ++turn) v = logf(1 + expf(-v));
  y[THREAD] = v;
}

KERNEL divisions(const float* x, float* y, int n) {
  float v = fabsf(x[THREAD]) + 1, root = 1;
  for (int turn = 0; turn < n; ++turn) root = v / root + sqrtf(root);
  y[THREAD] = root;
}

KERNEL hashes(const unsigned* x, unsigned* y, int n) {
  unsigned v = x[THREAD];
  for (int turn = 0; turn < n; ++turn) v ^= v >> 15, v *= 0x2c1b3c6du, v ^= v << 7, v += turn;
  y[THREAD] = v;
}

KERNEL bodies(const float4* x, float* y, int n) {
  __shared__ float4 others[256];
  float4 me = x[THREAD];
  float3 pull = {0, 0, 0};
  for (int first = 0; first < n; first += 256) {
    others[threadIdx.x] = x[first + threadIdx.x];
    __syncthreads();
    for (float4 other : others) {
      float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
      float weight = other.w * inverse * inverse * inverse;
      pull.x += dx * weight, pull.y += dy * weight, pull.z += dz * weight;
    }
    __syncthreads();
  }
  y[THREAD] = pull.x + pull.y + pull.z;
}

template <int STRIDE>
__device__ void reread_shared(const float* x, float* y, int n) {
  __shared__ float table[1024];
  for (int i = threadIdx.x; i < 1024; i += 256) table[i] = x[i];
  __syncthreads();
  float sum = 0;
  for (int turn = 0; turn < n; ++turn) sum += table[(threadIdx.x * STRIDE + turn) % 1024];
  y[THREAD] = sum;
}
KERNEL shared_spread(const float* x, float* y, int n) { reread_shared<1>(x, y, n); }
KERNEL shared_conflicted(const float* x, float* y, int n) { reread_shared<8>(x, y, n); }

KERNEL chase(const int* next, int* y, int n) {
  int at = THREAD;
  for (int turn = 0; turn < n; ++turn) at = next[at];
  y[THREAD] = at;
}
