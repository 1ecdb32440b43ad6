"""`printf` and `assert`, which a kernel calls in the driver."""

import re
import struct

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator.checks.undefined import report_use
from tiletwin.simulator.core.accesses import Site
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.instructions.control import BUILTINS
from tiletwin.simulator.instructions.loads import load
from tiletwin.simulator.machine.regions import LOCAL_REGION, REGION_BITS
from tiletwin.simulator.machine.warp import Warp

MAX_PRINTS = 100_000  # a GPU's buffer overflows too

_CONVERSION = re.compile(
    r"%([-+ #0]*(?:\*|\d{0,3})(?:\.(?:\*|\d{0,3}))?)(hh|h|ll|l|z|)([diuoxXcspfFeEgGaA%])"
)
_WIDEST = 999


class _Reader:
    """Reads through one thread's generic pointers, with every check that a load has."""

    def __init__(self, warp: Warp, lane: Lanes, name: str) -> None:
        self.warp, self.lane = warp, lane
        self.site = Site(warp.step_of(warp.path).where, name, follows_values=True)

    def argument(self, passed: Array) -> int:
        return int.from_bytes(passed[self.lane.first].tobytes(), "little", signed=True)

    def read(self, address: int, size: int) -> bytes:
        access = self.warp.access(self.site, self.lane)
        data = load("generic", np.array([address], np.int64), size, access)
        if access.undefined is not None:
            report_use(self.warp, self.site.name, self.site.where, access.undefined)
        return data.tobytes()

    def string(self, address: int) -> str:
        text = bytearray()
        while (byte := self.read(address + len(text), 1)) != b"\0":
            text += byte
        return text.decode(errors="replace")


def _print(warp: Warp, lanes: Lanes, arguments: list[Array]) -> Array:
    """The compiler passes the format, and a struct that holds the values."""
    output = warp.machine.output
    counts = np.zeros((len(lanes.mask), 1), np.int32)
    formats: dict[int, str] = {}  # reading a string byte by byte is slow, so the lanes share it
    for lane in lanes.each():
        if len(output) < MAX_PRINTS:
            reader = _Reader(warp, lane, "printf")
            format, values = (reader.argument(passed) for passed in arguments)
            if format not in formats or format >> REGION_BITS == LOCAL_REGION:
                formats[format] = reader.string(format)
            text, counts[lane.first] = _formatted(reader, formats[format], values)
            output.append(text)
        elif len(output) == MAX_PRINTS:
            output.append(f"[Only the first {MAX_PRINTS} calls of printf are kept.]\n")
    return counts.view(np.uint8)


def _formatted(reader: _Reader, format: str, address: int) -> tuple[str, int]:
    """Return the text, and how many values went into it."""
    count = 0

    def take(size: int) -> bytes:
        nonlocal address, count
        address = round_up(address, size) + size
        count += 1
        return reader.read(address - size, size)

    def starred(match: re.Match[str]) -> str:
        number = max(-_WIDEST, min(int.from_bytes(take(4), "little", signed=True), _WIDEST))
        return "" if match[1] and number < 0 else f"{match[1]}{number}"

    def convert(match: re.Match[str]) -> str:
        layout, length, letter = match.groups()
        if letter == "%":
            return "%"
        size = 4 if letter in "diuoxXc" and length in ("", "h", "hh") else 8
        layout = re.sub(r"(\.?)\*", starred, layout)
        raw = take(size)[: {"h": 2, "hh": 1}.get(length)]
        number = int.from_bytes(raw, "little", signed=letter in "dis")
        if letter in "aA":
            return f"%{layout}s" % float.hex(struct.unpack("<d", raw.ljust(8))[0])
        if letter in "fFeEgG":
            return f"%{layout}{letter}" % struct.unpack("<d", raw.ljust(8))
        if letter == "s":
            return f"%{layout}s" % (reader.string(number) if number else "(null)")
        if letter == "p":
            return f"%{layout}s" % hex(number)
        return f"%{layout}{letter}" % (number % 256 if letter == "c" else number)

    return _CONVERSION.sub(convert, format), count


def _fail_assertion(warp: Warp, lanes: Lanes, arguments: list[Array]) -> None:
    reader = _Reader(warp, lanes.each()[0], "assert")
    condition, file, function = (reader.string(reader.argument(arguments[i])) for i in (0, 1, 3))
    place = f"{file}:{reader.argument(arguments[2])}: {function}"
    for lane in lanes.index.tolist():
        z, y, x = np.unravel_index(
            warp.index * len(lanes.mask) + lane, warp.machine.geometry.block[::-1]
        )
        who = "block: [{},{},{}], thread: [{},{},{}]".format(*warp.cta.index, x, y, z)
        warp.machine.error_output.append(f"{place}: {who} Assertion `{condition}` failed.\n")
    raise Trap("assertion", f"`{condition}` is false in {lanes} of {warp}.")


BUILTINS.update(vprintf=_print, __assertfail=_fail_assertion)
