"""The running program, seen through the stand-in. native/stand_in.cpp is the other end."""

import enum
import mmap
import os
import socket
import struct
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiletwin.programs.cuda.build import STAND_IN
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.machine.regions import HOST_ADDRESSES

_REQUEST = struct.Struct("96sQ24Q64Q")
_ORDER = struct.Struct("5Q")
_Verb = enum.IntEnum(
    "_Verb", "RETURN SEND RECEIVE SEND_TEXT KEEP PRINT MAP UNMAP PROTECT CALL FIND", start=0
)


class Ended(Exception):
    """The program has exited or crashed."""


class Request(NamedTuple):
    """A call of the program's. It has no name if it only says that a callback has returned."""

    name: str
    thread: int
    words: Sequence[int]
    frames: tuple[int, ...]


class Process:
    def __init__(self, child: "subprocess.Popen[bytes]", channel: socket.socket, file: int) -> None:
        self.child = child
        self._channel, self._shared_file = channel, file
        self._kept: dict[str, int] = {}
        self.before_access: Callable[[int], None] = lambda address: None

    def next_request(self) -> Request:
        name, thread, *rest = _REQUEST.unpack(self._receive(bytearray(_REQUEST.size)))
        return Request(name.rstrip(b"\0").decode(), thread, rest[:24], tuple(rest[24:]))

    def answer(self, value: int) -> None:
        self._order(_Verb.RETURN, value % 2**64)

    def read(self, address: int, size: int) -> Array:
        self.before_access(address)
        self._order(_Verb.SEND, address, size)
        data: Array = self._receive(np.empty(size, np.uint8))
        return data

    def write(self, address: int, data: bytes | Array) -> None:
        self.before_access(address)
        self._order(_Verb.RECEIVE, address, len(data), payload=data)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)).data)

    def text(self, address: int) -> str:
        self._order(_Verb.SEND_TEXT, address)
        return str(self._receive(bytearray(self._word())), errors="replace")

    def keep(self, text: str) -> int:
        """The address of a C string that lasts as long as the program."""
        if text not in self._kept:
            self._order(_Verb.KEEP, 0, len(text.encode()), payload=text.encode())
            self._kept[text] = self._word()
        return self._kept[text]

    def print(self, text: str) -> None:
        self._order(_Verb.PRINT, 0, len(text.encode()), payload=text.encode())

    def find_function(self, name: str) -> int:
        self._order(_Verb.FIND, 0, len(name.encode()), payload=name.encode())
        return self._word()

    def start_callback(self, function: int, *arguments: int) -> None:
        """Have the program call one of its own functions. It then sends requests again."""
        self._order(_Verb.CALL, function, *arguments)

    def share(self, address: int, size: int) -> Array | None:
        """Map new bytes into the program at `address`, and return our view of the same bytes."""
        self._order(_Verb.MAP, address, size)
        if not self._word():
            return None
        return np.frombuffer(mmap.mmap(self._shared_file, size, offset=address), np.uint8)

    def protect(self, address: int, size: int, access: int) -> None:
        self._order(_Verb.PROTECT, address, size, access)

    def unshare(self, address: int, size: int) -> None:
        self._order(_Verb.UNMAP, address, size)
        with mmap.mmap(self._shared_file, size, offset=address) as pages:
            pages.madvise(mmap.MADV_REMOVE)

    def _order(self, verb: int, *values: int, payload: bytes | Array = b"") -> None:
        try:
            self._channel.sendall(_ORDER.pack(verb, *values, *[0] * (4 - len(values))))
            if len(payload):
                self._channel.sendall(payload.data if isinstance(payload, np.ndarray) else payload)
        except ConnectionError:
            raise Ended from None

    def _word(self) -> int:
        return int.from_bytes(self._receive(bytearray(8)), "little")

    def _receive(self, buffer: Any) -> Any:
        rest = memoryview(buffer)
        with suppress(ConnectionError):
            while rest and (count := self._channel.recv_into(rest)):
                rest = rest[count:]
        if rest:
            raise Ended
        return buffer


@contextmanager
def started(program: Path, argv: Sequence[str], libraries: Path) -> Iterator[Process]:
    """Run a program beside the stand-in in `libraries`. It does not outlive the block."""
    ours, theirs = socket.socketpair()
    with ours, theirs, open(os.memfd_create("tiletwin"), "wb") as shared:
        shared.truncate(HOST_ADDRESSES.stop)
        files = theirs.fileno(), shared.fileno()
        search = filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")])
        settings = {
            "LD_LIBRARY_PATH": ":".join(search),
            "LD_PRELOAD": STAND_IN,  # a path inside the program could lead to NVIDIA's runtime
            "TILETWIN_FILES": "{},{}".format(*files),
        }
        child = subprocess.Popen(
            argv, executable=program.absolute(), env=os.environ | settings, pass_fds=files
        )
        try:
            theirs.close()
            yield Process(child, ours, shared.fileno())
        finally:
            child.kill()
            child.wait()
