"""A source as a compiler is handed it: texts that include each other by unique names."""

import os
import re
from dataclasses import dataclass

from tiletwin.hw.compiler.standard_headers import nvrtc_headers
from tiletwin.hw.program.includes import INCLUDE, Include, computed_includes
from tiletwin.hw.program.source import Source, as_bytes

# A compiler looks for headers beside their includer, so the files go in a folder of their own.
_FOLDER = "tiletwin-unit"
MAIN = f"{_FOLDER}/main.cu"
DEFINES = "tiletwin_defines.h"
_HOSTS_HEADERS = "/usr/include/"  # with -I, its C library must not hide our stand-ins

_FILE_DIRECTIVE = re.compile(r'^(\s*\.file\s+\d+\s+)"([^"\n]*)"(?:\s+"([^"\n]*)")?', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """The text of `MAIN`, of `DEFINES` and of each header. `#line` gives them their real names."""

    name: str
    files: dict[str, str]


def translation_unit(source: Source) -> Unit:
    """Point every include that leads to one of the source's headers at that header alone."""
    texts, stand_ins = source.files, nvrtc_headers()
    unique = {name: f"{_FOLDER}/{index}.h" for index, name in enumerate(texts)}
    unique[source.name] = MAIN

    def redirected(name: str) -> str:
        def redirect(match: re.Match[str]) -> str:
            include = Include.of(match)
            found = source.find(include, name)
            if not found or (found.startswith(_HOSTS_HEADERS) and include.spelling in stand_ins):
                return match[0]
            return match[0].replace(match["header"], f'"{unique[found]}"').replace("_next", "")

        # NVRTC takes the byte 255, which is a letter in older encodings, for the end of the file.
        text = INCLUDE.sub(redirect, texts[name]).replace("\udcff", r"\377")
        return f'#line 1 "{quote(name)}"\n{text}\n'

    files = {unique[name]: redirected(name) for name in texts}
    definitions = "".join(f"#define {macro} {value}\n" for macro, value in source.defines)
    files[DEFINES] = f'#line 1 "command line"\n{definitions}'

    # The name in an `#include MACRO` cannot be redirected, so a header of that name passes it on.
    for name, include in computed_includes(texts, source.defines):
        if found := source.find(include, name):
            forward = f'#include "{unique[found]}"\n'
            if files.setdefault(include.spelling, forward) != forward:
                files[include.spelling] = "#error Two headers have this name. Spell its path out.\n"
    return Unit(source.name, files)


def with_source_names(ptx: str, source: Source) -> str:
    """Take the working folder, which compilers put before each name, out of the line tables."""
    names = {os.path.abspath(name): name for name in source.files}

    def rename(match: re.Match[str]) -> str:
        path = os.path.join(*(unquote(part) for part in match.groups()[1:] if part))
        name = names.get(os.path.abspath(path))
        return f'{match[1]}"{quote(name)}"' if name else match[0]

    return _FILE_DIRECTIVE.sub(rename, ptx)


def quote(name: str) -> str:
    r"""Spell a file's name in ASCII, for a string of C or of PTX.

    >>> print(quote("José/k.cu")), unquote(quote("José/k.cu"))
    Jos\303\251/k.cu
    (None, 'José/k.cu')
    """
    plain = set(range(32, 127)) - set(b'"\\')
    return "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in as_bytes(name))


def unquote(spelled: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return match[2] or bytes([int(match[1], 8)])

    data = re.sub(rb'\\(?:([0-3][0-7]{2})|(["\\]))', unescape, as_bytes(spelled))
    return data.decode(errors="surrogateescape")
