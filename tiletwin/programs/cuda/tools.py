"""Find nvcc and the system's compiler, and run them so that an interrupt leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from tiletwin.hw.errors import CompileError, UnavailableError

NATIVE = Path(__file__).parent / "native"


@cache
def cuda_tool(name: str) -> Path:
    """A program of NVIDIA's nvcc wheel, or else of the toolkit that is on the PATH."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-cuda-nvcc") or ():
            if file.name == name:
                return Path(file.locate())
    if found := shutil.which(name):
        return Path(found)
    raise UnavailableError(
        f'{name} is missing. Install tiletwin\'s `programs` extra: pip install ".[programs]".'
    )


@cache
def system_tool(name: str) -> Path:
    """The C++ compiler, or one of the tools that come with it."""
    if sys.platform != "linux":
        raise UnavailableError("CUDA C++ programs run only on Linux, as nvcc does.")
    if found := shutil.which(name):
        return Path(found)
    raise UnavailableError(
        f"{name} is missing. Install the system's C++ compiler, as with: apt install g++"
    )


def identity(tool: Path) -> list[object]:
    """What tells one installation of a tool from another, for the keys of the cache."""
    status = tool.stat()
    return [str(tool.resolve()), status.st_size, status.st_mtime_ns]


def run_tool(command: Sequence[str | Path], scratch: Path, failure: str) -> str:
    """Return what a tool prints. It keeps its temporary files in `scratch`."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,  # so that its own children can be ended with it
        errors="replace",
    ) as process:
        try:
            output, _ = process.communicate()
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise CompileError(f"{failure}:\n{output.rstrip()}")
    return output
