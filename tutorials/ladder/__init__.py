"""The ladder: fourteen kernels to write, and `grade`, which judges them with no GPU."""

from .grading import Grade, grade

__all__ = ["Grade", "grade"]
