"""What the lessons share: listings of the real source, exercises, and GPU cells."""

from . import diagrams
from .exercises import assert_clean, exercise
from .gpu import on_gpu
from .kernels import cuda, edit, read
from .listings import show
from .mystery import colleagues_matmul
from .weights import real_weights

__all__ = [
    "assert_clean",
    "colleagues_matmul",
    "cuda",
    "diagrams",
    "edit",
    "exercise",
    "on_gpu",
    "read",
    "real_weights",
    "show",
]
