"""What the assembler does to PTX that changes its speed: it folds, merges and reorders.

This works on segments: runs of steps that end at a branch or at anything which synchronises. The
assembler moves nothing across those, or not far enough to matter.
"""

import re
from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from tiletwin.simulator import alu
from tiletwin.simulator.core.findings import SourceLine
from tiletwin.simulator.core.kernel import Kernel, Step
from tiletwin.simulator.ptx.syntax import TYPE_BITS, Address, Constant, Instruction, Vector
from tiletwin.simulator.timing.costs import FREE, Cost, cost_of
from tiletwin.simulator.timing.hardware import Hardware

WINDOW = 64  # how far ahead the assembler looks for an instruction that is ready
_UNROLL = 4
_LONGEST_UNROLLED, _LONGEST_MERGED = 24, 128  # in issue slots: for its branch, and for its loads

_LOADS = ("ld", "ldu", "ldmatrix", "wmma.load")
_STORES = ("st", "stmatrix", "wmma.store", "atom", "red", "cp.async.ca", "cp.async.cg")
_ON_REGISTERS = ("mma", "wmma.mma", "shfl", "vote", "match", "redux", "movmatrix")

# The first of each pair vanishes into the second, if that is its only reader.
_LOGIC = ("and", "or", "xor", "not")
_FOLDS = {
    *[("mul", "add"), ("mul", "sub"), ("shl", "add"), ("add", "add"), ("add", "sub")],
    *[(first, second) for first in (*_LOGIC, "setp") for second in _LOGIC],
    *[("and", "setp"), ("selp", "setp")],
}


def is_any(instruction: Instruction, names: tuple[str, ...]) -> bool:
    return f"{instruction.name}.".startswith(tuple(f"{name}." for name in names))


def is_load(instruction: Instruction) -> bool:
    return is_any(instruction, _LOADS)


def is_store(instruction: Instruction) -> bool:
    return is_any(instruction, _STORES) and not is_any(
        instruction, ("st.async", "red.async", "st.bulk")
    )


def is_movable(instruction: Instruction) -> bool:
    return (
        instruction.opcode in alu.OPCODES
        or is_any(instruction, _ON_REGISTERS)
        or is_load(instruction)
        or is_store(instruction)
    )


def spaces_of(instruction: Instruction) -> set[str]:
    """The state spaces that an access may touch. One that names none may touch any."""
    named = {x.partition("::")[0] for x in instruction.modifiers}
    named &= {"global", "shared", "local", "param", "const"}
    if instruction.opcode in ("ldmatrix", "stmatrix"):
        return {"shared"}
    return named or {"global", "shared", "local"}


def access_bytes(instruction: Instruction) -> int:
    """What one lane of a load, a store or an atomic moves."""
    if instruction.opcode == "cp":
        size = instruction.operands[2]
        assert isinstance(size, Constant)
        return int(size.value)
    count = next((int(x[1]) for x in instruction.modifiers if x in ("v2", "v4", "v8")), 1)
    return count * next(TYPE_BITS[x] for x in instruction.modifiers[::-1] if x in TYPE_BITS) // 8


def pointers_of(step: Step) -> list[tuple[int, int]]:
    """The slot and the offset of each address operand."""
    addresses = [x for x in step.instruction.operands if isinstance(x, Address)]
    return [(step.slots[x.base or Constant(0)], x.offset) for x in addresses]


def own_line(step: Step) -> SourceLine:
    """The user's line behind a step, and not one in a wrapper that it was inlined from."""
    chain = list(step.where.chain())
    return next(line for line in chain if line.file == chain[-1].file)


def reads_of(step: Step) -> tuple[int, ...]:
    """The registers that a step must wait for. A wgmma's accumulators stay in the tensor core."""
    sources = step.sources
    if is_any(step.instruction, ("wgmma.mma_async",)):
        lists = [x.items if isinstance(x, Vector) else [x] for x in step.instruction.operands[1:]]
        sources = tuple(step.slots[x] for items in lists for x in items if x in step.slots)
    return sources if step.guard is None else (*sources, step.guard)


@dataclass
class Code:
    """A kernel as the assembler would leave it. Everything is indexed by the step's number."""

    steps: list[Step]
    costs: list[Cost]
    reads: list[tuple[int, ...]]
    segments: dict[int, list[int]] = field(default_factory=dict)  # by first step, in issue order
    widths: dict[int, int] = field(default_factory=dict)  # of loads that have absorbed others
    turns: dict[int, int] = field(default_factory=dict)  # of a loop, for each run of a step


def assemble(kernel: Kernel, hardware: Hardware, is_aligned: Callable[[int], bool]) -> Code:
    """`is_aligned` says whether a step's first addresses are multiples of 16."""
    steps = kernel.steps
    costs = [cost_of(x.instruction, hardware, x.instruction.opcode in alu.OPCODES) for x in steps]
    reads = [reads_of(step) for step in steps]
    code = Code(steps, costs, reads)
    readers = defaultdict(list)
    for pc, slots in enumerate(reads):
        for slot in set(slots):
            readers[slot].append(pc)
    for span in segment_spans(steps):
        _fold(code, span, readers)
        _merge_shared_loads(code, span, is_aligned)
        _unroll(code, span, is_aligned)
        code.segments[span.start] = _schedule(code, span, hardware)
    return code


def segment_spans(steps: list[Step]) -> list[range]:
    ends = {
        pc + 1
        for pc, step in enumerate(steps)
        if pc + 1 == step.block_end or not is_movable(step.instruction)
    }
    return [range(*pair) for pair in pairwise([0, *sorted(ends)])]


def _fold(code: Code, span: range, readers: dict[int, list[int]]) -> None:
    has_absorbed = set()
    for pc in span:
        step = code.steps[pc]
        first = step.instruction
        if len(step.results) != 1 or step.guard is not None or not code.costs[pc].slots:
            continue
        users = readers[step.results[0]]
        if _is_offset(step, [code.steps[user] for user in users]):
            code.costs[pc] = FREE
        elif "wide" in first.modifiers and {code.steps[x].instruction.name for x in users} == {
            "add.s64"
        }:
            for user in users:  # each becomes one wide multiply-add
                code.costs[user] = code.costs[pc]
            code.costs[pc] = FREE
        elif len(users) == 1 and pc < users[0] < span.stop and pc not in has_absorbed:
            second = code.steps[users[0]].instruction
            is_float = first.opcode != "setp" and re.search(r"f\d", first.name)
            folds = (first.opcode, second.opcode) in _FOLDS and users[0] not in has_absorbed
            if folds and not is_float:  # the loader has already fused those
                has_absorbed.add(users[0])
                if first.opcode == "mul":
                    code.costs[users[0]] = code.costs[pc]
                code.costs[pc] = FREE


def _is_offset(step: Step, users: list[Step]) -> bool:
    """Whether this only adds a constant to addresses, which have a field for one."""
    if step.instruction.opcode != "add" or not isinstance(step.instruction.operands[2], Constant):
        return False
    result = step.instruction.operands[0]
    return all(
        any(isinstance(x, Address) and x.base == result for x in user.instruction.operands)
        for user in users
    )


def _merge_shared_loads(code: Code, span: range, is_aligned: Callable[[int], bool]) -> None:
    """Loads of neighbouring words become one of up to 16 bytes."""
    groups: dict[tuple[int, int, int, int], list[int]] = defaultdict(list)
    stores = 0
    for pc in span:
        step, name = code.steps[pc], code.steps[pc].instruction.name
        stores += is_store(step.instruction) and "shared" in spaces_of(step.instruction)
        if name.startswith("ld.shared") and step.guard is None:
            slot, offset = pointers_of(step)[0]
            groups[stores, slot, offset // 16, access_bytes(step.instruction)].append(pc)
    for (*_, size), (first, *rest) in groups.items():
        by_offset = {pointers_of(code.steps[pc])[0][1]: pc for pc in (first, *rest)}
        if rest and len(by_offset) * size == 16 and is_aligned(by_offset[min(by_offset)]):
            code.widths[first] = 16
            for pc in rest:
                code.costs[pc], code.reads[pc] = FREE, code.steps[first].results


def _unroll(code: Code, span: range, is_aligned: Callable[[int], bool]) -> None:
    """A short loop is unrolled, so that some of its steps run in only one turn of several."""
    branch, slots = code.steps[span[-1]], sum(code.costs[pc].slots for pc in span)
    if branch.targets != (span.start,) or slots > _LONGEST_MERGED:
        return
    counters = {
        pc: step
        for pc in span
        if (step := code.steps[pc]).instruction.opcode == "add" and step.sources == step.results
    }
    strides = {step.results[0]: step.instruction.operands[2] for step in counters.values()}
    for pc in span:
        step, turns = code.steps[pc], 1
        if pc in counters or step is branch or step.results == (branch.guard,):
            turns = _UNROLL if slots <= _LONGEST_UNROLLED else 1
        elif step.instruction.name.startswith("ld.shared") and pc not in code.widths:
            size = access_bytes(step.instruction)  # loads that walk through memory merge too
            if strides.get(pointers_of(step)[0][0]) == Constant(size) and is_aligned(pc):
                code.widths[pc], turns = 16, 16 // size
        cost, code.turns[pc] = code.costs[pc], turns
        code.costs[pc] = replace(
            cost, slots=cost.slots / turns, cycles=cost.cycles / turns, latency=cost.latency / turns
        )


def _schedule(code: Code, span: range, hardware: Hardware) -> list[int]:
    """List scheduling: issue what can start first, and of those a load, or else the earliest."""
    followers, unmet = _dependencies(code, span)
    places = dict(zip(span, accumulate(code.costs[pc].slots > 0 for pc in span), strict=True))
    loads = {pc for pc in span if is_load(code.steps[pc].instruction)}
    starts = dict.fromkeys(span, 0.0)
    order, now = [], 0.0
    candidates = [pc for pc in span if not unmet[pc]]  # kept in the program's order
    while candidates:
        horizon = places[candidates[0]] + WINDOW
        window = candidates[: bisect(candidates, horizon, key=places.__getitem__)]
        pc = min(window, key=lambda pc: (max(starts[pc], now), pc not in loads))
        candidates.remove(pc)
        order.append(pc)
        cost, start = code.costs[pc], max(starts[pc], now)
        latency = hardware.latencies["l2"] if cost.stall == "long scoreboard" else cost.latency
        now = start + cost.slots
        for follower, needs_result in followers[pc]:
            starts[follower] = max(starts[follower], start + latency * needs_result)
            unmet[follower] -= 1
            if not unmet[follower]:
                insort(candidates, follower)
    return order


def _dependencies(
    code: Code, span: range
) -> tuple[dict[int, list[tuple[int, bool]]], Counter[int]]:
    """The steps that must follow each, with whether they use its result; and how many each follows.

    A state space counts as one more register, since the assembler cannot tell pointers apart.
    """
    followers: dict[int, list[tuple[int, bool]]] = {pc: [] for pc in span}
    unmet: Counter[int] = Counter()
    writer: dict[int | str, int] = {}
    readers: dict[int | str, list[int]] = defaultdict(list)
    for pc in span:
        instruction = code.steps[pc].instruction
        reads: list[int | str] = list(code.reads[pc])
        writes: list[int | str] = list(code.steps[pc].results)
        if is_store(instruction):
            writes += {"shared"} if instruction.opcode == "cp" else spaces_of(instruction)
        elif is_load(instruction) and "nc" not in instruction.modifiers:
            reads += spaces_of(instruction)
        earlier = [(writer[x], isinstance(x, int)) for x in reads if x in writer]
        earlier += [(writer[x], False) for x in writes if x in writer]
        earlier += [(reader, False) for x in writes for reader in readers.pop(x, ())]
        if pc == span[-1] and not is_movable(instruction):
            earlier = [(other, False) for other in span[:-1]]
        for other, needs_result in earlier:
            followers[other].append((pc, needs_result))
        unmet[pc] = len(earlier)
        for x in reads:
            readers[x].append(pc)
        writer |= dict.fromkeys(writes, pc)
    return followers, unmet
