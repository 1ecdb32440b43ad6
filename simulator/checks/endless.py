"""Prove that a loop cannot end, which is far quicker than running it up to `max_steps`.

Gather the registers that its exits depend on. If the loop only does arithmetic on them, and each
of those instructions would write what its register already holds, then no exit will ever open.
If they count, `runaways` tells how long it will be until one does.
"""

import math

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.checks.headway import FARTHEST
from tiletwin.simulator.checks.runaways import is_counted, turns_left
from tiletwin.simulator.core.findings import SourceLine, Trap
from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes, lanes_of, lanes_where
from tiletwin.simulator.core.views import CtaView, WarpView

_LEAVES = ("exit", "ret", "trap")
_JUMPS = ("bra", "brx", *_LEAVES)
_HIDDEN_WRITERS = ("wgmma", "tcgen05")  # their results arrive at a later wait


def find_endless_loop(cta: CtaView, *, is_patient: bool) -> tuple[Trap, SourceLine] | None:
    """The error and its line, if some thread of the CTA is sure never to leave its loop.

    Unless `is_patient`, a loop that would run for hours counts as well.
    """
    kernel = cta.machine.kernel
    loops: dict[tuple[int, int], _Loop] = {}
    for warp in cta.warps:
        for path in warp.paths:
            here = warp.step_of(path) if path.suspended else kernel.steps[path.pc]
            for first, latch in kernel.loops_around(here):
                ranks = first.rank, latch.rank
                if ranks not in loops:
                    loops[ranks] = _Loop(kernel.steps, *ranks)
                if trapped := loops[ranks].trapped(warp, path.lanes):
                    return loops[ranks].explain(warp, trapped), latch.where
                if not is_patient and (trap := loops[ranks].runaway(warp, path.lanes, here)):
                    return trap, latch.where
    return None


def only_its_value_ends_the_loop(warp: WarpView, lanes: Lanes) -> bool:
    """Whether `lanes` stay in their loop for as long as the read in hand finds the same value."""
    kernel, read = warp.machine.kernel, warp.step_of(warp.path)
    return any(
        _Loop(kernel.steps, first.rank, latch.rank, read).trapped(warp, lanes) == lanes.bits
        for first, latch in kernel.loops_around(read)
    )


class _Loop:
    """The steps whose ranks run from `first` to `last`. The `steady` one repeats its result."""

    def __init__(
        self, steps: list[Step], first: int, last: int, steady: Step | None = None
    ) -> None:
        body = {pc: step for pc, step in enumerate(steps) if first <= step.rank <= last}
        self.exits: list[tuple[Step, bool]] = []  # with whether it leaves by running, or by not
        for pc, step in body.items():
            opcode = step.instruction.opcode
            if opcode in _LEAVES or any(target not in body for target in step.targets):
                self.exits.append((step, True))
            if pc + 1 not in body:
                if opcode not in _JUMPS:
                    self.exits.append((step, True))
                if step.guard is not None:
                    self.exits.append((step, False))
        guards = [step.guard for step, _ in self.exits]
        writers = _writers_behind([x for x in guards if x is not None], list(body.values()))
        self.updates = [step for step in writers.values() if step is not steady]
        opcodes = {step.instruction.opcode for step in body.values()}
        callee_may_exit = "call" in opcodes and any(s.instruction.opcode == "exit" for s in steps)
        self.is_plain = (
            None not in guards
            and (steady is None or len(self.updates) < len(writers))
            and not callee_may_exit
            and opcodes.isdisjoint(_HIDDEN_WRITERS)
            and all(step.operands is not None for step in self.updates)
        )
        self.is_counted = self.is_plain and is_counted(self.updates, body)
        self.length = len(body)

    def trapped(self, warp: WarpView, lanes: Lanes) -> int:
        """The bits of the lanes that can never leave."""
        if not self.is_plain:
            return 0
        bits, before = self._shut_in(warp, lanes), warp.registers.copy()
        for step in self.updates:
            if not bits or step.run(warp, lanes) is not None:  # a breakpoint stands in its place
                return 0
            for slot in step.results:
                bits &= lanes_where(_own(warp.registers[slot] == before[slot])).bits
                warp.registers[slot] = before[slot]
        return bits

    def runaway(self, warp: WarpView, lanes: Lanes, here: Step) -> Trap | None:
        """The error, if no exit opens for `lanes` within any time that one could wait."""
        if not self.is_counted or self._shut_in(warp, lanes) != lanes.bits:
            return None
        updates = sorted(self.updates, key=lambda step: (step.rank < here.rank, step.rank))
        turns = turns_left(warp, lanes, updates)
        if turns * self.length < FARTHEST:
            return None
        why = "never meets" if turns == math.inf else f"is {turns:,} turns or more away from"
        return Trap(
            "endless-loop",
            f"in {warp}, the counter of this loop {why} its bound.",
            "Check that it runs the right way, and cannot step over the bound. If the work is "
            "real, raise max_steps.",
        )

    def _shut_in(self, warp: WarpView, lanes: Lanes) -> int:
        """The bits of the lanes for which every exit is shut now."""
        warp.catch_up()
        bits = lanes.bits
        for step, by_running in self.exits:
            assert step.guard is not None
            true = lanes_where(_own(warp.registers[step.guard])).bits
            bits &= true if by_running == step.guard_is_negated else ~true
        return bits

    def explain(self, warp: WarpView, bits: int) -> Trap:
        who = str(warp) if bits == warp.live else f"{lanes_of(bits)} of {warp}"
        why = "nothing that its exit depends on changes" if self.exits else "it has no exit"
        return Trap(
            "endless-loop",
            f"{who} can never leave this loop. As it is compiled, {why}.",
            "Check its condition and its step. An unsigned counter is never below zero, and a flag "
            "that another thread sets must be read as volatile or atomic.",
        )


def _own(predicate: Array) -> Array:
    """A follower that is caught where its leader is not leaves when the leader's loop ends."""
    return predicate if predicate.ndim == 1 else predicate[0]


def _writers_behind(slots: list[int], body: list[Step]) -> dict[int, Step]:
    """By rank, the steps that write these registers, those that write their sources, and so on."""
    writers: dict[int, list[Step]] = {}
    for step in body:
        for slot in step.registers if step.instruction.opcode == "call" else step.results:
            writers.setdefault(slot, []).append(step)
    found = {}
    while slots:
        for step in writers.pop(slots.pop(), ()):
            found[step.rank] = step
            slots += step.sources
    return found
