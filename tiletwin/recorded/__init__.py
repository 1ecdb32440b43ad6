"""Digests of what an H100 returned, so that a machine with no GPU can still test against one."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.errors import InvalidValueError

FORMAT_VERSION = 1
H100 = Path(__file__).with_name("h100.json")


def digest(result: AnyArray) -> str:
    """Hash an array's type, shape and bits."""
    array = np.ascontiguousarray(to_numpy(result))
    header = f"{array.dtype.name}{array.shape}".encode()
    return hashlib.sha256(header + array.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Recording:
    """The digest of each of `recorded.problems.PROBLEMS`, and the machine that gave them."""

    gpu: str
    nvrtc: str
    digests: dict[str, str]

    @classmethod
    def load(cls, path: Path = H100) -> "Recording":
        stored = json.loads(path.read_bytes())
        if (version := stored.pop("version", None)) != FORMAT_VERSION:
            raise InvalidValueError(
                f"{path} has format version {version}, and this tiletwin reads version "
                f"{FORMAT_VERSION}. Upgrade tiletwin."
            )
        return cls(**stored)

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **vars(self)}, indent=2)
