"""Pick Hopper's default config from a model of waves and traffic, with no table of shapes.

Tiles run in waves of one CTA an SM, and the last wave takes as long as a full one. A step along K
takes as long as the slower of the tensor cores and L2. None of these choices changes a bit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.plan import (
    ROW_BYTES,
    WGMMA_M,
    WgmmaPlan,
    accumulator_budget,
    packed_depths,
)
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.problem import Problem

# Nanoseconds, fitted to an H100's times for many configs on shapes from 512 to 10,000.
CYCLE = 0.5  # of the tensor cores
STEP_OVERHEAD = 60
LONE_CONSUMER = 30  # a step: nothing fills the gaps between its groups of wgmmas
EXPOSED_PROMOTION = 1.035  # a factor: it takes three consumers to hide all of the adds
L2_ROW = {128: 1.1, 64: 1.5, 32: 1.5, 16: 2.7}  # one row of a tile, by the operand's alignment
DRAM_BYTE = 1 / 2600
SHARED_READ = 1.7  # a factor on DRAM_BYTE
STORED_BOX = 11
STORED_ELEMENT = 0.006
CLUSTER_LAUNCH = 1200
WIDENED_ROW = 2.5  # one row of packed weights, a step
NEGLIGIBLE = 700  # beside the microseconds that any launch takes

WIDEN_IN_KERNEL_UP_TO = 512  # beyond this M, widening the weights once beats widening each tile
MAX_STAGES = 8


class Tiling(NamedTuple):
    rows: int
    columns: int
    consumers: int
    cluster: tuple[int, int] = (1, 1)
    swapped: bool = False
    k_group_size: int = 1


@lru_cache(maxsize=1024)
def best_wgmma_config(problem: Problem) -> MatmulConfig:
    """Return the config that the model expects to be fastest."""
    return build(problem, ranked_tilings(problem)[0])


def ranked_tilings(problem: Problem) -> list[Tiling]:
    """List the candidates, fastest first. Where time is negligible, the fewest CTAs come first."""

    def rank(tiling: Tiling) -> tuple[float, ...]:
        time = estimate(problem, tiling)
        return (0, _ctas(problem, tiling), time) if time < NEGLIGIBLE else (time,)

    return sorted(_tilings(problem), key=rank)


def _extents(problem: Problem, tiling: Tiling) -> tuple[int, int]:
    """The rows of a typical group's A and B, as the instruction sees them."""
    m = problem.typical_groups[1]
    return (problem.n, m) if tiling.swapped else (m, problem.n)


def _ctas(problem: Problem, tiling: Tiling) -> float:
    """Count the tiles. Ragged groups leave their last ones half empty, on average."""
    down, across = tiling.cluster
    slab, width = tiling.rows * down, tiling.columns * across
    slab, width = (width, slab) if tiling.swapped else (slab, width)
    groups, m = problem.typical_groups
    slabs = max(1, m / slab + 0.5) if problem.is_ragged else cdiv(m, slab)
    return groups * slabs * cdiv(problem.n, width) * down * across


def estimate(problem: Problem, tiling: Tiling) -> float:
    """Predict the nanoseconds that depend on the tiling."""
    rows, columns, consumers, (cluster_m, cluster_n), swapped, _ = tiling
    height, width = _extents(problem, tiling)
    ctas = _ctas(problem, tiling)
    waves = max(1, math.ceil(ctas / problem.gpu.sm_count))
    k_bytes = problem.k * problem.a_type.itemsize

    # A narrow wgmma waits for its 64 + N rows from shared memory, and not for the arithmetic.
    cycles = rows // WGMMA_M * 4 * max(columns / 2, (WGMMA_M + columns) / 4)
    compute = cycles * CYCLE + STEP_OVERHEAD + LONE_CONSUMER * (consumers == 1)
    if promotes("wgmma", problem) and consumers < 3:
        compute *= EXPOSED_PROMOTION
    if _widens_in_kernel(problem):
        compute += rows * WIDENED_ROW
    busy = ctas / waves / problem.gpu.sm_count
    fetched = min(rows, height) / cluster_n + min(columns, width) / cluster_m
    traffic = fetched * L2_ROW[max(16, math.gcd(k_bytes, 128))] * busy
    step = _slower(compute, traffic)

    stored = columns // 2 if problem.order and not swapped else columns
    boxes = rows // 16 * stored // math.gcd(stored, 64)
    epilogue = boxes * STORED_BOX + rows * columns * STORED_ELEMENT
    tile = cdiv(k_bytes, ROW_BYTES) * step + epilogue

    # An operand that one cluster reads alone streams past L2. Any other is written into it too.
    loaded = height * (1 if width <= columns * cluster_n else SHARED_READ)
    loaded += width * (1 if height <= rows * cluster_m else SHARED_READ)
    memory = problem.typical_groups[0] * loaded * k_bytes * DRAM_BYTE
    return _slower(waves * tile, memory) + CLUSTER_LAUNCH * (tiling.cluster != (1, 1))


def _slower(x: float, y: float) -> float:
    """Return the time of two overlapped jobs: the longer one's, or more when they are close."""
    return float((x**6 + y**6) ** (1 / 6))


def build(problem: Problem, tiling: Tiling) -> MatmulConfig:
    """Make a tiling into a config, with as many stages as shared memory holds."""
    depth = 32 // problem.a_type.itemsize
    config = MatmulConfig(
        a_type=problem.a_type,
        b_type=problem.b_type,
        c_type=problem.out_type,
        transpose_b=problem.transpose_b,
        block_tile_shape=(tiling.rows, tiling.columns, 4 * depth),
        mma_shape=(WGMMA_M, tiling.columns, depth),
        num_pipeline_stages=4 if _widens_in_kernel(problem) else MAX_STAGES,
        num_consumer=tiling.consumers,
        cluster_shape=(*tiling.cluster, 1),
        partitioned_multicast=tiling.cluster != (1, 1),
        AB_swapped=tiling.swapped,
        k_group_size=tiling.k_group_size,
        pdl_level=1,
    )
    while WgmmaPlan(config, problem).shared_memory.total_bytes > problem.gpu.shared_bytes_per_cta:
        config = replace(config, num_pipeline_stages=config.num_pipeline_stages - 1)
    return config


def _tilings(problem: Problem) -> Iterator[Tiling]:
    packed = _widens_in_kernel(problem)
    m = problem.typical_groups[1] * (2 if problem.is_ragged else 1)  # ragged groups differ
    if (
        packed or problem.typical_groups[1] < WGMMA_M
    ):  # swapped, so that a small batch is the instruction's N
        columns = next(size for size in (8, 16, 32, 64, 128) if size >= min(m, 128))
        group = 1 if problem.is_blockwise else 2
        if packed and columns <= 64:
            group = packed_depths(problem)[-1] // 64
        for consumers in (1, 2):
            yield Tiling(WGMMA_M * consumers, columns, consumers, (1, 1), True, group)
    if packed:
        return

    stride = 16
    if problem.a_type.itemsize == 2 and not problem.transpose_b:
        stride = 64  # wgmma reads a [K, N] tile in panels of this width
    elif problem.is_blockwise and problem.n > 32:
        stride = 32  # so that a thread has few distinct column scales
    for rows, consumers in [(128, 2), (256, 2), (192, 3), (64, 1)]:
        for columns in range(192 if consumers == 3 else 256, 0, -stride):
            sums = (rows // consumers // WGMMA_M + promotes("wgmma", problem)) * columns // 2
            column_scales = columns // 4 * _has_a_scale_a_column(problem)
            if sums + 2 * column_scales <= min(accumulator_budget(consumers), 192):
                for cluster in [(1, 1), (2, 1), (1, 2)]:
                    yield Tiling(rows, columns, consumers, cluster)


def _has_a_scale_a_column(problem: Problem) -> bool:
    ragged_gates = problem.is_blockwise and bool(problem.order) and problem.n % 128 != 0
    return problem.b_format == "fp8_1x128" or ragged_gates


def _widens_in_kernel(problem: Problem) -> bool:
    return problem.typical_groups[1] <= WIDEN_IN_KERNEL_UP_TO and bool(packed_depths(problem))
