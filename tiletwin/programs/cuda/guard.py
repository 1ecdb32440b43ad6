"""Catch the host at managed or pinned memory that a launch or a copy may still be using.

Work runs at once here, so the host would find the right values without waiting, where on a GPU it
finds old ones. Until it has waited, the pages are therefore protected, and the stand-in reports
the fault that touching one raises.
"""

import mmap

from tiletwin.programs.cuda.process import Process
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator import Device
from tiletwin.simulator.checks.stream_races import Work
from tiletwin.simulator.core.footprints import TouchedSpans
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.regions import HOST_ADDRESSES

_OPEN, _READ_ONLY, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, mmap.PROT_READ, 0
_FIX = "Call cudaDeviceSynchronize(), or wait for that stream or an event in it, first."


class Guard:
    def __init__(self, device: Device, process: Process) -> None:
        self._device, self._process = device, process
        self._protected: dict[Block, int] = {}
        self._state: object = None
        self.exempt: set[int] = set()  # the serials of launches that the host may poll
        process.before_access = self._open_at

    def update(self) -> None:
        """Protect what is in use now, if work has been added or waited for."""
        streams = self._device.streams
        state = streams.serial, streams.host
        if state == self._state:
            return
        self._state = state
        wanted = {}
        for block in self._device.races.memories():
            if block.address < HOST_ADDRESSES.stop and (uses := self._uses(block)):
                wanted[block] = _CLOSED if any(x.writes for _, x in uses) else _READ_ONLY
        for block in self._protected | wanted:
            self._protect(block, wanted.get(block, _OPEN))

    def judge(self, address: int) -> bool:
        """The host has faulted at an address. Return whether that was our doing."""
        block = self._device.space.find(address)
        if block is None or block.is_freed:
            return False
        is_write = self._protected.get(block) == _READ_ONLY
        for work, touch in self._uses(block):
            if (touch.writes or is_write) and touch.spans.holds(address):
                verb = "writes" if touch.writes else "reads"
                self._device.report(
                    "host-race",
                    "error",
                    f"the host {'writes' if is_write else 'uses'} {block.describe(address)}, which "
                    f"{work.name} at {work.where} {verb}. It has not waited for that to end.",
                    _FIX,
                    block,
                )
                break
        # Another thread may have faulted at the same moment, and found the block opened.
        return self._protect(block, _OPEN) or 0 <= address - block.address < block.size

    def _uses(self, block: Block) -> list[tuple[Work, TouchedSpans]]:
        uses = self._device.races.unordered(block, self._device.streams.host)
        return [(work, touch) for work, touch in uses if work.serial not in self.exempt]

    def _open_at(self, address: int) -> None:
        """The stand-in cannot move bytes that are protected."""
        if self._protected and (block := self._device.space.find(address)):
            self._protect(block, _OPEN)

    def _protect(self, block: Block, access: int) -> bool:
        is_changed = self._protected.pop(block, _OPEN) != access
        if access != _OPEN:
            self._protected[block] = access
        if is_changed and not block.is_freed:
            self._process.protect(block.address, round_up(block.size, mmap.PAGESIZE), access)
        return is_changed
