"""Find the registers that may be read before anything writes them."""

from collections.abc import Iterable

from tiletwin.reference.base.element_types import Array
from tiletwin.simulator.core.doubts import Doubt, Origin, all_bits
from tiletwin.simulator.core.kernel import Routine, Step
from tiletwin.simulator.core.lanes import ALL_LANES

_FIX = "Give the variable a value first. An accumulator needs zeros, as from fill_fragment."
_LEAVES = ("bra", "brx", "ret", "exit", "trap")


def unset_registers(
    routines: Iterable[Routine], steps: list[Step], registers: list[Array]
) -> dict[int, Doubt]:
    """Each such register starts out undefined. Whether that matters shows only in a run."""
    doubts = {}
    for routine in routines:
        function = routine.function
        passed = {parameter.name for parameter in function.parameters}
        names = {slot: name for name, slot in routine.slots.items() if name not in passed}
        body = range(routine.start, routine.start + len(function.body) + 1)
        unset = _read_first(steps, body)
        for pc in body if unset else ():
            step = steps[pc]
            for slot in _reads(step):
                if unset >> slot & 1 and slot in names and slot not in doubts:
                    message = f"this line uses a register, {names[slot]}, that nothing has written."
                    mask = all_bits(registers[slot], ALL_LANES.mask)
                    doubts[slot] = Doubt(mask, Origin(step.where, message, _FIX))
    return doubts


def _reads(step: Step) -> tuple[int, ...]:
    return (*step.sources, *step.async_sources, *([] if step.guard is None else [step.guard]))


def _read_first(steps: list[Step], body: range) -> int:
    """The slots, as bits, that some path from a function's start reads before it writes them."""
    blocks, start = [], body.start
    while start < body.stop:
        end, reads, writes = steps[start].block_end, set[int](), set[int]()
        for step in steps[start:end]:
            reads.update(slot for slot in _reads(step) if slot not in writes)
            writes.update(step.results if step.guard is None else ())
        last = steps[end - 1]
        falls_through = last.guard is not None or last.instruction.opcode not in _LEAVES
        after = [*last.targets, *[end] * falls_through]
        blocks.append((start, sum(1 << x for x in reads), sum(1 << x for x in writes), after))
        start = end

    live: dict[int, int] = {}
    changed = True
    while changed:
        changed = False
        for start, read, written, after in reversed(blocks):
            needed = read
            for successor in after:
                needed |= live.get(successor, 0) & ~written
            changed |= live.get(start) != needed
            live[start] = needed
    return live[body.start]
