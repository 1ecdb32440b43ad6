"""Find the user's own source files among those that ready PTX names in its line table."""

import os
import re
from pathlib import Path

from tiletwin.hw.program.source import MAX_SOURCE_BYTES

_LIBRARY = re.compile(
    r"^/usr/(include|lib/gcc)/|/nvidia/cu\d+/|/cuda[-\d.]*/(bin|include|targets)/|/lib/clang/"
    r"|-packages/(triton|torch)/|\.cudafe\d\.stub\.c$|/programs/cuda/native/"
    r"|/hw/include/tiletwin/"
)
# PTX may come from anyone and name any file, so only source files are ever opened and quoted.
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp", ".hh", ".inl", ".c", ".cc", ".cpp", ".cxx")


def is_library(path: str) -> bool:
    return _LIBRARY.search(path.replace("\\", "/")) is not None


def shown_path(path: str) -> str:
    """The path from the working folder if the file lies under it, so that an editor can open it."""
    whole = Path(os.path.abspath(path))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def lines_on_disk(path: str) -> list[str]:
    """A source file's lines, or none if it is not there to be read."""
    file = Path(path)
    try:
        if (
            file.suffix in _SOURCE_SUFFIXES
            and file.is_file()
            and file.stat().st_size <= MAX_SOURCE_BYTES
        ):
            return file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except (OSError, ValueError):
        pass
    return []
