"""A run's events, in the order in which the simulator made them happen. This is not time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tiletwin.hw.program.launches import Dim3
from tiletwin.simulator.core.findings import SourceLine

if TYPE_CHECKING:
    from tiletwin.simulator.core.views import WarpView

MAX_EVENTS = 200_000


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

    @property
    def events(self) -> list[Event]:
        return [Event(*record) for record in self._records]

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
        if len(self._records) == MAX_EVENTS:
            self.is_complete = False
            return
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
