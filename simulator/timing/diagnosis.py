"""Read a prediction for its reasons: the unit that limits it, and the lines that cost most."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator.timing.assembler import Code, is_load, own_line
from tiletwin.simulator.timing.costs import SCHEDULERS, Stream, Unit
from tiletwin.simulator.timing.doubts import doubts
from tiletwin.simulator.timing.hardware import Hardware
from tiletwin.simulator.timing.prediction import Prediction, Resources
from tiletwin.simulator.timing.report import LineCost, Profile, Residency, Span
from tiletwin.simulator.timing.sampling import Samples
from tiletwin.simulator.timing.sm import DEPENDENCY, SECTOR_BYTES, THROTTLE, WORK

BUSY = 0.65  # a unit that works for less of the time than this is not what the kernel waits for

_UNITS = {
    Unit.TENSOR: "tensor cores",
    Unit.FMA: "FMA pipe",
    Unit.ISSUE: "issue slots",
    Unit.IMAD: "integer multiplier",
    Unit.ALU: "ALU pipe",
    Unit.FP64: "FP64 pipe",
    Unit.XU: "special functions",
    Unit.L1: "L1",
    Unit.L2: "L2",
    Unit.DRAM: "DRAM",
    Unit.ATOMIC: "atomics",
}
_STALLS = {
    "long scoreboard": "Warps wait for global memory",
    "short scoreboard": "Warps wait for shared memory, a shuffle or a special function",
    "wait": "Each instruction waits for the result of the one before",
    "barrier": "Warps wait at the barrier for the slowest one",
    "mbarrier": "Warps wait on an mbarrier, for a copy or for other warps",
    "GMMA": "Warps wait for the tensor cores to finish",
    "membar": "The fence waits for earlier writes to reach L2",
    "branch resolving": "Warps wait to learn where a branch leads",
    "MIO throttle": "The queue for shared memory is full",
    "LG throttle": "The queue for global memory is full",
    "math pipe throttle": "The pipe that this needs is busy",
    "not selected": "Warps are ready, and take turns to issue",
}


def diagnose(
    name: str,
    found: Prediction,
    samples: Samples,
    resources: Resources,
    gpu: Gpu,
    hardware: Hardware,
) -> Profile:
    counts, code, busy = found.counts, found.counts.code, found.outcome.busy
    utilization = {label: float(found.utilization[unit]) for unit, label in _UNITS.items()}
    utilization["L2"] = max(utilization["L2"], float(found.utilization[Unit.PORT]))
    is_global = counts.sectors > 0
    if busy[~is_global, Unit.L1].sum() > busy[is_global, Unit.L1].sum():
        utilization["shared memory"] = utilization.pop("L1")
    return Profile(
        kernel=name,
        card=hardware.card,
        calibrated=hardware.calibrated,
        seconds=found.seconds,
        clock_hz=found.clock_hz,
        flops=float(counts.flops.sum() * found.scale),
        dram_bytes=found.dram_bytes,
        peak_flops_per_second=_peak(found, gpu, hardware),
        peak_bytes_per_second=hardware.dram_bytes_per_second,
        limit=_limit(found, utilization, gpu, hardware),
        utilization={label: share for label, share in utilization.items() if share},
        residency=Residency(
            ctas=found.occupancy.ctas,
            warps=found.occupancy.ctas * found.warps,
            occupancy=32 * found.occupancy.ctas * found.warps / gpu.threads_per_sm,
            limit=found.occupancy.limit,
            waves=found.ctas / (gpu.sm_count * max(found.occupancy.ctas, 1)),
            **vars(resources),
        ),
        lines=_lines(found, utilization),
        counters={
            "smsp__inst_executed.sum": float(busy[:, Unit.ISSUE].sum() / found.played),
            "l1tex__data_pipe_lsu_wavefronts.sum": float(counts.wavefronts.sum() * found.scale),
            "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": float(
                counts.conflicts.sum() * found.scale
            ),
            "l1tex__t_sectors.sum": float(counts.sectors.sum() * found.scale),
            "dram__bytes.sum": found.dram_bytes,
        },
        notes=list(doubts(found, samples, resources)),
        timeline=[
            Span(warp, kind == WORK, _reason(code, pc, kind), own_line(code.steps[pc]), start, end)
            for warp, pc, kind, start, end in found.outcome.spans.tolist()
        ],
    )


def with_straggler(rest: Profile, one: Profile, is_first: bool, hardware: Hardware) -> Profile:
    """Add one long cluster to a launch. It runs beside the rest if it is first, or else after."""
    seconds = max(rest.seconds, one.seconds)
    if not is_first:
        seconds = rest.seconds + one.seconds - hardware.launch_seconds
    main = one if one.seconds > rest.seconds else rest
    return replace(
        main,
        seconds=seconds,
        flops=rest.flops + one.flops,
        dram_bytes=rest.dram_bytes + one.dram_bytes,
        limit="last wave" if main is one and one.limit != "launch overhead" else rest.limit,
        utilization={name: x * main.seconds / seconds for name, x in main.utilization.items()},
        residency=rest.residency,
        counters={name: x + one.counters[name] for name, x in rest.counters.items()},
        notes=rest.notes,
    )


def _limit(found: Prediction, utilization: dict[str, float], gpu: Gpu, hardware: Hardware) -> str:
    # A pipe that is nearly as busy as the issue slots is the more telling of the two.
    busiest = max(utilization, key=lambda x: utilization[x] * (0.9 if x == "issue slots" else 1))
    is_of_whole_gpu = busiest in ("DRAM", "L2", "atomics")
    if found.fixed_seconds > found.seconds / 2:
        return "launch overhead"
    if utilization[busiest] * (1 if is_of_whole_gpu else found.sms_used) >= BUSY:
        return busiest
    if found.sms_used < 0.75:
        return "last wave"
    if math.ceil(found.ctas / gpu.sm_count) * hardware.cta_cycles > 0.85 * found.cycles:
        return "CTA launches"
    return "latency"


def _peak(found: Prediction, gpu: Gpu, hardware: Hardware) -> float:
    """The rate at which the GPU would do this mix of FLOPs, if their pipe never rested."""
    code, flops = found.counts.code, found.counts.flops
    unit = max(Unit, key=lambda unit: flops[[cost.unit == unit for cost in code.costs]].sum())
    if unit != Unit.TENSOR:
        rate = 64 / round(hardware.rates["fp64" if unit == Unit.FP64 else "fma32"])
        return SCHEDULERS * rate * gpu.sm_count * hardware.clock_hz
    depth = max(cost.depth for cost in code.costs)
    return hardware.tensor_flops * depth * gpu.sm_count * hardware.tensor_clock_hz


def _reason(code: Code, pc: int, kind: int) -> str:
    cost, instruction = code.costs[pc], code.steps[pc].instruction
    if kind == WORK:
        return {Unit.TMA: "TMA", Unit.TENSOR: "tensor cores"}.get(cost.unit, "cp.async")
    if kind == DEPENDENCY:
        return cost.stall
    if cost.unit in (Unit.L1, Unit.TMA):
        is_near = {"global", "local"}.isdisjoint(instruction.modifiers)
        return "MIO throttle" if is_near else "LG throttle"
    return "not selected" if cost.unit in (Unit.ISSUE, Unit.FMA) else "math pipe throttle"


def _lines(found: Prediction, utilization: dict[str, float]) -> list[LineCost]:
    counts, code, outcome = found.counts, found.counts.code, found.outcome
    # A full queue is the fault of those who fill it, and not of whoever comes next.
    units, waited = np.array([cost.unit for cost in code.costs]), outcome.stalls.copy()
    for unit in set(units[waited[:, THROTTLE] > 0]):
        filled = outcome.busy[units == unit, unit]
        waited[units == unit, THROTTLE] = (
            waited[units == unit, THROTTLE].sum() * filled / filled.sum()
        )
    cycles = waited.sum(axis=1) + outcome.busy[:, Unit.ISSUE]
    steps_by_line = defaultdict(list)
    for pc in np.flatnonzero(cycles).tolist():
        steps_by_line[own_line(code.steps[pc])].append(pc)
    is_starved = max(utilization.values()) < BUSY
    lines = []
    for where, pcs in steps_by_line.items():
        stalls: dict[str, float] = defaultdict(float)
        for pc in pcs:
            stalls["not selected"] += outcome.busy[pc, Unit.ISSUE]
            for kind in (DEPENDENCY, THROTTLE):
                stalls[_reason(code, pc, kind)] += waited[pc, kind]
        stall = max(stalls, key=stalls.__getitem__)
        causes = [f"{_STALLS[stall]} (stall {stall})."]
        if wasted := counts.wasted_sectors[pcs].sum() > counts.sectors[pcs].sum() / 4:
            wasteful = [pc for pc in pcs if counts.wasted_sectors[pc] > 0]
            sectors, wanted = counts.sectors[wasteful].sum(), counts.wanted_bytes[wasteful].sum()
            causes.append(
                f"Uncoalesced access: the threads use {wanted / sectors:.0f} of each sector's "
                f"{SECTOR_BYTES} bytes. Give neighbouring threads neighbouring addresses."
            )
        if not counts.local_steps.isdisjoint(pcs):
            causes.append(
                "Local memory: a thread's array stays in registers only if every index is a "
                "constant. Unroll the loops over it, or put it in shared memory."
            )
        conflicts = counts.conflicts[pcs].sum()
        if conflicts > counts.wavefronts[pcs].sum() / 5:
            wavefronts = counts.wavefronts[pcs][counts.conflicts[pcs] > 0].sum()
            causes.append(
                f"Bank conflicts: {wavefronts / (wavefronts - conflicts):.1f} times the wavefronts "
                "that it needs. Pad or swizzle the rows."
            )
        waits_for_copy = (
            any(code.costs[pc].stream == Stream.CP_ASYNC for pc in pcs) or stall == "mbarrier"
        )
        loads = any(is_load(code.steps[pc].instruction) for pc in pcs)
        if is_starved and waits_for_copy and stall in ("mbarrier", "long scoreboard"):
            causes.append("If this waits for a tile, the pipeline is too shallow: add stages.")
        elif is_starved and stall == "long scoreboard" and loads and not wasted:
            causes.append("Too few bytes are in flight: load more at once, or load ahead.")
        share = float(cycles[pcs].sum() / cycles.sum())
        lines.append(LineCost(where=where, share=share, stall=stall, causes=tuple(causes)))
    return sorted(lines, key=lambda line: -line.share)
