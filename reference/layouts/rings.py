"""The ring of stages between a producer and a consumer: its protocol, and its timing.

Each stage has two mbarriers. `full` says that the stage's bytes have landed, and `empty` that
everyone has finished reading them. A barrier never resets: it moves to its next phase, and each
side keeps one bit that says which phase it is waiting to see finished.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from tiletwin.reference.base.arguments import as_integer, check_at_least, check_name
from tiletwin.reference.base.errors import InvalidValueError

Role: TypeAlias = Literal["producer", "consumer"]
Action: TypeAlias = Literal["acquire", "expect", "land", "wait", "release"]


@dataclass(frozen=True, kw_only=True)
class Barrier:
    """An mbarrier. A phase ends when no arrival and no byte is outstanding."""

    arrivals: int  # what each phase needs
    arrived: int = 0
    pending_bytes: int = 0
    phase: int = 0  # how many phases have ended

    def passes(self, parity: int) -> bool:
        """Whether a wait on `parity` returns. A new barrier passes 1, as if one phase had ended."""
        return parity != self.phase % 2

    def after(self, *, arrivals: int = 0, expected: int = 0, landed: int = 0) -> Self:
        """The barrier once threads have arrived, or bytes have been announced or have landed."""
        arrived, pending = self.arrived + arrivals, self.pending_bytes + expected - landed
        if arrived == self.arrivals and pending == 0:
            return replace(self, arrived=0, pending_bytes=0, phase=self.phase + 1)
        return replace(self, arrived=arrived, pending_bytes=pending)


@dataclass(frozen=True, kw_only=True)
class RingEvent:
    """One action on the ring, and all its barriers just afterwards.

    The producer `acquire`s a stage by waiting on `empty`, and tells `full` what to `expect`. The
    copies `land`. The consumers `wait` on `full`, and `release` the stage by arriving on `empty`.
    """

    action: Action
    step: int
    stage: int
    parity: int  # the acting side's phase bit
    full: tuple[Barrier, ...]
    empty: tuple[Barrier, ...]


@dataclass(frozen=True, kw_only=True)
class Ring:
    """A ring of `stages` buffers. Step `i`, one tile along K, passes through stage `i % stages`."""

    stages: int
    expected_bytes: int = 0  # what lands in a stage each step
    full_arrivals: int = 1
    empty_arrivals: int = 1

    def __post_init__(self) -> None:
        for name in ("stages", "full_arrivals", "empty_arrivals"):
            check_at_least(as_integer(getattr(self, name), name), name, 1)
        check_at_least(self.expected_bytes, "expected_bytes", 0)

    def stage(self, step: int) -> int:
        return step % self.stages

    def parity(self, step: int, role: Role) -> int:
        """The bit that a side waits on. The producer's starts at 1, so its first lap is free.

        >>> [Ring(stages=2).parity(step, "producer") for step in range(6)]
        [1, 1, 0, 0, 1, 1]
        """
        check_name(role, "role", ("producer", "consumer"))
        lap = step // self.stages
        return (lap + (role == "producer")) % 2

    def events(self, steps: int) -> Iterator[RingEvent]:
        """Run `steps` steps, with the producer as far ahead as the barriers let it be."""
        full = [Barrier(arrivals=self.full_arrivals)] * self.stages
        empty = [Barrier(arrivals=self.empty_arrivals)] * self.stages

        def event(action: Action, step: int, role: Role) -> RingEvent:
            return RingEvent(
                action=action,
                step=step,
                stage=self.stage(step),
                parity=self.parity(step, role),
                full=tuple(full),
                empty=tuple(empty),
            )

        produced = 0
        for consumed in range(steps):
            while produced < steps:
                stage = self.stage(produced)
                if not empty[stage].passes(self.parity(produced, "producer")):
                    break
                yield event("acquire", produced, "producer")
                full[stage] = full[stage].after(
                    arrivals=self.full_arrivals, expected=self.expected_bytes
                )
                yield event("expect", produced, "producer")
                produced += 1
            stage = self.stage(consumed)
            full[stage] = full[stage].after(landed=self.expected_bytes)
            yield event("land", consumed, "producer")
            yield event("wait", consumed, "consumer")
            empty[stage] = empty[stage].after(arrivals=self.empty_arrivals)
            yield event("release", consumed, "consumer")

    def schedule(self, steps: int, *, load_latency: float, compute_time: float) -> "Schedule":
        """Time `steps` steps, in any one unit. Loads overlap freely, and computes take turns.

        >>> Ring(stages=2).schedule(4, load_latency=3, compute_time=1).started
        (3, 4, 7, 8)
        """
        check_at_least(as_integer(steps, "steps"), "steps", 1)
        _check_times(load_latency, compute_time)
        issued: list[float] = []
        started: list[float] = []
        finished: list[float] = []
        for step in range(steps):
            issued.append(finished[step - self.stages] if step >= self.stages else 0)
            started.append(max(issued[step] + load_latency, finished[-1] if finished else 0))
            finished.append(started[step] + compute_time)
        landed = tuple(time + load_latency for time in issued)
        return Schedule(self.stages, tuple(issued), landed, tuple(started), tuple(finished))


@dataclass(frozen=True)
class Schedule:
    """When each step's load is issued and lands, and when its compute starts and finishes."""

    stages: int
    issued: tuple[float, ...]
    landed: tuple[float, ...]
    started: tuple[float, ...]
    finished: tuple[float, ...]

    @property
    def total_time(self) -> float:
        return self.finished[-1]

    @property
    def stalled_time(self) -> float:
        """How long the tensor cores wait for loads, not counting the very first."""
        gaps = zip(self.finished[:-1], self.started[1:], strict=True)
        return sum(start - finish for finish, start in gaps)

    @property
    def utilization(self) -> float:
        """The share of the total time in which the tensor cores work."""
        return 1 - (self.started[0] + self.stalled_time) / self.total_time


def stages_to_hide(*, load_latency: float, compute_time: float) -> int:
    """Count the stages that never stall: while one refills, the others must keep the cores busy.

    >>> stages_to_hide(load_latency=600, compute_time=256)
    4
    """
    _check_times(load_latency, compute_time)
    return 1 + math.ceil(load_latency / compute_time)


def _check_times(load_latency: float, compute_time: float) -> None:
    check_at_least(load_latency, "load_latency", 0)
    if not 0 < compute_time < math.inf:
        raise InvalidValueError(f"compute_time is {compute_time!r}, but must be finite, above 0.")
