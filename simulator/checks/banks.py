"""Add up each source line's shared-memory wavefronts, and report the lines that need too many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.banks import (
    BANK_BYTES,
    Wavefronts,
    bank,
    ldmatrix_wavefronts,
    wavefronts,
)
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.events import Check
from tiletwin.simulator.core.extents import REMEMBERED_PATTERNS, extent_of
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.lanes import Lanes, lanes_of, numbered
from tiletwin.simulator.core.views import MachineView, MemoryView


@dataclass
class _Tally:
    count: int = 0
    ideal: int = 0
    worst: int = 0  # the most conflicts in one access
    example: str = ""
    fix: str = ""


class BankTallies(Check):
    def __init__(self, machine: MachineView) -> None:
        super().__init__(machine)
        self.lines: dict[SourceLine, _Tally] = {}

    def totals(self) -> dict[SourceLine, Wavefronts]:
        return {where: Wavefronts(t.count, t.ideal) for where, t in self.lines.items()}

    def repeat(self, since: dict[SourceLine, Wavefronts], times: int) -> None:
        """Count again, `times` over, all that has been added since `totals` returned `since`."""
        for where, tally in self.lines.items():
            before = since.get(where, Wavefronts(0, 0))
            tally.count += (tally.count - before.count) * times
            tally.ideal += (tally.ideal - before.ideal) * times

    def discount(self, where: SourceLine, wavefronts: int) -> None:
        """Take back wavefronts, with no conflict among them, that were counted and not made."""
        tally = self.lines[where]
        tally.count -= wavefronts
        tally.ideal -= wavefronts
        if not tally.count:
            del self.lines[where]

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if memory.cta and access.lanes and access.site.follows_values:
            _count(self.lines, memory, offsets, size, access, store=False)

    def write(
        self,
        memory: MemoryView,
        offsets: Array,
        data: Array,
        access: Access,
        unchanged: Callable[[], Array],
    ) -> None:
        if memory.cta and access.lanes and access.site.follows_values:
            _count(self.lines, memory, offsets, data.shape[-1], access, store=True)

    def end_launch(self) -> None:
        for where, tally in self.lines.items():
            if tally.count > tally.ideal:
                message = (
                    f"this line takes {tally.count} shared-memory wavefronts where {tally.ideal} "
                    f"would do. {tally.example}"
                )
                self.machine.findings.add("bank-conflict", "warning", where, message, fix=tally.fix)


def _count(
    tallies: dict[SourceLine, _Tally],
    memory: MemoryView,
    offsets: Array,
    size: int,
    access: Access,
    *,
    store: bool,
) -> None:
    assert access.lanes is not None
    size = min(size, CHUNK_BYTES)
    cost = cost_of(offsets.tobytes(), size, access.lanes.bits, store, access.site.collective)
    tally = tallies.get(access.site.where) or tallies.setdefault(access.site.where, _Tally())
    tally.count += cost.count
    tally.ideal += cost.ideal
    if cost.count - cost.ideal > tally.worst:
        tally.worst = cost.conflicts
        lanes, first, stride = _collision(offsets, size, access.lanes)
        tally.example = (
            f"One {access.site.name} by {access.warp} takes {cost.count} for {cost.ideal}: "
            f"{numbered('lane', lanes)} all need bank {bank(first)}, {stride} bytes apart from "
            f"{memory.describe(first)} on."
        )
        unit = max(size, BANK_BYTES)
        tally.fix = f"Pad each row by {unit} bytes"
        if size == CHUNK_BYTES:
            tally.fix += ", or XOR bits 7 to 9 of the offset into bits 4 to 6 (a 128-byte swizzle)"
        tally.fix += "."


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def cost_of(pattern: bytes, size: int, lane_bits: int, store: bool, is_matrix: bool) -> Wavefronts:
    offsets, lanes = np.frombuffer(pattern, np.int64), lanes_of(lane_bits)
    # Moving every address by whole lines changes nothing, so most patterns repeat an earlier one.
    if shift := extent_of(offsets).low & -LINE_BYTES:
        return cost_of((offsets - shift).tobytes(), size, lane_bits, store, is_matrix)
    if is_matrix and lanes.count in (8, 16, 32):
        return ldmatrix_wavefronts(offsets)
    addresses = np.zeros(WARP_THREADS, np.int64)
    addresses[lanes.index] = offsets
    return wavefronts(addresses, size, lanes.mask, store=store)


def _collision(offsets: Array, size: int, lanes: Lanes) -> tuple[list[int], int, int]:
    """The lanes that crowd one bank the most, their first offset, and the gap to their second."""
    phase_lanes = LINE_BYTES // max(size, BANK_BYTES)
    crowds: dict[tuple[int, int], dict[int, int]] = {}
    for lane, offset in zip(lanes.index.tolist(), offsets.tolist(), strict=True):
        words = crowds.setdefault((lane // phase_lanes, int(bank(offset))), {})
        words.setdefault(offset & -BANK_BYTES, lane)
    crowd = max(crowds.values(), key=len)
    first, *others = sorted(crowd)
    return list(crowd.values()), first, min(others, default=first) - first
