"""Take the PTX out of a fat binary, which holds one file's kernels in several forms."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tiletwin.hw.errors import UnavailableError
from tiletwin.reference.base.gpus import Gpu

HEADER = struct.Struct("<IHHQ")  # magic, version, the size of this header, the size of the rest
_ENTRY = struct.Struct("<HHIQI8xI8xQ8xQ")
_PTX, _LZ4, _ZSTD = 1, 0x2000, 0x8000
_ONE_ARCHITECTURE, _ONE_FAMILY = 0x100000, 0x200000  # targets such as sm_90a, and sm_100f


class Entry(NamedTuple):
    is_ptx: bool
    capability: int
    flags: int
    payload: bytes
    plain_size: int

    def __str__(self) -> str:
        suffix = "a" if self.flags & _ONE_ARCHITECTURE else "f" * bool(self.flags & _ONE_FAMILY)
        return f"{'compute' if self.is_ptx else 'sm'}_{self.capability}{suffix}"

    def runs_on(self, gpu: Gpu) -> bool:
        if self.flags & _ONE_ARCHITECTURE:
            return self.capability == gpu.capability
        is_family = self.capability // 10 == gpu.capability // 10
        return self.capability <= gpu.capability and (is_family or not self.flags & _ONE_FAMILY)

    def text(self) -> str:
        data = self.payload
        if self.flags & (_LZ4 | _ZSTD):
            try:
                import lz4.block
                import zstandard
            except ImportError:
                raise UnavailableError(
                    "the program's PTX is compressed. Install tiletwin's `programs` extra, or "
                    "build the program with nvcc's --no-compress."
                ) from None
            if self.flags & _LZ4:
                data = lz4.block.decompress(data, self.plain_size)
            else:
                data = zstandard.decompress(data, self.plain_size)
        return data.rstrip(b"\0").decode(errors="replace")


def entries(body: bytes) -> Iterator[Entry]:
    """Read what follows the header."""
    start = 0
    while start + _ENTRY.size <= len(body):
        kind, _, skip, size, packed, capability, flags, plain = _ENTRY.unpack_from(body, start)
        payload = body[start + skip :][: packed or size]
        yield Entry(kind == _PTX, capability, flags, payload, plain)
        start += max(skip + size, _ENTRY.size)


def best_ptx(found: list[Entry], gpu: Gpu) -> Entry | None:
    """The newest PTX that the GPU can run, as the driver would choose."""
    usable = [entry for entry in found if entry.is_ptx and entry.runs_on(gpu)]
    return max(usable, key=lambda x: (x.capability, x.flags & _ONE_ARCHITECTURE), default=None)
