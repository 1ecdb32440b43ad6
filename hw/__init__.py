"""How fast can it go? CUDA C++ compiled by NVRTC, and SIMD microkernels for the CPU."""

from tiletwin.hw import cpu
from tiletwin.hw.calls.gpu_matmul import grouped_matmul, grouped_swiglu, matmul, swiglu
from tiletwin.hw.calls.gpu_quantize import quantize
from tiletwin.hw.calls.launch import launch
from tiletwin.hw.calls.unconfirmed import UnconfirmedKernelWarning
from tiletwin.hw.compiler import compile_ptx
from tiletwin.hw.errors import (
    CompileError,
    CompilerWarning,
    DeviceError,
    OutOfMemoryError,
    UnavailableError,
)
from tiletwin.hw.program.launches import TensorMap
from tiletwin.hw.program.source import Source, read_source
from tiletwin.hw.runtime.driver import current_gpu

__all__ = [
    "CompileError",
    "CompilerWarning",
    "DeviceError",
    "OutOfMemoryError",
    "Source",
    "TensorMap",
    "UnavailableError",
    "UnconfirmedKernelWarning",
    "compile_ptx",
    "cpu",
    "current_gpu",
    "grouped_matmul",
    "grouped_swiglu",
    "launch",
    "matmul",
    "quantize",
    "read_source",
    "swiglu",
]
