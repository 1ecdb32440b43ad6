"""The state of CUDA's runtime for one program, and the loop that answers its calls.

The folder `answers` has a function for each call. Its parameters' annotations say how to read the
raw words. It returns nothing on success, or raises `Refused` with one of CUDA's error codes.
"""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

from cuda.bindings.runtime import cudaError_t

from tiletwin.programs.cuda.graphs import Capture
from tiletwin.programs.cuda.guard import Guard
from tiletwin.programs.cuda.host_lines import HostLines
from tiletwin.programs.cuda.modules import Function, Module
from tiletwin.programs.cuda.process import Process, Request
from tiletwin.programs.cuda.registered import Registered
from tiletwin.programs.session import Session
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.simulator import Finding, KernelError, SourceLine, Stream
from tiletwin.simulator.core.streams import Moment

T = TypeVar("T")
Answer = TypeVar("Answer", bound=Callable[..., int | None])

# A plain `int` is a pointer or a size_t. The upper half of a narrower argument's word is garbage.
Int: TypeAlias = Annotated[int, "int"]
Dim3: TypeAlias = Annotated[tuple[int, int, int], "dim3"]

ANSWERS: dict[str, "_Entry"] = {}
_VARIANT = re.compile(r"(_v\d)?(_pt[sd][sz])?$")
_LEGACY_STREAM, _THREAD_STREAM = 1, 2


class Refused(Exception):
    """Return the error `cudaError<name>`. A `reason` is shown to the user; CUDA gives none."""

    def __init__(self, name: str, reason: str = "", fix: str = "") -> None:
        self.code = int(getattr(cudaError_t, f"cudaError{name}"))
        self.name, self.reason, self.fix = f"cudaError{name}", reason, fix


class UnansweredError(TiletwinError):
    """The program asked for something that tiletwin does not model."""


@dataclass
class _Entry:
    function: Callable[..., int | None]
    kinds: list[object]
    needs_device: bool


def answers(*names: str, needs_device: bool = True) -> Callable[[Answer], Answer]:
    """Register a function for these calls. If it `needs_device`, a sticky error refuses it."""

    def register(function: Answer) -> Answer:
        hints = get_type_hints(function, include_extras=True)
        del hints["return"]
        kinds = [get_args(hint)[-1] if get_args(hint) else hint for hint in hints.values()]
        ANSWERS.update(dict.fromkeys(names, _Entry(function, kinds[1:], needs_device)))
        return function

    return register


@dataclass
class Thread:
    """What CUDA keeps for each of the host's threads."""

    last_error: int = 0
    unseen: Finding | None = None  # a refused launch that the program has not asked about
    stream: Stream | None = None


@dataclass(eq=False)
class Event:
    is_timed: bool
    moment: Moment | None = None
    captured: tuple[Capture, frozenset[Any]] | None = None  # the nodes that it follows


@dataclass
class Runtime:
    session: Session
    process: Process
    lines: HostLines
    name: str
    scratch: Path
    modules: list[Module] = field(default_factory=list)
    functions: dict[int, Function] = field(default_factory=dict)  # by the host function's address
    symbols: dict[int, tuple[Module, str]] = field(default_factory=dict)
    objects: dict[int, object] = field(default_factory=dict)  # by handle
    threads: dict[int, Thread] = field(default_factory=dict)
    captures: dict[Stream, Capture] = field(default_factory=dict)
    managed: list[tuple[Module, str]] = field(default_factory=list)  # variables yet to be placed
    limits: dict[int, int] = field(default_factory=dict)
    priorities: dict[Stream, int] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)  # by kernels, and not yet flushed
    fault: Refused | None = None  # what ended a kernel. The host learns of it when it next waits
    is_fault_known: bool = False
    skipped_function: str = ""  # a kernel's host function, which is not where it was launched

    def __post_init__(self) -> None:
        self.device, self.gpu = self.session.device, self.session.device.gpu
        self.request = Request("", 0, (), ())
        self.device.locate = self.line
        self.guard = Guard(self.device, self.process)
        self.registered = Registered(self.device, self.process)
        self._handles = count(0x1000, 16)

    @property
    def thread(self) -> Thread:
        return self.threads.setdefault(self.request.thread, Thread())

    def serve(self) -> None:
        """Answer calls, until a callback returns or the program ends."""
        outer = self.request
        while (request := self.process.next_request()).name:
            self.request = request
            value = self._answer(request)
            self.guard.update()
            self.session.show_new_findings()
            self.process.answer(value)
        self.request = outer

    def line(self) -> SourceLine:
        return self.lines.line_of(self.request.frames, self.skipped_function)

    def put(self, address: int, layout: str, *values: object) -> None:
        """Write a result where the program asked for it."""
        if not address:
            raise Refused("InvalidValue", "the pointer for its result is null.")
        self.process.write(address, struct.pack(layout, *values))

    def hand_out(self, address: int, thing: object) -> None:
        handle = next(self._handles)
        self.objects[handle] = thing
        self.put(address, "Q", handle)

    def look_up(self, handle: int, kind: type[T]) -> T:
        found = self.objects.get(handle)
        if not isinstance(found, kind):
            what = kind.__name__.lower()
            raise Refused("InvalidResourceHandle", f"{handle:#x} is no {what}, or was destroyed.")
        return found

    def stream(self, handle: int) -> Stream:
        if handle == _THREAD_STREAM or (handle == 0 and "_pt" in self.request.name):
            self.thread.stream = self.thread.stream or self.device.stream()
            return self.thread.stream
        if handle in (0, _LEGACY_STREAM):
            return self.device.streams.default
        return self.look_up(handle, Stream)

    def enqueue(self, stream: Stream, work: Callable[[Stream], None]) -> None:
        """Do some work now, or add it to the graph that the stream is capturing."""
        if capture := self.captures.get(stream):
            if capture.is_spoiled:
                raise Refused("StreamCaptureInvalidated")
            capture.add(stream, work)
            return
        if stream is self.device.streams.default:
            blocking = [each for each in self.captures if each.is_blocking]
            self.spoil(blocking, "StreamCaptureImplicit", "the default stream would wait for it")
        if self.fault is None:
            work(stream)

    def wait_for(self, what: Stream | Moment | None) -> None:
        """Block the host. It then sees what kernels have printed, and how they failed."""
        if not isinstance(what, Moment):
            waited = [each for each in self.captures if what in (None, each)]
            self.spoil(waited, "StreamCaptureUnsupported", "captured work has not run")
        self.device.synchronize(what)
        self.flush()
        if self.fault is not None:
            self.is_fault_known = True
            raise self.fault

    def flush(self) -> None:
        if self.printed:
            self.process.print("".join(self.printed))
            self.printed.clear()

    def spoil(self, streams: list[Stream], error: str, why: str) -> None:
        """Refuse a call that is not allowed while these streams are being captured."""
        for stream in streams:
            self.captures[stream].is_spoiled = True
        if streams:
            reason = f"{streams[0].name} is being captured into a graph, and {why}."
            raise Refused(error, reason, "Move the call out of the capture.")

    def _answer(self, request: Request) -> int:
        name = _VARIANT.sub("", request.name, count=1)
        if name not in ANSWERS:
            raise UnansweredError(
                f"{self.line()}: the program calls {name}, which tiletwin does not answer."
            )
        entry = ANSWERS[name]
        try:
            if entry.needs_device and self.fault is not None and self.is_fault_known:
                raise self.fault
            return entry.function(self, *self._read(entry.kinds, iter(request.words))) or 0
        except KernelError:  # the device has made a finding of it
            refusal = Refused("InvalidValue")
        except Refused as error:
            refusal = error
        finally:
            self.skipped_function = ""
        if refusal.reason:
            message = f"this {name} returns {refusal.name}: {refusal.reason}"
            self.device.report("refused", "warning", message, refusal.fix)
        if name.startswith(("cuda", "__cuda")):
            self.thread.last_error = refusal.code
        return refusal.code

    def _read(self, kinds: list[object], words: Iterator[int]) -> Iterator[object]:
        for kind, word in zip(kinds, words, strict=False):
            if kind == "int":
                yield (word + 2**31) % 2**32 - 2**31
            elif kind == "dim3":
                yield word % 2**32, word >> 32, next(words) % 2**32
            elif kind is Stream:
                yield self.stream(word)
            elif isinstance(kind, type) and kind is not int:
                yield self.look_up(word, kind)
            else:
                yield word
