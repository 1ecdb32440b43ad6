"""Work out a chain of tensor-core instructions, each adding to the one before, in one go.

The reference's sum is far quicker on one large matrix than on many small ones. So the instructions
put their arithmetic off until its result is needed, and the clusters of a batch, whose tiles are
mostly those of one large product, are put together again.
"""

import numpy as np

from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.instructions import check_instruction
from tiletwin.reference.arithmetic.sums import sum_products
from tiletwin.reference.arithmetic.table import Arithmetic
from tiletwin.reference.base.element_types import FLOAT32, Array, bits, narrow
from tiletwin.reference.base.integers import spans
from tiletwin.reference.layouts.descriptors import INSTRUCTION_DEPTH_BYTES
from tiletwin.simulator.instructions.tensor_core import multiply
from tiletwin.simulator.machine.batch import leading
from tiletwin.simulator.machine.scheduler import Machine

# A chain holds its operands until it is worked out, so these bound its memory.
LONGEST_CHAIN, LARGEST_CHAIN_BYTES = 64, 48 << 20


def multiply_chain(
    machine: Machine,
    a: Factors,
    b: Factors,
    c: Array,
    links: int,
    instruction: str,
    *,
    kind: str | None = None,
    saturate: bool = False,
) -> Array:
    """Return c + a·bᵀ as `links` instructions give it, each of which takes the next part of K."""
    batch, depth = machine.batch, a.elements.shape[-1] // links
    if batch is None or not batch.followers:
        a, b, c = _row(a, 0), _row(b, 0), leading(c, 2)
    if c.dtype != FLOAT32 or depth * a.elements.itemsize < INSTRUCTION_DEPTH_BYTES:
        for span in spans(links * depth, depth):  # the reference's sum has no such steps
            left, right = a.elements[..., span], b.elements[..., span]
            c = multiply(left, right, c, machine.gpu, instruction, saturate, kind)
        return c
    x, y = (_row(operand, 0).depths(0, depth) for operand in (a, b))
    first = check_instruction(
        x.elements, y.elements, leading(c, 2), machine.gpu, instruction, kind, x.scales, y.scales
    )
    if batch is None or max(x.ndim for x in (c, *a[:2], *b[:2]) if x is not None) == 2:
        return narrow(sum_products(first.arithmetic, a, b, c), FLOAT32)
    total = np.array(np.broadcast_to(c, (batch.rows, *c.shape[-2:])), order="C")
    _sum_rows(first.arithmetic, a, b, total, np.flatnonzero(batch.staying).tolist())
    return narrow(total, FLOAT32)


def _sum_rows(
    arithmetic: Arithmetic, a: Factors, b: Factors, total: Array, rows: list[int]
) -> None:
    """Add to each of `rows`. Those with one B are stacked, and stacks with one A set abreast."""
    a_owner, b_owner = _first_alike(a, rows), _first_alike(b, rows)
    stacks: dict[int, list[int]] = {}
    for row in sorted(rows, key=a_owner.__getitem__):
        stacks.setdefault(b_owner[row], []).append(row)
    blocks: dict[tuple[int, ...], list[list[int]]] = {}
    for stack in stacks.values():
        blocks.setdefault(tuple(a_owner[row] for row in stack), []).append(stack)
    _, m, n = total.shape
    for block in blocks.values():
        grid = np.array(block).T
        left, right = _gathered(a, grid[:, 0].tolist()), _gathered(b, grid[0].tolist())
        start = total[grid].swapaxes(1, 2).reshape(len(grid) * m, -1)
        sums = sum_products(arithmetic, left, right, start)
        total[grid] = sums.reshape(len(grid), m, -1, n).swapaxes(1, 2)


def _first_alike(x: Factors, rows: list[int]) -> dict[int, int]:
    """For each row, an early one with the same operand. A sample of its bits says where to look."""
    seen: dict[bytes, int] = {}
    owners = {}
    parts = [bits(part) for part in x[:2] if part is not None and part.ndim > 2]
    for row in rows:
        first = seen.setdefault(b"".join(part[row, ::7, ::13].tobytes() for part in parts), row)
        is_same = first == row or all(np.array_equal(part[row], part[first]) for part in parts)
        owners[row] = first if is_same else row
    return owners


def _row(x: Factors, row: int) -> Factors:
    elements = x.elements if x.elements.ndim == 2 else x.elements[row]
    scales = x.scales if x.scales is None or x.scales.ndim == 2 else x.scales[row]
    return Factors(elements, scales, x.block)


def _gathered(x: Factors, rows: list[int]) -> Factors:
    elements, scales, *_ = zip(*(_row(x, row) for row in rows), strict=True)
    return Factors(np.vstack(elements), None if x.scales is None else np.vstack(scales), x.block)
