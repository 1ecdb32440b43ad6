"""Work out a chain of tensor-core instructions, each adding to the one before, in one go.

The reference's sum is far quicker on one large matrix than on many small ones. So the instructions
put their arithmetic off until its result is needed, and the clusters of a batch, whose tiles are
mostly those of one large product, are put together again.
"""

from collections.abc import Sequence
from typing import NamedTuple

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

_ONE_FOR_ALL = np.zeros(1, np.int64)


class Tiles(NamedTuple):
    """An operand of each cluster of a batch. A product's clusters have only a few between them."""

    distinct: Factors  # [tile, rows, k]
    which: Array  # each cluster's tile, or one entry for all

    @classmethod
    def of(cls, x: Factors) -> "Tiles":
        """Keep one of each. A sample of its bits says which tiles to compare."""
        if x.elements.ndim == 2 and (x.scales is None or x.scales.ndim == 2):
            scales = None if x.scales is None else x.scales[None]
            return cls(Factors(x.elements[None], scales, x.block), _ONE_FOR_ALL)
        parts = [part.reshape(-1, *part.shape[-2:]) for part in x[:2] if part is not None]
        count = max(map(len, parts))
        parts = [np.broadcast_to(part, (count, *part.shape[1:])) for part in parts]
        samples = np.hstack([bits(part)[:, ::7, ::13].reshape(count, -1) for part in parts])
        firsts, which = _kinds(samples)
        if not all(np.array_equal(bits(part)[firsts[which]], bits(part)) for part in parts):
            firsts, which = _kinds(np.hstack([bits(part).reshape(count, -1) for part in parts]))
        kept = [part[firsts] for part in parts]
        return cls(Factors(kept[0], kept[1] if len(kept) > 1 else None, x.block), which)

    @classmethod
    def along_k(cls, links: Sequence["Tiles"]) -> "Tiles":
        """Put the operands of successive instructions side by side."""
        choices = np.stack(np.broadcast_arrays(*(link.which for link in links)), axis=1)
        firsts, which = _kinds(choices)
        chosen = [link.take(x) for link, x in zip(links, choices[firsts].T, strict=True)]
        elements = np.concatenate([x.elements for x in chosen], -1)
        scales = [x.scales for x in chosen if x.scales is not None]
        block = chosen[0].block
        return cls(Factors(elements, np.concatenate(scales, -1) if scales else None, block), which)

    def take(self, tiles: Array | int) -> Factors:
        x = self.distinct
        return Factors(x.elements[tiles], None if x.scales is None else x.scales[tiles], x.block)

    def stacked(self, tiles: Array) -> Factors:
        """Some tiles as one matrix, each under the last."""
        x = self.take(tiles)
        scales = None if x.scales is None else x.scales.reshape(-1, x.scales.shape[-1])
        return Factors(x.elements.reshape(-1, x.elements.shape[-1]), scales, x.block)

    @property
    def elements(self) -> Array:
        """With a row for each cluster, unless all have the same."""
        return self.take(self.which if len(self.which) > 1 else 0).elements

    @property
    def nbytes(self) -> int:
        return self.distinct.elements.nbytes


def _kinds(rows: Array) -> tuple[Array, Array]:
    """The first of each kind of row, and each row's kind."""
    kinds: dict[bytes, int] = {}
    which = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    return np.unique(which, return_index=True)[1], which


def multiply_chain(
    machine: Machine,
    a: Tiles,
    b: Tiles,
    c: Array,
    links: int,
    instruction: str,
    *,
    kind: str | None = None,
    saturate: bool = False,
) -> Array:
    """Return c + a·bᵀ as `links` instructions give it, each of which takes the next part of K."""
    batch, x, y = machine.batch, a.take(0), b.take(0)  # the leader's are always the first
    depth = x.elements.shape[-1] // links
    has_rows = c.ndim > 2 or len(a.distinct.elements) > 1 or len(b.distinct.elements) > 1
    if batch is None or not (batch.followers and has_rows):
        batch, c = None, leading(c, 2)
    if c.dtype != FLOAT32 or depth * x.elements.itemsize < INSTRUCTION_DEPTH_BYTES:
        left, right = (a.elements, b.elements) if batch else (x.elements, y.elements)
        for k in spans(links * depth, depth):  # the reference's sum has no such steps
            c = multiply(left[..., k], right[..., k], c, machine.gpu, instruction, saturate, kind)
        return c
    p, q = x.depths(0, depth), y.depths(0, depth)
    arithmetic = check_instruction(
        p.elements, q.elements, leading(c, 2), machine.gpu, instruction, kind, p.scales, q.scales
    ).arithmetic
    if batch is None:
        return narrow(sum_products(arithmetic, x, y, c), FLOAT32)
    total = np.array(np.broadcast_to(c, (batch.rows, *c.shape[-2:])), order="C")
    _sum_rows(arithmetic, a, b, total, np.flatnonzero(batch.staying).tolist())
    return narrow(total, FLOAT32)


def _sum_rows(arithmetic: Arithmetic, a: Tiles, b: Tiles, total: Array, rows: list[int]) -> None:
    """Add to each of `rows`. Those with one B are stacked, and stacks with one A set abreast."""
    count, m, n = total.shape
    a_tiles, b_tiles = (np.broadcast_to(x.which, count) for x in (a, b))
    stacks: dict[int, list[int]] = {}
    for row in sorted(rows, key=a_tiles.item):
        stacks.setdefault(b_tiles.item(row), []).append(row)
    blocks: dict[bytes, list[list[int]]] = {}
    for stack in stacks.values():
        blocks.setdefault(a_tiles[stack].tobytes(), []).append(stack)
    for block in blocks.values():
        grid = np.array(block).T
        left, right = a.stacked(a_tiles[grid[:, 0]]), b.stacked(b_tiles[grid[0]])
        start = total[grid].swapaxes(1, 2).reshape(len(grid) * m, -1)
        sums = sum_products(arithmetic, left, right, start)
        total[grid] = sums.reshape(len(grid), m, -1, n).swapaxes(1, 2)
