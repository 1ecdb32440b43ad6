"""The calls of CUDA and cuBLAS that a program may make. Importing a module registers its own."""

from tiletwin.programs.cuda.answers import (
    copies,
    cublas,
    devices,
    driver,
    graphs,
    kernels,
    launches,
    memory,
    streams,
)

__all__ = [
    "copies",
    "cublas",
    "devices",
    "driver",
    "graphs",
    "kernels",
    "launches",
    "memory",
    "streams",
]
