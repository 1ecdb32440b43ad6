"""What decides a kernel's branches, and so how far one CTA can stand for the others.

A CTA that is traced alone also needs a stand-in for the rest of the grid: someone who sets the
flags that it waits for, and who takes their share of a queue of work.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.waits import Waits
from tiletwin.simulator.machine.regions import REGION_BITS, SHARED_REGION
from tiletwin.simulator.machine.warp import Warp
from tiletwin.simulator.ptx.syntax import Constant, Special
from tiletwin.simulator.timing.assembler import is_load, is_store, pointers_of, spaces_of

_POLLS = {"ld": {"volatile", "relaxed", "acquire"}, "atom": {"cas", "exch"}}
_PLACE = ("%ctaid", "%clusterid")


class Control:
    """Steps are named by their numbers."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, steps = kernel, kernel.steps
        self._writers: dict[int | str, list[int]] = defaultdict(list)
        for pc, step in enumerate(steps):
            is_plain_store = is_store(step.instruction) and step.instruction.opcode != "atom"
            spaces = spaces_of(step.instruction) - {"global"} if is_plain_store else ()
            for place in (*step.results, *spaces):
                self._writers[place].append(pc)
        guards = {step.guard for step in steps if step.guard is not None}
        self.follows_place = self._reads(self._origins(guards), _PLACE)
        self.loops_follow_place = False
        self.polls: dict[int, int] = {}  # for a branch that ends a spin loop, the read that decides
        self.queues: set[int] = set()  # the atomics that hand out a loop's next piece of work
        self._bodies: dict[int, set[int]] = {}  # of the innermost loop that each branch can leave
        for body in self._loops():
            self._read_loop(body)

    def varies_by_lane(self, pc: int) -> bool:
        """Whether an access's address depends on the thread's index."""
        slots = [slot for slot, _ in pointers_of(self.kernel.steps[pc])]
        return self._reads(self._origins(slots, through_memory=False), ("%tid", "%laneid"))

    def takes_tickets(self, accesses: Iterable[int]) -> bool:
        """Whether a branch, or one of these accesses, acts on a counter in global memory."""
        steps = self.kernel.steps
        slots = [slot for pc in accesses for slot, _ in pointers_of(steps[pc])]
        slots += [step.guard for step in steps if step.guard is not None]
        return any(_counts(steps[pc]) for pc in self._origins(slots))

    def alone(self, clusters: int, *, waits: bool) -> Kernel:
        """The kernel for a cluster that runs on its own. Unless it `waits`, no flag holds it up."""
        steps = list(self.kernel.steps)
        for pc in self.queues:
            steps[pc] = replace(steps[pc], run=partial(_take_for_all, steps[pc], clusters))
        for pc, poll in () if waits else self.polls.items():
            if "global" in spaces_of(steps[poll].instruction):
                leaves = self._bodies[pc].isdisjoint(steps[pc].targets)
                run = steps[pc].run if leaves else lambda warp, lanes: None
                steps[pc] = replace(steps[pc], run=run, guard=None)
        return replace(self.kernel, steps=steps)

    def _loops(self) -> Iterator[set[int]]:
        """The steps of each loop, from the shortest to the longest."""
        steps, ends = self.kernel.steps, {x.rank: y.rank for x, y in self.kernel.loops}
        for first, last in sorted(ends.items(), key=lambda ranks: ranks[1] - ranks[0]):
            yield {pc for pc, step in enumerate(steps) if first <= step.rank <= last}

    def _read_loop(self, body: set[int]) -> None:
        steps = self.kernel.steps
        for pc in body:
            guard = steps[pc].guard
            if guard is None or not steps[pc].targets or {pc + 1, *steps[pc].targets} <= body:
                continue
            origins = self._origins([guard])
            self.loops_follow_place |= self._reads(origins, _PLACE)
            self.queues |= {x for x in origins & body if _hands_out(steps[x])}
            if self._bodies.setdefault(pc, body) is body:
                direct = self._origins([guard], through_memory=False) & body
                if polls := [x for x in direct if _may_poll(steps[x])]:
                    self.polls[pc] = min(polls)

    def _origins(self, slots: Iterable[int], *, through_memory: bool = True) -> set[int]:
        """The steps from which some registers get their values. Global memory ends the search."""
        found: set[int] = set()
        seen: set[int | str] = set()
        wanted: list[int | str] = [*slots]
        while wanted:
            if (place := wanted.pop()) in seen:
                continue
            seen.add(place)
            for pc in self._writers.get(place, ()):
                found.add(pc)
                step = self.kernel.steps[pc]
                if not (is_load(step.instruction) or step.instruction.opcode == "atom"):
                    wanted += step.sources
                elif through_memory:
                    wanted += [*step.sources, *spaces_of(step.instruction)]
        return found

    def _reads(self, pcs: Iterable[int], names: tuple[str, ...]) -> bool:
        operands = (x for pc in pcs for x in self.kernel.steps[pc].slots)
        return any(isinstance(x, Special) and x.name.startswith(names) for x in operands)


def _may_poll(step: Step) -> bool:
    instruction = step.instruction
    if instruction.opcode == "atom" and instruction.operands[2] == Constant(0):
        return True  # as atomicAdd(flag, 0), which only reads
    return not _POLLS.get(instruction.opcode, set()).isdisjoint(instruction.modifiers)


def _counts(step: Step) -> bool:
    instruction = step.instruction
    is_global = instruction.opcode == "atom" and "global" in spaces_of(instruction)
    return is_global and not {"add", "inc", "dec"}.isdisjoint(instruction.modifiers)


def _hands_out(step: Step) -> bool:
    modifiers = step.instruction.modifiers
    is_sum = _counts(step) and "add" in modifiers and modifiers[-1][0] in "su"
    return is_sum and not _may_poll(step)


def _take_for_all(step: Step, clusters: int, warp: Warp, lanes: Lanes) -> Waits | None:
    """Add to a counter as though every other cluster took as much right afterwards."""
    ((pointer, _),) = pointers_of(step)
    if int(warp.registers[pointer][lanes.first]) >> REGION_BITS == SHARED_REGION:
        return step.run(warp, lanes)  # a generic address, of the CTA's own counter
    slot = step.slots[step.instruction.operands[2]]
    own = warp.registers[slot]
    more = warp.registers[slot] = own.copy()
    others = own[lanes.index].sum(keepdims=True) * (clusters - 1)
    more[lanes.index[-1:]] += others.astype(own.dtype)
    try:
        return step.run(warp, lanes)
    finally:
        if warp.registers[slot] is more:  # and is not the result's register too
            warp.registers[slot] = own
