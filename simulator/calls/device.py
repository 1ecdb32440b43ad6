"""`Device`: a simulated GPU, whose memory, module variables and streams outlive a launch."""

import inspect
import linecache
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tiletwin.hw.program.source import Source, read_source
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.simulator.calls.launch import launch
from tiletwin.simulator.calls.profile import profile
from tiletwin.simulator.calls.run import Run
from tiletwin.simulator.checks.stream_races import StreamRaces, Work
from tiletwin.simulator.core.findings import (
    Finding,
    Findings,
    KernelError,
    Severity,
    SourceLine,
    merged,
    parse_waivers,
)
from tiletwin.simulator.core.footprints import Spans, TouchedSpans
from tiletwin.simulator.core.streams import Moment, Stream, Streams
from tiletwin.simulator.loader.linker import ptx_of
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.loader.variables import module_variables
from tiletwin.simulator.machine.address_space import AddressSpace, LaunchMemory
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.regions import MAX_ALLOCATION_BYTES, allocation_address
from tiletwin.simulator.timing.report import Profile

Touched = Mapping[Block, Sequence[TouchedSpans]]

_OUR_FOLDERS = tuple({str(Path(__file__).parents[2]), str(Path(__file__).resolve().parents[1])})


def calling_line(skipped: tuple[str, ...] = ()) -> SourceLine:
    """The innermost line of Python outside tiletwin and the folders `skipped`."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDERS + skipped):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return SourceLine(file, line, linecache.getline(file, line).strip())


class Device:
    """A GPU that runs several launches, so that pointers in tables and structs work.

    It keeps every array that it meets at one address. `findings` gathers what is wrong in all its
    launches and between them. A call that a GPU would refuse also raises `KernelError`.

    >>> source = 'extern "C" __global__ void follow(float** table) { **table += 1; }'
    >>> device, x = Device(), np.float32([7])
    >>> table = np.uint64([device.address(x)])
    >>> device.launch(source, "follow", grid=1, block=1, args=[table]).findings, x.tolist()
    ([], [8.0])
    """

    def __init__(self, gpu: str | Gpu = "h100", *, waive: str | Sequence[str] = ()) -> None:
        self.gpu = find_gpu(gpu)
        self.findings: list[Finding] = []  # errors, then warnings, then notes
        self.waived: list[Finding] = []
        self._waive = [waive] if isinstance(waive, str) else list(waive)
        self._waivers = parse_waivers(self._waive)
        self.space = AddressSpace()
        self.streams = Streams()
        self.locate: Callable[[], SourceLine] = calling_line  # the host's line, for findings
        self.sift: Callable[[list[Finding]], list[Finding]] = list  # what to keep of a launch's
        self.touched: Touched = {}  # by the latest work
        self.parameters_read: list[Spans] = []  # by the latest launch
        self.races: StreamRaces[Block] = StreamRaces()
        self._last_written: dict[Stream, dict[Block, Spans]] = {}
        self._streams_made = 0

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def launch(
        self,
        kernel: str | os.PathLike[str] | Source,
        entry: str,
        *,
        stream: Stream | None = None,
        **options: Any,
    ) -> Run:
        """Run a kernel to its end, with the arguments of `simulator.launch`."""
        queue, where = self._stream(stream), self.locate()

        def on_end(touched: Touched, findings: Findings) -> None:
            self._order(plain_name(entry), where, touched, queue, findings)
            self.parameters_read = memory.parameters_read()
            self.keep(self.sift(findings.sorted()), findings.waived())

        memory = LaunchMemory(self.space, on_end, self.being_written(queue))
        options.setdefault("waive", self._waive)
        return launch(kernel, entry, gpu=self.gpu, memory=memory, **options)

    def being_written(self, stream: Stream | None = None) -> Mapping[Block, Spans]:
        """What the stream's latest kernel writes, unless something has waited for its end."""
        return self._last_written.get(self._stream(stream), {})

    def profile(
        self, kernel: str | os.PathLike[str] | Source, entry: str, **options: Any
    ) -> Profile:
        """Predict a launch's time, with the arguments of `simulator.profile`. Nothing changes."""
        return profile(kernel, entry, gpu=self.gpu, memory=LaunchMemory(self.space), **options)

    def address(self, array: Array) -> int:
        """The address at which this device's kernels find an array's first element."""
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise InvalidTypeError(
                f"array has the type {type(array).__name__}, but must be a numpy array of numbers."
            )
        return self.space.adopt({f"the array from {self.locate()}": array}).address_of(array)

    def allocate(self, shape: int | Sequence[int], dtype: Any = np.uint8) -> Array:
        """Return a new array that holds nothing yet, so that using it unwritten is a finding."""
        sizes = np.atleast_1d(shape).tolist()
        size = math.prod(sizes) * np.dtype(dtype).itemsize
        if min(sizes, default=1) < 1 or size > MAX_ALLOCATION_BYTES:
            raise InvalidValueError(
                f"shape is {shape}, but an allocation has 1 to {MAX_ALLOCATION_BYTES} bytes."
            )
        where = self.locate()
        array: Array = np.empty(size, np.uint8).view(dtype).reshape(sizes)
        block = self.space.add(f"the memory allocated at {where}", "managed", [array], where)
        block.blank(host_may_write=True)
        return array

    def free(self, memory: Array | int) -> None:
        """Give up an allocation, or forget an array. Its address then reaches nothing."""
        if isinstance(memory, np.ndarray):
            block = self.space.holder(memory)
            address = block.address_of(memory) if block else memory.ctypes.data
        else:
            block, address = self.space.find(memory), memory
        if block is None or block.kind in ("variable", "constant", "heap"):
            self.refuse("invalid-free", f"this frees {address:#x}, which was never allocated.")
        if block.is_freed:
            fix = "Free it once, and clear the pointer."
            self.refuse("double-free", f"this frees {block.name} a second time.", fix, block)
        if address != block.address and block.kind != "array":
            message = f"this frees byte {address - block.address} of {block.name}, not its start."
            self.refuse("invalid-free", message, "Free the pointer that was returned.", block)
        self.release(block, self.locate())

    def release(self, block: Block, where: SourceLine | None) -> None:
        """Free a block that is known to be live."""
        self.space.free(block, where)
        self.races.forget(block)

    def variable(self, kernel: str | os.PathLike[str] | Source, name: str) -> Array:
        """The bytes of a `__device__` or `__constant__` variable, to read or to change in place."""
        variables = module_variables(ptx_of(read_source(kernel), self.gpu))
        self.space.variables |= {each.region: each for each in variables.values()}
        matches = [each for (_, symbol), each in variables.items() if name in (symbol, each.name)]
        if len(matches) != 1:
            raise InvalidValueError(
                f"name is {name!r}, but must pick one of the source's variables: "
                f"{', '.join(symbol for _, symbol in variables) or 'it has none'}."
            )
        block = self.space.find(allocation_address(matches[0].region))
        assert block is not None
        return block.data

    def view(self, address: int, width: int, *steps: tuple[int, int], use: str = "copy") -> Array:
        """The `width` bytes at an address. Each (count, pitch) adds an axis before them."""
        block = self.space.find(address)
        if block is None:
            message = f"this {use} uses the address {address:#x}, which is not the device's."
            self.refuse("out-of-bounds", message, "Check the pointer, and the direction of a copy.")
        self._require_live(block, use)
        offset, reach = address - block.address, width + sum((n - 1) * x for n, x in steps)
        if offset < 0 or offset + reach > block.size:
            self.refuse(
                "out-of-bounds",
                f"this {use} touches {reach} bytes from byte {offset} of {block.name}, which has "
                f"{block.size}.",
                "Check the size, which is in bytes, and the pointer.",
                block,
            )
        shape, strides = zip(*steps, (width, 1), strict=True)
        return np.ndarray(shape, np.uint8, block.data, offset, strides)

    def copy(self, target: Array, source: Array, stream: Stream | None = None) -> None:
        """Copy between two arrays of one shape and type, either of which may be the device's."""
        if target.nbytes < source.nbytes:
            message = f"this copy puts {source.nbytes} bytes into an array of {target.nbytes}."
            self.refuse("out-of-bounds", message, "Check the sizes.")
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise InvalidValueError(
                f"target is {target.dtype} {target.shape} and source is {source.dtype} "
                f"{source.shape}, but a copy needs them alike. Slice or view one of them."
            )
        written = self._written(source, "copy")
        self.perform("a copy", "copy", [source], [target], stream)
        target[...] = source
        if written is not None and not written.all():
            self._pass_on_unwritten(target, source, written)

    def perform(
        self,
        name: str,
        access: str,
        reads: Sequence[Array],
        writes: Sequence[Array],
        stream: Stream | None = None,
    ) -> None:
        """Put in a stream some work that the caller does to whole arrays, such as a memset."""
        where = self.locate()
        touched: dict[Block, list[TouchedSpans]] = {}
        for array, is_write in [*((x, False) for x in reads), *((x, True) for x in writes)]:
            if block := self.space.holder(array):
                self._require_live(block, access)
                touch = TouchedSpans(where, access, is_write, False, block.spans_of(array))
                touched.setdefault(block, []).append(touch)
                if is_write and block.written is not None:
                    block.flags_of(array)[...] = True
        self.repeat(name, touched, stream)
        self._last_written.pop(self._stream(stream))  # a launch overlaps only another launch

    def check_written(self, name: str, arrays: Sequence[Array]) -> None:
        """Report it if the result of some work depends on bytes that nothing has written."""
        for array in arrays:
            if (written := self._written(array, name)) is not None and not written.all():
                block, place = self._first_unwritten(array, written)
                message = f"this {name} reads {place}, which nothing has written."
                self.report("uninitialized", "error", message, "Write these bytes first.", block)

    def repeat(self, name: str, touched: Touched, stream: Stream | None = None) -> None:
        """Put in a stream some work whose accesses are known."""
        findings = Findings(self._waivers)
        self._order(name, self.locate(), touched, self._stream(stream), findings)
        self.keep(findings.sorted(), findings.waived())

    def stream(self, blocking: bool = True) -> Stream:
        """A new stream. Unless `blocking` is false, it takes turns with the default stream."""
        self._streams_made += 1
        return Stream(f"stream {self._streams_made}", blocking)

    def record(self, stream: Stream | None = None) -> Moment:
        """An event: the moment when the stream's work so far has ended."""
        queue = self._stream(stream)
        self.streams.wait(queue, self.streams.now(queue))
        return queue.end

    def wait(self, stream: Stream | None, event: Moment) -> None:
        """Make the stream's later work follow an event."""
        self.streams.wait(self._stream(stream), event)

    def synchronize(self, what: Stream | Moment | None = None) -> None:
        """Make all later work follow a stream or an event, or else everything so far."""
        moment = self.record(what) if isinstance(what, Stream) else what or self.streams.everything
        self.streams.host = self.streams.host.join(moment)
        self.races.forget_before(self.streams.host)
        for stream in [x for x in self._last_written if moment.is_after(x, x.end.follows[x])]:
            del self._last_written[stream]

    def spend(self, seconds: float, stream: Stream | None = None) -> None:
        """Move a stream's clock on. All simulated time passes here."""
        queue = self._stream(stream)
        self.streams.wait(queue, Moment(seconds=self.record(queue).seconds + seconds))

    def keep(self, findings: Sequence[Finding], waived: Sequence[Finding] = ()) -> None:
        """Add to `findings`. What an earlier launch found at the same lines is only counted."""
        if findings or waived:
            self.findings = merged([*self.findings, *findings])
            self.waived = merged([*self.waived, *waived])

    def report(
        self, kind: str, severity: Severity, message: str, fix: str = "", block: Block | None = None
    ) -> Finding:
        """Add a finding at the host's line."""
        lines = [("allocated", block.made_at), ("freed", block.freed_at)] if block else []
        findings = Findings(self._waivers)
        related = [(label, line) for label, line in lines if line]
        findings.add(kind, severity, self.locate(), message, fix=fix, related=related)
        self.keep(findings.sorted(), findings.waived())
        return (findings.sorted() or findings.waived())[0]

    def refuse(
        self, kind: str, message: str, fix: str = "", block: Block | None = None
    ) -> NoReturn:
        raise KernelError([self.report(kind, "error", message, fix, block)])

    def _stream(self, stream: Stream | None) -> Stream:
        if not isinstance(stream, Stream | None):
            raise InvalidTypeError(f"stream is {stream!r}, but must come from Device.stream().")
        return stream or self.streams.default

    def _order(
        self, name: str, where: SourceLine, touched: Touched, stream: Stream, findings: Findings
    ) -> None:
        now = self.streams.advance(stream)
        work = Work(name, where, stream, self.streams.serial)
        for block, touches in touched.items():
            if not block.is_freed:
                self.races.check(block, block.describe, work, touches, now, findings)
        self.touched = touched
        written = {b: [t.spans for t in touches if t.writes] for b, touches in touched.items()}
        self._last_written[stream] = {b: Spans.union(x) for b, x in written.items() if x}

    def _require_live(self, block: Block, use: str) -> None:
        if block.is_freed:
            message = f"this {use} uses {block.name}, which has been freed."
            self.refuse("use-after-free", message, "Free it only after its last use.", block)

    def _written(self, array: Array, use: str) -> Array | None:
        block = self.space.holder(array)
        if block is None:
            return None
        self._require_live(block, use)
        block.notice_writes()
        return None if block.written is None else block.flags_of(array).copy()

    def _first_unwritten(self, array: Array, written: Array) -> tuple[Block, str]:
        block = self.space.holder(array)
        assert block is not None
        first = np.unravel_index(written.argmin(), written.shape)
        return block, block.describe(
            block.address_of(array) + int(np.dot(first, (*array.strides, 1)))
        )

    def _pass_on_unwritten(self, target: Array, source: Array, written: Array) -> None:
        block = self.space.holder(target)
        if block is not None and block.kind != "pinned":
            block.flags_of(target)[...] = written
            return
        origin, place = self._first_unwritten(source, written)
        self.report(
            "uninitialized",
            "warning",  # the host may never look at them, as with padding
            f"this copy gives the host {written.size - np.count_nonzero(written)} bytes that "
            f"nothing has written, starting at {place}.",
            "If they are results, check that the launch ran and that its grid covers them all.",
            origin,
        )
