"""Stand-ins for the host's headers, which kernels include from habit and NVRTC does not have."""

_INTEGERS = """\
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using intptr_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;
"""
_LIMITS = """\
#pragma once
#include <cuda/std/climits>
#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
"""
_MATHS = """\
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
"""
# All that a kernel needs of the driver's header is the type of a tensor map.
_DRIVER = """\
#pragma once
#include <stdint.h>
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
"""

STANDARD_HEADERS = {
    **dict.fromkeys(("stdint.h", "cstdint"), _INTEGERS),
    **dict.fromkeys(("limits.h", "climits", "float.h", "cfloat"), _LIMITS),
    **dict.fromkeys(("math.h", "cmath"), _MATHS),
    # NVRTC has printf, assert and size_t built in.
    **dict.fromkeys(("stdio.h", "cstdio", "assert.h", "cassert"), ""),
    **dict.fromkeys(("stddef.h", "cstddef", "stdlib.h", "cstdlib"), ""),
    "cuda.h": _DRIVER,
}
