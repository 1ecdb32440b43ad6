"""Which files are the user's own, so that findings quote their lines and not a library's."""

import os
import re

from tiletwin.hw.compiler.unit import unquote
from tiletwin.hw.program.source import Source
from tiletwin.simulator.loader.user_files import is_library, lines_on_disk, shown_path

_FILE = re.compile(r'^\s*\.file\s+\d+\s+"((?:[^"\\]|\\.)*)"(?:\s+"((?:[^"\\]|\\.)*)")?', re.M)


def is_users(path: str) -> bool:
    return not is_library(path) and os.path.isfile(path)


def ptx_source(name: str, ptx: str, main_file: str | None = None) -> Source:
    """PTX together with the user's files that its line table names.

    `main_file` is where the first of them is now, if the PTX may come from a cache of another copy.
    """
    named = [unquote("/".join(filter(None, parts))) for parts in _FILE.findall(ptx)]
    paths = dict(zip(named, [main_file, *named[1:]] if main_file else named, strict=False))
    aliases = {spelled: shown_path(path) for spelled, path in paths.items() if is_users(path)}
    texts = {path: "\n".join(lines_on_disk(path)) for path in aliases.values()}
    return Source(
        name=f"{name}.ptx", text=ptx, headers=tuple(texts.items()), aliases=tuple(aliases.items())
    )
