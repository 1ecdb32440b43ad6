"""A whole sum over K for every output: by the definition, or by its compiled twin.

The two give the same bits, so the choice is one of time alone. Loading numba takes about as long as
the definition needs for 10⁸ multiply-adds. Until a process has asked for that many, it stays with
numpy, and a small call never waits for a compiler.
"""

import itertools

import ml_dtypes
import numpy as np

from tiletwin.reference.arithmetic.definition import Factors, accumulate, accumulate_promoted
from tiletwin.reference.arithmetic.table import Arithmetic
from tiletwin.reference.base.element_types import FLOAT32, Array
from tiletwin.reference.base.integers import spans
from tiletwin.reference.base.progress import Tally

_WORTH_COMPILING = 10**8
FEW_OUTPUTS = 1024  # a step on fewer outputs than this costs numpy no less
_TILE = 64
_work_so_far = 0


def sum_products(
    arithmetic: Arithmetic,
    a: Factors,
    b: Factors,
    c: Array | None = None,
    *,
    interval: int | None = None,
    tally: Tally | None = None,
) -> Array:
    """Return a·bᵀ + c in float32, where a NaN may have any payload.

    The sums start from `c` or, with none, from zero. Those may be promoted every `interval` of K.
    """
    global _work_so_far
    (m, k), n = a.elements.shape, len(b.elements)
    tally = tally or Tally(m * n * k)
    if arithmetic.method == "integers":
        return _sum_integers(a.elements, b.elements, tally)
    _work_so_far += max(m * n, FEW_OUTPUTS) * k
    result = np.zeros((m, n), FLOAT32) if c is None else c.copy()
    if _work_so_far < _WORTH_COMPILING or not all(twin_can_hold(arithmetic, x) for x in (a, b)):
        return sum_by_definition(arithmetic, a, b, result, interval, tally)

    from tiletwin.reference.arithmetic.compiled.blocks import sum_compiled

    return sum_compiled(arithmetic, a, b, result, interval, tally)


def _sum_integers(a: Array, b: Array, tally: Tally) -> Array:
    """Sum exactly, and round once. BLAS does the work: float32 holds any 1024 products of int8."""
    total = np.zeros((len(a), len(b)), np.int32)
    for span in spans(a.shape[1], 1024):
        total += (a[:, span].astype(FLOAT32) @ b[:, span].astype(FLOAT32).T).astype(np.int32)
        tally.add(total.size * (span.stop - span.start))
    return total.astype(FLOAT32)


def sum_by_definition(
    arithmetic: Arithmetic,
    a: Factors,
    b: Factors,
    result: Array,
    interval: int | None,
    tally: Tally,
) -> Array:
    """Carry `result` on in place, a tile at a time, so that a step's terms stay in the cache."""
    (m, k), n = a.elements.shape, len(b.elements)
    width = _TILE**2 // max(1, min(m, _TILE))
    for rows, columns in itertools.product(spans(m, _TILE), spans(n, width)):
        tile, left, right = result[rows, columns], a.rows(rows), b.rows(columns)
        if interval:
            tile[...] = accumulate_promoted(arithmetic, left, right, interval)
        else:
            tile[...] = accumulate(arithmetic, left, right, tile)
        tally.add(tile.size * k)
    return result


def twin_can_hold(arithmetic: Arithmetic, x: Factors) -> bool:
    """Under mxf8f6f4 the twin keeps element × scale as a float32, so that must not overflow."""
    if arithmetic.kind != "mxf8f6f4" or x.scales is None:
        return True
    too_large = 2.0 ** (129 - ml_dtypes.finfo(x.elements.dtype).maxexp)
    return not np.any(x.scales.astype(FLOAT32) >= too_large)
