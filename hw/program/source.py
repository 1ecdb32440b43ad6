"""A kernel's source as plain data: its text, the headers that it includes, and its constants."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from tiletwin.hw.program.includes import INSTALLED, Include, computed_includes, includes_in
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError

KERNELS = Path(__file__).parents[1] / "kernels"
INCLUDE_DIR = KERNELS.with_name("include")
MAX_SOURCE_BYTES = 8 << 20

PathName: TypeAlias = str | os.PathLike[str]

_PTX_VERSION = re.compile(r"^[ \t]*\.version[ \t]+\d", re.MULTILINE)
# Python keeps a byte that is not UTF-8 as one of the surrogates from U+DC80 to U+DCFF.
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


@dataclass(frozen=True, kw_only=True)
class Source:
    """Everything that the compiler reads. Equal sources compile to equal code.

    The names of the headers and of the include folders are paths, from the same place as `name`.
    """

    name: str
    text: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # (name, text)
    defines: tuple[tuple[str, str], ...] = ()  # (macro, replacement)
    include_dirs: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # (other path, name)

    @property
    def is_ptx(self) -> bool:
        return self.name.lower().endswith(".ptx")

    @property
    def files(self) -> dict[str, str]:
        """Each file's text, by the name that diagnostics and PTX line tables give it."""
        return {self.name: self.text, **dict(self.headers)}

    def lines(self, name: str) -> list[str]:
        """A file's lines, fit to print. The compiler gets the bytes as they were saved."""
        return as_bytes(self.files[name]).decode(errors="replace").split("\n")

    def find(self, include: Include, includer: str) -> str | None:
        """Return the name of the header that an include leads to, if it is one of this source's."""
        for folder in include.folders(includer, self.name, self.include_dirs):
            name = include.name_in(folder)
            # A source that was not read from disk has no links, and no aliases for its paths.
            if found := self._names.get(name) or self._names.get(posixpath.normpath(name)):
                return found
        return None

    @cached_property
    def _names(self) -> dict[str, str]:
        return {str(PurePosixPath(name)): name for name in self.files} | dict(self.aliases)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def our_source(name: str, defines: Mapping[str, int | str]) -> Source:
    """Return a file of `hw/kernels`, specialised by the constants of a plan."""
    return replace(_our_files(name), defines=_spelled(defines))


@cache
def _our_files(name: str) -> Source:
    return _Search(Source(name=name, text=_read(KERNELS / name), include_dirs=("",)), KERNELS).run()


def read_source(
    kernel: PathName | Source,
    *,
    include_dirs: PathName | Iterable[PathName] = (),
    defines: Mapping[str, int | str] | None = None,
    keep_folder: bool = False,
) -> Source:
    """Read anyone's CUDA C++ or PTX, given as text or as a path, with the headers that it includes.

    `include_dirs` and `defines` are nvcc's -I and -D. Text counts as a file in the working folder.
    With `keep_folder`, files are named by their paths from there, so that an editor can open them.
    """
    root = Path()
    if isinstance(kernel, Source):
        if not include_dirs and not defines:
            return kernel
        source = kernel
    elif not isinstance(kernel, str | os.PathLike):
        raise InvalidTypeError(
            f"kernel is a {type(kernel).__name__}, but must be CUDA C++ or PTX, as text or a path."
        )
    # Any kernel has a body in braces, and file names have none.
    elif isinstance(kernel, str) and ("{" in kernel or "\n" in kernel):
        _check_size(len(kernel), "the kernel")
        text = _checked_text(kernel, "the kernel")
        stem = "text" if 'kernel.cu"' in text else "kernel"  # it may include a file of that name
        source = Source(name="kernel.ptx" if _PTX_VERSION.search(text) else f"{stem}.cu", text=text)
    else:
        path = Path(kernel)
        root, name = (root, path.as_posix()) if keep_folder else (path.parent, path.name)
        source = Source(name=name, text=_read(path))

    folders = _folder_names(include_dirs, root)
    if source.is_ptx:
        if defines:
            raise InvalidValueError(f"{source.name} is PTX, which has no macros to define.")
        return source
    macros = source.defines + _spelled(defines or {})
    source = replace(source, defines=macros, include_dirs=source.include_dirs + folders)
    return _Search(source, root).run()


class _Search:
    """Gathers the headers of a source whose names are paths from `root`."""

    def __init__(self, source: Source, root: Path) -> None:
        self.source, self.root = source, root
        self.files = source.files
        self.aliases = dict(source.aliases)
        self.names = {os.path.realpath(root / source.name): source.name}  # by the real path

    def run(self) -> Source:
        done = 0
        while done < len(self.files):
            names, done = list(self.files)[done:], len(self.files)
            for name in names:
                for include in includes_in(self.files[name]):
                    self._follow(include, name)
            if done == len(self.files):
                for name, include in computed_includes(self.files, self.source.defines):
                    self._follow(include, name)
        del self.files[self.source.name]
        headers, aliases = (tuple(sorted(x.items())) for x in (self.files, self.aliases))
        return replace(self.source, headers=headers, aliases=aliases)

    def _follow(self, include: Include, includer: str) -> None:
        for folder in include.folders(includer, self.source.name, self.source.include_dirs):
            name = include.name_in(folder)
            if name in self.files or name in self.aliases:
                return
            if os.path.isfile(path := self._path(name)):
                # One file has one name, however it is reached, or `#pragma once` would fail.
                first = self.names.setdefault(os.path.realpath(path), self._shortened(name))
                if first not in self.files:
                    self.files[first] = _read_header(path)
                if first != name:
                    self.aliases[name] = first
                return

    def _path(self, name: str) -> Path:
        is_ours = name.startswith(INSTALLED)
        return KERNELS.parent / name.removeprefix(INSTALLED) if is_ours else self.root / name

    def _shortened(self, name: str) -> str:
        """Take each ".." out of a file's name, unless a link would then lead to another folder."""
        short = posixpath.normpath(name)
        folders = {self._path(x).parent.resolve() for x in (name, short)}
        return short if len(folders) == 1 else name


def _folder_names(include_dirs: PathName | Iterable[PathName], root: Path) -> tuple[str, ...]:
    """Name each folder by its path from `root`, or in full if it lies elsewhere."""
    is_one = isinstance(include_dirs, str) or not isinstance(include_dirs, Iterable)
    names = []
    for folder in [include_dirs] if is_one else include_dirs:  # type: ignore[union-attr]
        if not isinstance(folder, str | os.PathLike):
            raise InvalidTypeError(f"include_dirs has {folder!r}, but must hold paths of folders.")
        if not os.path.isdir(folder):
            raise InvalidValueError(f"the include folder {folder} does not exist. Check the path.")
        path, base = Path(folder).resolve(), root.resolve()
        names.append((path.relative_to(base) if path.is_relative_to(base) else path).as_posix())
    return tuple(names)


def _spelled(defines: Mapping[str, int | str]) -> tuple[tuple[str, str], ...]:
    return tuple((macro, str(int(x) if isinstance(x, bool) else x)) for macro, x in defines.items())


def _read_header(path: Path) -> str:
    """A header that cannot be read is an error only if the compiler does reach it."""
    try:
        return _read(path)
    except InvalidValueError as error:
        return f"#error {error}\n"


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            text = file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "no file can have that name"
        raise InvalidValueError(f"cannot read {path!s}: {reason}. Check the path.") from None
    _check_size(len(text), str(path))
    return _checked_text(text, str(path))


def _checked_text(text: str, what: str) -> str:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\0")
    if strange := _NOT_TEXT.search(text):
        line = text.count("\n", 0, strange.start()) + 1
        raise InvalidValueError(
            f"{what} is not UTF-8 text: line {line} has {strange[0]!a}. Save it as UTF-8."
        )
    return text


def _check_size(size: int, what: str) -> None:
    if size > MAX_SOURCE_BYTES:
        raise InvalidValueError(
            f"{what} is too long: the limit is {MAX_SOURCE_BYTES} characters. "
            "Keep only the kernel that you want to run."
        )
