"""Choose the clusters to trace: two where they are alike, and more where they are not."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np

from tiletwin.hw.program.geometry import Geometry
from tiletwin.reference.base.integers import cdiv
from tiletwin.simulator.core.events import Checks
from tiletwin.simulator.core.findings import KernelError
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.machine.address_space import AddressSpace, LaunchMemory
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.replay.rounds import run_plainly
from tiletwin.simulator.timing.control import Control
from tiletwin.simulator.timing.effects import Recorder
from tiletwin.simulator.timing.tracing import MAX_VISITS, TooLongError, Trace, Tracer

MOST_SAMPLES = 12
ALIKE = 0.05  # the unevenness up to which clusters count as the same
_ODD = 0.25  # and from which a corner of the grid calls for more samples
_SURE_SAMPLES = 6  # so many that are alike show an odd one to be an exception
_STRAGGLING = 4  # times the visits of any other cluster
_ENOUGH_VISITS = 25_000  # about a second of tracing
_CHEAP_THREADS, _MOST_TOGETHER = 8192, 4096  # of a grid that is traced whole, and its clusters
_SPREAD = 0.6180339887498949, 0.7548776662466927, 0.5698402909980532  # irrational steps, by axis

Place = tuple[int, ...]  # of a cluster in the grid


@dataclass
class Samples:
    memory: LaunchMemory
    control: Control
    reads_data: bool  # a branch or an address depends on global memory
    traces: list[Trace] = field(default_factory=list)
    straggler: Trace | None = None  # a cluster that works far longer, and stands for no other
    straggler_is_first: bool = False
    are_all_alike: bool = False  # the whole grid or its corners were traced, and all did the same


def unevenness(traces: Iterable[Trace]) -> float:
    """The share by which the shortest cluster falls short of the longest."""
    visits = [trace.visits for trace in traces]
    return 1 - min(visits) / max(visits)


def sample(kernel: Kernel, geometry: Geometry, new_machine: Callable[[Kernel], Machine]) -> Samples:
    sampler = _Sampler(kernel, geometry, new_machine)
    clusters = math.prod(sampler.counts)
    try:
        return sampler.apart(waits=True)
    except KernelError:
        if kernel.is_solitary:
            raise
    # It may be waiting for another cluster: an earlier one in a scan, or all of them at a barrier.
    if clusters > MOST_SAMPLES and math.prod(geometry.grid + geometry.block) > _CHEAP_THREADS:
        if sampler.runs > 1:
            with suppress(KernelError):
                return sampler.together(MOST_SAMPLES)
        try:
            return sampler.apart(waits=False)
        except (KernelError, TooLongError):
            if clusters > _MOST_TOGETHER:
                raise
    return sampler.together(clusters)


class _Sampler:
    def __init__(
        self, kernel: Kernel, geometry: Geometry, new_machine: Callable[[Kernel], Machine]
    ) -> None:
        self._control, self._new_machine = Control(kernel), new_machine
        self._memory = new_machine(kernel).allocations
        self._shape = np.array(geometry.cluster or (1, 1, 1))
        self.counts: Place = tuple((geometry.grid // self._shape).tolist())
        self.runs = 0

    def together(self, count: int) -> Samples:
        """Run the grid's first clusters in one go."""
        tracer = Tracer(self._control.kernel)
        places = np.unravel_index(np.arange(count), self.counts, order="F")
        traces = self._run(tracer, np.transpose(places).tolist())
        is_whole = count == math.prod(self.counts)
        return Samples(
            self._memory,
            self._control,
            tracer.reads_data,
            traces[:: cdiv(count, MOST_SAMPLES)],
            are_all_alike=is_whole and not unevenness(traces),
        )

    def apart(self, *, waits: bool) -> Samples:
        """Run clusters from all over the grid, each on its own."""
        control, clusters = self._control, math.prod(self.counts)
        tracer, places = Tracer(control.alone(clusters, waits=waits)), _spread(self.counts)
        samples, traced = Samples(self._memory, control, tracer.reads_data), dict[Place, Trace]()

        def add(more: Iterable[Place], alike: int) -> None:
            """Trace until there are so many that are alike, or until that has taken long enough."""
            for place in more:
                (traced[place],) = self._run(tracer, [place])
                traces = list(traced.values())
                if _are_enough(traces) or (len(traces) >= alike and unevenness(traces) < ALIKE):
                    break

        add(places, 4 if tracer.reads_data else 2)
        if control.follows_place and len(traced) == 1:
            # The first was long enough by itself. See whether the next is anything like as long.
            tracer.most_visits = max(x.visits for x in traced.values()) // _STRAGGLING - 1
            with suppress(TooLongError):
                add(islice(places, 1), 0)
                tracer.most_visits = MAX_VISITS
                add(places, MOST_SAMPLES)
        traces = samples.traces = list(traced.values())
        if len(traces) >= _SURE_SAMPLES and _straggles(traces[0], traces[1:]):
            samples.straggler, samples.straggler_is_first = traces.pop(0), True
        elif len(traces) == clusters or not control.follows_place:
            samples.are_all_alike = not unevenness(traces)
        elif not _are_enough(traces):
            ends = dict.fromkeys(product(*((0, count - 1) for count in self.counts)))
            corners = [self._run(tracer, [x])[0] for x in ends if x not in traced]
            samples.are_all_alike = not unevenness(traces + corners)
            if unevenness(traces) < ALIKE and unevenness(traces + corners) > _ODD:
                add(places, _SURE_SAMPLES)  # is that a ragged edge, or much of the grid?
                if unevenness(traced.values()) > ALIKE:
                    samples.traces = list(traced.values())
            longest = max(corners, key=lambda trace: trace.visits, default=None)
            if longest and _straggles(longest, samples.traces):
                samples.straggler = longest
        return samples

    def _run(self, tracer: Tracer, places: list[Place]) -> list[Trace]:
        self.runs += 1
        tracer.traces.clear()
        machine = self._new_machine(tracer.kernel)
        machine.checks = Checks(machine, [Recorder])
        try:
            with _heap_restored(self._memory.space):
                run_plainly(machine, np.array(places) * self._shape)
        finally:
            machine.state(Recorder).undo()
        if machine.failed:
            raise KernelError([x for x in machine.findings.sorted() if x.severity == "error"])
        return list(tracer.traces.values())


def _straggles(trace: Trace, others: list[Trace]) -> bool:
    return bool(others) and all(trace.visits > _STRAGGLING * x.visits for x in others)


def _are_enough(traces: list[Trace]) -> bool:
    counted = traces[1:] if _straggles(traces[0], traces[1:]) else traces
    return sum(trace.visits for trace in counted) > _ENOUGH_VISITS


def _spread(counts: Place) -> Iterator[Place]:
    """The first cluster, and then others that spread evenly over every axis of the grid."""
    places = (
        tuple(int(count * (number * step % 1)) for count, step in zip(counts, _SPREAD, strict=True))
        for number in range(MOST_SAMPLES)
    )
    return iter(dict.fromkeys(places))


@contextmanager
def _heap_restored(space: AddressSpace) -> Iterator[None]:
    """Undo a kernel's calls of malloc and free."""
    blocks, used = dict(space.blocks), space.heap_used
    before = {block: dict(vars(block)) for block in space.live if block.kind == "heap"}
    try:
        yield
    finally:
        for block in [x for x in space.live if x.kind == "heap" and x not in before]:
            del space.live[block]
        for block, fields in before.items():
            vars(block).update(fields)
            space.live[block] = None
        others = {region: x for region, x in space.blocks.items() if x.kind != "heap"}
        space.blocks, space.heap_used = blocks | others, used
