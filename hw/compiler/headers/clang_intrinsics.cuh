// CUDA's intrinsics for clang. Only those are here whose PTX is plain, so that they give NVRTC's
// bits. expf, sinf and their kin are NVIDIA's own algorithms, and are left out.

// ---- Bits and addresses

#define TILETWIN_CAST(name, To, From) \
  TILETWIN_BUILTIN To name(From x) { return __builtin_bit_cast(To, x); }
TILETWIN_CAST(__float_as_int, int, float)
TILETWIN_CAST(__float_as_uint, unsigned, float)
TILETWIN_CAST(__int_as_float, float, int)
TILETWIN_CAST(__uint_as_float, float, unsigned)
TILETWIN_CAST(__double_as_longlong, long long, double)
TILETWIN_CAST(__longlong_as_double, double, long long)

TILETWIN_BUILTIN size_t __cvta_generic_to_shared(const void* pointer) {
  return (size_t)(const void __attribute__((address_space(3)))*)pointer;
}
TILETWIN_BUILTIN void* __cvta_shared_to_generic(size_t address) {
  return (void*)(void __attribute__((address_space(3)))*)address;
}
TILETWIN_BUILTIN size_t __cvta_generic_to_global(const void* pointer) { return (size_t)pointer; }
template <class T> TILETWIN_BUILTIN T __ldg(const T* pointer) { return *pointer; }
TILETWIN_BUILTIN void* memcpy(void* to, const void* from, size_t n) { return __builtin_memcpy(to, from, n); }
TILETWIN_BUILTIN void* memset(void* to, int byte, size_t n) { return __builtin_memset(to, byte, n); }

TILETWIN_BUILTIN int __popc(unsigned x) { return __builtin_popcount(x); }
TILETWIN_BUILTIN int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
TILETWIN_BUILTIN int __clz(int x) { return x ? __builtin_clz(x) : 32; }
TILETWIN_BUILTIN int __ffs(int x) { return __builtin_ffs(x); }
TILETWIN_BUILTIN unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
TILETWIN_BUILTIN unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
TILETWIN_BUILTIN unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  return __nvvm_prmt(x, y, selector & 0x7777);
}

// ---- Arithmetic. An instruction that is spelled out can be neither fused nor reordered.

#define TILETWIN_UNARY(name, To, to, From, from, instruction)     \
  TILETWIN_BUILTIN To name(From x) {                              \
    To result;                                                    \
    asm(instruction " %0, %1;" : "=" to(result) : from(x));       \
    return result;                                                \
  }
#define TILETWIN_FLOAT(name, instruction) TILETWIN_UNARY(name, float, "f", float, "f", instruction)
#define TILETWIN_BINARY(name, instruction)                        \
  TILETWIN_BUILTIN float name(float x, float y) {                 \
    float result;                                                 \
    asm(instruction " %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y)); \
    return result;                                                \
  }
#define TILETWIN_ROUNDED(mode, ptx)                                                         \
  TILETWIN_BINARY(__fadd_##mode, "add." ptx ".f32")                                         \
  TILETWIN_BINARY(__fsub_##mode, "sub." ptx ".f32")                                         \
  TILETWIN_BINARY(__fmul_##mode, "mul." ptx ".f32")                                         \
  TILETWIN_BINARY(__fdiv_##mode, "div." ptx ".f32")                                         \
  TILETWIN_FLOAT(__frcp_##mode, "rcp." ptx ".f32")                                          \
  TILETWIN_FLOAT(__fsqrt_##mode, "sqrt." ptx ".f32")                                        \
  TILETWIN_UNARY(__int2float_##mode, float, "f", int, "r", "cvt." ptx ".f32.s32")           \
  TILETWIN_UNARY(__uint2float_##mode, float, "f", unsigned, "r", "cvt." ptx ".f32.u32")     \
  TILETWIN_UNARY(__float2int_##mode, int, "r", float, "f", "cvt." ptx "i.s32.f32")          \
  TILETWIN_UNARY(__float2uint_##mode, unsigned, "r", float, "f", "cvt." ptx "i.u32.f32")    \
  TILETWIN_BUILTIN float __fmaf_##mode(float x, float y, float z) {                         \
    asm("fma." ptx ".f32 %0, %1, %2, %0;" : "+f"(z) : "f"(x), "f"(y));                      \
    return z;                                                                               \
  }
TILETWIN_ROUNDED(rn, "rn")
TILETWIN_ROUNDED(rz, "rz")
TILETWIN_ROUNDED(ru, "rp")
TILETWIN_ROUNDED(rd, "rm")
TILETWIN_FLOAT(__saturatef, "cvt.sat.f32.f32")
TILETWIN_FLOAT(rsqrtf, "rsqrt.approx.f32")
TILETWIN_FLOAT(exp2f, "ex2.approx.f32")
TILETWIN_FLOAT(__log2f, "lg2.approx.f32")
TILETWIN_FLOAT(__sinf, "sin.approx.f32")
TILETWIN_FLOAT(__cosf, "cos.approx.f32")
TILETWIN_BINARY(__fdividef, "div.approx.f32")
TILETWIN_BUILTIN float __expf(float x) { return exp2f(__fmul_rn(x, 0x1.715476p0f)); }
TILETWIN_BUILTIN float __logf(float x) { return __log2f(x) * 0x1.62e430p-1f; }

// Each has three forms, such as fabsf(float), fabs(float) and fabs(double).
#define TILETWIN_MATHS(name, PARAMETERS, ...)                                               \
  TILETWIN_BUILTIN float name##f PARAMETERS(float) { return __builtin_##name##f(__VA_ARGS__); } \
  TILETWIN_BUILTIN float name PARAMETERS(float) { return __builtin_##name##f(__VA_ARGS__); }    \
  TILETWIN_BUILTIN double name PARAMETERS(double) { return __builtin_##name(__VA_ARGS__); }
#define TILETWIN_X(T) (T x)
#define TILETWIN_XY(T) (T x, T y)
#define TILETWIN_XYZ(T) (T x, T y, T z)
TILETWIN_MATHS(fabs, TILETWIN_X, x)
TILETWIN_MATHS(sqrt, TILETWIN_X, x)
TILETWIN_MATHS(floor, TILETWIN_X, x)
TILETWIN_MATHS(ceil, TILETWIN_X, x)
TILETWIN_MATHS(trunc, TILETWIN_X, x)
TILETWIN_MATHS(rint, TILETWIN_X, x)
TILETWIN_MATHS(nearbyint, TILETWIN_X, x)
TILETWIN_MATHS(fmin, TILETWIN_XY, x, y)
TILETWIN_MATHS(fmax, TILETWIN_XY, x, y)
TILETWIN_MATHS(copysign, TILETWIN_XY, x, y)
TILETWIN_MATHS(fma, TILETWIN_XYZ, x, y, z)

template <class T> TILETWIN_BUILTIN bool isnan(T x) { return __builtin_isnan(x); }
template <class T> TILETWIN_BUILTIN bool isinf(T x) { return __builtin_isinf(x); }
template <class T> TILETWIN_BUILTIN bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> TILETWIN_BUILTIN T abs(T x) { return __builtin_elementwise_abs(x); }

#define TILETWIN_EXTREME(name, less)                                                  \
  template <class A, class B> requires(__is_arithmetic(A) && __is_arithmetic(B))      \
  TILETWIN_BUILTIN auto name(A a, B b) {                                              \
    decltype(a + b) x = a, y = b;                                                     \
    if constexpr (__is_floating_point(decltype(x))) return f##name(x, y);             \
    else return x less y ? x : y;                                                     \
  }
TILETWIN_EXTREME(min, <)
TILETWIN_EXTREME(max, >)

// ---- Warps, barriers and fences. clang has __syncthreads itself.

TILETWIN_BUILTIN void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }
TILETWIN_BUILTIN int __syncthreads_count(int yes) { return __nvvm_bar0_popc(yes); }
TILETWIN_BUILTIN int __syncthreads_and(int yes) { return __nvvm_bar0_and(yes); }
TILETWIN_BUILTIN int __syncthreads_or(int yes) { return __nvvm_bar0_or(yes); }
TILETWIN_BUILTIN void __threadfence_block() { __nvvm_membar_cta(); }
TILETWIN_BUILTIN void __threadfence() { __nvvm_membar_gl(); }
TILETWIN_BUILTIN void __threadfence_system() { __nvvm_membar_sys(); }
TILETWIN_BUILTIN void __trap() { asm volatile("trap;"); }
TILETWIN_BUILTIN void __nanosleep(unsigned time) { asm volatile("nanosleep.u32 %0;" :: "r"(time)); }
TILETWIN_BUILTIN long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
TILETWIN_BUILTIN unsigned __activemask() { return __nvvm_activemask(); }
TILETWIN_BUILTIN unsigned __ballot_sync(unsigned mask, int yes) { return __nvvm_vote_ballot_sync(mask, yes); }
TILETWIN_BUILTIN int __all_sync(unsigned mask, int yes) { return __nvvm_vote_all_sync(mask, yes); }
TILETWIN_BUILTIN int __any_sync(unsigned mask, int yes) { return __nvvm_vote_any_sync(mask, yes); }

// A value crosses 32 bits at a time. The last operand packs the width with the last lane to read.
#define TILETWIN_SHUFFLE(name, mode, last)                                            \
  template <class T> TILETWIN_BUILTIN T name(unsigned mask, T value, int lane, int width = 32) { \
    int words[(sizeof(T) + 3) / 4] = {};                                              \
    __builtin_memcpy(words, &value, sizeof(T));                                       \
    for (int& word : words) word = __nvvm_shfl_sync_##mode##_i32(mask, word, lane, (32 - width) << 8 | last); \
    __builtin_memcpy(&value, words, sizeof(T));                                       \
    return value;                                                                     \
  }
TILETWIN_SHUFFLE(__shfl_sync, idx, 31)
TILETWIN_SHUFFLE(__shfl_up_sync, up, 0)
TILETWIN_SHUFFLE(__shfl_down_sync, down, 31)
TILETWIN_SHUFFLE(__shfl_xor_sync, bfly, 31)

#define TILETWIN_REDUCE(operation, T, type)                                           \
  TILETWIN_BUILTIN T __reduce_##operation##_sync(unsigned mask, T value) {            \
    asm volatile("redux.sync." #operation "." type " %0, %0, %1;" : "+r"(value) : "r"(mask)); \
    return value;                                                                     \
  }
TILETWIN_REDUCE(add, int, "s32")
TILETWIN_REDUCE(add, unsigned, "u32")
TILETWIN_REDUCE(min, int, "s32")
TILETWIN_REDUCE(min, unsigned, "u32")
TILETWIN_REDUCE(max, int, "s32")
TILETWIN_REDUCE(max, unsigned, "u32")
TILETWIN_REDUCE(and, unsigned, "b32")
TILETWIN_REDUCE(or, unsigned, "b32")
TILETWIN_REDUCE(xor, unsigned, "b32")

// ---- Atomics, which are relaxed and have the GPU as their scope

#define TILETWIN_ATOMIC(name, T, kind, instruction)                                   \
  TILETWIN_BUILTIN T name(T* address, T value) {                                      \
    T old;                                                                            \
    asm volatile("atom." instruction " %0, [%1], %2;"                                 \
                 : "=" kind(old) : "l"(address), kind(value) : "memory");             \
    return old;                                                                       \
  }
#define TILETWIN_INTEGER_ATOMICS(T, kind, sign, bits)                                 \
  TILETWIN_ATOMIC(atomicAdd, T, kind, "add.u" bits)                                   \
  TILETWIN_ATOMIC(atomicMin, T, kind, "min." sign bits)                               \
  TILETWIN_ATOMIC(atomicMax, T, kind, "max." sign bits)                               \
  TILETWIN_ATOMIC(atomicAnd, T, kind, "and.b" bits)                                   \
  TILETWIN_ATOMIC(atomicOr, T, kind, "or.b" bits)                                     \
  TILETWIN_ATOMIC(atomicXor, T, kind, "xor.b" bits)                                   \
  TILETWIN_ATOMIC(atomicExch, T, kind, "exch.b" bits)                                 \
  TILETWIN_BUILTIN T atomicSub(T* address, T value) { return atomicAdd(address, -value); } \
  TILETWIN_BUILTIN T atomicCAS(T* address, T expected, T value) {                     \
    asm volatile("atom.cas.b" bits " %0, [%1], %2, %0;"                               \
                 : "+" kind(value) : "l"(address), kind(expected) : "memory");        \
    return value;                                                                     \
  }
TILETWIN_INTEGER_ATOMICS(int, "r", "s", "32")
TILETWIN_INTEGER_ATOMICS(unsigned, "r", "u", "32")
TILETWIN_INTEGER_ATOMICS(unsigned long long, "l", "u", "64")
TILETWIN_ATOMIC(atomicInc, unsigned, "r", "inc.u32")
TILETWIN_ATOMIC(atomicDec, unsigned, "r", "dec.u32")
TILETWIN_ATOMIC(atomicAdd, float, "f", "add.f32")
TILETWIN_ATOMIC(atomicExch, float, "f", "exch.b32")
TILETWIN_ATOMIC(atomicAdd, double, "d", "add.f64")
