"""NVIDIA's libraries and headers, taken from the wheels that tiletwin depends on.

A library is opened by its full path. Asked for by name, the system would answer with whichever
copy is loaded already, such as the older NVRTC that torch brings.
"""

import ctypes
from functools import cache
from importlib import metadata
from pathlib import Path

from tiletwin.hw.errors import UnavailableError

_HEADER_WHEELS = ("nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")


@cache
def find_wheel(name: str) -> tuple[str, Path] | None:
    """Return a wheel's version and its folder, if it is installed."""
    for wheel in metadata.distributions(name=name):
        return wheel.version, Path(str(wheel.locate_file("nvidia/cu13")))
    return None


@cache
def header_folders() -> tuple[list[str], list[str]]:
    """Return the versions of the wheels that hold `cuda_bf16.h` and its kin, and their folders."""
    wheels = [wheel for wheel in map(find_wheel, _HEADER_WHEELS) if wheel]
    folders = {root / "include" / inner for _, root in wheels for inner in ("", "cccl")}
    return [version for version, _ in wheels], sorted(str(x) for x in folders if x.is_dir())


def open_library(wheel: str, stem: str) -> ctypes.CDLL:
    """Open a library of a wheel, or, where there is no wheel, that of a CUDA 13 toolkit."""
    paths = []
    if found := find_wheel(wheel):
        # NVRTC asks for its builtins by name, and finds them only if they are loaded already.
        patterns = [f"lib/lib{stem}-builtins.so.*", f"bin/**/{stem}-builtins64_*.dll"]
        patterns += [f"lib/lib{stem}.so.13", f"bin/**/{stem}*_130_0.dll"]
        paths = [str(path) for pattern in patterns for path in found[1].glob(pattern)]
    try:
        return [ctypes.CDLL(path) for path in paths or [f"lib{stem}.so.13"]][-1]
    except OSError:
        raise UnavailableError(
            f"NVIDIA's {stem} 13 cannot be loaded. On Linux or Windows, run "
            f"`pip install '{wheel}>=13,<14'`."
        ) from None
