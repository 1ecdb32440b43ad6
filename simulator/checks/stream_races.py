"""Find work in two streams that touches the same bytes, with no event between the two."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from tiletwin.simulator.core.findings import Findings, SourceLine
from tiletwin.simulator.core.footprints import TouchedSpans
from tiletwin.simulator.core.streams import Moment, Stream

Memory = TypeVar("Memory", bound=Hashable)

_RECENT = 32
_FIX = (
    "Record an event after the first, and make the other stream wait for it, as "
    "cudaStreamWaitEvent does. Or put both in one stream."
)


class Work(NamedTuple):
    """A launch or a copy."""

    name: str
    where: SourceLine  # the host's line
    stream: Stream
    serial: int


class StreamRaces(Generic[Memory]):
    """What the host has not yet waited for, by the allocation that it touched."""

    def __init__(self) -> None:
        self._open: dict[Memory, dict[Stream, list[tuple[Work, TouchedSpans]]]] = {}

    def check(
        self,
        memory: Memory,
        describe: Callable[[int], str],
        work: Work,
        touches: Sequence[TouchedSpans],
        now: Moment,
        findings: Findings,
    ) -> None:
        """Compare `work` with whatever `now` does not follow, and then remember it."""
        for earlier, theirs in self.unordered(memory, now):
            for ours in touches:
                if (address := _conflict(ours, theirs)) is not None:
                    _report(work, ours, earlier, theirs, describe(address), findings)
        own = self._open.setdefault(memory, {}).setdefault(work.stream, [])
        # A loop repeats its accesses, and the latest of them stands for the rest.
        own[-_RECENT:] = [entry for entry in own[-_RECENT:] if entry[1] not in touches]
        own += [(work, touch) for touch in touches]

    def memories(self) -> list[Memory]:
        return list(self._open)

    def unordered(self, memory: Memory, now: Moment) -> Iterator[tuple[Work, TouchedSpans]]:
        """The accesses to a memory that `now` does not follow."""
        for stream, entries in self._open.get(memory, {}).items():
            for work, touch in reversed(entries):
                if now.is_after(stream, work.serial):
                    break
                yield work, touch

    def forget_before(self, host: Moment) -> None:
        """Drop the work that the host has waited for, since nothing can race with it now."""
        for memory, by_stream in list(self._open.items()):
            for stream, entries in list(by_stream.items()):
                if host.is_after(stream, entries[-1][0].serial):
                    del by_stream[stream]
            if not by_stream:
                del self._open[memory]

    def forget(self, memory: Memory) -> None:
        self._open.pop(memory, None)


def _conflict(ours: TouchedSpans, theirs: TouchedSpans) -> int | None:
    if not (ours.writes or theirs.writes) or (ours.is_atomic and theirs.is_atomic):
        return None
    return ours.spans.first_shared(theirs.spans)


def _report(
    work: Work,
    ours: TouchedSpans,
    earlier: Work,
    theirs: TouchedSpans,
    place: str,
    findings: Findings,
) -> None:
    def verb(touch: TouchedSpans) -> str:
        return "writes" if touch.writes else "reads"

    related = [(f"the earlier {theirs.name}", theirs.where)]
    for each, touch in (earlier, theirs), (work, ours):
        if each.where != touch.where:
            related.append((f"the launch of {each.name}", each.where))
    findings.add(
        "stream-race",
        "error",
        ours.where,
        f"this {ours.name} in {work.stream.name} {verb(ours)} {place}, which {earlier.name} in "
        f"{earlier.stream.name} {verb(theirs)}. Nothing orders the two streams.",
        related=related,
        fix=_FIX,
    )
