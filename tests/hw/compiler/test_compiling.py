"""The language that kernels are written in, and what the compiler and the assembler say of them."""

import numpy as np
import pytest

from tiletwin import hw, simulator
from tiletwin.hw.compiler import assemble, assembler_errors, compile_ptx, compiler_warnings


@pytest.mark.parametrize(
    ("headers", "expression", "value"),
    [
        ("", "-INFINITY", -np.inf),
        ("cuda_runtime.h math.h", "HUGE_VAL", np.inf),
        ("cmath", "M_PI + INT_MAX", np.pi + 2**31 - 1),
        ("", "(unsigned __int128)(1ull << 63) * 6 >> 64", 3),
        ("iostream vector", "sizeof(uint) + sizeof(int64_t) + sizeof(std::size_t)", 20),
        ("", "offsetof(float4, z)", 8),
        ("cstdint cfloat", "std::uint8_t(UINT32_MAX) * FLT_EPSILON", 255 * 2.0**-23),
        ("limits climits cstdint cfloat", "std::numeric_limits<float>::lowest() / FLT_MAX", -1),
        ("type_traits algorithm", "std::max(2, 3) + std::is_same_v<int32_t, int>", 4),
    ],
)
def test_constants_mean_what_they_mean_to_nvcc(headers, expression, value):
    text = "".join(f"#include <{name}>\n" for name in headers.split())
    text += f"__global__ void k(double* y) {{ constexpr double x = {expression}; *y = x; }}"
    y = np.zeros(1)
    simulator.launch(text, "k", grid=1, block=1, args=[y])
    assert y[0] == value
    assert not compiler_warnings(hw.read_source(text), "sm_90a")


def test_ndebug_turns_assertions_off():
    kernel = "__global__ void k(int* x) { assert(*x); }"
    on, again = "#include <cassert>\n", "#undef NDEBUG\n#include <assert.h>\n"
    for text, defines, asserts in [
        (on, {}, True),
        ("", {"NDEBUG": 1}, False),
        ("#define NDEBUG\n" + on, {}, False),
        (again, {"NDEBUG": 1}, True),
    ]:
        ptx = compile_ptx(hw.read_source(text + kernel, defines=defines), "sm_90a")
        assert ("__assertfail" in ptx) == asserts


def test_warnings_come_with_their_lines():
    text = "#define TILE 2\n__global__ void k(int* x) {\n  int sum, spare;\n  *x = sum + TILE;\n}"
    found = compiler_warnings(hw.read_source(text, defines={"TILE": 1}), "sm_90a")
    assert [(x.file, x.line, x.topic) for x in found] == [
        ("kernel.cu", 1, "other"),
        ("kernel.cu", 4, "unset"),
        ("kernel.cu", 3, "unused"),
    ]
    assert 'redefinition of macro "TILE"' in found[0].message


FP8 = """extern "C" __global__ void narrow(unsigned short* y, float x) {
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(*y) : "f"(x));
}
extern "C" __global__ void idle() {}"""


def test_the_assembler_says_what_a_gpu_lacks():
    source = hw.read_source(FP8)
    assert not assembler_errors(source, "sm_89")
    error = assembler_errors(source, "sm_80")[0]
    assert "sm_89" in error.message
    assert "e4m3x2" in compile_ptx(source, "sm_80").split("\n")[error.line - 1]
    large = "__global__ void k(int* x) { __shared__ int s[16384]; s[*x] = 1; *x = s[x[1]]; }"
    assert "too much shared data" in assembler_errors(hw.read_source(large), "sm_80")[0].message


def test_ready_ptx_is_assembled_too():
    ptx = hw.read_source(compile_ptx(hw.read_source(FP8), "sm_90a"))
    binary = assemble(ptx, "sm_90a")
    assert binary.cubin.startswith(b"\x7fELF")
    assert binary.of_kernel("idle").registers < binary.of_kernel("narrow").registers
    with pytest.raises(hw.CompileError, match="does not assemble for sm_80"):
        assemble(ptx, "sm_80")
