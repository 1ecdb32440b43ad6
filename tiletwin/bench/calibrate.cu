// Microbenchmarks for the timing model. Those that take `cycles` time themselves on one SM.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
constexpr int UNROLL = 32;

// Runs UNROLL * turns steps on each of CHAINS values, once to warm the caches and once timed.
// One chain in one warp shows a latency, and many show a rate. The values come from `zeros`, so
// that the compiler can neither fold the steps nor see that the chains are alike.
template <int CHAINS, class T, class Step>
__device__ void time_chains(long long* cycles, void* zeros, int turns, Step step) {
  T values[CHAINS];
  for (int c = 0; c < CHAINS; ++c) values[c] = ((T*)zeros)[c * 1024 + threadIdx.x];
  long long start;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    __syncthreads();
    start = clock64();
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn)
#pragma unroll
      for (int i = 0; i < UNROLL * CHAINS; ++i) step(values[i % CHAINS]);
  }
  __syncthreads();
  if (blockIdx.x == 0) *cycles = clock64() - start;
  for (int c = 0; c < CHAINS; ++c) ((T*)zeros)[c * 1024 + threadIdx.x] = values[c];
}

#define CHAINS_OF(name, T, ...)                                                  \
  template <int CHAINS>                                                          \
  __device__ void name(long long* cycles, char* zeros, int turns) {              \
    __shared__ int table[1024];                                                  \
    table[threadIdx.x] = ((int*)zeros)[threadIdx.x];                             \
    int lane = threadIdx.x % 32;                                                 \
    time_chains<CHAINS, T>(cycles, zeros, turns, [&](T& v) { __VA_ARGS__; });    \
  }                                                                              \
  KERNEL name##_latency(long long* c, char* zeros, int n) { name<1>(c, zeros, n); } \
  KERNEL name##_rate(long long* c, char* zeros, int n) { name<4>(c, zeros, n); }

CHAINS_OF(fma32, float, v = __fadd_rn(v, 0.5f))
CHAINS_OF(imad, int, asm("mad.lo.s32 %0, %0, %0, 3;" : "+r"(v)))
CHAINS_OF(alu, int, asm("prmt.b32 %0, %0, 0x1234, %0;" : "+r"(v)))
CHAINS_OF(fp16, int, asm("fma.rn.f16x2 %0, %0, %0, %0;" : "+r"(v)))
CHAINS_OF(fp64, double, v = fma(v, v, 0.5))
CHAINS_OF(xu, float, asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v)))
CHAINS_OF(shuffle, int, v = __shfl_xor_sync(~0u, v + lane, 1))
CHAINS_OF(shared, int, v = *(int*)((char*)&table[lane] + v))
CHAINS_OF(l1, int, v = __ldca((int*)(zeros + v) + lane))
CHAINS_OF(barrier, int, __syncthreads())
CHAINS_OF(mma, float4,
          asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
              "{%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
              : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w) : "r"(lane)))

// Reads a word of each of `lines` lines, each read waiting for the one before. The first pass
// comes from DRAM and the second from L2.
KERNEL miss_latency(long long* cycles, const int* zeros, int lines) {
  for (int pass = 0, at = 0; pass < 2; ++pass) {
    long long start = clock64();
#pragma unroll 1
    for (int line = 0; line < lines; ++line) at = __ldcg(zeros + at + line * 1056);
    cycles[pass] = clock64() + at - start;
  }
}

// The rest are timed from outside.

KERNEL spin(int cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

KERNEL nothing() {}

// Reads `vectors` 16-byte vectors `turns` times, past L1. Each turn gives an SM another part.
KERNEL read(int4* x, int vectors, int turns) {
  int sum = 0;
  for (int turn = 0; turn < turns; ++turn)
#pragma unroll 4
    for (int i = (blockIdx.x + turn) % gridDim.x * blockDim.x + threadIdx.x; i < vectors;
         i += gridDim.x * blockDim.x) {
      int4 v = __ldcg(x + i);
      sum += v.x ^ v.y ^ v.z ^ v.w;
    }
  if (sum == 0x12345678) x->x = sum;
}

KERNEL copy(int4* x, int vectors) { x[vectors + THREAD] = x[THREAD]; }

// Each thread touches a word of a line of its own, in `words` of memory.
__device__ int scattered(int words) { return (THREAD * 1056u + THREAD / 32768 * 8) % words; }

KERNEL gather(int* x, int words) {
  if (__ldcg(x + scattered(words)) == 0x12345678) *x = 0;
}

KERNEL scatter(int* x, int words) { x[scattered(words)] = THREAD; }

KERNEL add_to_one_word(float* x) { atomicAdd(x, 1.0f + threadIdx.x); }
