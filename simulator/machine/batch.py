"""A batch: one cluster that leads, and others that follow it as rows of its arrays.

A value that differs between the clusters has a leading axis, with the leader's in row 0. Anything
else has no such axis, so a launch with no followers never sees one. Instructions that move data
work on either. Whatever steers the run, such as a branch, a shared address or a check's verdict,
goes through `agree`, and the followers that differ leave the batch, to run again later.

A follower that stays has therefore made the leader's steps, in the leader's order, on the same
shared bytes. So it has the leader's findings too. Global memory is the exception: each follower
has its own addresses there, which are logged for `replay.ledger` to judge.

`detours` and `scatters` let followers differ in ways that can change no finding.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.findings import SourceLine

if TYPE_CHECKING:
    from tiletwin.simulator.machine.global_memory import Allocation

MAX_LOG_BYTES = 192 << 20


def leading(values: Array, ndim: int = 1) -> Array:
    """The leader's part of an array that has `ndim` axes for each cluster."""
    return values if values.ndim == ndim else values[0]


def joined(arrays: Sequence[Array], axis: int, ndim: int = 2) -> Array:
    """Concatenate, along an axis counted from the end, arrays of which some may have rows."""
    rows = max((len(x) for x in arrays if x.ndim > ndim), default=0)
    if rows:
        arrays = [x if x.ndim > ndim else np.broadcast_to(x, (rows, *x.shape)) for x in arrays]
    return np.concatenate(arrays, axis)


def stacked(registers: list[Array]) -> Array:
    """Several registers as one array [..., register, lane]."""
    for register in registers:
        if register.ndim > 1:
            stack = np.empty((len(register), len(registers), register.shape[1]), register.dtype)
            for index, values in enumerate(registers):
                stack[:, index] = values
            return stack
    return np.array(registers)


class Touch(NamedTuple):
    """One access to global memory. The rows that were not `staying` mean nothing."""

    offsets: Array  # [cluster, piece], or [piece] where all clusters have the same
    size: int
    writes: bool
    staying: Array


class Reduction(NamedTuple):
    """An atomic whose result nobody reads. Followers make theirs when the batch has ended."""

    offsets: Array
    operands: Array  # [..., piece, size]
    apply: Callable[["Allocation", Array, Array], None]  # given offsets and operands, in turn


class Batch:
    """`firsts` [cluster, axis] has the index of each cluster's first CTA.

    `before_write` is told of the bytes that are about to change. Reads of an allocation that is not
    `watched` may be dropped from the log, unless the batch writes to it.
    """

    def __init__(
        self,
        firsts: Array,
        watched: set["Allocation"],
        before_write: Callable[["Allocation", Array], None],
        may_overstate: bool,
    ) -> None:
        self.firsts = firsts
        self.rows = len(firsts)
        self.followers = self.rows - 1  # those that are still here
        self.staying = np.ones(self.rows, bool)
        self.left_at = np.zeros(self.rows, np.int64)  # those that left together have one number
        self.extra_steps = np.zeros(self.rows, np.int64)  # over the leader's, in detours
        self.touches: dict[Allocation, list[Touch]] = {}
        self.reductions: dict[Allocation, list[Reduction]] = {}
        self.unlogged: set[Allocation] = set()  # those whose reads were dropped
        self.may_overstate = may_overstate  # see `overstated`, for this and the next four
        self.has_overstated = False
        self.has_compared_stores = False  # a check has asked whether a store changed anything
        self.wanted: Array | None = None  # the pieces [cluster, piece] in hand that are truly made
        self.spared_wavefronts: defaultdict[SourceLine, Array] = defaultdict(
            lambda: np.zeros(len(firsts), np.int64)
        )
        self.logged_bytes = 0
        self.overflowed = self.took_detours = False
        self.emptied_at: int | None = None  # the machine's steps when it found no follower left
        self.watched = watched
        self._before_write = before_write

    def agree(self, values: Array) -> Array:
        """Return the leader's row, and send away the followers whose own is different."""
        leader: Array = values[0]
        if self.followers:
            self.peel(values != leader)
        return leader

    def peel(self, leaving: Array) -> None:
        """Send away each follower that has a true entry in its row of `leaving`."""
        if not np.count_nonzero(leaving):
            return
        rows = leaving.reshape(self.rows, -1).any(axis=1) & self.staying
        rows[0] = False
        self.left_at[rows] = self.followers
        self.staying = self.staying & ~rows
        self.followers = int(np.count_nonzero(self.staying)) - 1

    def dismiss(self) -> None:
        """Send every follower away, for something that only a cluster on its own can do."""
        if self.followers:
            self.peel(self.staying)

    def admit(self, allocation: "Allocation", offsets: Array, size: int, *, writes: bool) -> Array:
        """Log an access whose leading row is in bounds. Return offsets that are safe in all rows.

        A follower whose address is stray leaves, and finds its own fault when it leads.
        """
        offsets = self.confine(allocation, offsets, size, writes)
        if writes:
            self._prepare_write(allocation, offsets)
        if allocation.data.flags.writeable and (writes or allocation not in self.unlogged):
            touch = Touch(offsets, size, writes, self.staying)
            self.touches.setdefault(allocation, []).append(touch)
            self._count(offsets)
        return offsets

    def defer(self, allocation: "Allocation", reduction: Reduction) -> Array:
        """Log a reduction, and return its offsets as `admit` does."""
        size = reduction.operands.shape[-1]
        offsets = self.confine(allocation, reduction.offsets, size, True)
        self._prepare_write(allocation, offsets)
        operands = reduction.operands if self.followers else leading(reduction.operands, 2)
        self.reductions.setdefault(allocation, []).append(
            Reduction(offsets, operands, reduction.apply)
        )
        self._count(offsets)
        self._count(operands)
        return offsets

    def confine(self, allocation: "Allocation", offsets: Array, size: int, writes: bool) -> Array:
        """Send away the followers whose offsets are stray, and give their rows the leader's."""
        if offsets.ndim == 1:
            return offsets
        if self.followers and not allocation.surely_allows(offsets, size, writes):
            self.peel(~allocation.allows(offsets, size, writes))
        if 0 < self.followers < self.rows - 1:
            offsets = np.where(self.staying[:, None], offsets, offsets[0])
        return offsets if self.followers else offsets[0]

    def _prepare_write(self, allocation: "Allocation", offsets: Array) -> None:
        self.watched.add(allocation)
        self._before_write(allocation, offsets)

    def _count(self, logged: Array) -> None:
        if not self.followers:
            return
        self.logged_bytes += logged.nbytes
        if self.logged_bytes > MAX_LOG_BYTES // 4 and not self.watched.issuperset(self.touches):
            for allocation in self.touches.keys() - self.watched:
                self.unlogged.add(allocation)
                self.logged_bytes -= sum(x.offsets.nbytes for x in self.touches.pop(allocation))
        if self.logged_bytes > MAX_LOG_BYTES:
            self.overflowed = True
            self.dismiss()
