# mypy: allow-untyped-decorators
"""Play traced CTAs on one SM, or on one for each CTA of a cluster.

At each turn the warp that can issue first does, and of several the oldest. A warp is held back by
its scoreboard, until its operands have come; by tokens, which stand for barriers and for groups of
asynchronous work; and by the queue of the unit that it needs. Every unit serves in order.

This is compiled by numba, so its data are arrays of records. `workload` builds them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.timing.costs import SCHEDULERS, Stream, Unit
from tiletwin.simulator.timing.report import MAX_SPANS

SECTOR_BYTES, LINE_SECTORS = 32, 4
SHORTEST_SPAN = 16  # cycles
DEPENDENCY, THROTTLE, WORK = range(3)

ISSUE, L1, PORT, L2 = int(Unit.ISSUE), int(Unit.L1), int(Unit.PORT), int(Unit.L2)
DRAM, ATOMIC, TMA, UNITS = int(Unit.DRAM), int(Unit.ATOMIC), int(Unit.TMA), len(Unit)


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    return np.dtype(
        [(x, "i4") for x in integers.split()] + [(x, "f8") for x in floats.split()], align=True
    )


# A step of the kernel. It reads `slots[reads:writes]`, and writes `slots[writes:end]`.
STEP = _record("unit stream reads writes end blocks", "cycles latency slots wavefronts")
# What differs from one run of a step to the next. Only a load that may hit in L1 has sectors.
DETAIL = _record(
    "awaits signals signals_end sectors sectors_end returns",
    "cycles wavefronts port_bytes l2_bytes requests partial_writes atomics "
    "l2_share dram_share miss_chance",
)
WARP = _record("first end rank")  # its operations are `first:end`
SPAN = _record("warp step kind", "start end")


class Workload(NamedTuple):
    steps: Array
    slots: Array
    operations: Array  # [operation, 2]: its step and its detail
    details: Array
    sectors: Array  # numbered densely, four to a line
    signals: Array  # tokens
    warps: Array  # [sample, warp]
    tokens: Array  # how many signals each one needs
    common_lines: Array  # whether every CTA reads each line


class Setup(NamedTuple):
    """The SM, and this cluster's share of what all SMs use. Rates are for each cycle."""

    resident: int
    ranks: int
    registers: int
    l1_lines: float
    l2_bytes: float
    port_rate: float
    l2_rate: float
    dram_rate: float
    request_cycles: float  # on the port
    partial_write_cycles: float
    atomic_cycles: float
    l2_latency: float
    dram_latency: float
    loaded_latency: float  # what DRAM's latency gains when it is fully busy
    cta_cycles: float
    cta_latency: float
    queue_depths: Array  # for each unit: the backlog, in cycles, at which a warp has to wait


class Outcome(NamedTuple):
    cycles: float
    busy: Array  # [step, unit]
    busiest: Array  # [unit]: the busy cycles of the instance that has most
    stalls: Array  # [step, DEPENDENCY or THROTTLE], in cycles of one warp
    spans: Array  # of the first cluster's warps


# `ready` is when its next instruction could issue, `blame` the step that it waits for until then,
# and `issued` when its last one did. `slot` is its cluster's place among the resident ones.
_WARP_STATE = _record("at end blame age slot rank scheduler queue", "issued ready")
_REGISTER = _record("producer", "ready")
_TOKEN = _record("unmet", "signalled")
_SLOT = _record("running", "last_exit")
_QUEUE = _record("", "free depth load")
_TOTALS = _record("spans begun", "last_start last_work")


class _State(NamedTuple):
    warps: Array
    scoreboard: Array  # [warp, register]
    streams: Array  # [warp, stream]: when its work so far is done
    slots: Array
    tokens: Array  # [slot, token]
    queues: Array  # one for each instance of each unit
    # L1 forgets lines in the order in which they came. The last row is for the common lines.
    arrivals: Array  # [rank]: how many have come
    arrived: Array  # [row, rank, line]: as which of those it came, or 0
    filled: Array  # [row, rank, sector]: when its data came; 0 if never, and -1 if forgotten
    busy: Array
    stalls: Array
    spans: Array
    totals: Array


def play(work: Workload, setup: Setup, samples: Array) -> Outcome:
    """Run clusters one after another, `setup.resident` at a time. `samples` says which each is."""
    resident, ranks, lines = setup.resident, setup.ranks, len(work.common_lines)
    warps = resident * work.warps.shape[1]
    state = _State(
        warps=np.zeros(warps, _WARP_STATE),
        scoreboard=np.zeros((warps, setup.registers), _REGISTER),
        streams=np.zeros((warps, len(Stream))),
        slots=np.zeros(resident, _SLOT),
        tokens=np.zeros((resident, len(work.tokens)), _TOKEN),
        queues=np.zeros(ranks * SCHEDULERS * UNITS, _QUEUE),
        arrivals=np.zeros(ranks, np.int64),
        arrived=np.zeros((resident + 1, ranks, lines), np.int64),
        filled=np.zeros((resident + 1, ranks, lines * LINE_SECTORS)),
        busy=np.zeros((len(work.steps), UNITS)),
        stalls=np.zeros((len(work.steps), 2)),
        spans=np.zeros(MAX_SPANS, SPAN),
        totals=np.zeros(1, _TOTALS),
    )
    state.warps["ready"] = np.inf
    state.queues["depth"] = np.tile(setup.queue_depths, ranks * SCHEDULERS)
    _run(work, setup, state, samples)
    assert not state.slots["running"].any(), "every token that a trace awaits, it also signals"
    totals = state.totals[0]
    cycles = max(totals["last_work"], state.slots["last_exit"].max())
    busiest = state.queues["load"].reshape(-1, UNITS).max(axis=0)
    return Outcome(cycles, state.busy, busiest, state.stalls, state.spans[: totals["spans"]])


# These allocate nothing, and are several times faster with no counting of references.
_compiled = njit(cache=True, _nrt=False)


@_compiled
def _run(work: Workload, setup: Setup, state: _State, samples: Array) -> None:
    warps, queues = state.warps, state.queues
    while True:
        for slot in range(setup.resident):
            while not state.slots[slot].running and state.totals[0].begun < len(samples):
                _begin(work, setup, state, slot, samples[state.totals[0].begun])
        best, now = -1, np.inf
        for index in range(len(warps)):
            warp = warps[index]
            if warp.ready <= now and warp.ready < np.inf:
                room = queues[warp.queue].free - queues[warp.queue].depth
                time = max(warp.ready, queues[warp.scheduler * UNITS + ISSUE].free, room)
                if time < now or (time == now and warp.age < warps[best].age):
                    best, now = index, time
        if best < 0:
            return
        _issue(work, setup, state, best, now)


@_compiled
def _begin(work: Workload, setup: Setup, state: _State, slot: int, sample: int) -> None:
    """Start the next cluster where one has ended."""
    totals, count = state.totals[0], work.warps.shape[1]
    if totals.begun:
        vacated = state.slots[slot].last_exit + setup.cta_latency * (totals.begun >= setup.resident)
        totals.last_start = max(totals.last_start + setup.cta_cycles, vacated)
    state.slots[slot].running = count
    for number in range(len(work.tokens)):
        state.tokens[slot, number].unmet = work.tokens[number]
        state.tokens[slot, number].signalled = 0
    state.arrived[slot].fill(0)
    state.filled[slot].fill(0)
    for place in range(count):
        index, traced = slot * count + place, work.warps[sample, place]
        warp = state.warps[index]
        warp.at, warp.end, warp.issued = traced.first, traced.end, totals.last_start
        warp.age, warp.slot, warp.rank = totals.begun, slot, traced.rank
        warp.scheduler = warp.rank * SCHEDULERS + (slot * count // setup.ranks + place) % SCHEDULERS
        _look_ahead(work, state, index)
    totals.begun += 1


@_compiled
def _look_ahead(work: Workload, state: _State, index: int) -> None:
    """Find when a warp's next instruction could issue, passing over those that are free."""
    warp, scoreboard = state.warps[index], state.scoreboard[index]
    warp.ready = np.inf
    while warp.at < warp.end:
        number, which = work.operations[warp.at, 0], work.operations[warp.at, 1]
        step, time, cause = work.steps[number], 0.0, number
        for register in work.slots[step.reads : step.writes]:
            if scoreboard[register].ready > time:
                time, cause = scoreboard[register].ready, scoreboard[register].producer
        if work.details[which].awaits:
            token = state.tokens[warp.slot, work.details[which].awaits]
            if token.unmet:
                return
            if token.signalled > time:
                time, cause = token.signalled, number
        if step.slots:
            warp.ready, warp.blame = max(time, warp.issued), cause
            warp.queue = _instance(warp, step.unit)
            return
        for register in work.slots[step.writes : step.end]:
            scoreboard[register].ready, scoreboard[register].producer = time, cause
        warp.at += 1
    slot = state.slots[warp.slot]
    slot.running -= 1
    slot.last_exit = max(slot.last_exit, warp.issued)


@_compiled
def _issue(work: Workload, setup: Setup, state: _State, index: int, now: float) -> None:
    warp = state.warps[index]
    number, which = work.operations[warp.at, 0], work.operations[warp.at, 1]
    step, detail = work.steps[number], work.details[which]
    _account(state, index, warp.blame, DEPENDENCY, warp.issued, warp.ready)
    _account(state, index, number, THROTTLE, warp.ready, now)

    warp.issued = _use(state, warp, number, ISSUE, now, step.slots)
    wavefronts = step.wavefronts + detail.wavefronts
    done = now  # a latency includes the first of an instruction's cycles on its unit
    if step.unit == L1:
        done = _use(state, warp, number, L1, now, max(step.cycles, wavefronts)) - step.cycles
    elif step.unit != ISSUE:
        done = _use(state, warp, number, step.unit, now, step.cycles + detail.cycles)
        done -= 0 if step.stream else step.cycles
        done = max(done, _use(state, warp, number, L1, now, wavefronts))
    is_global = detail.l2_bytes > 0 or detail.sectors < detail.sectors_end
    if is_global:
        done = max(done, _fetch(work, setup, state, warp, number, detail, now))
    done += step.latency

    if step.unit == TMA or (step.stream and step.unit != ISSUE):
        _account(state, index, number, WORK, now, done)
    if step.stream:
        done = state.streams[index, step.stream] = max(done, state.streams[index, step.stream])
    if step.blocks:
        _account(state, index, number, DEPENDENCY, warp.issued, done)
        warp.issued = done
    for register in work.slots[step.writes : step.end]:
        state.scoreboard[index, register].ready = done
        state.scoreboard[index, register].producer = number
    warp.at += 1
    for signal in work.signals[detail.signals : detail.signals_end]:
        token = state.tokens[warp.slot, signal]
        token.unmet, token.signalled = token.unmet - 1, max(token.signalled, done)
        for other in range(0 if token.unmet else len(state.warps)):
            sleeper = state.warps[other]
            if other != index and sleeper.ready == np.inf and sleeper.at < sleeper.end:
                _look_ahead(work, state, other)
    _look_ahead(work, state, index)


@_compiled
def _fetch(
    work: Workload, setup: Setup, state: _State, warp: Any, number: int, detail: Any, now: float
) -> float:
    """Move an instruction's global bytes, and return when it can go on."""
    done, missed, first_time, requests, last_line = now, 0, 0, detail.requests, -1
    sectors = work.sectors[detail.sectors : detail.sectors_end]
    for sector in sectors:
        _admit(work, setup, state, warp, sector // LINE_SECTORS, detail.dram_share)
        time = state.filled[_row(work, setup, warp, sector // LINE_SECTORS), warp.rank, sector]
        done = max(done, time)
        if time <= 0:
            missed, first_time = missed + 1, first_time + (time == 0)
            requests += sector // LINE_SECTORS != last_line
            last_line = sector // LINE_SECTORS
    if not (detail.l2_bytes or missed):
        return done
    _use(state, warp, number, L1, now, missed / LINE_SECTORS)  # filling a line takes a wavefront
    new_bytes = detail.l2_bytes + first_time * SECTOR_BYTES
    port_bytes = detail.port_bytes + missed * SECTOR_BYTES
    l2_bytes = detail.l2_bytes + missed * SECTOR_BYTES
    on_port = max(port_bytes / setup.port_rate, requests * setup.request_cycles)
    in_l2 = l2_bytes * detail.l2_share / setup.l2_rate
    in_l2 = max(in_l2, detail.partial_writes * setup.partial_write_cycles)
    in_dram = new_bytes * detail.dram_share / setup.dram_rate
    served = max(
        _use(state, warp, number, PORT, now, on_port),
        _use(state, warp, number, L2, now, in_l2),
        _use(state, warp, number, DRAM, now, in_dram),
        _use(state, warp, number, ATOMIC, now, detail.atomics * setup.atomic_cycles),
    )
    state.totals[0].last_work = max(state.totals[0].last_work, served + setup.l2_latency)
    if detail.returns:
        chance = detail.miss_chance if new_bytes else 0
        # Other SMs' requests come in bursts, so DRAM is slower long before it is saturated.
        load = min(state.queues[DRAM].load / (now + setup.dram_latency), 1)
        from_dram = setup.dram_latency + load * setup.loaded_latency
        served += setup.l2_latency + chance * (from_dram - setup.l2_latency)
    for sector in sectors:
        filled = state.filled[_row(work, setup, warp, sector // LINE_SECTORS), warp.rank]
        if filled[sector] <= 0:
            filled[sector] = served
    return float(max(done, served))


@_compiled
def _row(work: Workload, setup: Setup, warp: Any, line: int) -> int:
    return int(setup.resident if work.common_lines[line] else warp.slot)


@_compiled
def _admit(
    work: Workload, setup: Setup, state: _State, warp: Any, line: int, dram_share: float
) -> None:
    """Give a line a place in L1, unless it still has one."""
    row = _row(work, setup, warp, line)
    filled = state.filled[row, warp.rank, line * LINE_SECTORS : (line + 1) * LINE_SECTORS]
    distance = state.arrivals[warp.rank] - state.arrived[row, warp.rank, line]
    if distance > setup.l1_lines or not state.arrived[row, warp.rank, line]:
        is_still_in_l2 = distance * LINE_SECTORS * SECTOR_BYTES * dram_share < setup.l2_bytes
        for sector in range(LINE_SECTORS):
            filled[sector] = -1 if filled[sector] and is_still_in_l2 else 0
        state.arrivals[warp.rank] += 1
        state.arrived[row, warp.rank, line] = state.arrivals[warp.rank]


@_compiled
def _instance(warp: Any, unit: int) -> int:
    """The queue of a unit that is a scheduler's own, or an SM's, or shared by all SMs."""
    owner = warp.scheduler if unit < L1 else warp.rank * SCHEDULERS if unit < L2 else 0
    return int(owner * UNITS + unit)


@_compiled
def _use(state: _State, warp: Any, number: int, unit: int, now: float, cycles: float) -> float:
    """Queue work on a unit, and return when it is done."""
    if cycles == 0:
        return now
    queue = state.queues[_instance(warp, unit)]
    queue.free, queue.load = max(queue.free, now) + cycles, queue.load + cycles
    state.busy[number, unit] += cycles
    return float(queue.free)


@_compiled
def _account(state: _State, index: int, number: int, kind: int, start: float, end: float) -> None:
    """Charge a stall to a step, and put it or some work on the first cluster's timeline."""
    if kind != WORK:
        state.stalls[number, kind] += end - start
    totals = state.totals[0]
    if end - start >= SHORTEST_SPAN and state.warps[index].age == 0 and totals.spans < MAX_SPANS:
        span = state.spans[totals.spans]
        span.warp, span.step, span.kind, span.start, span.end = index, number, kind, start, end
        totals.spans += 1
