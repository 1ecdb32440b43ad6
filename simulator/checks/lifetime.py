"""A CTA's shared memory exists only while the CTA runs, so every visitor must fit within that."""

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.accesses import Access
from tiletwin.simulator.core.clocks import NOTHING, Clock
from tiletwin.simulator.core.events import AccessCheck
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.views import (
    BarrierView,
    CtaView,
    MachineView,
    MemoryView,
    WarpView,
)


class Lifetime(AccessCheck):
    @classmethod
    def applies_to(cls, machine: MachineView) -> bool:
        return machine.kernel.is_asynchronous or machine.cluster_shape != (1, 1, 1)

    def read(self, memory: MemoryView, offsets: Array, size: int, access: Access) -> None:
        if memory.cta and (access.site.async_proxy or access.warp.cta is not memory.cta):
            memory.cta.state(_Visitors).visit(access)

    def arrive(self, barrier: BarrierView, access: Access) -> None:
        if access.warp.cta is not barrier.cta:
            barrier.cta.state(_Visitors).visit(access)

    def deliver(self, barrier: BarrierView, access: Access) -> None:
        barrier.cta.state(_Visitors).visit(access)

    def end_cta(self, cta: CtaView, last: WarpView) -> None:
        cta.state(_Visitors).end(last)


class _Visitors:
    """Watches the accesses to one CTA's shared memory that its own threads do not make."""

    def __init__(self, cta: CtaView) -> None:
        self._cta = cta
        self._visits: dict[int, Access] = {}  # each agent's latest
        self._exit: SourceLine | None = None

    def visit(self, access: Access) -> None:
        if self._exit is not None:
            self._report_early_exit(access, self._exit)
            return
        agent = access.agents if isinstance(access.agents, int) else int(access.agents[0])
        if agent not in self._visits and access.warp.cta is not self._cta:
            self._check_started(access)
        self._visits[agent] = access

    def end(self, last: WarpView) -> None:
        """The CTA lasts until its last thread exits, so one thread that waited is enough."""
        self._exit = last.step_of(last.path).where
        known = NOTHING
        for warp in self._cta.warps:
            known = known.join(warp.clocks.known())
        for agent, access in self._visits.items():
            if not self._follows(known, agent, access):
                self._report_early_exit(access, self._exit)
        self._visits.clear()

    def _follows(self, known: Clock, agent: int, access: Access) -> bool:
        if access.clock is not None:
            return known.knows(agent, access.tick)
        return known.knows_any(access.warp.id.first_agent, WARP_THREADS, access.tick)

    def _check_started(self, access: Access) -> None:
        cta = self._cta
        threads = len(cta.warps) * WARP_THREADS
        if not access.known.knows_any(cta.warps[0].id.first_agent, threads, 1):
            cta.machine.findings.add(
                "lifetime",
                "error",
                access.site.where,
                f"this {access.site.name} by {access.warp} reaches the shared memory of {cta}, "
                "which may not have started yet.",
                fix="Begin the kernel with a cluster barrier.",
            )

    def _report_early_exit(self, access: Access, exit_line: SourceLine) -> None:
        own = access.warp.cta is self._cta
        self._cta.machine.findings.add(
            "lifetime",
            "note" if own else "error",  # CUTLASS leaves its last TMA store running
            access.site.where,
            f"{self._cta} can exit before this {access.site.name} by {access.warp} has finished "
            "with its shared memory.",
            related=[("the exit", exit_line)],
            fix=f"Wait for it before the exit. {access.site.advice}".strip()
            if own
            else "End the kernel with a cluster barrier.",
        )
