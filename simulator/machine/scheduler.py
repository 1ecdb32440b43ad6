"""The machine: it starts clusters, interleaves warps by seed, and completes async work late."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from tiletwin.hw.program.geometry import Geometry
from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.occupancy import occupancy
from tiletwin.reference.base.progress import Tally
from tiletwin.simulator.checks import CHECKS
from tiletwin.simulator.checks.deadlock import report_deadlock
from tiletwin.simulator.core.accesses import History, Site
from tiletwin.simulator.core.events import Checks
from tiletwin.simulator.core.findings import Findings, SourceLine, Trap, Waiver
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.core.shadow import CTA_BITS
from tiletwin.simulator.core.shared_layout import SharedLayout
from tiletwin.simulator.core.stretches import Memo, Stretch
from tiletwin.simulator.core.timeline import Timeline
from tiletwin.simulator.core.views import MachineView
from tiletwin.simulator.core.waits import Signal
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.batch import Batch
from tiletwin.simulator.machine.cta import Cluster, Cta
from tiletwin.simulator.machine.execution import run_warp
from tiletwin.simulator.machine.limits import MaxSteps, check_limits
from tiletwin.simulator.machine.scatters import Scatters
from tiletwin.simulator.machine.warp import Warp

MAX_CHECKED_CTAS = 2**CTA_BITS  # followers do not count
MAX_PENDING = 4096  # asynchronous operations; beyond this the oldest completes

# Races are found from order and not from overlap, so two clusters at a time are enough.
_RUNNING_CLUSTERS = 2
_LONGEST_TURN = 20_000
_STEPS_PER_REPORT = 2000
_UNMEASURED_STEPS = 4_000_000  # of followers, which is some seconds with no progress to show
_FRUITLESS_POLLS = 2000  # when nothing else can run, a polling loop gets this many more turns


@dataclass(eq=False)
class AsyncOperation:
    """Work that an instruction has started. It takes effect all at once, when `effect` is run."""

    warp: Warp
    site: Site
    subject: object  # names it in the timeline; None leaves it out
    effect: Callable[[], None] | None  # None once it has completed
    after: "AsyncOperation | None"
    issued_at: int


class Machine(MachineView):
    """One launch in progress. `waiting` holds the first CTA of each cluster yet to start."""

    def __init__(
        self,
        kernel: Kernel,
        gpu: Gpu,
        geometry: Geometry,
        shared_layout: SharedLayout,
        allocations: LaunchMemory,
        tensor_maps: dict[int, str],
        *,
        seed: int,
        overlaps_previous: bool,
        max_steps: MaxSteps,
        tally: Tally,
        is_checked: bool,
        waivers: Sequence[Waiver] = (),
    ) -> None:
        super().__init__()
        self.kernel = kernel
        self.gpu: Gpu = gpu
        self.geometry: Geometry = geometry
        self.cluster_shape: Dim3 = geometry.cluster or (1, 1, 1)
        self.shared_layout: SharedLayout = shared_layout
        self.allocations = allocations
        self.tensor_maps = tensor_maps
        self.overlaps_previous = overlaps_previous
        self.random = random.Random(seed)
        self.is_checked = is_checked
        self.findings = Findings(waivers)
        self.findings.is_muted = not is_checked
        self.batch: Batch | None = None  # the running cluster's, under replay
        self.history = History()
        self.timeline = Timeline()
        self.memos: defaultdict[Stretch, Memo] = defaultdict(Memo)
        self.output: list[str] = []  # of printf
        self.error_output: list[str] = []  # of assert
        self.waiting: list[Dim3] = []  # the next to start is last
        self.running: list[Cluster] = []
        self.ready: dict[Warp, None] = {}  # a set, but with an order that the seed alone decides
        self.pending: dict[AsyncOperation, None] = {}
        self.steps = 0
        self.reached = set()
        self.followers = 0  # the clusters that have followed another to the end
        self.timer = 0  # reads of %clock, each of which moves it on
        self.changes = 0  # counts whatever one warp does that another could notice
        self.fruitless_polls = 0
        self.paused: Warp | None = None  # the warp that has reached a breakpoint
        self.resumed = Signal()
        self.failed = False
        self.max_steps = max_steps
        self.tally = tally  # of clusters
        self._started = 0
        self._cluster_steps = 0  # of the last to end
        self._next_report = _STEPS_PER_REPORT
        self._changes_when_stuck = 0
        # Some seeds finish asynchronous work promptly, and others only when nothing else can run.
        self._promptness = self.random.choice([0.0, 0.05, 0.5])
        self.checks = Checks(self, (*CHECKS, Scatters) if is_checked else ())

    def run(self) -> None:
        """Run until the launch ends, fails or reaches a breakpoint."""
        self.paused = None
        self.resumed.notify()
        with np.errstate(all="ignore"):
            while not (self.paused or self.failed):
                if self.waiting and len(self.running) < min(_RUNNING_CLUSTERS, self.capacity):
                    self._start_cluster()
                elif self.pending and (not self.ready or self.random.random() < self._promptness):
                    self._complete_any()
                elif self.ready:
                    self._run_any_warp()
                elif not self.running:
                    return
                else:
                    self._get_unstuck()

    @cached_property
    def capacity(self) -> int:
        """How many clusters the GPU holds at once, going by threads and shared memory."""
        shared_bytes = self.shared_layout.end - self.shared_layout.start
        per_sm = occupancy(self.gpu, math.prod(self.geometry.block), shared_bytes=shared_bytes).ctas
        return max(1, self.gpu.sm_count * max(1, per_sm) // math.prod(self.cluster_shape))

    def issue(
        self,
        warp: Warp,
        site: Site,
        subject: object,
        effect: Callable[[], None],
        after: AsyncOperation | None = None,
    ) -> AsyncOperation:
        """Start asynchronous work. It completes at any later time, but not before `after`."""
        operation = AsyncOperation(warp, site, subject, effect, after, self.timeline.now())
        self.pending[operation] = None
        self.changes += 1
        if len(self.pending) > MAX_PENDING:
            self.complete(next(iter(self.pending)))
        return operation

    def complete(self, operation: AsyncOperation | None) -> None:
        """Complete an operation now, if it is still pending, and first those that it follows."""
        chain = []
        while operation is not None and operation.effect is not None:
            chain.append(operation)
            operation = operation.after
        for due in reversed(chain):
            effect, due.effect, due.after = due.effect, None, None
            self.pending.pop(due, None)
            try:
                if effect is not None and not self.failed:
                    effect()
            except Trap as trap:
                self.fail(trap, due.site.where)
            self.changes += 1
            if effect is not None and due.subject is not None:
                site = due.site
                self.timeline.span(site.name, due.warp, site.where, due.subject, due.issued_at)

    def fail(self, trap: Trap, where: SourceLine) -> None:
        """End the run with an error, as a GPU ends a kernel that traps."""
        if not self.failed:
            self.findings.add(trap.kind, "error", where, trap.message, fix=trap.fix, is_final=True)
        self.failed = True

    def retire(self, cta: Cta) -> None:
        """Make room for another cluster, if `cta` was the last of its own to exit."""
        if all(peer.exited for peer in cta.cluster.ctas):
            for operation in [op for op in self.pending if op.warp.cta.cluster is cta.cluster]:
                self.complete(operation)
            self.running.remove(cta.cluster)
            self.checks.end_cluster(cta.cluster)
            for peer in cta.cluster.ctas:
                peer.free()
            self._cluster_steps = sum(peer.steps for peer in cta.cluster.ctas)
            self.tally.add(1)

    @property
    def warps(self) -> Iterator[Warp]:
        return (warp for cluster in self.running for warp in cluster.warps)

    def _start_cluster(self) -> None:
        if (self._started + 1) * math.prod(self.cluster_shape) > MAX_CHECKED_CTAS:
            problem = (
                f"over {MAX_CHECKED_CTAS} CTAs must each run on their own, which is the limit."
            )
            trap = Trap("limit", problem, "Run fewer CTAs, by choosing some with ctas=.")
            self.fail(trap, self.kernel.steps[self.kernel.entry.start].where)
            return
        cluster = Cluster(self, self._started, self.waiting.pop())
        self._started += 1
        self.running.append(cluster)
        self.ready.update(dict.fromkeys(cluster.warps))

    def _complete_any(self) -> None:
        self.complete(next(islice(self.pending, self.random.randrange(len(self.pending)), None)))

    def _run_any_warp(self) -> None:
        warp = next(islice(self.ready, self.random.randrange(len(self.ready)), None))
        changes = self.changes
        # A warp that nobody hears from gets ever longer turns, so an endless loop shows quickly.
        taken = run_warp(
            warp, self.random.choice([8, 64, 512]) + min(warp.idle_steps, _LONGEST_TURN)
        )
        warp.idle_steps = warp.idle_steps + taken if self.changes == changes else 0
        warp.steps += taken
        warp.cta.steps += taken
        self.steps += taken
        if (batch := self.batch) and not batch.followers and batch.emptied_at is None:
            batch.emptied_at = self.steps
            for cta in warp.cta.cluster.ctas if batch.rows > 1 else ():
                cta.forget_followers()
        if warp.live:
            check_limits(warp)
            if self.steps >= self._next_report:
                self._report_progress(warp.cta.cluster)

    def _report_progress(self, cluster: Cluster) -> None:
        """Take the running cluster to be as long as the last one that ended."""
        self._next_report = self.steps + _STEPS_PER_REPORT
        tally, steps = self.tally, sum(cta.steps for cta in cluster.ctas)
        if tally.progress is None:
            return
        share, followers = 0.0, self.batch.followers if self.batch else 0
        if self._cluster_steps:
            share = min(steps / self._cluster_steps, 0.99)
        elif self.batch and steps * followers > _UNMEASURED_STEPS:
            self.batch.dismiss()  # the leader ends much sooner alone, and then the rest is known
        tally.progress((tally.done + share * (1 + followers)) / tally.total)

    def _get_unstuck(self) -> None:
        """Nothing can run. Try what a GPU would do in time, and report a deadlock if that fails."""
        waits = [path.wait for warp in self.warps for path in warp.paths if path.wait]
        has_room = self.waiting and len(self.running) < self.capacity
        if has_room and any(wait.on_other_clusters for wait in waits):
            # Doubling them spares the waiters of a grid-wide barrier a poll after each newcomer.
            running = len(self.running)
            for _ in range(min(running, len(self.waiting), self.capacity - running)):
                self._start_cluster()
            return
        if self.changes != self._changes_when_stuck:
            self._changes_when_stuck, self.fruitless_polls = self.changes, 0
        polls = [wait for wait in waits if wait.is_poll]
        if polls and self.fruitless_polls < max(_FRUITLESS_POLLS, 4 * len(polls)):
            self.fruitless_polls += len(polls)
            for poll in polls:
                poll.signal.notify()
            return
        report_deadlock(self)
        self.failed = True

    @property
    def is_polling_in_vain(self) -> bool:
        return self.fruitless_polls > 0 and self.changes == self._changes_when_stuck
