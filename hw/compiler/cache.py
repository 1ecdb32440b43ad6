"""The disk cache of compiled kernels.

An entry is a zip file, whose checksums expose a damaged one. It appears by an atomic rename, so
processes need no lock: at worst two of them compile the same kernel.
"""

import contextlib
import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

FORMAT_VERSION = 1


def cache_directory() -> Path:
    """Return `TILETWIN_CACHE_DIR`, or else `tiletwin` in the user's cache folder."""
    if chosen := os.environ.get("TILETWIN_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tiletwin"


def cached(key: object, build: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
    """Return the files stored under `key`, which is any JSON value, building them if need be."""
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    path = cache_directory() / f"v{FORMAT_VERSION}" / f"{digest}.zip"
    # zipfile reports damage through half a dozen exception types, and all mean "build it again".
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as entry:
        files = {name: entry.read(name) for name in entry.namelist()}
        if entry.comment == _seal(digest, files):
            return files
    files = build()
    with contextlib.suppress(OSError):  # a read-only or full disk costs time, not the result
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as entry:
                entry.comment = _seal(digest, files)
                for name, data in files.items():
                    entry.writestr(name, data)
            draft.replace(path)
    return files


def _seal(digest: str, files: dict[str, bytes]) -> bytes:
    """The checksums cover each file's bytes. This covers which files there are, and whose."""
    return " ".join([digest, *files]).encode()
