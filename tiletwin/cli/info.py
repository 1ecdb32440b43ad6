"""`tiletwin info`: what works on this machine, and why the rest does not."""

import platform
from importlib import metadata

import typer

from tiletwin import hw
from tiletwin.cli.display import print_table
from tiletwin.hw.compiler import find_compiler
from tiletwin.hw.compiler.cache import cache_directory
from tiletwin.hw.cpu.targets import host_targets
from tiletwin.hw.lowering.matmul import require_kernels
from tiletwin.hw.runtime.driver import current_device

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
        ("hw", *_gpu()),
        ("hw.cpu", *_cpu()),
    ]
    print_table(("side", "works", "why"), sides)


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
