"""The files that commands read arrays from, and the rule that no command writes over its input."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tiletwin.checkpoints.container import os_errors, read_header
from tiletwin.reference.base.arrays import check_size
from tiletwin.reference.base.element_types import E5M2, Array
from tiletwin.reference.base.errors import InvalidValueError

HOW_TO_SAVE = (
    "Write an array with numpy.save, or a torch tensor with safetensors.torch.save_file, which "
    "keeps its type."
)
_E5M2_HEADER = b"'descr': '<f1'"
_NAMES_SHOWN = 8
_FIRST_KEYS = {"--trace": b'"traceEvents"', "--json": b'version"'}


def split_tensor_name(text: str) -> tuple[Path, str | None]:
    """Part a file from the name of a tensor in it.

    >>> [str(part) for part in split_tensor_name("model.safetensors:lm_head.weight")]
    ['model.safetensors', 'lm_head.weight']
    """
    named = re.fullmatch(r"(.+\.safetensors):(.+)", text, re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(text), None)


def read_array(path: Path, name: str | None = None) -> Array:
    """Read a `.npy` file, or a tensor of a `.safetensors` one. Writing to it leaves the file alone.

    However it was saved, the array comes in C's order and this machine's byte order, which is how
    a kernel that is given only its address will read it.
    """
    array = _read_tensor(path, name) if path.suffix.lower() == ".safetensors" else _read_npy(path)
    check_size(array.shape, str(path))
    return np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"])


def _read_tensor(path: Path, name: str | None) -> Array:
    entries, _ = read_header(path)
    chosen = [entry for entry in entries if name in (None, entry.name)]
    if len(chosen) != 1:
        names = [entry.name for entry in entries]
        listed = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        lacks = f"has no tensor {name!r}, but " if name else ""
        raise InvalidValueError(
            f"{path} {lacks}holds {listed or 'no tensors'}. Name one, as in {path}:NAME."
        )
    check_size(chosen[0].shape, chosen[0].name)
    return chosen[0].read()


def _read_npy(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            start = file.read(32)
            # numpy writes E5M2 under a name that it cannot read back.
            if is_e5m2 := _E5M2_HEADER in start:
                start = start.replace(_E5M2_HEADER, b"'descr': '|u1'")
            elif path.is_file():
                return np.lib.format.open_memmap(path, mode="c")
            array = np.lib.format.read_array(io.BytesIO(start + file.read()), allow_pickle=False)
            return array.view(E5M2) if is_e5m2 else array
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, OverflowError) as error:
        raise InvalidValueError(
            f"{path} is not a whole .npy file of numbers ({error}). {HOW_TO_SAVE}"
        ) from None


def check_output(path: Path, option: str, suffix: str, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a place where writing would fail or destroy something.

    A launch file may read files that we never learn of, so only one that looks like an earlier
    output is replaced: it has the usual `suffix`, and a report or a trace begins as ours do.
    """
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise InvalidValueError(
            f"cannot write {path}: {option} needs a file in an existing folder."
        )
    if not os.path.isfile(path):
        return
    if any(os.path.exists(file) and path.samefile(file) for file in inputs):
        raise InvalidValueError(f"{option} {path} would overwrite an input. Choose another name.")
    with os_errors("read", path), path.open("rb") as file:
        start = file.read(64)
    is_ours = path.resolve().suffix.lower() == suffix and _FIRST_KEYS.get(option, b"") in start
    if start and not is_ours:
        raise InvalidValueError(
            f"{option} {path} would overwrite a file that {option} did not write. Choose another "
            f"name that ends in {suffix}."
        )
