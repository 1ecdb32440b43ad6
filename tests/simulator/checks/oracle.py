"""The plainest race checker, written from the PTX memory model: the twin of `checks.races`.

It keeps every operation of one execution and builds each relation in full, as a boolean matrix. It
shares no code with the simulator. The numbers are those of the manual's sections.

It departs from the manual in four ways, as the simulator does:

1. A barrier may stand between a fence and its flag, and any acquire counts as an acquire fence.
2. A strong read observes every earlier strong write to its place, and not just the last.
3. A proxy fence needs only to have run between the two accesses, by any chain of signals.
4. fence.sc orders no more than fence.acq_rel, since its order differs from run to run.

The first three are safe on a GPU. A volatile load of data counts as a weak one, and so do two
volatile stores of threads' own values, towards each other.
"""

from dataclasses import dataclass, field

import numpy as np

CTA, CLUSTER, GPU = 1, 2, 3


@dataclass(frozen=True)
class Thread:
    cluster: int
    cta: int
    number: int


@dataclass(eq=False)
class Operation:
    """One thread's part in an instruction, or one access that it makes in the background."""

    thread: Thread
    line: int
    place: object = None
    reads: bool = False
    writes: bool = False
    scope: int = 0  # 0 for a weak access
    stores_volatile_data: bool = False
    acquires: bool = False
    releases: bool = False
    observes: bool = False  # a strong read that can begin an acquire pattern, which red cannot
    is_fence: bool = False
    fences_proxy: tuple = ()  # the state spaces of a fence.proxy.async
    async_proxy: bool = False
    issued_by: "Operation | None" = None  # background work is in no thread's program order
    awaits: list = field(default_factory=list)  # background work that is complete after it
    meets: list = field(default_factory=list)  # the arrivals that a bar or a __syncwarp waited for
    hears: list = field(default_factory=list)  # the same, of an mbarrier or the cluster barrier
    is_cluster_barrier: bool = False


def scope_between(one, other):
    if one.cluster != other.cluster:
        return GPU
    return CTA if one.cta == other.cta else CLUSTER


def morally_strong(x, y):
    """8.7: both are strong, and each one's scope holds the other's thread."""
    return min(x.scope, y.scope) >= scope_between(x.thread, y.thread)


def closure(relation):
    """Every edge points forwards, so one sweep makes a relation transitive."""
    relation = relation.copy()
    for later in range(len(relation)):
        relation[:, later] |= relation[:, relation[:, later]].any(axis=1)
    return relation


def races(operations):
    """Return each pair of operations that race. `operations` are in the order that they ran."""
    index = {operation: number for number, operation in enumerate(operations)}

    def relation(pairs):
        matrix = np.zeros((len(operations), len(operations)), bool)
        for x, y in pairs:
            matrix[index[x], index[y]] = True
        return matrix

    def before(matrix, y):
        return [operations[i] for i in np.flatnonzero(matrix[:, index[y]])]

    def after(matrix, x):
        return [operations[i] for i in np.flatnonzero(matrix[index[x]])]

    # 8.9.1: program order, and the little that asynchronous operations have of it.
    steps, last = [], {}
    for y in operations:
        if y.issued_by is None:
            steps += [(last[y.thread], y)] if y.thread in last else []
            last[y.thread] = y
    program = closure(relation(steps))
    issues = relation((y.issued_by, y) for y in operations if y.issued_by)
    completions = relation((x, y) for y in operations for x in y.awaits)
    barriers = relation((x, y) for y in operations for x in y.meets)

    # 8.9.2: observation order, through any chain of atomics. An arrival is such a write.
    accesses = [x for x in operations if x.place is not None]
    reads_from = []
    for y in accesses:
        writes = [x for x in accesses[: accesses.index(y)] if x.writes and x.place == y.place]
        if y.reads and writes and morally_strong(writes[-1], y):
            reads_from.append((writes[-1], y))
    observed = closure(relation(reads_from)) & np.array([y.observes for y in operations])
    arrivals = [(x, y) for y in operations for x in y.hears]
    signals = [(x, y) for y in operations for x in before(observed, y)] + arrivals

    # 8.8 and 8.9.4: a release pattern synchronizes with an acquire pattern that observes it.
    in_cta = [(x, y) for x, y in arrivals if x.thread.cta == y.thread.cta]
    near = closure(program | barriers | relation(p for p in in_cta if not p[1].is_cluster_barrier))
    far = closure(near | relation(arrivals))
    synchronizes = []
    for write, read in signals:
        leaves = read.is_cluster_barrier or (read.hears and write.thread.cta != read.thread.cta)
        is_plain_wait = read.hears and read.acquires and not leaves  # it leaves nothing to others
        acquires = [y for y in [read, *([] if is_plain_wait else after(near, read))] if y.acquires]
        needs_no_fence = leaves and write.releases and write.scope >= CLUSTER
        earlier = before(near if read.hears and not leaves else far, write)
        for x in [write, *([] if needs_no_fence else earlier)]:
            is_earlier_release = (
                x.place == write.place is not None and program[index[x], index[write]]
            )
            if x.releases and (x is write or x.is_fence or is_earlier_release):
                # What has left its CTA on the way needs a scope that holds more than that CTA.
                has_left = leaves or not (x is write or near[index[x], index[write]])
                synchronizes += [
                    (x, y)
                    for y in acquires
                    if morally_strong(x, y) and not (has_left and CTA in (x.scope, y.scope))
                ]

    # 8.9.5: causality order.
    threads = closure(program | barriers | relation(synchronizes))
    causality = _with_background(threads, issues, completions)
    ran_before = closure(program | barriers | issues | completions | relation(signals))

    def is_ordered(x, y):
        i, j = index[x], index[y]
        observers = [
            z
            for z in accesses
            if z.observes and z.place == x.place and i < index[z] < j and x.writes and x.scope
        ]
        if not (causality[i, j] or any(causality[index[z], j] for z in observers)):
            return False
        if x.async_proxy or not y.async_proxy:
            return True
        return any(
            y.place[0] in fence.fences_proxy
            for fence in after(ran_before, x)
            if ran_before[index[fence], j]
        )

    # 8.7.1: a data race.
    return [
        (x, y)
        for j, y in enumerate(accesses)
        for x in accesses[:j]
        if x.place == y.place
        and (x.writes or y.writes)
        and (not morally_strong(x, y) or (x.stores_volatile_data and y.stores_volatile_data))
        and not is_ordered(x, y)
    ]


def _with_background(threads, issues, completions):
    """Background work follows its issue and precedes its wait, but does not link the two."""
    same = np.eye(len(threads), dtype=bool)
    reach = (threads | same).astype(np.float32)
    return (completions | same) @ reach @ (issues | same) > 0
