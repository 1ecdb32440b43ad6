"""Turn the return addresses of a call into the line of the user's own code that made it."""

import linecache
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tiletwin.hw.program.symbols import plain_name
from tiletwin.programs.cuda.build import STAND_IN
from tiletwin.programs.cuda.tools import system_tool
from tiletwin.programs.sources import is_users
from tiletwin.simulator import SourceLine
from tiletwin.simulator.loader.user_files import shown_path

_LINE = re.compile(r"(.+):([1-9]\d*)( \(discriminator \d+\))?")
_SYSTEM_LIBRARY = re.compile(r"/(libc|libstdc\+\+|libgcc_s|ld-linux[\w-]*)\.so")
_POSITION_DEPENDENT = 2  # an ELF file's type


def _is_generated(function: str, kernel: str) -> bool:
    """nvcc gives each kernel host functions that launch it, and puts them at the kernel's line."""
    is_own = plain_name(function.partition("<")[0]) == plain_name(kernel)
    return bool(kernel) and (is_own or "__device_stub" in function)


class _Mapping(NamedTuple):
    addresses: range
    file: str


class HostLines:
    """Asks addr2line, which stays running since reading a program's line table takes a while."""

    def __init__(self, pid: int, program: str) -> None:
        self._pid, self._unknown = pid, SourceLine(program, 0, "")
        self._mappings: list[_Mapping] = []
        self._readers: dict[str, subprocess.Popen[str]] = {}
        self._known: dict[int, list[tuple[str, int, str]]] = {}

    def line_of(self, frames: tuple[int, ...], skipped: str = "") -> SourceLine:
        """The innermost line that is the user's, outside the function called `skipped`."""
        for address in filter(None, frames):
            if address not in self._known:
                self._known[address] = self._look_up(address - 1)
            for file, number, function in self._known[address]:
                if not _is_generated(function, skipped):
                    text = linecache.getline(file, number).strip()
                    return SourceLine(shown_path(file), number, text)
        return self._unknown

    def close(self) -> None:
        for reader in self._readers.values():
            reader.kill()
            reader.communicate()

    def _look_up(self, address: int) -> list[tuple[str, int, str]]:
        if not any(address in mapping.addresses for mapping in self._mappings):
            self._read_mappings()
        file = next((each.file for each in self._mappings if address in each.addresses), "")
        if not Path(file).is_file() or file.endswith(STAND_IN) or _SYSTEM_LIBRARY.search(file):
            return []
        with open(file, "rb") as elf:
            if elf.read(17)[16] != _POSITION_DEPENDENT:
                address -= min(x.addresses.start for x in self._mappings if x.file == file)
        places = [(_LINE.fullmatch(place), name) for name, place in self._ask(file, address)]
        return [(at[1], int(at[2]), name) for at, name in places if at and is_users(at[1])]

    def _ask(self, file: str, address: int) -> list[tuple[str, str]]:
        """Each (function, place), from the innermost inlined call outwards."""
        if file not in self._readers:
            self._readers[file] = subprocess.Popen(
                [system_tool("addr2line"), "--addresses", "--functions", "--inlines", "-e", file],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                errors="surrogateescape",
            )
        reader = self._readers[file]
        assert reader.stdin and reader.stdout
        # An answer has any number of lines, so a second question marks its end.
        print(f"{address:x}\n{2**64 - 1:x}", file=reader.stdin, flush=True)
        lines = []
        while (line := reader.stdout.readline().rstrip("\n")) not in ("", hex(2**64 - 1)):
            lines.append(line)
        reader.stdout.readline(), reader.stdout.readline()
        return list(zip(lines[1::2], lines[2::2], strict=False))

    def _read_mappings(self) -> None:
        self._mappings = []
        text = Path(f"/proc/{self._pid}/maps").read_text(errors="surrogateescape")
        for fields in (line.split(maxsplit=5) for line in text.splitlines()):
            low, high = (int(bound, 16) for bound in fields[0].split("-"))
            self._mappings.append(_Mapping(range(low, high), "".join(fields[5:])))
