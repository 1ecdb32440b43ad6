"""Pick Hopper's default config: the tiling that `cost` ranks first, with no table of shapes.

Only a split of K changes a bit, and a batch-invariant problem has no such candidate.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.cost import Tiling, count_tiles, estimate, keeps_packed
from tiletwin.reference.kernels.hopper.plan import (
    SHORT_ROWS,
    WGMMA_M,
    WgmmaPlan,
    packed_depths,
    short_heights,
)
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.problem import Problem

NEGLIGIBLE = 1200  # nanoseconds, beside the microseconds that any launch takes
FEW_ROWS = 32  # they would leave most of a wgmma's 64 empty, so they become its N
SPLIT_MARGIN = 1.05  # a split of K must win by more than the model is usually wrong
MAX_TILES_AHEAD = 16  # of K, or twice that of the smallest. More only take longer to set up
MAX_LONE_STAGES = 8  # without multicast. In a deeper ring, neighbours seem to stop sharing loads

_SHAPES = [(128, 2), (256, 2), (192, 3), (64, 1)]  # a tile's rows, and its consumers
_REGISTERS = {1: 192, 2: 192, 3: 136}  # that a thread can fill without spilling, by consumers
_WIDEST = {1: 256, 2: 256, 3: 192}
_CLUSTERS = [(1, 1), (2, 1), (1, 2), (2, 2), (2, 4), (4, 2)]
_PARTITIONS = (2, 3, 4, 6, 8)


@lru_cache(maxsize=1024)
def best_wgmma_config(problem: Problem) -> MatmulConfig:
    """Return the config that the model expects to be fastest.

    Stream-K and multicast to eight CTAs are left to `tiletwin tune`. The first loses more
    in L2 than it gains in waves on most shapes, and the second depends on how a card
    groups its SMs.
    """
    plain = (
        t for t in ranked_tilings(problem) if not t.stream_k and t.cluster_m * t.cluster_n <= 4
    )
    return build(problem, next(plain))


def ranked_tilings(problem: Problem) -> Iterator[Tiling]:
    """Yield the candidates, fastest first. Where time is negligible, the fewest CTAs come first."""
    table = _table(_without_sizes(problem), keeps_packed(problem))
    table = table[_suits_the_rows(problem, Tiling(*table.T))]
    tilings = Tiling(*table.T)
    times = estimate(problem, tilings) * np.where(tilings.partitions > 1, SPLIT_MARGIN, 1)
    times = np.maximum(times, NEGLIGIBLE)
    down, across = count_tiles(problem, tilings)
    ctas = down * across * tilings.cluster_m * tilings.cluster_n * tilings.partitions
    for index in np.lexsort((tilings.rows * tilings.columns, ctas, times)):
        yield Tiling(*table[index].tolist())


def build(problem: Problem, t: Tiling) -> MatmulConfig:
    """Make a tiling into a config, with as many stages as shared memory holds."""
    depth = 32 // problem.a_type.itemsize
    stages = MAX_TILES_AHEAD * (2 if t.rows == SHORT_ROWS else 1) // t.k_group_size
    if t.cluster_m * t.cluster_n * t.partitions == 1 and not keeps_packed(problem):
        stages = min(stages, MAX_LONE_STAGES)
    config = MatmulConfig(
        a_type=problem.a_type,
        b_type=problem.b_type,
        c_type=problem.out_type,
        transpose_b=problem.transpose_b,
        block_tile_shape=(t.rows, t.columns, 4 * depth),
        mma_shape=(WGMMA_M, t.columns, depth),
        num_pipeline_stages=stages,
        num_consumer=t.consumers,
        num_k_partitions=t.partitions,
        cluster_shape=(t.cluster_m, t.cluster_n, t.partitions),
        partitioned_multicast=t.cluster_m * t.cluster_n > 1,
        tile_schedule="ping_pong" if t.ping_pong else "stream_k" if t.stream_k else "cooperative",
        AB_swapped=t.swapped,
        k_group_size=t.k_group_size,
        pdl_level=1,
    )
    room = problem.gpu.shared_bytes_per_cta
    stages = min(stages, room // WgmmaPlan(config, problem).expected_bytes)
    config = replace(config, num_pipeline_stages=stages)
    while WgmmaPlan(config, problem).shared_memory.total_bytes > room:
        config = replace(config, num_pipeline_stages=config.num_pipeline_stages - 1)
    return config


def _suits_the_rows(problem: Problem, t: Tiling) -> Array:
    """Few rows become wgmma's N, which need be no wider than the larger groups are."""
    m = problem.typical_groups[1]
    most = 4 * m if problem.is_ragged else 2 * m
    fills_the_tile: Array = (m > FEW_ROWS) | (t.rows < WGMMA_M)
    return np.where(t.swapped, t.columns <= max(most, 8), fills_the_tile)


def _without_sizes(problem: Problem) -> Problem:
    """Keep only what decides the candidates, so that most shapes share one table of them."""
    return replace(problem, batch_shape=(), n=problem.n % 128, k=problem.k % 256, grouping=None)


@lru_cache(maxsize=256)
def _table(problem: Problem, is_packed: bool) -> Array:
    tiles = _packed_tiles(problem) if is_packed else _tiles(problem)
    dealt = [each for tile in tiles for each in _schedules(problem, tile, is_packed)]
    return np.array([*dealt, *_short_tiles(problem, is_packed)])


def _short_tiles(problem: Problem, is_packed: bool) -> Iterator[Tiling]:
    """Yield tiles of fewer rows than a wgmma, which put more SMs to work on a narrow layer."""
    if not problem.transpose_b or (packed_depths(problem) and not is_packed):
        return
    for rows in short_heights(problem, is_packed):
        if is_packed:
            group = packed_depths(problem)[-1] // 64
            yield from (
                Tiling(rows, n, 1, swapped=True, k_group_size=group) for n in (8, 16, 32, 64)
            )
        elif problem.batch_invariant:  # or else a split of K does better
            for n, swapped in itertools.product((8, 16), (False, True)):
                yield Tiling(rows, n, 1, swapped=swapped, k_group_size=4)


def _tiles(problem: Problem) -> Iterator[Tiling]:
    """Yield the tiles whose sums, and scales, fit a consumer's registers."""
    for swapped in [False] if packed_depths(problem) else [False, True]:
        for (rows, consumers), columns in itertools.product(_SHAPES, _widths(problem, swapped)):
            blocks = rows // consumers // WGMMA_M + promotes("wgmma", problem)
            registers = (blocks + _has_a_scale_a_column(problem, swapped)) * columns // 2
            is_lopsided = rows > 128 and columns < 96
            if (
                registers <= _REGISTERS[consumers]
                and columns <= _WIDEST[consumers]
                and not is_lopsided
            ):
                group = 2 if rows + columns <= 160 and not problem.is_blockwise else 1
                yield Tiling(rows, columns, consumers, swapped=swapped, k_group_size=group)


def _packed_tiles(problem: Problem) -> Iterator[Tiling]:
    """Only wgmma's A may come from registers, so the operands are swapped."""
    for (rows, consumers), columns in itertools.product(_SHAPES, _widths(problem, True)):
        if rows // consumers * columns <= WGMMA_M * _WIDEST[consumers]:
            deepest = min(packed_depths(problem)[-1], 256 if columns <= 64 else 128)
            group = deepest // 64 if columns <= 128 else 1
            yield Tiling(rows, columns, consumers, swapped=True, k_group_size=group)


def _widths(problem: Problem, swapped: bool) -> list[int]:
    """List the values of wgmma's N."""
    if problem.a_type.itemsize == 2 and not problem.transpose_b:
        # A tile that is stored [K, N] is read in panels of 64. So may a be, in a weight gradient.
        return [*([8, 16, 32] if swapped else []), 64, 128, 192, 256]
    step = 32 if problem.is_blockwise else 16  # so that a thread has few distinct column scales
    return sorted({*([8] if swapped or not problem.order else []), 16, *range(step, 257, step)})


def _has_a_scale_a_column(problem: Problem, swapped: bool) -> bool:
    if not problem.is_blockwise:
        return False
    ragged_gates = bool(problem.order) and problem.n % 128 != 0
    return swapped or problem.b_format == "fp8_1x128" or ragged_gates


def _schedules(problem: Problem, tile: Tiling, is_packed: bool) -> Iterator[Tiling]:
    """Yield the ways to deal out tiles of one shape."""
    area = tile.rows * tile.columns
    for down, across in _CLUSTERS:
        if tile.columns % (8 * down) == 0 and (down * across <= 2 or area >= 128 * 128):
            yield tile._replace(cluster_m=down, cluster_n=across)
    if area >= 128 * 192:
        yield from (tile._replace(cluster_m=down, stream_k=True) for down in (1, 2))
    if tile.rows == tile.columns == 128 and not (is_packed or promotes("wgmma", problem)):
        yield tile._replace(consumers=2, ping_pong=True)
    if not problem.batch_invariant and max(tile.rows, tile.columns) <= 128:
        yield from (tile._replace(partitions=count) for count in _PARTITIONS)
