"""From source to PTX and machine code, with no GPU, driver or toolkit. Start at compiling.py."""

from tiletwin.hw.compiler.compiling import (
    Binary,
    assemble,
    assembler_errors,
    compile_ptx,
    compiler_warnings,
    find_compiler,
)
from tiletwin.hw.compiler.diagnostics import Diagnostic

__all__ = [
    "Binary",
    "Diagnostic",
    "assemble",
    "assembler_errors",
    "compile_ptx",
    "compiler_warnings",
    "find_compiler",
]
