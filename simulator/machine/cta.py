"""CTAs, and the clusters in which they start and end together."""

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import cta_name
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.shadow import AGENT_BITS
from tiletwin.simulator.core.views import ClusterView, CtaView
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.shared_memory import SharedMemory
from tiletwin.simulator.machine.warp import Warp

if TYPE_CHECKING:
    from tiletwin.simulator.machine.scheduler import Machine

_FIRST_LOOP_CHECK = 8192  # in steps: enough for an endless loop to show its other faults first


class Cluster(ClusterView):
    """A launch without clusters has one for each CTA. `first` is the index of its first CTA."""

    def __init__(self, machine: "Machine", serial: int, first: Dim3) -> None:
        super().__init__()
        self.machine = machine
        self.serial = serial
        self.agent_count = 0
        self._agents: dict[Hashable, int] = {}
        self.ctas: list[Cta] = []
        for z, y, x in np.ndindex(machine.cluster_shape[::-1]):
            index = first[0] + x, first[1] + y, first[2] + z
            self.ctas.append(Cta(self, len(self.ctas), index))

    def agent(self, key: Hashable, count: int = 1) -> int:
        if key not in self._agents:
            self._agents[key] = round_up(self.agent_count, count)
            self.agent_count = self._agents[key] + count
            if self.agent_count > 2**AGENT_BITS:
                raise Trap(
                    "limit",
                    f"a cluster has over {2**AGENT_BITS} threads, mbarriers and streams of copies.",
                    "Use a smaller cluster or fewer threads.",
                )
        return self._agents[key]

    @property
    def warps(self) -> list[Warp]:
        return [warp for cta in self.ctas for warp in cta.warps]


class Cta(CtaView):
    def __init__(self, cluster: Cluster, rank: int, index: Dim3) -> None:
        super().__init__()
        self.cluster: Cluster = cluster
        machine = cluster.machine
        self.machine: Machine = machine
        self.rank = rank
        self.index: Dim3 = index
        self.serial: int = cluster.serial * math.prod(machine.cluster_shape) + rank
        self.threads = math.prod(machine.geometry.block)
        self.steps = 0
        self.steps_granted = 0  # those that count toward no limit, since they made headway
        # The index along each axis, as a register: of this CTA and of those that follow it.
        self.indices: list[int | Array] = list(index)
        if (batch := machine.batch) is not None:
            for axis, shifts in enumerate((batch.firsts - batch.firsts[0]).T):
                if np.count_nonzero(shifts):
                    self.indices[axis] = (index[axis] + shifts[:, None]).repeat(WARP_THREADS, 1)
        self.next_loop_check = _FIRST_LOOP_CHECK
        self.shared: SharedMemory = SharedMemory(self)
        self.thread_exit_hooks: list[Callable[[Warp], None]] = []  # run when any thread exits
        self.exit_hooks: list[Callable[[Warp], None]] = []  # run with the last warp to exit
        self.warps: list[Warp] = [
            Warp(self, warp, cluster.agent((rank, warp), WARP_THREADS))
            for warp in range(cdiv(self.threads, WARP_THREADS))
        ]
        self.exited = False

    def __str__(self) -> str:
        return cta_name(self.index)

    def free(self) -> None:
        """Let go of the large arrays now. The garbage collector would take its time."""
        self.shared.forget_followers()
        self.states.clear()
        for warp in self.warps:
            warp.registers.clear()
            warp.states.clear()
            warp.local.data = leading(warp.local.data, 2).copy()

    def forget_followers(self) -> None:
        """They have all left, so their rows need no more work."""
        self.shared.forget_followers()
        for warp in self.warps:
            warp.registers[:] = map(leading, warp.registers)
            warp.local.data = leading(warp.local.data, 2)

    def on_exit(self, warp: Warp) -> None:
        """Note that some of a warp's threads have exited."""
        self.machine.changes += 1
        for hook in self.thread_exit_hooks:
            hook(warp)
        if not any(other.live for other in self.warps):
            self.exited = True
            self.machine.checks.end_cta(self, warp)
            for hook in self.exit_hooks:
                hook(warp)
            self.machine.retire(self)
