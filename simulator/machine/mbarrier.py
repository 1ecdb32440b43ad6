"""An mbarrier: a phase ends when its arrivals are all in and its expected bytes have all landed.

A waiter names only the parity of the phase that it wants. That works while it is never more than
one phase from the barrier, which `checks.phases` makes sure of.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from tiletwin.simulator.checks import phases
from tiletwin.simulator.core.accesses import Access, Site
from tiletwin.simulator.core.clocks import Clock
from tiletwin.simulator.core.findings import Trap
from tiletwin.simulator.core.views import BarrierView, Phase
from tiletwin.simulator.core.waits import Signal

if TYPE_CHECKING:
    from tiletwin.simulator.machine.cta import Cta

MAX_COUNT = 2**20 - 1  # of arrivals, and of bytes outstanding


class MBarrier(BarrierView):
    """`agent` stands, in clocks, for the barrier and the asynchronous work that reports to it."""

    def __init__(self, cta: "Cta", offset: int, count: int, init: Access) -> None:
        if not 1 <= count <= MAX_COUNT:
            raise Trap("mbarrier", f"the arrival count is {count}, but must be 1 to {MAX_COUNT}.")
        self.cta: Cta = cta
        self.offset = offset
        self.init = init
        self.init_is_fenced = False
        self.overwritten_by: Site | None = None
        self.agent = cta.cluster.agent(("mbarrier", cta.rank, offset))
        self.count = self.pending = count
        self.pending_bytes = 0
        self.phase, self.previous, self.before_previous = Phase(0), Phase(-1), Phase(-2)
        self.flipped = Signal()

    @cached_property
    def name(self) -> str:
        shared = self.cta.shared
        return f"mbarrier {shared.layout.barrier_name(self.offset)}{shared.owner}"

    def __str__(self) -> str:
        return self.name

    def has_passed(self, parity: int) -> bool:
        return parity == self.previous.number & 1

    def expect(self, size: int, site: Site) -> None:
        """Make the phase wait for `size` more bytes."""
        self._let_full_phase_end()
        self.pending_bytes += size
        self.phase.expected[site] = self.phase.expected.get(site, 0) + size
        if abs(self.pending_bytes) > MAX_COUNT:
            raise Trap(
                "mbarrier",
                f"{self} expects {self.pending_bytes} bytes, and the limit is {MAX_COUNT}.",
                "Pass expect_tx the bytes of this phase's copies alone.",
            )

    def arrive(self, access: Access, clock: Clock, count: int = 1) -> None:
        """Count arrivals by `access`, and hand `clock` on to the phase's waiters."""
        self._let_full_phase_end()
        machine = self.cta.machine
        machine.checks.use_barrier(self, access)
        machine.checks.arrive(self, access)
        machine.timeline.instant("arrive", access.warp, access.site.where, self, self.phase.number)
        while count:
            if self.pending == 0:
                raise Trap(
                    "mbarrier",
                    f"{access.warp} arrives on {self}, whose phase {self.phase.number} already has "
                    f"all its {self.count} arrivals and waits only for {self.pending_bytes} bytes.",
                    "Initialise it with the number of threads that arrive, or elect one of them.",
                )
            taken = min(count, self.pending)
            self.pending -= taken
            count -= taken
            self.phase.arrivals.append((access, taken))
            self._advance(access, clock)

    def deliver(self, access: Access, clock: Clock, size: int) -> None:
        """Credit `size` bytes from a copy, which must have been made by this barrier's `agent`."""
        self.cta.machine.checks.use_barrier(self, access)
        self.cta.machine.checks.deliver(self, access)
        if access.site.async_proxy:  # a bulk copy vouches for its own bytes alone
            clock = clock.unordered()
        self.pending_bytes -= size
        self.phase.delivered[access.site] = self.phase.delivered.get(access.site, 0) + size
        self._advance(access, clock)

    def _let_full_phase_end(self) -> None:
        """An arrival too many would trap. Land the copies first, so the run can show its cause."""
        machine = self.cta.machine
        while self.pending == 0 and machine.pending:
            machine.complete(next(iter(machine.pending)))

    def _advance(self, access: Access, clock: Clock) -> None:
        machine, phase = self.cta.machine, self.phase
        machine.changes += 1
        phase.clock = phase.clock.join(clock)
        if self.pending or self.pending_bytes:
            return
        phase.end_tick = machine.history.tick(access.site, access.warp.id)
        phase.clock = phase.clock.after(self.agent, phase.end_tick)
        machine.checks.end_phase(self, access)
        machine.timeline.instant("phase", access.warp, access.site.where, self, phase.number)
        self.before_previous, self.previous = self.previous, phase
        self.phase = Phase(phase.number + 1, clock=phase.clock)
        self.pending = self.count
        self.flipped.notify()


def find_barrier(cta: "Cta", offset: int, access: Access) -> MBarrier:
    """The barrier at an offset of a CTA's shared memory, which `access` is about to use."""
    barrier = cta.shared.barriers.get(offset)
    if barrier is None:
        remote = access.warp.cta is not cta
        raise Trap(
            "mbarrier",
            f"this {access.site.name} by {access.warp} uses {cta.shared.describe(offset)} as an "
            "mbarrier, but nothing orders it after an initialisation there.",
            f"Run mbarrier.init first, then {phases.init_advice(remote)}",
        )
    ended_by = barrier.overwritten_by
    if ended_by is not None and ended_by.name == "mbarrier.inval" and access.site.asynchronous:
        cta.machine.findings.add(
            "mbarrier",
            "note",  # Triton does not wait for its last tcgen05.commit
            access.site.where,
            f"this {access.site.name} by {access.warp} reaches {barrier} after its invalidation.",
            related=[("the invalidation", ended_by.where)],
            fix="Wait for the barrier's last phase before mbarrier.inval.",
        )
    elif ended_by is not None:
        raise Trap(
            "mbarrier",
            f"this {access.site.name} by {access.warp} uses {barrier}, which the "
            f"{ended_by.name} at {ended_by.where} has destroyed.",
            "Keep the barrier's bytes for it alone, from mbarrier.init until its last use.",
        )
    return barrier
