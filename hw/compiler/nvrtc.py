"""Compile CUDA C++ with NVRTC, which needs no GPU, driver or toolkit."""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.compiler.standard_headers import STANDARD_HEADERS
from tiletwin.hw.errors import CompileError, UnavailableError
from tiletwin.hw.program.source import Source

# Line tables cost no speed, and let the simulator and the profilers quote the CUDA source.
_OPTIONS = ("--std=c++20", "--generate-line-info", "--device-as-default-execution-space")
_DEFINES_HEADER = "tiletwin_defines.h"
_WHEELS = ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")


@dataclass(frozen=True)
class Binary:
    """A kernel assembled for one architecture, with the assembler's report on it."""

    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    report: str

    @property
    def registers(self) -> int:
        """Registers a thread at launch."""
        return max(map(int, re.findall(r"Used (\d+) registers", self.report)))

    @property
    def spilled_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.report)))


@lru_cache(maxsize=256)
def compile_ptx(source: Source, arch: str) -> str:
    """Return the PTX for an architecture such as `sm_90a`. Skipping the assembler saves time."""
    if source.is_ptx:
        return source.text
    return _compile(source, arch.replace("sm_", "compute_"))["ptx"].decode()


@lru_cache(maxsize=256)
def assemble(source: Source, arch: str) -> Binary:
    """Return the machine code of CUDA C++ for an architecture such as `sm_90a`."""
    files = _compile(source, arch)
    return Binary(files["ptx"].decode(), files["cubin"], files["log"].decode())


@cache
def nvrtc_version() -> tuple[int, int]:
    """Load NVRTC and return its version."""
    try:
        _, major, minor = _nvrtc().nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(
            f"NVRTC cannot be loaded ({str(error).splitlines()[0]}). On Linux or Windows, run "
            "`pip install cuda-bindings nvidia-cuda-nvrtc`. Elsewhere the reference still works, "
            "and the simulator runs ready PTX."
        ) from None
    return major, minor


def _nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


@cache
def _wheels() -> tuple[list[str], list[str]]:
    """Return the versions of NVIDIA's wheels, and the folders that hold `cuda_bf16.h` and kin."""
    versions, folders = [], set()
    for name in _WHEELS:
        for wheel in metadata.distributions(name=name):
            versions.append(wheel.version)
            include = Path(str(wheel.locate_file("nvidia/cu13/include")))
            folders |= {include, include / "cccl"}
    return versions, sorted(str(folder) for folder in folders if folder.is_dir())


def _compile(source: Source, target: str) -> dict[str, bytes]:
    versions, folders = _wheels()
    options = [*_OPTIONS, f"--gpu-architecture={target}", f"--pre-include={_DEFINES_HEADER}"]
    if target.startswith("sm_"):
        options.append("--ptxas-options=--verbose")
    key = [nvrtc_version(), versions, options, STANDARD_HEADERS, source.files, source.defines]
    options += [f"--include-path={folder}" for folder in folders]
    return cached(key, lambda: _run_nvrtc(source, target, options))


def _run_nvrtc(source: Source, target: str, options: list[str]) -> dict[str, bytes]:
    nvrtc = _nvrtc()
    defines = "".join(f"#define {macro} {value}\n" for macro, value in source.defines)
    headers = {**STANDARD_HEADERS, _DEFINES_HEADER: defines, **dict(source.headers)}
    _, program = nvrtc.nvrtcCreateProgram(
        source.text.encode(),
        source.name.encode(),
        len(headers),
        [text.encode() for text in headers.values()],
        [name.encode() for name in headers],
    )

    def fetch(product: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{product}Size")(program)
        data = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{product}")(program, data)
        return bytes(data)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = fetch("ProgramLog").rstrip(b"\0\n")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            diagnostics = log.decode(errors="replace") or status.name
            raise CompileError(f"{source.name} does not compile for {target}:\n{diagnostics}")
        cubin = fetch("CUBIN") if target.startswith("sm_") else b""
        return {"ptx": fetch("PTX").rstrip(b"\0"), "cubin": cubin, "log": log}
    finally:
        nvrtc.nvrtcDestroyProgram(program)
