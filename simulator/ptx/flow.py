"""Order a function's basic blocks so that diverged lanes meet again.

A warp always runs the path that comes first in this order. A block comes after all that lead to it,
and a loop's exit after the whole loop, so lanes wait at a join until the others have caught up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tiletwin.simulator.ptx.syntax import Function, Instruction, Label


@dataclass(frozen=True)
class BasicBlock:
    """The instructions from `start` up to `end`. Other blocks are named by their starts."""

    start: int
    end: int
    jumps: tuple[int, ...] | None  # where its last instruction leads, if it is a branch or a return
    predecessors: list[int]
    loops: frozenset[int]  # the headers of the loops around it


def basic_blocks(function: Function) -> list[BasicBlock]:
    """Cut a function into the blocks that can be reached, in the order of `order_blocks`."""
    body = function.body
    jumps = {i + 1: to for i, x in enumerate(body) if (to := _jumps(function, x)) is not None}
    leaders = {0, len(body), *jumps, *(target for to in jumps.values() for target in to)}
    ends = dict(pairwise(sorted(leaders)))
    successors: dict[int, list[int]] = {len(body): []}
    for start, end in ends.items():
        falls_through = end not in jumps or body[end - 1].guard is not None
        successors[start] = [*jumps.get(end, ()), *[end] * falls_through]
    order, predecessors, loops = _analyse(successors, 0)
    return [
        BasicBlock(
            start, ends[start], jumps.get(ends[start]), predecessors[start], frozenset(loops[start])
        )
        for start in order
        if start in ends
    ]


def _jumps(function: Function, instruction: Instruction) -> tuple[int, ...] | None:
    if instruction.opcode not in ("bra", "brx", "ret", "exit", "trap"):
        return None
    labels = [x.name for x in instruction.operands if isinstance(x, Label)]
    names = [name for label in labels for name in function.branch_targets.get(label, [label])]
    return tuple(function.labels[name] for name in names if name in function.labels)


def order_blocks(successors: Mapping[int, Sequence[int]], entry: int) -> list[int]:
    """Sort the blocks that can be reached.

    >>> order_blocks({0: [1], 1: [3, 2], 2: [], 3: [1]}, 0)  # 1 and 3 loop, and leave to 2
    [0, 1, 3, 2]
    """
    return _analyse(successors, entry)[0]


def _analyse(
    successors: Mapping[int, Sequence[int]], entry: int
) -> tuple[list[int], dict[int, list[int]], dict[int, list[int]]]:
    """Return the order, each block's predecessors, and the headers of the loops around each."""
    position = {block: i for i, block in enumerate(reversed(_postorder(successors, entry)))}
    predecessors: dict[int, list[int]] = {block: [] for block in position}
    for block in position:
        for successor in successors[block]:
            predecessors[successor].append(block)

    loops: dict[int, list[int]] = {block: [] for block in position}
    for header, place in position.items():
        pending = [block for block in predecessors[header] if position[block] >= place]
        body = {header} if pending else set()
        while pending:
            block = pending.pop()
            if block not in body and position[block] > place:
                body.add(block)
                pending += predecessors[block]
        for block in body:
            loops[block].append(header)
    # A block sorts first by the headers of the loops around it, outermost first.
    order = sorted(position, key=lambda block: [position[x] for x in (*loops[block], block)])
    return order, predecessors, loops


def _postorder(successors: Mapping[int, Sequence[int]], entry: int) -> list[int]:
    order, seen = [], {entry}
    stack = [(entry, iter(successors[entry]))]
    while stack:
        block, children = stack[-1]
        child = next((child for child in children if child not in seen), None)
        if child is None:
            order.append(block)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(successors[child])))
    return order
