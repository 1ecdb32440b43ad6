"""One safetensors file: an 8-byte length, a JSON header, then each tensor's bytes.

The safetensors library checks a file for us. It cannot give FP8 to numpy, and writes only tensors
that are all in memory at once, so the bytes themselves are moved here.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from tiletwin.reference.base.arrays import check_size
from tiletwin.reference.base.element_types import BFLOAT16, E4M3, E5M2, E8M0, Array, DType
from tiletwin.reference.base.errors import TiletwinError

DTYPES: dict[str, DType] = {
    **{f"I{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "BOOL": np.dtype(bool),
    "C64": np.dtype(np.complex64),
    "BF16": BFLOAT16,
    "F8_E4M3": E4M3,
    "F8_E5M2": E5M2,
    "F8_E8M0": E8M0,
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_LENGTH_BYTES = 8
MAX_JSON_BYTES = 100 << 20  # as for a safetensors header


class CheckpointError(TiletwinError, ValueError):
    """A checkpoint cannot be read or written."""


@dataclass(frozen=True)
class Spec:
    """A tensor's type and shape."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Entry(Spec):
    """A tensor on disk. Nothing is held open or mapped, so only what is read takes memory."""

    name: str
    code: str  # the type as the file names it, such as F8_E4M3
    path: Path
    offset: int

    def read(self) -> Array:
        with os_errors("read", self.path):
            raw = np.fromfile(self.path, np.uint8, self.nbytes, offset=self.offset)
        if raw.size != self.nbytes:
            raise CheckpointError(f"{self.path} shrank while it was read. Wait, and try again.")
        return raw.view(self.dtype).reshape(self.shape)


@contextmanager
def os_errors(verb: str, path: Path) -> Iterator[None]:
    """Turn the system's refusal into one line."""
    try:
        yield
    except OSError as error:
        fix = "Check the path." if verb == "read" else "Nothing was kept; choose another place."
        raise CheckpointError(f"cannot {verb} {path}: {error.strerror or error}. {fix}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with os_errors("read", path), path.open("rb") as file:
        text = file.read(min(path.stat().st_size, MAX_JSON_BYTES))
    return parse_json(text, str(path))


def parse_json(text: str | bytes, what: str) -> dict[str, Any]:
    """Parse one JSON object. `what` names it in an error."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{what} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(value, dict):
        raise CheckpointError(f"{what} holds no JSON object. Download it again.")
    return value


def read_header(path: Path) -> tuple[list[Entry], dict[str, str]]:
    """Check a file, and return its tensors' entries and its metadata."""
    with os_errors("read", path):
        path.stat()
        if not path.is_file():
            raise CheckpointError(f"{path} is not a regular file. Save the checkpoint to disk.")
        with path.open("rb") as file:
            _check_whole(path)
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            header = json.loads(file.read(length))
    metadata = header.pop("__metadata__", None) or {}
    start = _LENGTH_BYTES + length
    return [_entry(name, fields, path, start) for name, fields in header.items()], metadata


def _entry(name: str, fields: dict[str, Any], path: Path, start: int) -> Entry:
    """Describe a tensor. One of a type that numpy lacks is described as its bytes."""
    code, shape, (first, end) = fields["dtype"], tuple(fields["shape"]), fields["data_offsets"]
    check_size(shape, repr(name))
    if code == "F4" and shape and shape[-1] % 2 == 0:
        shape = (*shape[:-1], shape[-1] // 2)
    elif code not in DTYPES:
        shape = (end - first,)
    return Entry(DTYPES.get(code, DTYPES["U8"]), shape, name, code, path, start + first)


def _check_whole(path: Path) -> None:
    try:
        safe_open(path, "numpy")
    except SafetensorError as error:
        reason = " ".join(str(error).split())[:200]
        raise CheckpointError(
            f"{path} is truncated, or is not a safetensors file ({reason}). Download it again, or "
            "convert it: .npy, .pt and .bin files may hold pickles, and are never loaded."
        ) from None


class Writer:
    """Fills a file whose header is already written, one tensor at a time and in any order."""

    def __init__(self, file: BinaryIO, specs: Mapping[str, Spec], metadata: Mapping[str, str]):
        header: dict[str, object] = {"__metadata__": dict(metadata)}
        offsets, end = {}, 0
        # The widest types go first, so that every tensor starts on a multiple of its element.
        for name, spec in sorted(specs.items(), key=lambda item: -item[1].dtype.itemsize):
            offsets[name], end = end, end + spec.nbytes
            span = [offsets[name], end]
            header[name] = {"dtype": _CODES[spec.dtype], "shape": spec.shape, "data_offsets": span}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        self._file = file
        self._offsets = {name: file.tell() + offset for name, offset in offsets.items()}

    def write(self, name: str, array: Array) -> None:
        self._file.seek(self._offsets[name])
        self._file.write(array.ravel().view(np.uint8).data)


@contextmanager
def writing(path: Path, specs: Mapping[str, Spec], metadata: Mapping[str, str]) -> Iterator[Writer]:
    """Create a file for tensors of known types and shapes, and see it onto the disk at the end."""
    with path.open("wb") as file:
        yield Writer(file, specs, metadata)
        file.flush()
        os.fsync(file.fileno())
