"""Choose the clusters to trace: two where they are alike, and more where they are not."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tiletwin.hw.program.geometry import Geometry
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import cdiv
from tiletwin.simulator.core.events import Checks
from tiletwin.simulator.core.findings import KernelError
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.replay.rounds import run_plainly
from tiletwin.simulator.timing.effects import Recorder
from tiletwin.simulator.timing.tracing import Trace, Tracer

MOST_SAMPLES = 12
_ENOUGH_VISITS = 25_000  # about a second of tracing
_MOST_TOGETHER = 4096
_SPREAD = 0.6180339887498949, 0.7548776662466927, 0.5698402909980532  # irrational steps, by axis


@dataclass
class Samples:
    memory: LaunchMemory
    traces: list[Trace] = field(default_factory=list)
    reads_data: bool = False  # a branch or an address depends on global memory
    takes_tickets: bool = False  # or on a counter that all CTAs add to

    @property
    def unevenness(self) -> float:
        """The share by which the shortest cluster falls short of the longest."""
        visits = [trace.visits for trace in self.traces]
        return 1 - min(visits) / max(visits)


def sample(kernel: Kernel, geometry: Geometry, new_machine: Callable[[Kernel], Machine]) -> Samples:
    tracer, shape = Tracer(kernel), np.array(geometry.cluster or (1, 1, 1))
    counts = tuple((geometry.grid // shape).tolist())
    samples = Samples(
        new_machine(kernel).allocations,
        reads_data=tracer.reads_data,
        takes_tickets=tracer.takes_tickets,
    )

    def run(places: Array) -> Machine:
        tracer.traces.clear()
        machine = new_machine(tracer.kernel)
        machine.checks = Checks(machine, [Recorder])
        try:
            return run_plainly(machine, places * shape)
        finally:
            machine.state(Recorder).undo()

    for place in _places(counts):
        machine = run(np.array([place]))
        if machine.failed and not kernel.is_solitary and math.prod(counts) <= _MOST_TOGETHER:
            # It may be waiting for another cluster, as at a barrier of the whole grid.
            machine, samples.traces = run(np.array(list(np.ndindex(counts[::-1])))[:, ::-1]), []
        if machine.failed:
            raise KernelError([x for x in machine.findings.sorted() if x.severity == "error"])
        traces = list(tracer.traces.values())
        samples.traces += traces[:: cdiv(len(traces), MOST_SAMPLES)]
        is_even = samples.unevenness < 0.05 and len(samples.traces) >= (
            4 if samples.reads_data else 2
        )
        is_enough = sum(trace.visits for trace in samples.traces) > _ENOUGH_VISITS
        if len(traces) > 1 or is_enough or is_even:
            break
    return samples


def _places(counts: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The first cluster, and then others that spread evenly over every axis of the grid."""
    places = (
        tuple(int(count * (number * step % 1)) for count, step in zip(counts, _SPREAD, strict=True))
        for number in range(MOST_SAMPLES)
    )
    return iter(dict.fromkeys(places))
