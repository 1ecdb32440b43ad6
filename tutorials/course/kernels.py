"""CUDA for the lessons: text that may include the installed headers, and edits to it."""

from dataclasses import replace

from tiletwin.hw import Source, read_source

from .listings import REPOSITORY, find_once


def cuda(text: str) -> Source:
    """Make a kernel that findings call lesson.cu."""
    return replace(read_source(text), name="lesson.cu")


def read(path: str) -> str:
    """Return the text of a file of the repository."""
    return (REPOSITORY / path).read_text(encoding="utf-8")


def edit(text: str, old: str, new: str) -> str:
    """Replace the one place where `old` is, and refuse if there is none or more than one."""
    find_once(text, old, "the kernel")
    return text.replace(old, new)
