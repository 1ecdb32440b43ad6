"""How a long computation tells its caller how far it has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tiletwin.reference.base.errors import InvalidTypeError

Progress: TypeAlias = Callable[[float], object]  # is given the fraction done, in the calling thread


@dataclass
class Tally:
    """Counts finished work toward a known total, and reports each gain."""

    total: int
    progress: Progress | None = None
    done: int = 0

    def __post_init__(self) -> None:
        if self.progress is not None and not callable(self.progress):
            raise InvalidTypeError(
                f"progress is {self.progress!r}, but must be a function of the fraction that is "
                "done, such as print."
            )

    def add(self, work: int) -> None:
        self.done += work
        if self.progress is not None and self.done < self.total:
            self.progress(self.done / self.total)

    def finish(self) -> None:
        if self.progress is not None:
            self.progress(1.0)
