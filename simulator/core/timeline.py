"""A run's events, in the order in which the simulator made them happen. This is not time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.accesses import cta_name
from tiletwin.simulator.core.findings import SourceLine

if TYPE_CHECKING:
    from tiletwin.simulator.core.views import WarpView

MAX_EVENTS = 200_000

_CTA_NAME = re.compile(r"\bCTA (\d+|\([\d, ]+\))")


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a warp did, from `start` to `end` on a count of events, not of cycles.

    `kind` is "wait" (the warp slept), "stuck" (a wait that never ended), "arrive", "phase" (an
    mbarrier's phase ended), or asynchronous work from its issue to its completion: "TMA load",
    "TMA store", "bulk copy", "cp.async", "wgmma" and so on. `name` is the barrier or the buffer,
    with its stage.
    """

    kind: str
    name: str
    start: int
    end: int
    cta: Dim3
    warp: int
    where: SourceLine
    phase: int | None = None


class Timeline:
    """Keeps the first `MAX_EVENTS` events, so that a long run's memory stays bounded."""

    def __init__(self) -> None:
        self._records: list[tuple[Any, ...]] = []  # events' fields, which are quicker to make
        self.is_complete = True
        self._order = 0
        self._count = 0
        self._repeats: list[tuple[slice, int, list[int]]] = []  # records, delay and shift of CTAs

    @property
    def events(self) -> list[Event]:
        events = [Event(*record) for record in self._records]
        for span, delay, shift in self._repeats:
            events += [_shifted(event, delay, shift) for event in events[span]]
        return events

    def mark(self) -> tuple[int, int]:
        return len(self._records), self._order

    def repeat(self, since: tuple[int, int], shifts: Array) -> None:
        """Add all the events since a `mark` again, for the CTAs at each of `shifts` from theirs."""
        span, duration = slice(since[0], len(self._records)), self._order - since[1]
        count = span.stop - span.start
        fitting = min(len(shifts), (MAX_EVENTS - self._count) // count) if count else 0
        for turn, shift in enumerate(shifts[:fitting].tolist(), 1):
            self._repeats.append((span, turn * duration, shift))
        self._order += fitting * duration
        self._count += fitting * count
        if count and fitting < len(shifts):
            self._count, self.is_complete = MAX_EVENTS, False

    def now(self) -> int:
        self._order += 1
        return self._order

    def span(
        self,
        kind: str,
        warp: "WarpView",
        where: SourceLine,
        subject: object,
        start: int | None,
        phase: int | None = None,
    ) -> None:
        """Record an event that ends now. `subject` gives its name, through `str`."""
        if self._count == MAX_EVENTS:
            self.is_complete = False
            return
        self._count += 1
        end = self.now()
        self._records.append(
            (kind, str(subject), start or end, end, warp.cta.index, warp.index, where, phase)
        )

    def instant(
        self,
        kind: str,
        warp: "WarpView",
        where: SourceLine,
        subject: object,
        phase: int | None = None,
    ) -> None:
        self.span(kind, warp, where, subject, None, phase)


def _shifted(event: Event, delay: int, shift: list[int]) -> Event:
    def moved(index: Sequence[int]) -> Dim3:
        x, y, z = (i + step for i, step in zip([*index, 0, 0], shift, strict=False))
        return x, y, z

    name = _CTA_NAME.sub(
        lambda found: cta_name(moved([int(i) for i in found[1].strip("()").split(",")])), event.name
    )
    start, end = event.start + delay, event.end + delay
    return replace(event, name=name, start=start, end=end, cta=moved(event.cta))
