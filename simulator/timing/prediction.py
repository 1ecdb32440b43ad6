"""From one SM to the whole launch.

The busiest SM decides the time. It runs its share of the grid, with the same share of L2's and
DRAM's bandwidth. Only so many of its CTAs are played, and their time is scaled to the rest.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiletwin.hw.program.geometry import Geometry
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.base.occupancy import Occupancy, occupancy
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.timing import sm
from tiletwin.simulator.timing.assembler import assemble
from tiletwin.simulator.timing.costs import PORT_BYTES, WAVEFRONT_BYTES, Stream, Unit
from tiletwin.simulator.timing.hardware import Hardware
from tiletwin.simulator.timing.sampling import Samples
from tiletwin.simulator.timing.traffic import Footprints, is_aligned
from tiletwin.simulator.timing.workload import Builder

_PLAYED_OPERATIONS = 1_000_000  # or one wave, if that is more

# No microbenchmark isolates these, so they are fitted to the kernels of the test corpus.
CTA_LATENCY = 600  # from a CTA's exit to the first instruction of the next in its place
START_CYCLES = 300  # for the first instructions and the parameters to arrive
FETCH_CYCLES = 2.0  # for each further instruction's first run
LOADED_LATENCY = 500  # what DRAM's latency gains as it becomes fully busy
QUEUE_DEPTHS = {Unit.L1: 32, Unit.TMA: 512, Unit.TENSOR: 64}
ASYNCHRONOUS_TENSOR_DEPTH = 512  # a warp can queue a whole stage's wgmmas, and then stands aside
THROTTLING = 0.35, 0.85  # the tensor cores' utilization at which it begins, and is complete
USABLE_L2 = 0.45  # an H100's L2 has two halves, and what both use is kept in both
DIRTY_SHARE = 0.3  # of the bytes that a cold L2 gives up, those that it has to write back


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What one CTA takes of an SM."""

    registers: int | None  # a thread; None where there is no assembler to ask
    spilled_bytes: int
    shared_bytes: int


@dataclass(frozen=True, kw_only=True)
class Prediction:
    seconds: float
    fixed_seconds: float  # the part that no CTA's work causes
    clock_hz: float
    warps: int  # of a CTA
    cycles: float  # from the first CTA's start to the last one's end
    occupancy: Occupancy
    ctas: int
    sms_used: float  # the mean SM's work, as a share of the busiest one's
    utilization: Array  # [unit], on the busiest SM
    dram_bytes: int
    counts: Builder
    scale: float  # from those counts to the whole grid
    outcome: sm.Outcome
    played: float  # the share of the grid that the outcome covers


def predict(
    kernel: Kernel,
    samples: Samples,
    geometry: Geometry,
    resources: Resources,
    gpu: Gpu,
    hardware: Hardware,
) -> Prediction:
    ctas, ranks = math.prod(geometry.grid), math.prod(geometry.cluster or ())
    room = occupancy(
        gpu,
        math.prod(geometry.block),
        registers=resources.registers or 0,
        shared_bytes=resources.shared_bytes,
    )
    clusters, places = ctas // ranks, max(gpu.sm_count // ranks, 1)
    queued = cdiv(clusters, places)  # on the busiest SM
    resident, share = min(max(room.ctas, 1), queued), queued / clusters

    code = assemble(kernel, hardware, partial(_is_aligned, kernel, samples))
    footprints = Footprints(samples.memory)
    builder, scale = Builder(code, hardware, footprints), clusters / len(samples.traces)
    for trace in samples.traces:
        builder.add(trace)
    l2_bytes = USABLE_L2 * hardware.l2_bytes
    reuses = dict(
        footprints.reuses(scale, queued / resident, l2_bytes, is_random=samples.reads_data)
    )
    work = builder.finish(reuses)
    read, written = (
        sum(x.dram_bytes for (_, writes), x in reuses.items() if writes == way)
        for way in (False, True)
    )
    # A cold L2 is full of earlier work's results, which what is read pushes out to DRAM.
    displaced = DIRTY_SHARE * np.clip(read - written, 0, hardware.l2_bytes)
    dram_efficiency = 1 - displaced / max(read + written + displaced, 1)

    lengths = (work.warps["end"] - work.warps["first"]).sum(axis=1)
    waves = max(int(_PLAYED_OPERATIONS / lengths.mean() / resident), 1)
    count = queued if queued < (waves + 1) * resident else waves * resident
    # With one wave the longest cluster ends last. With many, long and short ones even out.
    order = np.argsort(-lengths, kind="stable")[np.arange(count) % len(lengths)]
    stretch = queued / count
    if queued > resident:
        stretch *= lengths.mean() / lengths[order].mean()

    uses_tensor_cores = (work.steps["unit"][builder.flops > 0] == Unit.TENSOR).any()
    clock = hardware.tensor_clock_hz if uses_tensor_cores else hardware.clock_hz
    depths = np.array([QUEUE_DEPTHS.get(unit, 0) for unit in Unit], float)
    if (work.steps["stream"] == Stream.TENSOR).any():
        depths[Unit.TENSOR] = ASYNCHRONOUS_TENSOR_DEPTH
    setup = sm.Setup(
        resident=resident,
        ranks=ranks,
        registers=len(kernel.initial_registers),
        l1_lines=(hardware.l1_bytes - resident * resources.shared_bytes) / WAVEFRONT_BYTES,
        l2_bytes=l2_bytes * share / ranks,
        port_rate=float(PORT_BYTES),
        l2_rate=share * hardware.l2_bytes_per_second / clock,
        dram_rate=share * dram_efficiency * hardware.dram_bytes_per_second / clock,
        request_cycles=hardware.request_seconds * hardware.clock_hz * gpu.sm_count,
        partial_write_cycles=hardware.partial_write_seconds * clock / share,
        loaded_latency=float(LOADED_LATENCY),
        atomic_cycles=hardware.atomic_seconds * clock / share,
        l2_latency=float(hardware.latencies["l2"] - hardware.latencies["l1"]),
        dram_latency=float(hardware.latencies["dram"] - hardware.latencies["l1"]),
        cta_cycles=float(hardware.cta_cycles),
        cta_latency=float(CTA_LATENCY),
        queue_depths=depths,
    )
    outcome = sm.play(work, setup, order)
    fetched = work.steps["slots"][outcome.busy[:, Unit.ISSUE] > 0].sum()
    cycles = outcome.cycles * stretch + START_CYCLES + FETCH_CYCLES * fetched
    sms_used = ctas / (queued * gpu.sm_count)
    # The GPU slows down to stay within its power, the more as its tensor cores are busier.
    heat = outcome.busiest[Unit.TENSOR] * stretch / cycles * sms_used
    clock -= np.interp(
        heat, THROTTLING, (0, hardware.tensor_clock_hz - hardware.throttled_clock_hz)
    )
    return Prediction(
        fixed_seconds=float(hardware.launch_seconds + (cycles - outcome.cycles * stretch) / clock),
        warps=work.warps.shape[1] // ranks,
        seconds=float(hardware.launch_seconds + cycles / clock),
        clock_hz=float(clock),
        cycles=float(cycles),
        occupancy=room,
        ctas=ctas,
        sms_used=sms_used,
        utilization=outcome.busiest * stretch / cycles,
        dram_bytes=round(outcome.busiest[Unit.DRAM] * setup.dram_rate * stretch / share),
        counts=builder,
        scale=scale,
        outcome=outcome,
        played=share / stretch,
    )


def _is_aligned(kernel: Kernel, samples: Samples, pc: int) -> bool:
    uses = samples.traces[0].uses.get(pc)
    return bool(uses and is_aligned(kernel.steps[pc], uses))
