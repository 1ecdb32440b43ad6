"""NVRTC, NVIDIA's compiler as a library. It needs no GPU, driver or toolkit."""

import ctypes
from collections.abc import Iterable

from tiletwin.hw.compiler.standard_headers import PRELUDE, nvrtc_headers
from tiletwin.hw.compiler.unit import DEFINES, MAIN, Unit
from tiletwin.hw.compiler.wheels import find_wheel, header_folders, open_library
from tiletwin.hw.errors import CompileError
from tiletwin.hw.program.source import as_bytes

_WHEEL = "nvidia-cuda-nvrtc"
_OPTIONS = (
    "--std=c++20",
    "--generate-line-info",  # it costs no speed, and lets the simulator quote the CUDA source
    "--device-as-default-execution-space",
    "--device-int128",
    f"--pre-include={DEFINES}",
    f"--pre-include={PRELUDE}",
)


class Nvrtc:
    """Compiles to PTX for a target such as `compute_90a`, and to a cubin too for `sm_90a`."""

    def __init__(self) -> None:
        self._library = open_library(_WHEEL, "nvrtc")
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.version = major.value, minor.value
        self.name = "NVRTC {}.{}".format(*self.version)

    @property
    def identity(self) -> object:
        patch, _ = find_wheel(_WHEEL) or ("", None)
        return self.name, patch, header_folders()[0], _OPTIONS, nvrtc_headers()

    def compile(self, unit: Unit, target: str) -> dict[str, bytes]:
        nvrtc, program = self._library, ctypes.c_void_p()
        headers = nvrtc_headers() | unit.files
        options = [*_OPTIONS, f"--gpu-architecture={target}"]
        options += [f"--include-path={folder}" for folder in header_folders()[1]]
        if assembles := target.startswith("sm_"):
            options.append("--ptxas-options=--verbose")

        def fetch(product: str) -> bytes:
            size = ctypes.c_size_t()
            getattr(nvrtc, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
            data = ctypes.create_string_buffer(size.value)
            getattr(nvrtc, f"nvrtcGet{product}")(program, data)
            return data.raw

        nvrtc.nvrtcCreateProgram(
            ctypes.byref(program),
            as_bytes(headers[MAIN]),
            MAIN.encode(),
            len(headers),
            c_strings(headers.values()),
            c_strings(headers),
        )
        try:
            status = nvrtc.nvrtcCompileProgram(program, len(options), c_strings(options))
            log = fetch("ProgramLog").rstrip(b"\0\n")
            if status:
                said = (log or nvrtc.nvrtcGetErrorString(status)).decode(errors="replace")
                said = said.replace(MAIN, unit.name)
                raise CompileError(f"{unit.name} does not compile for {target}:\n{said}")
            cubin = fetch("CUBIN") if assembles else b""
            return {"ptx": fetch("PTX").rstrip(b"\0"), "cubin": cubin, "log": log}
        finally:
            nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def c_strings(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = [as_bytes(text) for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)
