"""Where an `#include` leads, by the rules of nvcc and GCC.

We follow the includes ourselves and hand the compiler their text. It then reads no file that the
cache does not know of, so an edited header can never leave old code in use. The search does not
evaluate `#if`, so it may gather a header that goes unused, which does no harm.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

# Stands for the folder of `hw` in the names of the headers that users include as <tiletwin/...>, so
# that messages and cache keys do not depend on where the package is installed.
INSTALLED = "@tiletwin/"

_GAP = r"(?:[ \t\f\v]|\\\n|/\*[^\n]*?\*/)*"
_DIRECTIVE = rf"(?:^|\*/){_GAP}#{_GAP}include{_GAP}"  # a comment of several lines may come first
_HEADER = r"""(?P<header>"[^"\n]+"|<[^>\n]+>)"""

# The second form asks whether a header exists, so it must find the same one.
INCLUDE = re.compile(rf"(?:{_DIRECTIVE}|(?P<asks>__has_include\s*\(\s*)){_HEADER}", re.MULTILINE)

_COMPUTED = re.compile(rf"{_DIRECTIVE}\b([A-Za-z_].*)", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+\w+(.*)", re.MULTILINE)
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]+\.[A-Za-z]+\b")
_HEADER_SUFFIXES = (".h", ".cuh", ".hpp", ".inc")


class Include(NamedTuple):
    """A header's name as it is spelled. One in quotes is looked for beside its includer first."""

    spelling: str
    is_quoted: bool
    only_asks: bool = False

    @classmethod
    def of(cls, match: re.Match[str]) -> "Include":
        header = match["header"]
        return cls(header[1:-1].replace("\\", "/"), header[0] == '"', bool(match["asks"]))

    def folders(self, includer: str, main: str, include_dirs: Iterable[str]) -> list[str]:
        """The folders to try, in order. Where nvcc would give up, we try the main file's too.

        `__has_include` does not, since nvcc's "no" is an answer there, and not an error.

        >>> Include("config.h", True).folders("lib/op.h", "k.cu", ["include"])
        ['lib', 'include', '']
        """
        if self.spelling.startswith("tiletwin/"):
            include_dirs = [*include_dirs, INSTALLED + "include"]
        if not self.is_quoted:
            return list(include_dirs)
        last = [] if self.only_asks else [posixpath.dirname(main)]
        return [posixpath.dirname(includer), *include_dirs, *last]

    def name_in(self, folder: str) -> str:
        """Each ".." stays, since after a link it leaves the link's target, and not the link."""
        return str(PurePosixPath(folder, self.spelling))


def includes_in(text: str) -> Iterator[Include]:
    return map(Include.of, INCLUDE.finditer(text))


def computed_includes(files: dict[str, str], macros: Iterable[str]) -> list[tuple[str, Include]]:
    """Pair each file that has an `#include MACRO` with every header that the macro might name.

    Those are the file names in any macro's body, and single words with a header's suffix added.

    >>> computed_includes({"k.cu": "#include TILE"}, ['"wide.h"'])[0]
    ('k.cu', Include(spelling='wide.h', is_quoted=True, only_asks=False))
    """
    computed = {name: found for name, text in files.items() if (found := _COMPUTED.findall(text))}
    if not computed:
        return []
    lines = [line for found in computed.values() for line in found]
    bodies = [*macros, *(body for text in files.values() for body in _DEFINITION.findall(text))]
    words = re.findall(r"\w+", " ".join(lines)) + [x.strip() for x in bodies]
    spellings = _FILE_NAME.findall(" ".join(bodies + lines))
    spellings += [word + end for word in words if word.isidentifier() for end in _HEADER_SUFFIXES]
    one_in_each_folder = {posixpath.dirname(name): name for name in computed}.values()
    return [
        (name, Include(spelling, is_quoted=True))
        for name in one_in_each_folder
        for spelling in dict.fromkeys(spellings)
    ]
