"""Tell the user, once, when a launch is going to take minutes, and what would be quicker."""

import time
from collections.abc import Callable

_PATIENCE_SECONDS = 5  # for which a launch's pace is watched
_LONG_SECONDS = 90
_ADVICE = (
    "To be quicker, run a few CTAs of each launch with --sample, check only some kernels with "
    "--kernel PATTERN, shrink grids that fill the GPU with --sms 4, or give the program smaller "
    "sizes."
)


def remark_on_loop(name: str, launches: int, seconds: float) -> str:
    """What to say, if anything, of many launches that are each too short for a forecast."""
    if launches < 2 or seconds < _LONG_SECONDS or seconds / launches > _LONG_SECONDS:
        return ""
    return f"the launches of {name} have taken over {_LONG_SECONDS} s so far. {_ADVICE}"


class Forecast:
    """A launch's `progress`. The first CTA is no guide, since the others may follow it cheaply."""

    def __init__(
        self, name: str, write: Callable[[str], object], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._name, self._write, self._now = name, write, now
        self._started = now()
        self._first: tuple[float, float] | None = None  # the time and the fraction, once over 0
        self._has_spoken = False

    def __call__(self, fraction: float) -> None:
        now = self._now()
        if fraction == 0:
            if now - self._started > _LONG_SECONDS / 3:
                self._say(f"has run for {now - self._started:.0f} s, and no CTA has ended yet")
            return
        then, done = self._first = self._first or (now, fraction)
        if now - then > _PATIENCE_SECONDS and fraction > done:
            left = (1 - fraction) * (now - then) / (fraction - done)
            if left > _LONG_SECONDS:
                self._say(f"will take about {left / 60:.0f} more minutes")

    def _say(self, news: str) -> None:
        if not self._has_spoken:
            self._has_spoken = True
            self._write(f"a launch of {self._name} {news}. {_ADVICE}")
