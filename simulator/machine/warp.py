"""A warp: 32 threads' registers, and the paths that its lanes are on.

A register is a numpy array of raw bits with an entry for each lane. It is replaced and never
changed in place, so registers and warps can share arrays freely. Where other clusters follow this
warp's, a register may have a leading axis for them: see `batch`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access, Site, WarpId
from tiletwin.simulator.core.clocks import Clock, WarpClocks
from tiletwin.simulator.core.lanes import Lanes, lanes_of
from tiletwin.simulator.core.paths import Frame, Path
from tiletwin.simulator.core.trails import EXIT
from tiletwin.simulator.core.views import WarpView
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.machine.memory import LocalMemory

if TYPE_CHECKING:
    from tiletwin.simulator.machine.cta import Cta
    from tiletwin.simulator.machine.scheduler import Machine

# What an instruction does to some lanes of a warp. One that may block is a generator.
Action: TypeAlias = Callable[["Warp", Lanes], Waits | None]


class WarpAccess(Access):
    """An access as the machine sees it, with the whole warp and not just a check's view of it."""

    __slots__ = ()
    warp: "Warp"


class Warp(WarpView):
    def __init__(self, cta: "Cta", index: int, first_agent: int) -> None:
        super().__init__()
        self.cta: Cta = cta
        machine = cta.machine
        self.machine: Machine = machine
        self.index: int = index
        self.id = WarpId(cta.index, index, cta.serial, cta.cluster.serial, first_agent)
        self.agents = first_agent + np.arange(WARP_THREADS)
        self.clocks = WarpClocks(first_agent, self._mark)
        self.live = 2 ** min(WARP_THREADS, cta.threads - index * WARP_THREADS) - 1  # lane bits
        self.path = Path(lanes_of(self.live), machine.kernel.entry.start)  # the one that runs
        self.paths = [self.path]
        self.registers = machine.kernel.fresh_registers(self)
        self.in_flight = {}  # registers that belong to a pending wgmma
        self.doubts = machine.kernel.unset_registers.copy() if machine.is_checked else {}
        self.deferred: set[int] = set()  # registers that are stale until `catch_up` is called
        self.catch_up = lambda: None
        self.local = LocalMemory()
        self.steps = 0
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
            old, packed = self.registers[slot], values
            if old.ndim < packed.ndim:
                old = np.broadcast_to(old, (len(packed), WARP_THREADS))
            values = old.copy()
            values[..., lanes.index] = packed
        self.registers[slot] = values

    def scalar(self, slot: int, lanes: Lanes) -> int:
        """A register's value in the first of `lanes`."""
        register = self.registers[slot]
        if register.ndim > 1:
            return int(self.agree(register[:, lanes.first], 0))
        value: int = register.item(lanes.first)
        return value

    def agree(self, values: Array, ndim: int = 1) -> Array:
        if values.ndim == ndim:
            return values
        assert self.machine.batch is not None
        return self.machine.batch.agree(values)

    def uniform(self, slot: int) -> Array:
        """A register that steers the run, and so must be the same in every follower."""
        register = self.registers[slot]
        if register.ndim > 1:
            self.agree(lanes_of(self.live).pick(register))
            register = self.registers[slot] = register[0]
        return register

    def access(self, site: Site, lanes: Lanes) -> WarpAccess:
        """Begin an access in which each of `lanes` touches one piece of memory, now."""
        tick = self.machine.history.tick(site, self.id)
        return WarpAccess(site, self, tick, lanes.pick(self.agents), None, lanes)

    def async_access(self, site: Site, agents: int | Array, issued: Clock) -> WarpAccess:
        """Begin an access by asynchronous work, which follows only what `issued` knows."""
        return WarpAccess(site, self, self.machine.history.tick(site, self.id), agents, issued)

    def _mark(self, lanes: Lanes) -> int:
        now, pc = self.machine.history.now(), self.path.pc
        self.id.trail.add(now, pc, pc, lanes)
        return now

    def branch(self, lanes: Lanes, pc: int, stack: tuple[Frame, ...] | None = None) -> None:
        """Send some or all of the running path's lanes to `pc`."""
        path = self.path
        stack = path.stack if stack is None else stack
        if pc != path.pc:
            self.id.trail.add(self.machine.history.now(), path.pc, pc, lanes)
        if lanes.bits == path.lanes.bits:
            path.pc, path.stack = pc, stack
        else:
            path.lanes = lanes_of(path.lanes.bits & ~lanes.bits)
            self.paths.append(Path(lanes, pc, stack))

    def exit(self, lanes: Lanes) -> None:
        """End the threads in `lanes`, which are on the running path."""
        self.id.trail.add(self.machine.history.now(), self.path.pc, EXIT, lanes)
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
