"""Where a warp's lanes are in their kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiletwin.simulator.core.kernel import Routine
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Wait, Waits


class Frame(NamedTuple):
    """A call that has not returned."""

    return_pc: int
    callee: Routine
    base: int  # where the callee's variables start in local memory
    finish: Callable[[Any, Lanes], None]  # given the warp, it hands the results back


@dataclass(eq=False, slots=True)
class Path:
    """Lanes that are at the same instruction. A branch splits a path, and paths that meet merge."""

    lanes: Lanes
    pc: int  # the next step
    stack: tuple[Frame, ...] = ()
    suspended: Waits | None = None  # the rest of an instruction that blocked
    wait: Wait | None = None  # why it sleeps
    slept_on: Wait | None = None  # kept until it runs on, for the timeline
    slept_since: int = 0
    gathering: bool = False  # it stands at a collective instruction, for lanes on other paths
