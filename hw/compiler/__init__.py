"""From source to PTX and machine code, with no GPU, driver or toolkit."""

from tiletwin.hw.compiler.nvrtc import compile_ptx

__all__ = ["compile_ptx"]
