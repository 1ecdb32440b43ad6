"""Share C among threads. K is never divided, so the thread count cannot change a sum."""

from itertools import pairwise
from typing import Any

from tiletwin.reference.base.arguments import check_count
from tiletwin.reference.base.integers import cdiv, round_down
from tiletwin.reference.cpu.config import GemmShape, InnerKernelID, KernelConfig

_PRODUCTS_PER_TASK = 65536  # less work than this does not repay waking a thread


def partition(
    shape: GemmShape,
    threads: int,
    config: KernelConfig,
    b_type: Any = "float32",
    kernel_id: InnerKernelID = InnerKernelID.DEFAULT,
) -> list[tuple[GemmShape, GemmShape]]:
    """Return the `global_tile_offset` and `global_tile_shape` of each task that has work.

    >>> partition(GemmShape(256, 1024, 512), 8, KernelConfig.for_target("avx512"))[1]
    (GemmShape(M=0, N=128, K=0), GemmShape(M=256, N=128, K=512))
    """
    check_count(threads, "threads")
    m, n, k = shape
    if m == 0 or n == 0:
        return []
    tasks = max(1, min(cdiv(m * n * k, _PRODUCTS_PER_TASK), threads))
    # I8MM deals rows in pairs, and an odd last row joins the range before it.
    pair = kernel_id.rows_per_vector
    units = max(m // pair, 1)
    row_parts, col_parts = _grid(units, n, k, tasks, config, config.pack_size(b_type), pair)
    row_ranges = [
        (start * pair, m if stop == units else stop * pair)
        for start, stop in _deal(units, config.kernel_rows, row_parts)
    ]
    return [
        (GemmShape(top, left, 0), GemmShape(bottom - top, right - left, k))
        for top, bottom in row_ranges
        for left, right in _deal(n, config.kernel_cols, col_parts)
    ]


def _grid(
    m: int, n: int, k: int, tasks: int, config: KernelConfig, pack_size: int, pair: int
) -> tuple[int, int]:
    """Choose how many parts each axis has, so that the largest part is smallest."""
    rows, cols = config.kernel_rows, config.kernel_cols
    row_blocks, col_blocks = cdiv(m, rows), cdiv(n, cols)
    if m <= 32 and col_blocks >= tasks:
        return 1, tasks  # so few rows cannot repay two threads packing the same columns

    most_row_parts, most_col_parts = row_blocks, col_blocks
    if m * pair > n:  # tall: cut N no finer than into tiles that fill the budget
        limit = max(k * n // pack_size, 1)
        if row_blocks * limit >= tasks:
            most_col_parts = min(col_blocks, limit)
    else:  # wide: cut M no finer than into parts about as tall as they are wide
        limit = cdiv(m, max(round_down(cols * max(col_blocks // tasks, 1), rows), 1))
        if col_blocks * limit >= tasks:
            most_row_parts = min(row_blocks, limit)

    def largest_part(grid: tuple[int, int]) -> int:
        height = m if grid[0] == 1 else rows * cdiv(row_blocks, grid[0])
        width = n if grid[1] == 1 else cols * cdiv(col_blocks, grid[1])
        return height * width

    grids = [
        (row_parts, col_parts)
        for row_parts in range(1, min(most_row_parts, tasks) + 1)
        for col_parts in range(1, min(tasks // row_parts, most_col_parts) + 1)
    ]
    return min(grids, key=largest_part)  # on a tie, the fewest parts along M


def _deal(size: int, block: int, parts: int) -> list[tuple[int, int]]:
    """Cut an axis into ranges of whole blocks. The first ranges take the spare blocks."""
    each, spare = divmod(cdiv(size, block), parts)
    edges = [min(size, block * (part * each + min(part, spare))) for part in range(parts + 1)]
    return [(start, stop) for start, stop in pairwise(edges) if start < stop]
