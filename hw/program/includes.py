"""Where an `#include` leads, by the rules of nvcc and GCC.

We follow the includes ourselves and hand the compiler their text. It then reads no file that the
cache does not know of, so an edited header can never leave old code in use. The search does not
evaluate `#if`, so it may gather a header that goes unused, which does no harm.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from tiletwin.hw.program.macros import Macros, TooManyStepsError, as_the_preprocessor_reads
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import ARCHITECTURES

# Stands for the folder of `hw` in the names of the headers that users include as <tiletwin/...>, so
# that messages and cache keys do not depend on where the package is installed.
INSTALLED = "@tiletwin/"

_GAP = r"(?:[ \t\f\v]|\\\n|/\*[^\n]*?\*/)*"
# A comment of several lines may come first.
_DIRECTIVE = rf"(?:^|\*/){_GAP}#{_GAP}include(?P<next>_next)?{_GAP}"
_HEADER = r"""(?P<header>"[^"\n]+"|<[^>\n]+>)"""
# The second form asks whether a header exists, so it must find the same one.
_START = rf"(?:{_DIRECTIVE}|(?P<asks>__has_include\s*\(\s*))"

INCLUDE = re.compile(_START + _HEADER, re.MULTILINE)
_COMPUTED = re.compile(rf"{_START}\b(?P<macro>[A-Za-z_].*)", re.MULTILINE)
_COMPILERS_MACRO = re.compile(r"__CUDA|__cplusplus")


class Include(NamedTuple):
    """A header's name as it is spelled. One in quotes is looked for beside its includer first."""

    spelling: str
    is_quoted: bool
    only_asks: bool = False
    is_next: bool = False  # `#include_next` goes on from the folder that its own file was found in

    @classmethod
    def of(cls, match: re.Match[str]) -> "Include":
        header = match["header"]
        spelling = header[1:-1].replace("\\", "/")
        return cls(spelling, header[0] == '"', bool(match["asks"]), bool(match["next"]))

    def folders(self, includer: str, main: str, include_dirs: Iterable[str]) -> list[str]:
        """The folders to try, in order. Where nvcc would give up, we try the main file's too.

        `__has_include` does not, since nvcc's "no" is an answer there, and not an error.

        >>> Include("config.h", True).folders("lib/op.h", "k.cu", ["include"])
        ['lib', 'include', '']
        """
        if self.spelling.startswith("tiletwin/"):
            include_dirs = [*include_dirs, INSTALLED + "include"]
        if self.is_next:
            folders = list(include_dirs)
            own = [x for x in folders if PurePosixPath(includer).is_relative_to(x)]
            return folders[folders.index(max(own, key=len)) + 1 :] if own else folders
        if not self.is_quoted:
            return list(include_dirs)
        last = [] if self.only_asks else [posixpath.dirname(main)]
        return [posixpath.dirname(includer), *include_dirs, *last]

    def name_in(self, folder: str) -> str:
        """Each ".." stays, since after a link it leaves the link's target, and not the link."""
        return str(PurePosixPath(folder, self.spelling))


def includes_in(text: str) -> Iterator[Include]:
    return map(Include.of, INCLUDE.finditer(text))


def computed_includes(
    files: dict[str, str], defines: Iterable[tuple[str, str]]
) -> list[tuple[str, Include]]:
    """Pair each file that has an `#include MACRO` with every header that the macro might name.

    >>> [(name, include)] = computed_includes({"k.cu": "#include TILE"}, [("TILE", '"wide.h"')])
    >>> name, include.spelling
    ('k.cu', 'wide.h')
    """
    if not any(map(_COMPUTED.search, files.values())):
        return []
    texts = {name: as_the_preprocessor_reads(text) for name, text in files.items()}
    architectures = [("__CUDA_ARCH__", f"{gpu.capability}0") for gpu in ARCHITECTURES]
    given = [f"#define {macro} {value}" for macro, value in (*defines, *architectures)]
    macros = Macros([*given, *texts.values()])
    return [
        (name, include)
        for name, text in texts.items()
        for found in _COMPUTED.finditer(text)
        for include in _named_by(found["macro"], bool(found["asks"]), macros, name)
    ]


def _named_by(line: str, only_asks: bool, macros: Macros, includer: str) -> list[Include]:
    includes: list[Include] = []
    is_whole, itself = True, f'"{posixpath.basename(includer)}"'
    try:
        for text in macros.expansions(line.replace("__FILE__", itself)):
            includes += includes_in(f"__has_include({text}" if only_asks else f"#include {text}")
    except TooManyStepsError:
        is_whole = False
    # A header that we miss is not found, unless its path is absolute. Then the compiler would open
    # it unseen, and its edits would not reach the cache.
    for include in includes:
        is_unsure = not is_whole or _COMPILERS_MACRO.search(include.spelling)
        if is_unsure and os.path.isabs(include.spelling):
            raise InvalidValueError(
                f"{includer} has `#include {line.strip()}`, an absolute path that tiletwin cannot "
                "work out. Make it relative, and name its folder with -I or include_dirs."
            )
    return list(dict.fromkeys(includes))
