"""Run one cluster, and note each warp's path, its addresses, and who waits for whom.

Time does not depend on values, except through branches and addresses. So only the steps that those
need are really run, which leaves out nearly all of a matmul.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.machine.warp import Action, Warp
from tiletwin.simulator.timing.assembler import (
    is_any,
    is_load,
    is_movable,
    is_store,
    pointers_of,
    reads_of,
    segment_spans,
    spaces_of,
)
from tiletwin.simulator.timing.effects import Awaited, Effect, Recorder
from tiletwin.simulator.timing.lockstep import stand_in_for

MAX_VISITS = 1_000_000

_ASYNCHRONOUS_TENSOR = ("wgmma", "tcgen05.mma", "tcgen05.ld", "tcgen05.st", "tcgen05.cp")

Place = int | str  # a register's slot, or a state space


class TooLongError(InvalidValueError):
    """A cluster has more visits than its tracer follows."""


class Visit(NamedTuple):
    """A warp's passage through a segment. `effects` are those of its last step."""

    segment: int
    lanes: int
    effects: list[Effect]


@dataclass(eq=False)
class WarpTrace:
    cluster: "Trace"
    rank: int  # of its CTA in the cluster
    number: int  # among all the warps that were traced
    visits: list[Visit] = field(default_factory=list)
    latest: dict[int, int] = field(default_factory=dict)  # the number of each segment's last visit
    turns: Counter[int] = field(default_factory=Counter)  # and how many it has had

    def visit(self, segment: int, lanes: Lanes) -> None:
        self.latest[segment] = len(self.visits)
        self.turns[segment] += 1
        self.visits.append(Visit(segment, lanes.count, []))
        self.cluster.visits += 1
        if self.cluster.visits > self.cluster.most_visits:
            raise TooLongError(
                f"one cluster's warps pass over {MAX_VISITS} branches and barriers, which is more "
                "than a profile follows. Check that its loops end, or shorten them."
            )


class Use(NamedTuple):
    """One run of a step whose cost depends on its lanes and on some registers' `values`."""

    warp: WarpTrace
    visit: int
    lanes: Lanes
    values: list[Array]


@dataclass
class Trace:
    most_visits: int
    warps: dict[tuple[int, int], WarpTrace] = field(default_factory=dict)  # by rank and index
    uses: dict[int, list[Use]] = field(default_factory=lambda: defaultdict(list))  # by step
    visits: int = 0


def watched_slots(step: Step) -> list[int]:
    """The registers that decide what a step costs: addresses, a stride, or a descriptor."""
    instruction, operands = step.instruction, step.instruction.operands
    if is_any(instruction, ("tcgen05.mma",)):
        return [step.slots[operands[4 if "sp" in instruction.modifiers else 3]]]
    if not (is_load(instruction) or is_store(instruction)):
        return []
    if spaces_of(instruction) <= {"param", "const"}:
        return []
    stride = operands[2:] if instruction.opcode == "wmma" else ()
    return [*(slot for slot, _ in pointers_of(step)), *(step.slots[x] for x in stride)]


def is_sampled(step: Step) -> bool:
    """A loop's turns mostly meet the same banks, so only turns 1, 2, 4, 8 and so on are noted."""
    return step.guard is None and spaces_of(step.instruction) == {"shared"}


def _flow(step: Step) -> tuple[set[Place], set[Place]]:
    """What a step reads, and what it writes."""
    instruction = step.instruction
    reads: set[Place] = {*step.sources}
    writes: set[Place] = {*step.results}
    if is_any(instruction, _ASYNCHRONOUS_TENSOR):  # these run all together or not at all
        if is_any(instruction, ("wgmma.mma_async",)):
            reads = {*step.slots.values()}
            writes = reads - {*reads_of(step)}
        return {*reads, "tensor", "shared"}, {*writes, "tensor"}
    if instruction.opcode == "cp" and is_movable(instruction):
        return {*reads, "global"}, {"shared"}
    spaces = spaces_of(instruction)
    if is_load(instruction) or instruction.opcode == "atom":
        reads |= set() if "nc" in instruction.modifiers else spaces
    if is_store(instruction):
        writes |= spaces
    if instruction.opcode == "call":  # printf reads its arguments from memory
        reads |= {"param", "local"}
    return reads, writes


def needed_steps(kernel: Kernel) -> set[int]:
    """The steps on which a branch, an address or a barrier depends."""
    flows = [_flow(step) for step in kernel.steps]
    writers = defaultdict(list)
    for pc, (_, writes) in enumerate(flows):
        for place in writes:
            writers[place].append(pc)
    needed: set[int] = set()
    wanted: list[Place] = []

    def need(pc: int) -> None:
        needed.add(pc)
        wanted.extend(flows[pc][0])
        if (guard := kernel.steps[pc].guard) is not None:
            wanted.append(guard)

    for pc, step in enumerate(kernel.steps):
        if not (is_movable(step.instruction) or is_any(step.instruction, _ASYNCHRONOUS_TENSOR)):
            need(pc)
        elif slots := watched_slots(step):
            wanted += slots if step.guard is None else [*slots, step.guard]
    while wanted:
        for pc in writers.pop(wanted.pop(), ()):
            if pc not in needed:
                need(pc)
    return needed


class Tracer:
    """`kernel` is the given one, remade to fill in `traces` as it runs."""

    def __init__(self, kernel: Kernel) -> None:
        self.traces: dict[int, Trace] = {}  # by the cluster's number in the run
        self.most_visits = MAX_VISITS
        self._own: dict[Warp, WarpTrace] = {}
        needed, steps = needed_steps(kernel), list(kernel.steps)
        self.reads_data = any(
            "global" in spaces_of(x) and (is_load(x) or x.opcode == "atom")
            for x in (kernel.steps[pc].instruction for pc in needed)
        )
        for pc, step in enumerate(kernel.steps):
            if pc not in needed and (action := stand_in_for(step)):
                steps[pc] = replace(step, run=action)
                needed.add(pc)
        kernel = replace(kernel, steps=list(steps))
        for span in segment_spans(kernel.steps):
            # A warp stops at the steps that run, and at those that a guard may switch off. It notes
            # the accesses that follow as it leaves, since no register changes before the next stop.
            watched = {pc: slots for pc in span if (slots := watched_slots(steps[pc]))}
            guarded = [pc for pc in watched if steps[pc].guard is not None]
            running = [pc for pc in span if pc in needed]
            after = [pc + 1 for pc in (*guarded, *running) if pc + 1 in span]
            stops = sorted({span.start, *guarded, *running, *after})
            for pc, following in zip(stops, [*stops[1:], span.stop], strict=True):
                step, runs = kernel.steps[pc], pc in needed
                notes = [(x, watched[x]) for x in range(pc, following) if x in watched]
                steps[pc] = replace(
                    step,
                    run=self._noting(kernel, pc, span, following, runs, notes),
                    guard=None,
                    stretch=None,
                    members=step.members if runs else None,
                    registers=step.registers if runs else (),
                )
        self.kernel = replace(kernel, steps=steps)

    def _noting(
        self,
        kernel: Kernel,
        pc: int,
        span: range,
        following: int,
        runs: bool,
        notes: list[tuple[int, list[int]]],
    ) -> Action:
        """Make a step note some accesses, run if it is needed, and skip to `following`."""
        step = kernel.steps[pc]
        guard = step.guard if runs or watched_slots(step) else None
        is_first, has_effects = pc == span.start, not is_movable(step.instruction)
        unsampled = [note for note in notes if not is_sampled(kernel.steps[note[0]])]

        def run(warp: Warp, lanes: Lanes) -> Waits | None:
            warp.path.pc = following
            own = self._own.get(warp) or self._meet(warp)
            if is_first:
                own.visit(pc, lanes)
            if guard is not None:
                true = lanes_where(warp.registers[guard]).bits
                lanes = lanes_of(lanes.bits & (~true if step.guard_is_negated else true))
                if not lanes.bits:
                    return None
            if notes:
                turn = own.turns[span.start]
                for number, slots in unsampled if turn & turn - 1 else notes:
                    values = [warp.registers[slot] for slot in slots]
                    own.cluster.uses[number].append(Use(own, own.latest[span.start], lanes, values))
            if not runs:
                return None
            if has_effects:
                return _with_effects(step, warp, lanes, own, span.start)
            return step.run(warp, lanes)

        return run

    def _meet(self, warp: Warp) -> WarpTrace:
        trace = self.traces.setdefault(warp.cta.cluster.serial, Trace(self.most_visits))
        own = self._own[warp] = WarpTrace(trace, warp.cta.rank, len(self._own))
        trace.warps[warp.cta.rank, warp.index] = own
        warp.cta.next_loop_check = sys.maxsize  # that check would misread these steps
        return own


def _with_effects(step: Step, warp: Warp, lanes: Lanes, own: WarpTrace, segment: int) -> Waits:
    """Run a step that may block. Its warp's other paths go on meanwhile, so its end comes later."""
    machine, visit = warp.machine, own.visits[own.latest[segment]]
    recorder, instruction = machine.state(Recorder), step.instruction
    recorder.effects = visit.effects
    for wait in step.run(warp, lanes) or ():
        recorder.effects = None
        yield wait
        if own.visits[-1] is not visit:
            own.visits.append(visit := Visit(~segment, visit.lanes, []))
        recorder.effects = visit.effects
    for operation in list(machine.pending):  # at once, so that its effects are this step's
        machine.complete(operation)
    if instruction.opcode.startswith("bar") and {"arrive", "warp"}.isdisjoint(
        instruction.modifiers
    ):
        recorder.add(Awaited(recorder.last_rounds[warp, "cluster" in instruction.modifiers]))
    recorder.effects = None
