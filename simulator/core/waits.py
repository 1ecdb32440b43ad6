"""How an instruction blocks: it is a generator that yields a `Wait` for as long as it must."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tiletwin.simulator.core.findings import Related

if TYPE_CHECKING:
    from tiletwin.simulator.core.paths import Path
    from tiletwin.simulator.core.views import WarpView


class Signal:
    """Something that can be waited for. Whoever changes it calls `notify`."""

    __slots__ = ("sleepers",)

    def __init__(self) -> None:
        self.sleepers: dict[Path, WarpView] = {}

    def notify(self) -> None:
        """Let every sleeper look again."""
        sleepers, self.sleepers = self.sleepers, {}
        for path, warp in sleepers.items():
            warp.wake(path)


@dataclass(frozen=True)
class Obstacle:
    """Why a wait cannot end, for a deadlock report."""

    what: str  # completes "... waits for"
    why: str = ""
    fix: str = ""
    related: Sequence[Related] = ()
    suppliers: Sequence["WarpView"] = ()  # the warps that could have ended the wait


@dataclass(slots=True)
class Wait:
    """A reason to sleep until `signal`.

    A poll is a wait that the kernel's own loop makes. It sleeps too, which spares the spinning, but
    it may be woken for nothing, in case the loop has something else to do.
    """

    signal: Signal
    subject: object  # what is waited for; its `str` names it in a trace
    explain: Callable[[], Obstacle]
    phase: int | None = None
    is_poll: bool = False
    on_other_clusters: bool = False  # a cluster that has not started might end it


Waits: TypeAlias = Generator[Wait, None, None]
