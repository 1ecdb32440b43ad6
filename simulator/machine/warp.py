"""A warp: 32 threads' registers, and the paths that its lanes are on.

A register is a numpy array of raw bits with an entry for each lane. It is replaced and never
changed in place, so registers and warps can share arrays freely.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.accesses import Access, Site, WarpId
from tiletwin.simulator.checks.clocks import Clock, WarpClocks
from tiletwin.simulator.checks.unwritten import Doubt
from tiletwin.simulator.machine.lanes import Lanes, lanes_of
from tiletwin.simulator.machine.memory import LocalMemory
from tiletwin.simulator.machine.waits import Wait, Waits

if TYPE_CHECKING:
    from collections.abc import Callable

    from tiletwin.simulator.instructions.in_flight import InFlight
    from tiletwin.simulator.loader.kernel import Routine, Step
    from tiletwin.simulator.machine.cta import Cta
    from tiletwin.simulator.machine.scheduler import Machine

State = TypeVar("State")


class Frame(NamedTuple):
    """A call that has not returned."""

    return_pc: int
    callee: "Routine"
    base: int  # where the callee's variables start in local memory
    finish: "Callable[[Warp, Lanes], None]"  # hands the results back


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


class Stateful:
    """Lets a family of instructions keep its own state on a warp, a CTA or the machine."""

    def __init__(self) -> None:
        self.states: dict[type, Any] = {}

    def state(self, kind: type[State]) -> State:
        """This object's one instance of `kind`, which is made as `kind(self)` on first use."""
        state: State | None = self.states.get(kind)
        if state is None:
            state = self.states[kind] = kind(self)  # type: ignore[call-arg]
        return state


class Warp(Stateful):
    def __init__(self, cta: "Cta", index: int, first_agent: int) -> None:
        super().__init__()
        self.cta = cta
        machine = cta.machine
        self.machine: Machine = machine
        self.index: int = index
        self.id = WarpId(cta.index, index, cta.serial, cta.cluster.serial, first_agent)
        self.agents = first_agent + np.arange(WARP_THREADS)
        self.clocks = WarpClocks(cta.cluster.serial, first_agent, machine.history.now)
        self.live = 2 ** min(WARP_THREADS, cta.threads - index * WARP_THREADS) - 1  # lane bits
        self.path = Path(lanes_of(self.live), machine.kernel.entry.start)  # the one that runs
        self.paths = [self.path]
        self.registers = machine.kernel.fresh_registers(self)
        self.in_flight: dict[int, InFlight] = {}  # registers that belong to a pending wgmma
        self.doubts: dict[int, Doubt] = {}  # registers that depend on unwritten memory
        self.deferred: set[int] = set()  # registers that are stale until `catch_up` is called
        self.catch_up: Callable[[], None] = lambda: None
        self.local = LocalMemory()
        self.idle_steps = 0  # since it last changed anything that another warp could see

    def __str__(self) -> str:
        return str(self.id)

    def write(self, slot: int, values: Array, lanes: Lanes) -> None:
        """Set a register in `lanes`, from an array with an entry for all 32."""
        if lanes.bits != self.live:
            values = np.where(lanes.mask, values, self.registers[slot])
        self.registers[slot] = values

    def write_packed(self, slot: int, values: Array, lanes: Lanes) -> None:
        """Set a register in `lanes`, from an array with an entry for each of them alone."""
        if lanes.count != WARP_THREADS:
            values, packed = self.registers[slot].copy(), values
            values[lanes.index] = packed
        self.registers[slot] = values

    def scalar(self, slot: int, lanes: Lanes) -> int:
        """A register's value in the first of `lanes`."""
        value: int = self.registers[slot].item(lanes.first)
        return value

    def access(self, site: Site, lanes: Lanes) -> Access:
        """Begin an access in which each of `lanes` touches one piece of memory, now."""
        tick = self.machine.history.tick(site, self.id)
        return Access(site, self, tick, lanes.pick(self.agents), None, lanes)

    def async_access(self, site: Site, agents: int | Array, issued: Clock) -> Access:
        """Begin an access by asynchronous work, which follows only what `issued` knows."""
        return Access(site, self, self.machine.history.tick(site, self.id), agents, issued)

    def step_of(self, path: Path) -> "Step":
        """The instruction that a path is running, is blocked in, or is gathering for."""
        return self.machine.kernel.steps[path.pc if path.gathering else path.pc - 1]

    def branch(self, lanes: Lanes, pc: int, stack: tuple[Frame, ...] | None = None) -> None:
        """Send some or all of the running path's lanes to `pc`."""
        path = self.path
        stack = path.stack if stack is None else stack
        if lanes.bits == path.lanes.bits:
            path.pc, path.stack = pc, stack
        else:
            path.lanes = lanes_of(path.lanes.bits & ~lanes.bits)
            self.paths.append(Path(lanes, pc, stack))

    def exit(self, lanes: Lanes) -> None:
        """End the threads in `lanes`, which are on the running path."""
        self.live &= ~lanes.bits
        self.path.lanes = lanes_of(self.path.lanes.bits & ~lanes.bits)
        if not self.path.lanes.bits:
            self.paths.remove(self.path)
        for path in self.paths:
            path.gathering = False  # nobody waits for a thread that has exited
        self.cta.on_exit(self)

    def wake(self, path: Path) -> None:
        path.wait = None
        self.machine.ready[self] = None

    def next_path(self) -> Path | None:
        """Choose the path to run: the one that is furthest behind, so that it catches up."""
        if len(self.paths) == 1:
            path = self.paths[0]
            return None if path.wait or path.gathering else path
        if len(self.paths) == 2:  # the commonest split: one lane works, and the others wait for it
            one, other = self.paths
            if one.pc != other.pc and not (one.stack or other.stack):
                return self._behind(one, other)
        if len({path.pc for path in self.paths}) < len(self.paths):
            self._merge_paths()
        runnable = [path for path in self.paths if not (path.wait or path.gathering)]
        if len(runnable) == 1:
            return runnable[0]
        return min(runnable, key=self._progress, default=None)

    def _behind(self, one: Path, other: Path) -> Path | None:
        if one.wait or one.gathering:
            return None if other.wait or other.gathering else other
        if other.wait or other.gathering:
            return one
        return other if self._progress(other) < self._progress(one) else one

    def _merge_paths(self) -> None:
        places: dict[object, Path] = {}
        for path in self.paths:
            place = path if path.suspended else (path.pc, *(f.return_pc for f in path.stack))
            first = places.setdefault(place, path)
            if first is not path and first.stack != path.stack:
                places[path] = path  # a recursive call's frames hold its own lanes' registers
            elif first is not path:
                first.lanes = lanes_of(first.lanes.bits | path.lanes.bits)
                first.gathering = False
        self.paths = list(places.values())

    def _progress(self, path: Path) -> list[int]:
        steps = self.machine.kernel.steps
        here = [steps[path.pc - 1 if path.suspended else path.pc].rank]
        if path.stack:
            return [steps[frame.return_pc - 1].rank for frame in path.stack] + here
        return here
