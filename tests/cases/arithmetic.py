"""Hostile tiles for single instructions, shared by the comparisons with hardware and with peers."""

import itertools

import numpy as np

from tiletwin.reference.base.element_types import FLOAT16
from tiletwin.testing import FAMILIES, hostile


def hostile_tiles(shape, a_type, b_type, c_type, repeats=1):
    """Stacks of a, b and c. Each family of operands meets six kinds of accumulator."""
    m, n, k = shape
    tiles = []
    cases = itertools.product(range(repeats), FAMILIES, range(6))
    for seed, (_, family, variant) in enumerate(cases):
        a = hostile((m, k), a_type, family, 3 * seed)
        b = hostile((n, k), b_type, "normal" if variant == 5 else family, 3 * seed + 1)
        c = hostile((m, n), c_type, ["bits", "subnormal", family][variant % 3], 3 * seed + 2)
        with np.errstate(all="ignore"):
            exact = a.astype(np.float64) @ b.astype(np.float64).T
            if variant == 3:  # zeros of both signs
                c = np.copysign(0, exact).astype(c_type)
            if variant == 4:  # only what the adder loses is left
                c = (-exact).astype(c_type)
        tiles.append((a, b, c))
    return [np.stack(part) for part in zip(*tiles, strict=True)]


def accumulator_types(a_type):
    return ["float32", "float16"] if a_type == FLOAT16 or a_type.itemsize == 1 else ["float32"]
