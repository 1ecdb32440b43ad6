"""CUDA for the lessons: text that may include the library's wrappers, and edits to it."""

from functools import cache
from posixpath import dirname, join, normpath

from tiletwin.hw import Source, read_source

from .listings import REPOSITORY, find_once

_HELPERS = ("small_wgmma.cuh", "blackwell/small_tcgen05.cuh")
_FOLDERS = ("blackwell", "../../hw/kernels")


def cuda(text: str) -> Source:
    """Make a kernel that may include faults.cuh, small_wgmma.cuh or small_tcgen05.cuh.

    They are the headers of examples/faults, and bring in the PTX wrappers of hw/kernels.
    """
    return Source(name="lesson.cu", text=text, headers=_headers(), include_dirs=_FOLDERS)


def read(path: str) -> str:
    """Return the text of a file of the repository."""
    return (REPOSITORY / path).read_text(encoding="utf-8")


def edit(text: str, old: str, new: str) -> str:
    """Replace the one place where `old` is, and refuse if there is none or more than one."""
    find_once(text, old, "the kernel")
    return text.replace(old, new)


@cache
def _headers() -> tuple[tuple[str, str], ...]:
    files: dict[str, str] = {}
    for name in _HELPERS:
        found = read_source(REPOSITORY / "examples" / "faults" / name).files
        files |= {normpath(join(dirname(name), inner)): text for inner, text in found.items()}
    return tuple(files.items())
