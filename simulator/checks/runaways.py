"""Work out how many turns a counted loop has left, when its counters move by constant steps.

A counter that has stepped over its bound, or runs the wrong way, needs billions of turns or more.
"""

import math

import numpy as np

from tiletwin.simulator.core.kernel import Step
from tiletwin.simulator.core.lanes import Lanes
from tiletwin.simulator.core.views import WarpView

_INTEGERS = {f"{kind}{bits}" for kind in "sub" for bits in (16, 32, 64)}
_MODIFIERS = {"add": 1, "sub": 1, "mov": 1, "setp": 2}  # more would make them other than linear


def is_counted(updates: list[Step], body: dict[int, Step]) -> bool:
    """Whether some steps only add and compare integers, each exactly once in a turn."""
    head = min(step.rank for step in body.values())
    last = max(step.rank for step in body.values())
    jumps = [(x.rank, body[pc].rank) for x in body.values() for pc in x.targets if pc in body]
    jumps = [jump for jump in jumps if jump != (last, head)]
    return all(
        step.guard is None
        and len(modifiers := step.instruction.modifiers) == _MODIFIERS.get(step.instruction.opcode)
        and modifiers[-1] in _INTEGERS
        and not any(start < step.rank < end or end <= step.rank <= start for start, end in jumps)
        for step in updates
    )


def turns_left(warp: WarpView, lanes: Lanes, updates: list[Step]) -> float:
    """For how many turns every comparison stays as it is now. `updates` are in their next order.

    The updates are linear, so registers that move alike in two turns will always move so.
    """
    before, registers = warp.registers.copy(), warp.registers
    slots = [slot for step in updates for slot in step.results]
    tests = [step for step in updates if step.instruction.opcode == "setp"]
    ends, operands, is_steady = [], [], True
    for _ in range(3):
        compared = {}
        for step in updates:
            is_test = step.instruction.opcode == "setp"
            if is_test:
                assert step.operands is not None
                compared[step.rank] = [registers[slot] for slot in step.operands[:2]]
            is_steady &= step.run(warp, lanes) is None
            if is_test:
                is_steady &= all((registers[x] == before[x]).all() for x in step.results)
        operands.append(compared)
        ends.append([registers[slot] for slot in slots if registers[slot].dtype != bool])
    for slot in slots:
        registers[slot] = before[slot]
    if not is_steady or any(np.any(b - a != c - b) for a, b, c in zip(*ends, strict=True)):
        return 0
    turns = math.inf
    for test in tests:
        now, then = (
            [x.reshape(-1, 32)[0][lanes.index].tolist() for x in turn[test.rank]]
            for turn in operands[1:]
        )
        for a, b, next_a, next_b in zip(*now, *then, strict=True):
            turns = min(turns, _turns_to_change(test, a, b, next_a - a, next_b - b))
    return turns


def _turns_to_change(test: Step, a: int, b: int, step_a: int, step_b: int) -> float:
    relation, type = test.instruction.modifiers
    period = 1 << int(type[1:])
    if relation in ("eq", "ne"):
        gap, closing = (b - a) % period, (step_a - step_b) % period
        common = math.gcd(closing, period)
        if closing == 0 or gap % common:
            return math.inf
        return gap // common * pow(closing // common, -1, period // common) % (period // common)
    half = period // 2
    a, b = ((x + half * (type[0] == "s")) % period for x in (a, b))
    step_a, step_b = ((x + half) % period - half for x in (step_a, step_b))
    # It can change only when the two cross, or when one of them wraps round.
    limits = [(b - a, step_a - step_b)]
    limits += [(period * (step > 0) - x, step) for x, step in ((a, step_a), (b, step_b))]
    return min((gap // step for gap, step in limits if step and gap * step >= 0), default=math.inf)
