// Kernels as applications write them, each with a mix of work.
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__device__ float warp_sum(float x) {
  for (int gap = 16; gap; gap /= 2) x += __shfl_xor_sync(~0u, x, gap);
  return x;
}

KERNEL matrix_vector(const half2* w, const half2* x, float* y, int n) {
  const int row = THREAD / 32;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < n / 2; i += 32) {
    const float2 a = __half22float2(w[size_t(row) * n / 2 + i]), b = __half22float2(x[i]);
    sum += a.x * b.x + a.y * b.y;
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) y[row] = sum;
}

KERNEL rms_norm(const float* x, const float* gain, float* y, int n) {
  __shared__ float parts[32];
  x += size_t(blockIdx.x) * n, y += size_t(blockIdx.x) * n;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[i] * x[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0);
  const float scale = rsqrtf(sum / n + 1e-6f);
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * scale * gain[i];
}

KERNEL rotary(const float* x, float* y, int n) {
  const int pair = THREAD % 64, token = THREAD / 64, first = token * 128 + pair;
  float sine, cosine;
  sincosf(token % n * powf(10000, -pair / 64.0f), &sine, &cosine);
  y[first] = x[first] * cosine - x[first + 64] * sine;
  y[first + 64] = x[first] * sine + x[first + 64] * cosine;
}

KERNEL adam(float* weights, const float* gradients, float* means, float* squares, int n) {
  const float g = gradients[THREAD];
  const float mean = means[THREAD] = 0.9f * means[THREAD] + 0.1f * g;
  const float square = squares[THREAD] = 0.99f * fabsf(squares[THREAD]) + 0.01f * g * g;
  weights[THREAD] -= 1e-3f * mean / (sqrtf(square) + 1e-8f);
}

KERNEL embed(const float4* table, float4* y, const int* tokens, int n) {
  const float4* row = table + size_t(tokens[blockIdx.x]) * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[size_t(blockIdx.x) * n + i] = row[i];
}

KERNEL to_grey(const unsigned char* rgb, unsigned char* grey, int n) {
  const unsigned char* p = rgb + 3 * THREAD;
  grey[THREAD] = 0.299f * p[0] + 0.587f * p[1] + 0.114f * p[2];
}

struct Particle {
  float x, y, z, vx, vy, vz, mass;
};

KERNEL move_particles(Particle* particles, int n) {
  Particle& p = particles[THREAD];
  p.x += p.vx * 0.01f, p.y += p.vy * 0.01f, p.z += p.vz * 0.01f;
}

KERNEL heat_3d(const double* x, double* y, int n) {
  const int i = THREAD, j = blockIdx.y * blockDim.y + threadIdx.y, k = blockIdx.z;
  if (!i || !j || !k || i == n - 1 || j == n - 1 || k == n - 1) return;
  const int at = (k * n + j) * n + i;
  y[at] = 0.4 * x[at] +
          0.1 * (x[at - 1] + x[at + 1] + x[at - n] + x[at + n] + x[at - n * n] + x[at + n * n]);
}

KERNEL convolve(const float* x, const float* filters, float* y, int n) {
  const int column = THREAD, row = blockIdx.y * blockDim.y + threadIdx.y, side = n + 2;
  float sum = 0;
  for (int channel = 0; channel < 32; ++channel) {
    for (int tap = 0; tap < 9; ++tap) {
      sum += x[(channel * side + row + tap / 3) * side + column + tap % 3] *
             filters[(blockIdx.z * 32 + channel) * 9 + tap];
    }
  }
  y[(blockIdx.z * n + row) * n + column] = fmaxf(sum, 0);
}

KERNEL sparse_rows(const float* values, const float* x, float* y, const int* columns, int n) {
  float sum = 0;
  for (int i = THREAD * n; i < (THREAD + 1) * n; ++i) sum += values[i] * x[columns[i] / n];
  y[THREAD] = sum;
}

KERNEL bitonic_sort(const float* x, float* y, int n) {
  __shared__ float keys[1024];
  keys[threadIdx.x] = x[THREAD];
  for (int size = 2; size <= blockDim.x; size *= 2) {
    for (int gap = size / 2; gap; gap /= 2) {
      __syncthreads();
      const float mine = keys[threadIdx.x], other = keys[threadIdx.x ^ gap];
      __syncthreads();
      const bool wants_less = !(threadIdx.x & size) == !(threadIdx.x & gap);
      keys[threadIdx.x] = wants_less ? fminf(mine, other) : fmaxf(mine, other);
    }
  }
  y[THREAD] = keys[threadIdx.x];
}

KERNEL nearest_centre(const float4* points, const float4* centres, int* nearest, int n) {
  const float4 p = points[THREAD];
  float least = 1e30f;
  int best = 0;
  for (int i = 0; i < n; ++i) {
    const float4 c = centres[i];
    const float x = p.x - c.x, y = p.y - c.y, z = p.z - c.z, d = x * x + y * y + z * z;
    if (d < least) least = d, best = i;
  }
  nearest[THREAD] = best;
}

KERNEL option_prices(const float* x, float* y, int n) {
  const float price = 50 + x[THREAD], years = 1 + fabsf(x[THREAD]), spread = 0.3f * sqrtf(years);
  const float d = (logf(price / 48) + 0.065f * years) / spread;
  y[THREAD] = price * normcdff(d) - 48 * expf(-0.02f * years) * normcdff(d - spread);
}

KERNEL running_counts(const unsigned* x, unsigned* y, int n) {
  unsigned counts[32] = {}, state = x[THREAD], sum = 0;
  for (int i = 0; i < n; ++i) {
    state = state * 1664525 + 1013904223;
    sum += ++counts[state >> 27];
  }
  y[THREAD] = sum;
}

KERNEL scatter_add(const float* x, float* y, const int* places, int n) {
  atomicAdd(y + places[THREAD] % n, x[THREAD]);
}

KERNEL quantize_rows(const float* x, signed char* codes, float* scales, int n) {
  const float4 v = reinterpret_cast<const float4*>(x)[THREAD];
  float top = fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
  for (int gap = 16; gap; gap /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, gap));
  const float scale = top / 127;
  if (threadIdx.x % 32 == 0) scales[THREAD / 32] = scale;
  reinterpret_cast<char4*>(codes)[THREAD] =
      make_char4(rintf(v.x / scale), rintf(v.y / scale), rintf(v.z / scale), rintf(v.w / scale));
}

__constant__ float taps[64];

KERNEL constant_filter(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += x[THREAD + i] * taps[i];
  y[THREAD] = sum;
}

KERNEL mandelbrot(int* turns, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const float real = 3.0f * THREAD / n - 2, imaginary = 2.0f * row / n - 1;
  float x = 0, y = 0;
  int turn = 0;
  for (; turn < 64 && x * x + y * y < 4; ++turn) {
    const float next = x * x - y * y + real;
    y = 2 * x * y + imaginary, x = next;
  }
  turns[row * n + THREAD] = turn;
}

KERNEL permute_axes(const half* x, half* y, int n) {
  const int depth = THREAD % n, head = THREAD / n % 32, token = THREAD / n / 32;
  y[(head * 4096 + token) * n + depth] = x[THREAD];
}

KERNEL max_pool(const float* x, float* y, int n) {
  const float* corner = x + THREAD / n * 4 * n + THREAD % n * 2;
  y[THREAD] = fmaxf(fmaxf(corner[0], corner[1]), fmaxf(corner[2 * n], corner[2 * n + 1]));
}

KERNEL double_matmul(const double* a, const double* b, double* c, int n) {
  __shared__ double a_tile[16][16], b_tile[16][16];
  const int row = blockIdx.y * 16 + threadIdx.y;
  double sum = 0;
  for (int k = 0; k < n; k += 16) {
    a_tile[threadIdx.y][threadIdx.x] = a[row * n + k + threadIdx.x];
    b_tile[threadIdx.y][threadIdx.x] = b[(k + threadIdx.y) * n + THREAD];
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += a_tile[threadIdx.y][i] * b_tile[i][threadIdx.x];
    __syncthreads();
  }
  c[row * n + THREAD] = sum;
}

KERNEL half_polynomial(const half2* x, half2* y, int n) {
  const half2 v = x[THREAD];
  half2 even = v, odd = v;
  for (int i = 0; i < n; ++i) even = __hfma2(even, v, odd), odd = __hfma2(odd, v, v);
  y[THREAD] = __hadd2(even, odd);
}

KERNEL binary_search(const int* keys, int* places, int n) {
  int low = 0;
  for (int step = n / 2; step; step /= 2) low += keys[low + step] < keys[THREAD] ? step : 0;
  places[THREAD] = low;
}

KERNEL compact(const float* x, float* y, unsigned* count, int n) {
  const bool keeps = x[THREAD] > 1;
  const unsigned votes = __ballot_sync(~0u, keeps), lane = threadIdx.x % 32;
  unsigned first = 0;
  if (lane == 0) first = atomicAdd(count, __popc(votes));
  first = __shfl_sync(~0u, first, 0);
  if (keeps) y[(first + __popc(votes & (1u << lane) - 1)) % n] = x[THREAD];
}

KERNEL life(const unsigned char* x, unsigned char* y, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  int count = 0;
  for (int i = n - 1; i <= n + 1; ++i) {
    for (int j = n - 1; j <= n + 1; ++j) count += x[(row + i) % n * n + (THREAD + j) % n] & 1;
  }
  y[row * n + THREAD] = count == 3;
}

KERNEL attention_scores(const float* queries, const float* keys, float* scores, int n) {
  const float *query = queries + blockIdx.y * 64, *key = keys + THREAD * 64;
  float sum = 0;
  for (int i = 0; i < 64; ++i) sum += query[i] * key[i];
  scores[blockIdx.y * n + THREAD] = sum / 8;
}

KERNEL recurrence(const float* x, float* y, int n) {
  float state = 0;
  for (int t = 0; t < n; ++t) y[t * 8192 + THREAD] = state = tanhf(state + x[t * 8192 + THREAD]);
}

KERNEL insertion_sort(const float* x, float* y, int n) {
  float kept[16];
  for (int i = 0; i < n; ++i) {
    const float value = x[i * 262144 + THREAD];
    int j = i;
    for (; j > 0 && kept[j - 1] > value; --j) kept[j] = kept[j - 1];
    kept[j] = value;
  }
  y[THREAD] = kept[n / 2];
}

KERNEL wide_hash(const float* x, unsigned long long* y, int n) {
  unsigned long long hash = THREAD;
  for (int i = 0; i < n; ++i) hash = (hash ^ hash >> 29) * 0xBF58476D1CE4E5B9 + __popcll(hash);
  y[THREAD] = hash ^ __float_as_uint(x[THREAD]);
}

KERNEL interleave(const float* x, float* y, int n) {
  for (int channel = 0; channel < 3; ++channel) y[3 * THREAD + channel] = x[channel * n + THREAD];
}
