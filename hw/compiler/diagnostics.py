"""What a compiler or the assembler says about a source, read from its log."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

Topic: TypeAlias = Literal["unset", "unused", "trap", "other"]

_NVRTC = re.compile(r"^(.+?)\((\d+)\): warning (#\d+)(?:-D)?: (.*)$", re.MULTILINE)
_CLANG = re.compile(r"^(.+?):(\d+):\d+: warning: (.*) \[(-W[^]]+)\]$", re.MULTILINE)
_TRAP = re.compile(r"Warning: ([Cc]annot perform wmma .*)$", re.MULTILINE)
_PTXAS = re.compile(r"^(?:ptxas )?(?:.*?line (\d+); )?(error|fatal) *: (.*)$", re.MULTILINE)
_TOPICS: dict[str, Topic] = {
    **dict.fromkeys(("#549", "-Wuninitialized", "-Wsometimes-uninitialized"), "unset"),
    **dict.fromkeys(("#177", "#550"), "unused"),
}


@dataclass(frozen=True)
class Diagnostic:
    """One message. `line` is 0 if it is about the whole file.

    The topic is "unset" for a variable that is read before it is set, and "unused" for one that
    is never read, which changes no result. It is "trap" for code that was replaced by a trap.
    """

    file: str
    line: int
    message: str
    topic: Topic = "other"

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


def read_warnings(log: str) -> tuple[Diagnostic, ...]:
    """Return each of a compiler's warnings once, though a template repeats it for each instance.

    >>> read_warnings('k.cu(3): warning #549-D: variable "y" is not set')
    (Diagnostic(file='k.cu', line=3, message='variable "y" is not set', topic='unset'),)
    """
    found = _NVRTC.findall(log)
    found += [(file, line, code, message) for file, line, message, code in _CLANG.findall(log)]
    traps = tuple(Diagnostic("", 0, text, "trap") for text in dict.fromkeys(_TRAP.findall(log)))
    return traps + tuple(
        Diagnostic(file, int(line), message, _TOPICS.get(code, "other"))
        for file, line, code, message in dict.fromkeys(found)
    )


def read_assembler_errors(log: str, file: str) -> tuple[Diagnostic, ...]:
    """Return the errors of ptxas, without the closing one that only says that there were some."""
    # A function that is not defined here may yet come from a library, such as the device runtime.
    found = [x for x in dict.fromkeys(_PTXAS.findall(log)) if "Undefined reference" not in x[2]]
    found = [x for x in found if "aborted due to errors" not in x[2]] or found
    return tuple(Diagnostic(file, int(line or 0), message) for line, _, message in found)
