"""From a source to PTX and to machine code, by way of the disk cache."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Protocol

from tiletwin.hw.compiler.assembler import run_assembler
from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.compiler.clang import Clang
from tiletwin.hw.compiler.diagnostics import Diagnostic, read_assembler_errors, read_warnings
from tiletwin.hw.compiler.nvrtc import Nvrtc
from tiletwin.hw.compiler.standard_headers import PRELUDE
from tiletwin.hw.compiler.unit import Unit, translation_unit, with_source_names
from tiletwin.hw.errors import CompileError, UnavailableError
from tiletwin.hw.program.source import Source
from tiletwin.reference.base.arguments import as_one_of

_TOO_NEW = re.compile(r"Unsupported \.version")
_OF_A_STAND_IN = re.compile(rf"{PRELUDE}|line \d+ of (cstdint|stdint\.h|cfloat|float\.h)\)")


class Compiler(Protocol):
    """Something that turns CUDA C++ into PTX."""

    name: str

    @property
    def identity(self) -> object:
        """All that decides the result apart from the unit and the target, as a JSON value."""

    def compile(self, unit: Unit, target: str) -> dict[str, bytes]:
        """Return the "ptx", the "log" and the "cubin", or raise `CompileError`."""


@dataclass(frozen=True)
class Binary:
    """A source assembled for one architecture, with the assembler's report on it."""

    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    report: str

    @property
    def registers(self) -> int:
        """Registers a thread at launch, in the kernel that needs most."""
        return max(map(int, re.findall(r"Used (\d+) registers", self.report)))

    @property
    def spilled_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.report)))

    def of_kernel(self, symbol: str) -> "Binary":
        """Keep the part of the report that is about one kernel, given by its name in the PTX."""
        parts = self.report.split("Compiling entry function ")
        return replace(self, report="".join(x for x in parts if x.startswith(f"'{symbol}'")))


_COMPILERS: dict[str, Callable[[], Compiler]] = {"nvrtc": Nvrtc, "clang": Clang}


@cache
def find_compiler() -> Compiler:
    """Return NVRTC, or clang where there is no NVRTC. `TILETWIN_COMPILER` may name either."""
    if chosen := os.environ.get("TILETWIN_COMPILER"):
        return _COMPILERS[as_one_of(chosen, "TILETWIN_COMPILER", list(_COMPILERS))]()
    reasons = []
    for compiler in _COMPILERS.values():
        try:
            return compiler()
        except UnavailableError as error:
            reasons.append(str(error))
    raise UnavailableError(
        f"there is no compiler for CUDA C++. {' '.join(reasons)} Without one the reference still "
        "works, and the simulator runs ready PTX."
    )


def compile_ptx(source: Source, arch: str) -> str:
    """Return the PTX for an architecture such as `sm_90a`. Skipping the assembler saves time."""
    return source.text if source.is_ptx else _compile(source, _virtual(arch)).ptx


def compiler_warnings(source: Source, arch: str) -> tuple[Diagnostic, ...]:
    """Return the warnings about the source's own files. After `compile_ptx` they cost nothing."""
    if source.is_ptx:
        return ()
    return warnings_of(_compile(source, _virtual(arch)), source)


def warnings_of(binary: Binary, source: Source) -> tuple[Diagnostic, ...]:
    ours = {*source.files, "command line", ""}
    # Code that was written for NVRTC defines INFINITY and its kin itself, which is no fault.
    found = read_warnings(binary.report)
    return tuple(x for x in found if x.file in ours and not _OF_A_STAND_IN.search(x.message))


def assemble(source: Source, arch: str) -> Binary:
    """Return the machine code of CUDA C++ or PTX for an architecture such as `sm_90a`.

    PTX is assembled as a part to be linked, so its registers may differ a little from a whole's.
    """
    if not source.is_ptx:
        return _compile(source, arch)
    binary = _assemble_ptx(source.text, arch)
    if not binary.cubin:
        raise CompileError(f"{source.name} does not assemble for {arch}:\n{binary.report}")
    return binary


def assembler_errors(source: Source, arch: str) -> tuple[Diagnostic, ...]:
    """Ask ptxas what is illegal on this architecture. The lines are those of `compile_ptx`'s text.

    Raises `UnavailableError` if there is no assembler that can judge this PTX.
    """
    report = _assemble_ptx(compile_ptx(source, arch), arch).report
    return read_assembler_errors(report, source.name if source.is_ptx else f"{source.name} (PTX)")


def _virtual(arch: str) -> str:
    return arch.replace("sm_", "compute_")


@lru_cache(maxsize=512)
def _compile(source: Source, target: str) -> Binary:
    compiler, unit = find_compiler(), translation_unit(source)

    def build() -> dict[str, bytes]:
        files = compiler.compile(unit, target)
        ptx = with_source_names(files["ptx"].decode(errors="replace"), source)
        return files | {"ptx": ptx.encode()}

    files = cached([compiler.identity, target, unit.files], build)
    return Binary(files["ptx"].decode(), files["cubin"], files["log"].decode(errors="replace"))


@lru_cache(maxsize=64)
def _assemble_ptx(ptx: str, arch: str) -> Binary:
    files = run_assembler(ptx, arch)
    report = files["log"].decode(errors="replace")
    if _TOO_NEW.search(report):
        raise UnavailableError(
            "the PTX is newer than the assembler. Run `pip install -U nvidia-nvjitlink`."
        )
    return Binary(ptx, files["cubin"], report)
