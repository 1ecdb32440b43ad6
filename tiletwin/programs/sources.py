"""Which files are the user's own, so that findings quote their lines and not a library's."""

import os
import re
from pathlib import Path

from tiletwin.hw.compiler.unit import unquote
from tiletwin.hw.program.source import Source

_FILE = re.compile(r'^\s*\.file\s+\d+\s+"((?:[^"\\]|\\.)*)"(?:\s+"((?:[^"\\]|\\.)*)")?', re.M)
_LIBRARY = re.compile(
    r"^/usr/(include|lib/gcc)/|/nvidia/cu\d+/|/cuda[-\d.]*/(bin|include|targets)/"
    r"|-packages/(triton|torch)/|\.cudafe\d\.stub\.c$|/programs/cuda/native/"
)


def is_users(path: str) -> bool:
    return not _LIBRARY.search(path) and os.path.isfile(path)


def shown_path(path: str) -> str:
    """The path from the working folder if the file lies under it, so that an editor can open it."""
    whole = Path(os.path.abspath(path))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def ptx_source(name: str, ptx: str, main_file: str | None = None) -> Source:
    """PTX together with the user's files that its line table names.

    `main_file` is where the first of them is now, if the PTX may come from a cache of another copy.
    """
    named = [unquote("/".join(filter(None, parts))) for parts in _FILE.findall(ptx)]
    paths = dict(zip(named, [main_file, *named[1:]] if main_file else named, strict=False))
    aliases = {spelled: shown_path(path) for spelled, path in paths.items() if is_users(path)}
    texts = {
        path: Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
        for path in aliases.values()
    }
    return Source(
        name=f"{name}.ptx", text=ptx, headers=tuple(texts.items()), aliases=tuple(aliases.items())
    )
