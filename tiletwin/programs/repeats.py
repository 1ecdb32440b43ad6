"""Remember what work read and wrote, so that a repeat on the same inputs need not run.

Work is known by its description and its arguments. An address among those counts as an offset in
the first, second or third block that they name, so a loop that allocates a fresh output each turn
repeats too. Bytes of the arguments that the kernel never reads are left out, since the padding in a
struct holds whatever the host's stack did.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiletwin.programs.launches import Outcome
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator import Device, Stream
from tiletwin.simulator.core.footprints import Spans, TouchedSpans
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.regions import REGION_BITS

MAX_BYTES = 1 << 30  # of remembered inputs and outputs, beyond which the oldest are forgotten
_MAX_ENTRIES = 1024


class _Bytes(NamedTuple):
    """Some of a block's bytes, as they were."""

    spans: Spans
    values: Array

    @classmethod
    def of(cls, block: Block, spans: Spans) -> "_Bytes":
        stretch, index = spans.select(block.data, block.address)
        return cls(spans, stretch[index].copy())


@dataclass
class _Use:
    """What the work did to one block, which was then at `block.address`."""

    block: Block
    touches: Sequence[TouchedSpans]
    read: _Bytes | None
    written: _Bytes | None

    @property
    def parts(self) -> list[_Bytes]:
        return [part for part in (self.read, self.written) if part is not None]


@dataclass
class _Entry:
    named: list[Block]
    uses: list[_Use]
    outcome: Outcome
    is_known: bool  # work that overwrites its inputs must run again before we know what they were
    is_movable: bool

    @property
    def size(self) -> int:
        return sum(part.values.nbytes for use in self.uses for part in use.parts)


class Turn:
    """One piece of work that is about to run. Try `repeat`, and otherwise run it and `remember`.

    in_use: what the kernel before a dependent launch writes, which its checks depend on.
    """

    def __init__(
        self,
        repeats: "Repeats",
        description: Hashable,
        arguments: bytes,
        in_use: Collection[Block] = (),
    ) -> None:
        self._repeats, self._device = repeats, repeats.device
        self._description, self._in_use = description, in_use
        self._arguments = np.frombuffer(arguments.ljust(round_up(len(arguments), 8)), np.uint8)
        self._identify()
        self._entry = repeats.entries.get(self._key)
        self._before: dict[Block, _Bytes] = {}

    def heed_only(self, offsets: Sequence[Spans]) -> None:
        """Say which bytes of its arguments the work has just read."""
        heeded = self._repeats.heeded.setdefault(
            self._description, np.zeros(len(self._arguments), bool)
        )
        for spans in offsets:
            stretch, index = spans.select(heeded, 0)
            stretch[index] = True
        self._identify()

    def repeat(self, name: str, stream: Stream | None) -> Outcome | None:
        """If the same work once read these same inputs, write what it wrote."""
        entry = self._entry
        if entry is None or not (entry.is_movable or entry.named == self._named):
            return None
        moved = dict(zip(entry.named, self._named, strict=True))
        pairs = [(use, moved.get(use.block, use.block)) for use in entry.uses]
        if any(block.is_freed for _, block in pairs) or len({x for _, x in pairs}) < len(pairs):
            return None
        is_same = entry.is_known
        for use, block in pairs:
            block.notice_writes()
            if use.read is not None:
                stretch, index = use.read.spans.select(block.data, use.block.address)
                is_same = is_same and np.array_equal(stretch[index], use.read.values)
                if block.written is not None:  # the checks would have something to say
                    is_same &= bool(
                        use.read.spans.select(block.written, use.block.address)[0][index].all()
                    )
        if not is_same:
            for use, block in pairs:
                if use.read is not None and use.written is not None:
                    self._before[block] = _Bytes.of(block, _shifted(use.read.spans, use, block))
            return None
        for use, block in pairs:
            if use.written is not None:
                for plane, values in (block.data, use.written.values), (block.written, True):
                    if plane is not None:
                        stretch, index = use.written.spans.select(plane, use.block.address)
                        stretch[index] = values
        touched = {
            block: [
                touch._replace(spans=_shifted(touch.spans, use, block)) for touch in use.touches
            ]
            for use, block in pairs
        }
        self._device.repeat(name, touched, stream)
        return entry.outcome

    def remember(self, outcome: Outcome) -> None:
        """Keep what the device's latest work did."""
        uses, is_known = [], True
        for block, touches in self._device.touched.items():
            read, written = (_spans(touches, writes) for writes in (False, True))
            inputs = None if read is None else _Bytes.of(block, read)
            if read is not None and written is not None and read.first_shared(written) is not None:
                before = self._before.get(block)
                if before is not None and before.spans == read:
                    inputs = before
                else:
                    is_known = False
            uses.append(
                _Use(block, touches, inputs, _Bytes.of(block, written) if written else None)
            )
        is_movable = not any(self._holds_pointers(use) for use in uses)
        self._repeats.add(self._key, _Entry(self._named, uses, outcome, is_known, is_movable))

    def _identify(self) -> None:
        """Tensor maps and structs hold their pointers on multiples of 8 bytes."""
        heeded = self._repeats.heeded.get(self._description, True)
        words = (self._arguments * heeded).view(np.uint64)
        self._named: list[Block] = []
        pointers = []
        for place in np.flatnonzero(words >> REGION_BITS).tolist():
            block = self._device.space.find(word := int(words[place]))
            if block is not None and not block.is_freed and 0 <= word - block.address < block.size:
                if block not in self._named:
                    self._named.append(block)
                words[place] -= np.uint64(block.address)
                pointers.append((place, self._named.index(block), block.size, block.kind))
        in_use = tuple(block in self._in_use for block in self._named)
        self._key = self._description, words.tobytes(), tuple(pointers), in_use

    def _holds_pointers(self, use: _Use) -> bool:
        """Whether memory tells the work, or learns from it, where the named blocks are."""
        low, high = (bound(x.address for x in self._named or [use.block]) for bound in (min, max))
        for part in use.parts:
            start = int(part.spans.starts[0] - use.block.address) // 8 * 8
            stretch = use.block.data[start : int(part.spans.ends[-1]) - use.block.address]
            regions = stretch[: len(stretch) // 8 * 8].view(np.uint64) >> REGION_BITS
            near = regions[(regions >= low >> REGION_BITS) & (regions <= high >> REGION_BITS)]
            if np.isin(near, [block.address >> REGION_BITS for block in self._named]).any():
                return True
        return False


class Repeats:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.entries: dict[Hashable, _Entry] = {}
        self.heeded: dict[Hashable, Array] = {}  # by description, a flag for each byte
        self._size = 0

    def add(self, key: Hashable, entry: _Entry) -> None:
        if old := self.entries.pop(key, None):
            self._size -= old.size
        self.entries[key] = entry
        self._size += entry.size
        while len(self.entries) > 1 and (
            self._size > MAX_BYTES or len(self.entries) > _MAX_ENTRIES
        ):
            self._size -= self.entries.pop(next(iter(self.entries))).size

    def clear(self) -> None:
        self.entries, self._size = {}, 0


def _spans(touches: Sequence[TouchedSpans], writes: bool) -> Spans | None:
    parts = [touch.spans for touch in touches if touch.writes == writes]
    return Spans.union(parts) if parts else None


def _shifted(spans: Spans, use: _Use, block: Block) -> Spans:
    distance = block.address - use.block.address
    return Spans(spans.starts + distance, spans.ends + distance) if distance else spans
