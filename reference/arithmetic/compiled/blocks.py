"""Cut a large sum into blocks, and share them between threads.

Only a block of each operand is ever packed, so the extra memory does not grow with the problem. A
task lasts some milliseconds, which lets the calling thread report progress and answer Ctrl-C.
There is a thread for each CPU, or as many as NUMBA_NUM_THREADS says.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np

from tiletwin.reference.arithmetic.compiled.kernel import Packed, Recipe, accumulate_block
from tiletwin.reference.arithmetic.compiled.lanes import WIDTH
from tiletwin.reference.arithmetic.compiled.packing import pack
from tiletwin.reference.arithmetic.definition import Factors
from tiletwin.reference.arithmetic.table import Arithmetic
from tiletwin.reference.base.element_types import FLOAT32, Array
from tiletwin.reference.base.integers import spans
from tiletwin.reference.base.progress import Tally
from tiletwin.reference.cpu.packing import aligned_empty

_DEPTH = 2048  # a multiple of every instruction's depth, scale block and promotion interval
_COLUMNS = 2048  # packed together, and read by every task
_COLUMNS_PER_PACK = 4 * WIDTH
_ROWS = (32, 256)  # the least and the most of one task
_TASK_WORK, _TASK_ELEMENTS = 1 << 26, 1 << 17  # its multiply-adds, and its elements of A
_WORTH_A_THREAD = 1 << 24  # multiply-adds


def sum_compiled(
    arithmetic: Arithmetic,
    a: Factors,
    b: Factors,
    result: Array,
    interval: int | None,
    tally: Tally,
) -> Array:
    """Do what `sum_by_definition` does."""
    out = result
    if len(a.elements) < len(b.elements):  # tasks divide the rows, and swapping changes no bit
        a, b, out = b, a, result.T
    (m, k), n = a.elements.shape, len(b.elements)
    recipe = _recipe(arithmetic, interval)

    threads = min(numba.config.NUMBA_NUM_THREADS, m * n * k // _WORTH_A_THREAD)
    pool = ThreadPoolExecutor(max(1, threads))
    each = pool.map if threads > 1 else map
    try:
        for columns, start in itertools.product(spans(n, _COLUMNS), range(0, k, _DEPTH)):
            left, right = (x.depths(start, start + _DEPTH) for x in (a, b.rows(columns)))
            strips = [right.rows(span) for span in spans(len(right.elements), _COLUMNS_PER_PACK)]
            packed = list(each(partial(pack, recipe=recipe, in_panels=True), strips))
            task = partial(_accumulate_rows, out[:, columns], left, packed, recipe)
            for work in each(task, spans(m, _rows_per_task(right))):
                tally.add(work)
    finally:
        pool.shutdown(cancel_futures=True)
    return result


def _rows_per_task(b: Factors) -> int:
    """With a small B, more rows spread the cost of Python. They stop where A would leave the L2."""
    n, k = b.elements.shape
    rows = min(_TASK_WORK // (n * k), _TASK_ELEMENTS // k)
    return int(np.clip(rows, *_ROWS))


def _accumulate_rows(out: Array, a: Factors, b: list[Packed], recipe: Recipe, rows: slice) -> int:
    """Take some rows of A past every packed strip of B, and return the multiply-adds done."""
    left = pack(a.rows(rows), recipe, in_panels=False)
    chain, total = aligned_empty(2 * len(out[rows]) * WIDTH, FLOAT32).reshape(2, -1)
    for columns, right in zip(spans(out.shape[1], _COLUMNS_PER_PACK), b, strict=True):
        accumulate_block(out[rows, columns], left, right, recipe, chain, total)
    return int(out[rows].size * a.elements.shape[1])


def _recipe(arithmetic: Arithmetic, interval: int | None) -> Recipe:
    adder, in_runs = arithmetic.adder, arithmetic.method == "runs"
    depth = arithmetic.depth if in_runs else adder.terms
    return Recipe(
        depth=depth,
        aligned_bits=adder.aligned_bits,
        result_bits=adder.result_bits,
        least_exponent=adder.least_exponent,
        via_float16=arithmetic.method == "via_float16",
        in_runs=in_runs,
        steps_per_promotion=(interval or 0) // depth,
    )
