"""clang in NVRTC's place: the same bits and the same findings, with none of NVIDIA's packages."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tiletwin import hw, reference, simulator
from tiletwin.hw.compiler import compiler_warnings, compiling
from tiletwin.simulator.loader import linker
from tiletwin.testing import assert_same_bits, hostile, hostile_quantized

pytest.importorskip("ziglang", reason="needs the clang extra")


@pytest.fixture
def use(monkeypatch):
    """Choose the compiler. What this process has compiled so far is forgotten."""

    def forget():
        for function in (compiling.find_compiler, compiling._compile, linker.load_kernel):
            function.cache_clear()

    def use(name):
        monkeypatch.setenv("TILETWIN_COMPILER", name)
        forget()

    use("clang")
    yield use
    forget()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "kind"),
    [("a100", "float16"), ("h100", "fp8_1x128"), ("h100", "mxfp4"), ("b200", "nvfp4")],
)
def test_our_kernels_give_the_references_bits(use, gpu, kind):
    make = hostile_quantized if "fp" in kind else hostile
    a, b = (make((rows, 256), kind, "normal", rows) for rows in (24, 40))
    results = (side.matmul(a, b, transpose_b=True, gpu=gpu) for side in (simulator, reference))
    assert_same_bits(*results)


FLOATS = """__fadd_ru(x,y) __fmul_rz(x,y) __fdiv_rd(x,y) __fmaf_rn(x,y,x) __frcp_rn(x) sqrtf(x) x/y
    rsqrtf(x) exp2f(x) __expf(x) __logf(x) __fdividef(x,y) __saturatef(x) fminf(x,y) max(x,y) abs(x)
    rintf(x) floorf(x) copysignf(x,y) __int2float_rz(i) __half2float(__float2half(x))
    float(half(x)*half(y)) float(nv_bfloat16(x)-nv_bfloat16(y)) __shfl_down_sync(~0u,x,3,8)
    __high2float(__floats2bfloat162_rn(x,y)) __shfl_up_sync(~0u,double(x),5)"""
INTEGERS = """__float2int_rd(x) __byte_perm(i,~i,i) __popc(i)+__clz(i)+__ffs(i)
    __umulhi(i,i) __brev(i) __reduce_min_sync(~0u,i)
    min(i,7u) max(i,-7) __shfl_xor_sync(~0u,i,9) __ballot_sync(~0u,isnan(x))
    atomicMax(own,i) atomicCAS(own,i,5) atomicSub(own,i) atomicExch(own,0) __syncthreads_count(i&1)
    blockDim.x+gridDim.y alignof(float4)+alignof(short4)+sizeof(int3) std::is_signed_v<int8_t>"""


@pytest.mark.slow
def test_intrinsics_give_nvrtcs_bits(use):
    values = [f"__float_as_int({x})" for x in FLOATS.split()] + INTEGERS.split()
    stores = "".join(f"out[{row} * 32 + t] = {value};\n" for row, value in enumerate(values))
    source = f"""#include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <type_traits>
    __global__ void k(const float* in, int* out) {{
      int t = threadIdx.x, i = ((const int*)in)[64 + t], *own = out + {len(values)} * 32 + t;
      float x = in[t], y = in[32 + t];
      {stores}
    }}"""
    x = hostile((3, 32), "float32", "normal")
    x[0, :5] = 0, -0.0, np.inf, 1e-40, 70000
    results = {}
    for name in ("clang", "nvrtc"):
        use(name)
        results[name] = out = np.zeros((len(values) + 1, 32), np.int32)
        simulator.launch(source, "k", grid=1, block=32, args=[x, out]).raise_on_error()
    differing = (results["clang"] != results["nvrtc"]).any(axis=1)
    assert [value for value, differs in zip(values, differing, strict=False) if differs] == []


def test_an_index_that_overflows_is_not_hidden(use):
    text = "__global__ void k(long long* x, T n) { if (!threadIdx.x) *x = int(blockDim.x) * n; }"
    x = np.zeros(1, np.int64)
    source = hw.read_source(text, defines={"T": "int", "A": 1})
    simulator.launch(source, "k", grid=1, block=2, args=[x, np.int32(2**30)])
    assert x[0] == -(2**31)


def test_a_vector_is_copied_in_one_access(use):
    text = """__global__ void k(float4* x) {
      __shared__ float4 tile[32];
      tile[threadIdx.x] = x[threadIdx.x];
      __syncwarp();
      x[threadIdx.x] = tile[31 - threadIdx.x];
    }"""
    x = np.arange(128, dtype=np.float32).reshape(32, 4)
    expected = x[::-1].copy()
    assert simulator.launch(text, "k", grid=1, block=32, args=[x]).findings == []
    assert_same_bits(x, expected)


def test_warnings_and_what_needs_nvrtc_are_reported(use):
    source = hw.read_source("__global__ void k(int* x) {\n int sum;\n *x = sum; }")
    assert [(x.line, x.topic) for x in compiler_warnings(source, "sm_90a")] == [(3, "unset")]
    with pytest.raises(hw.CompileError, match="need NVRTC"):
        hw.compile_ptx(hw.read_source("#include <mma.h>\n"), "sm_90a")


AS_ON_A_MAC = """
import ctypes, sys
from importlib import metadata

sys.modules["cuda"] = None
find, open_library = metadata.distributions, ctypes.CDLL.__init__
metadata.distributions = lambda **x: (d for d in find(**x) if not d.name.startswith("nvidia"))
ctypes.CDLL.__init__ = lambda self, name, *args, **options: open_library(
    self, "absent" if "libnv" in str(name) else name, *args, **options
)
from tiletwin.cli import app

for command in sys.argv[1:]:
    app(command.split(), standalone_mode=False)
"""


def test_the_commands_work_without_nvidias_packages(tmp_path):
    (tmp_path / "put.h").write_text("void put(int* tile, int x) {\n  tile[threadIdx.x] = x;\n}")
    (tmp_path / "k.cu").write_text("""#include "put.h"
    __global__ void k(int* x) {
      __shared__ int tile[64];
      put(tile, x[threadIdx.x]);
      x[threadIdx.x] = tile[63 - threadIdx.x];
    }""")
    commands = [
        "info",
        "compare",
        *(f"{x} k.cu --block 64 --arg int32:64" for x in ("profile", "check")),
    ]
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_A_MAC, *commands],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "clang from ziglang" in done.stdout
    assert "µs predicted" in done.stdout
    assert done.stdout.count("equal") == 3
    assert all(words in done.stdout for words in ("error: race", "put.h:2", "k.cu:4", "k.cu:5"))
