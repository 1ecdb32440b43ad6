// CUDA's keywords, indices and vector types, which clang expects from NVIDIA's headers.
#define __CUDACC__ 1
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __cluster_dims__(...) __attribute__((cluster_dims(__VA_ARGS__)))
#define NULL __null

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;

extern "C" {
__device__ int printf(const char* format, ...);
__device__ int vprintf(const char* format, const char* arguments);
__device__ void __assertfail(const char* text, const char* file, unsigned line,
                             const char* function, size_t char_size);
}

// From here on a plain function is device code, as it is under NVRTC.
#pragma clang force_cuda_host_device begin

// A function with no lines of its own, so that findings quote its caller.
#define TILETWIN_BUILTIN static __inline__ __attribute__((always_inline, nodebug))

#define TILETWIN_VECTORS(name, T)                                                           \
  struct name##1 { T x; };                                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                        \
  struct name##3 { T x, y, z; };                                                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };             \
  TILETWIN_BUILTIN name##2 make_##name##2(T x, T y) { return {x, y}; }                      \
  TILETWIN_BUILTIN name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }              \
  TILETWIN_BUILTIN name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
TILETWIN_VECTORS(char, signed char)
TILETWIN_VECTORS(uchar, unsigned char)
TILETWIN_VECTORS(short, short)
TILETWIN_VECTORS(ushort, unsigned short)
TILETWIN_VECTORS(int, int)
TILETWIN_VECTORS(uint, unsigned)
TILETWIN_VECTORS(longlong, long long)
TILETWIN_VECTORS(ulonglong, unsigned long long)
TILETWIN_VECTORS(float, float)
TILETWIN_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

#define TILETWIN_AXIS(special, axis)                        \
  __declspec(property(get = read_##axis)) unsigned axis;    \
  TILETWIN_BUILTIN unsigned read_##axis() { return __nvvm_read_ptx_sreg_##special##_##axis(); }
#define TILETWIN_INDEX(name, special)                                          \
  struct tiletwin_##name {                                                     \
    TILETWIN_AXIS(special, x) TILETWIN_AXIS(special, y) TILETWIN_AXIS(special, z) \
    operator uint3() const { return {read_x(), read_y(), read_z()}; }          \
    operator dim3() const { return {read_x(), read_y(), read_z()}; }           \
  };                                                                           \
  constexpr tiletwin_##name name;
TILETWIN_INDEX(threadIdx, tid)
TILETWIN_INDEX(blockIdx, ctaid)
TILETWIN_INDEX(blockDim, ntid)
TILETWIN_INDEX(gridDim, nctaid)
constexpr int warpSize = 32;

