"""A kernel's source as plain data: its text, the headers that it includes, and its constants."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError

KERNELS = Path(__file__).parents[1] / "kernels"
MAX_SOURCE_BYTES = 8 << 20

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_PTX_VERSION = re.compile(r"^[ \t]*\.version[ \t]+\d", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Source:
    """Everything that the compiler reads. Equal sources compile to equal code."""

    name: str
    text: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # (name, text)
    defines: tuple[tuple[str, str], ...] = ()  # (macro, replacement)

    @property
    def is_ptx(self) -> bool:
        return self.name.endswith(".ptx")

    @property
    def files(self) -> dict[str, str]:
        """Each file's text, by the name that diagnostics and PTX line tables give it."""
        return {self.name: self.text, **dict(self.headers)}


def our_source(name: str, defines: Mapping[str, int | str]) -> Source:
    """Return a file of `hw/kernels`, specialised by the constants of a plan."""
    text, headers = _our_files(name)
    spelled = {macro: str(int(x) if isinstance(x, bool) else x) for macro, x in defines.items()}
    return Source(name=name, text=text, headers=headers, defines=tuple(spelled.items()))


def read_source(kernel: str | os.PathLike[str] | Source) -> Source:
    """Read anyone's CUDA C++ or PTX, given as text or as a path."""
    if isinstance(kernel, Source):
        return kernel
    if not isinstance(kernel, str | os.PathLike):
        raise InvalidTypeError(
            f"kernel is a {type(kernel).__name__}, but must be CUDA C++ or PTX, as text or a path."
        )
    # Any kernel has a body in braces, and file names have none.
    if isinstance(kernel, str) and ("{" in kernel or "\n" in kernel):
        _check_size(len(kernel), "the kernel")
        text = kernel.removeprefix("\ufeff").replace("\r\n", "\n")
        return Source(name="kernel.ptx" if _PTX_VERSION.search(text) else "kernel.cu", text=text)
    path = Path(kernel)
    text = _read(path)
    return Source(name=path.name, text=text, headers=_headers(text, path.parent))


@cache
def _our_files(name: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    text = _read(KERNELS / name)
    return text, _headers(text, KERNELS)


def _headers(text: str, root: Path) -> tuple[tuple[str, str], ...]:
    """Gather the quoted includes, so that editing a header changes the cache key."""
    found: dict[str, str] = {}
    pending = [(text, root)]
    while pending:
        text, folder = pending.pop()
        for name in _INCLUDE.findall(text):
            path = folder / name if (folder / name).is_file() else root / name
            if name not in found and path.is_file():
                found[name] = _read(path)
                pending.append((found[name], path.parent))
    return tuple(sorted(found.items()))


def _read(path: Path) -> str:
    try:
        _check_size(path.stat().st_size, str(path))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InvalidValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _check_size(size: int, what: str) -> None:
    if size > MAX_SOURCE_BYTES:
        raise InvalidValueError(
            f"{what} has {size} bytes, and the limit is {MAX_SOURCE_BYTES}. "
            "Keep only the kernel that you want to run."
        )
