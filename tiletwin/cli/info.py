"""`tiletwin info`: what works on this machine, and why the rest does not."""

import platform
from importlib import metadata
from importlib.util import find_spec

import typer

from tiletwin import hw
from tiletwin.cli.display import print_table
from tiletwin.hw.compiler import find_compiler
from tiletwin.hw.compiler.cache import cache_directory
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.hw.lowering.matmul import require_kernels
from tiletwin.hw.runtime.driver import current_device
from tiletwin.programs.cuda.tools import cuda_tool, system_tool

_PACKAGES = ("tiletwin", "numpy", "ml_dtypes", "numba", "cuda-bindings", "nvidia-cuda-nvrtc")


def info() -> None:
    """Print the versions, the GPU found, and which sides work here."""
    versions = [f"{name} {_version(name)}" for name in _PACKAGES]
    typer.echo(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    typer.echo(f"{', '.join(versions)}\nCompiled kernels are kept in {cache_directory()}\n")

    try:
        simulator = ("yes", f"{find_compiler().name} compiles the kernels")
    except hw.UnavailableError as error:
        simulator = ("ready PTX only", str(error))
    sides = [
        ("reference", "yes", "it needs only numpy"),
        ("simulator", *simulator),
        ("run, for C++", *_cuda_programs()),
        ("run, for Triton", *_triton_scripts()),
        ("hw", *_gpu()),
        ("hw.cpu", *_cpu()),
    ]
    print_table(("side", "works", "why"), sides)


def _cuda_programs() -> tuple[str, str]:
    found, missing = [], []
    for find, name in (system_tool, "g++"), (cuda_tool, "nvcc"):
        try:
            found.append(str(find(name)))
        except hw.UnavailableError as error:
            missing.append(str(error))
    return ("no", " ".join(missing)) if missing else ("yes", f"with {' and '.join(found)}")


def _triton_scripts() -> tuple[str, str]:
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        return "no", f"it needs {' and '.join(missing)}. The CPU build of torch will do."
    return "yes", f"with torch {_version('torch')} and triton {_version('triton')}"


def _cpu() -> tuple[str, str]:
    try:
        return "yes", f"with {host_targets()[0].name} kernels"
    except hw.UnavailableError as error:
        return "no", str(error)


def _gpu() -> tuple[str, str]:
    try:
        device = current_device()
        gpu = require_kernels(device.gpu)
        find_compiler()
    except hw.UnavailableError as error:
        return "no", str(error)
    found = f"{device.product}, {gpu.arch}, {gpu.sm_count} SMs"
    if gpu.capability == 90:
        return "yes", found
    return "yes", f"{found}; its kernels are simulated, but have not been run on such a GPU"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
