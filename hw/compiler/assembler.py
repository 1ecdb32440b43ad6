"""ptxas for PTX that is ready made. NVRTC takes only C++, so this is the copy inside nvJitLink."""

import ctypes
from functools import cache
from typing import Any

from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.compiler.nvrtc import c_strings
from tiletwin.hw.compiler.wheels import find_wheel, open_library
from tiletwin.hw.errors import UnavailableError
from tiletwin.hw.program.source import as_bytes

_WHEEL = "nvidia-nvjitlink"
_INPUT_PTX = 2


def run_assembler(ptx: str, arch: str) -> dict[str, bytes]:
    """Return the "log", and the "cubin", which is empty if the PTX was refused."""
    major, minor = ctypes.c_uint(), ctypes.c_uint()
    _library().nvJitLinkVersion(ctypes.byref(major), ctypes.byref(minor))
    patch, _ = find_wheel(_WHEEL) or ("", None)
    return cached(["ptxas", major.value, minor.value, patch, arch, ptx], lambda: _link(ptx, arch))


@cache
def _library() -> ctypes.CDLL:
    return open_library(_WHEEL, "nvJitLink")


def _link(ptx: str, arch: str) -> dict[str, bytes]:
    linker, data = ctypes.c_void_p(), as_bytes(ptx) + b"\0"

    def call(name: str, *args: Any) -> int:
        return int(getattr(_library(), f"__nvJitLink{name}_13_0")(*args))

    def fetch(product: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"Get{product}Size", linker, ctypes.byref(size))
        result = ctypes.create_string_buffer(size.value + 1)
        call(f"Get{product}", linker, result)
        return result.raw[: size.value]

    options = [f"-arch={arch}", "-Xptxas=--verbose", "-verbose", "-no-cache"]
    try:
        if call("Create", ctypes.byref(linker), len(options), c_strings(options)):
            raise UnavailableError(f"NVIDIA's assembler 13 does not support {arch}.")
        failed = call("AddData", linker, _INPUT_PTX, data, ctypes.c_size_t(len(data)), b"ptx")
        if failed or call("Complete", linker):
            return {"cubin": b"", "log": fetch("ErrorLog").rstrip(b"\0\n")}
        return {"cubin": fetch("LinkedCubin"), "log": fetch("InfoLog").rstrip(b"\0\n")}
    finally:
        call("Destroy", ctypes.byref(linker))
