"""Run a launch in rounds, each with one leader and a batch of followers.

Followers that leave a batch at the same point are likely to behave alike, so they make up a later
batch of their own. The leader is always the first cluster that has yet to run.
"""

import heapq
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.banks import Wavefronts
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.checks.banks import BankTallies
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.machine.batch import MAX_LOG_BYTES, Batch
from tiletwin.simulator.machine.global_memory import Allocation
from tiletwin.simulator.machine.limits import idle_limit
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.replay.ledger import Clash, Ledger

FEWEST_CLUSTERS = 4  # with fewer, a round that fails costs as much as one that succeeds saves

_FIRST_ROWS, _MOST_ROWS = 256, 1024  # beyond that, a register no longer fits the host's cache
_STATE_BYTES = 256 << 20  # for the registers and the memories of one batch
_ROWS_PER_LEADER = 64  # followers that cost about as much as a cluster on its own
_ROUND_COST = 1  # of setting a batch up and settling it, for a small cluster
_FREE_ROUNDS = 3  # a grid's first clusters are often unlike the rest
_ALLOWED_WASTE = 0.03


def run_plainly(machine: Machine, firsts: Array) -> Machine:
    """Let the scheduler run every cluster with every check. This is replay's plain twin."""
    machine.waiting = list(map(tuple, firsts[::-1].tolist()))
    machine.run()
    return machine


def run_in_rounds(new_machine: Callable[[], Machine], firsts: Array) -> Machine:
    """Run the clusters whose first CTAs are `firsts` [cluster, axis], and return the machine.

    The kernel must be solitary. If its clusters meet all the same, it is run again plainly.
    A clash that may be of replay's own making first gets another try, with more care.
    """
    watched: set[Allocation] = set()
    machine, may_overstate = new_machine(), True
    while len(firsts) >= FEWEST_CLUSTERS:
        ledger = Ledger(watched)
        rounds = _Rounds(machine, firsts, ledger, may_overstate)
        try:
            return rounds.run()
        except Clash as clash:
            ledger.restore()
            machine = new_machine()
            if not clash.is_suspicion:
                if not rounds.has_overstated:
                    break
                may_overstate = False
    return run_plainly(machine, firsts)


class _Rounds:
    def __init__(
        self, machine: Machine, firsts: Array, ledger: Ledger, may_overstate: bool
    ) -> None:
        self._may_overstate, self.has_overstated = may_overstate, False
        self._machine = machine
        self._firsts = firsts
        self._ledger = ledger
        self._groups = [(0, np.arange(len(firsts)))]  # a heap of clusters' numbers, by the lowest
        self._most_rows = min(_MOST_ROWS, _STATE_BYTES // _state_bytes(machine))
        self._rows = min(_FIRST_ROWS, self._most_rows)
        self._credit = _ALLOWED_WASTE * len(firsts)  # in clusters' worth of time
        self._attempts = 0
        self._shadow_is_true = True  # it has heard of every access, and of no other

    def run(self) -> Machine:
        machine = self._machine
        while self._groups and not machine.failed:
            is_worthwhile = self._rows > 1 and (self._credit > 0 or self._attempts < _FREE_ROUNDS)
            if not is_worthwhile and self._shadow_is_true:
                rest = np.sort(np.concatenate([group for _, group in self._groups]))
                return run_plainly(machine, self._firsts[rest])
            _, group = heapq.heappop(self._groups)
            # Batches of equal size need no more leaders, and less memory.
            rows = (
                math.ceil(len(group) / math.ceil(len(group) / self._rows)) if is_worthwhile else 1
            )
            self._add_group(group[rows:])
            self._run_batch(group[:rows])
        return machine

    def _add_group(self, clusters: Array) -> None:
        if len(clusters):
            heapq.heappush(self._groups, (int(clusters[0]), clusters))

    def _run_batch(self, clusters: Array) -> None:
        machine, firsts = self._machine, self._firsts[clusters]
        before = _Counts.of(machine)
        batch = machine.batch = self._ledger.open_batch(firsts, self._may_overstate)
        machine.waiting = [tuple(firsts[0].tolist())]
        machine.run()
        machine.batch = None
        self._settle(batch, before)
        for moment in np.unique(batch.left_at[~batch.staying]):
            self._add_group(clusters[batch.left_at == moment])
        if batch.rows > 1:
            emptied_at = machine.steps if batch.emptied_at is None else batch.emptied_at
            self._learn(batch, (emptied_at - before.steps) / max(machine.steps - before.steps, 1))
        _count_followers(machine, batch, before)

    def _settle(self, batch: Batch, before: "_Counts") -> None:
        """Decide who has followed to the end, or raise `Clash` if the round proves nothing."""
        machine, findings = self._machine, self._machine.findings
        if machine.failed or (batch.took_detours and findings.awaits_excuses(before.findings)):
            batch.dismiss()
        elif machine.max_steps is not None:  # a follower that may be over the limit must find out
            batch.peel(batch.extra_steps > idle_limit(machine.max_steps) // 2)
        self.has_overstated |= batch.has_overstated
        with np.errstate(all="ignore"):
            self._ledger.settle(batch)
        if batch.has_overstated and (
            batch.has_compared_stores or findings.has_added("race", before.findings)
        ):
            raise Clash
        if machine.failed and not machine.followers and not self._is_endless_alone(batch):
            raise Clash  # little is lost, and the plain path says what the other clusters did
        if batch.followers or batch.has_overstated or (batch.took_detours and batch.unlogged):
            self._shadow_is_true = False

    def _is_endless_alone(self, batch: Batch) -> bool:
        """Whether the leader is in an endless loop, and not one that polls global memory."""
        ends = [log[-2:] for log in batch.touches.values() if len(log) > 1 and not log[-1].writes]
        polls = batch.unlogged or any(
            np.array_equal(one.offsets, other.offsets) for one, other in ends
        )
        return not polls and any(f.kind == "endless-loop" for f in self._machine.findings.sorted())

    def _learn(self, batch: Batch, share: float) -> None:
        """Adapt to a round whose followers were carried for this `share` of its steps."""
        self._attempts += 1
        self._credit += (
            batch.followers - _ROUND_COST - share * (0.5 + batch.rows / _ROWS_PER_LEADER)
        )
        if batch.overflowed:
            self._most_rows = self._rows = max(1, int(batch.rows * share * 0.8))
        elif 2 * batch.followers > batch.rows:
            fitting = batch.rows * MAX_LOG_BYTES // max(2 * batch.logged_bytes, 1)
            self._rows = max(self._rows, min(4 * batch.rows, self._most_rows, fitting))


class _Counts(NamedTuple):
    """All that a run adds up, as it stood before a round."""

    steps: int
    findings: dict[Hashable, int]
    wavefronts: dict[SourceLine, Wavefronts]
    events: tuple[int, int]

    @classmethod
    def of(cls, machine: Machine) -> "_Counts":
        wavefronts = machine.state(BankTallies).totals()
        return cls(machine.steps, machine.findings.counts(), wavefronts, machine.timeline.mark())


def _count_followers(machine: Machine, batch: Batch, before: _Counts) -> None:
    """Add for each follower what the leader has added."""
    banks, count = machine.state(BankTallies), batch.followers
    if count:
        machine.findings.repeat(before.findings, count)
        banks.repeat(before.wavefronts, count)
        machine.timeline.repeat(before.events, batch.firsts[batch.staying][1:] - batch.firsts[0])
        extra_steps = int(batch.extra_steps[batch.staying].sum())
        machine.steps += (machine.steps - before.steps) * count + extra_steps
        machine.followers += count
        machine.tally.add(count)
    for where, spared in batch.spared_wavefronts.items() if machine.is_checked else ():
        banks.discount(where, int(spared[batch.staying].sum()))


def _state_bytes(machine: Machine) -> int:
    """A bound on what one follower adds to a batch."""
    kernel, warps = machine.kernel, math.ceil(math.prod(machine.geometry.block) / WARP_THREADS)
    registers = sum(register.nbytes for register in kernel.initial_registers)
    stacks = WARP_THREADS * sum(routine.frame_bytes for routine in kernel.routines)
    per_cta = machine.shared_layout.end + warps * (registers + stacks)
    return per_cta * math.prod(machine.cluster_shape)
