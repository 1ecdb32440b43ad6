"""Sort nvcc's flags into the compiler's, the linker's, and those that we replace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tiletwin.reference.base.errors import InvalidValueError

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")

# These may be followed by their value as a word of its own.
WITH_VALUE = (
    *("-D", "-U", "-I", "-L", "-l", "-std", "--std", "-arch", "--gpu-architecture", "-gencode"),
    *("--generate-code", "-code", "-include", "-isystem", "-Xcompiler", "--compiler-options"),
    *("-Xptxas", "-Xlinker", "-ccbin", "-cudart", "--cudart", "--default-stream", "-o", "-x"),
    *("-maxrregcount", "--maxrregcount", "-diag-suppress", "--diag-suppress", "-rdc"),
)
_TARGETS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code")
_NOT_LIBRARIES = ("-lineinfo", "-lib", "-link", "-lto", "-ldir")
_NVIDIA_LIBRARY = re.compile(r"cud(a|art|art_static|adevrt)|cu(blas|rand|fft|sparse|solver|dnn).*")


@dataclass
class NvccFlags:
    """`arch` is the target that the flags name, which picks the GPU unless that is given."""

    compiler: list[str] = field(default_factory=list)
    linker: list[str] = field(default_factory=list)
    arch: str | None = None

    def refuse_for(self, program: Path) -> None:
        """For a program that nvcc will not see, any flag but the target is a mistake."""
        if given := self.compiler + self.linker:
            raise InvalidValueError(
                f"{given[0]} is not an option of `tiletwin run`, and {program} is not compiled by "
                "nvcc. Leave it out, or put it after the file if it is the program's."
            )


def sort_flags(words: Sequence[str]) -> NvccFlags:
    """NVIDIA's libraries are left out, since the stand-in takes their place.

    >>> sort_flags(["-D", "N=4", "-arch=sm_80", "-lcublas", "-lm", "-std=c++17"])
    NvccFlags(compiler=['-D', 'N=4', '-std=c++17'], linker=['-lm'], arch='sm_80')
    """
    flags = NvccFlags()
    for name, value, spelled in _pairs(words):
        if name in _TARGETS:
            if number := re.search(r"(?:sm|compute)_(\d+)", value):
                flags.arch = f"sm_{number[1]}"
        elif name in ("-dc", "-dlto") or (name, value) == ("-rdc", "true"):
            raise InvalidValueError(
                f"{' '.join(spelled)} links device code, which leaves no PTX to simulate. Leave it "
                "out, and #include the files whose device functions are shared."
            )
        elif name in ("-o", "-c"):
            raise InvalidValueError(f"{name} is given, but the program is only run. Leave it out.")
        elif name == "-l":
            flags.linker += [] if _NVIDIA_LIBRARY.fullmatch(value) else [f"-l{value}"]
        elif name == "-L":
            flags.linker += [f"-L{value}", f"-Wl,-rpath,{value}"]
        elif name == "-Xlinker":
            flags.linker.append(f"-Wl,{value}")
        elif name not in ("-cudart", "--cudart"):
            flags.compiler += spelled
            if name in ("-Xcompiler", "--compiler-options"):
                flags.linker += re.split("[ ,]+", value)  # such as -fopenmp
    return flags


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each flag's name and value, and its words as they were typed."""
    rest = iter(words)
    for word in rest:
        if word in WITH_VALUE:
            value = next(rest, None)
            if value is None:
                raise InvalidValueError(f"{word} has no value. Give one after it.")
            yield word, value, [word, value]
        elif word[:2] in ("-l", "-L", "-I") and word not in _NOT_LIBRARIES:
            yield word[:2], word[2:], [word]
        else:
            name, _, value = word.partition("=")
            yield name, value, [word]
