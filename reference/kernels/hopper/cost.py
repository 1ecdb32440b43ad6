"""A model of how long Hopper's kernel takes, good enough to rank its tilings.

Tiles run in waves of one CTA an SM, and the last wave takes as long as a full one. A step along K
takes as long as the slowest of the things that overlap in it: the tensor cores, shared memory, the
wait for a stage to land, and L2. No product beats the time that DRAM needs for its operands.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.kernels.hopper.plan import (
    ROW_BYTES,
    WGMMA_M,
    packed_depths,
    resident_clusters,
)
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.problem import Problem
from tiletwin.reference.scaling.formats import FORMATS

# Nanoseconds or factors, fitted together to an H100's times for many tilings of many shapes, so
# each is only roughly what its name says. A row is 128 bytes of an operand's tile.
TENSOR_CYCLE = 0.474
SHORTEST_WGMMA = 15  # cycles
SHARED_READ = 0.33  # a row, by wgmma
SHARED_WRITE = 0.056  # a row, by TMA
STAGE_OVERHEAD = 16
LONE_CONSUMER = 1.9  # a stage: nothing fills the gaps between its groups of wgmmas
PROMOTION = 0.63  # a column, while a consumer adds
WIDENED_ROW = 1.34  # of packed weights
WIDENED_BLOCK = 44  # the wgmmas that take up to 64 of them
LONE_WIDENING = 23  # more, when no other consumer hides its waits
LATENCY = 700  # of a stage
SM_ROW = 0.13  # into one SM
L2_ROW = 0.0073  # out of L2, to all SMs together
MISALIGNED = 1.4  # a factor on it, if rows start on 32 bytes and not on 128
BADLY_ALIGNED = 2.1  # on 16
NEIGHBOURS = 0.69  # a factor on B's rows, when neighbouring SMs ask for them together
DRIFTING = 1.4  # the same, if promotion keeps them out of step
STRADDLING = 1.5  # the same, if rows straddle lines of L2
MULTICAST = 0.14  # the part of a row that each further receiver costs
FILLED_ROW = 0.031  # past an edge: the zeros all come from one place
DRAM_BYTE = 0.000374
REREAD = 0.76  # more, on an operand that many clusters read
REREAD_TOGETHER = 0.29  # the same, if they are neighbours
FIRST_ROW = 1.3  # of the first stage, which nothing overlaps
STORED_BOX = 7.7
STORED_ELEMENT = 0.0038
SWAPPED_ELEMENT = 0.038  # more, since each is staged by itself
TILE_OVERHEAD = 28
HELD_STORE = 0.5  # the part of all that which is left, if the tile can wait in registers
CLUSTER_LAUNCH = 680
CLUSTER_SUM = 560
SUMMED_ELEMENT = 0.26
HAND_OVER = 1800  # with the kernel that clears the flags
HANDED_ELEMENT = 0.11
STAGGER = 0.84  # more traffic, if a run is a whole tile longer than one
DRAM_OVERLAP = 3.6  # the higher, the more of the shorter job is hidden
SOFTNESS = 2.1  # the same, within a step

PACKED_UP_TO = 4096  # beyond this M, widening the weights once beats widening them for each tile
RING_BYTES = 200_000  # roughly what is left for the stages


class Tiling(NamedTuple):
    """One candidate for a config, or many at once if each field is an array."""

    rows: Any
    columns: Any
    consumers: Any
    cluster_m: Any = 1
    cluster_n: Any = 1
    partitions: Any = 1  # of K, within the cluster
    swapped: Any = False
    k_group_size: Any = 1
    ping_pong: Any = False
    stream_k: Any = False


def keeps_packed(problem: Problem) -> bool:
    """Whether the default widens the weights inside the main loop."""
    return problem.typical_groups[1] <= PACKED_UP_TO and bool(packed_depths(problem))


def count_tiles(problem: Problem, t: Tiling) -> tuple[Array, Array]:
    """Count a typical group's tiles, down and across, each as large as a cluster's.

    A ragged group's last slab is half empty on average, and emptier if it is often the only one.
    """
    height, width = t.rows * t.cluster_m, t.columns * t.cluster_n
    slab, columns = np.where(t.swapped, width, height), np.where(t.swapped, height, width)
    m = problem.typical_groups[1]
    ragged = m / slab + (1 + np.exp(-2 * m / slab)) / 2
    slabs = np.maximum(1, ragged if problem.is_ragged else np.ceil(m / slab))
    others = np.maximum(1, np.ceil(problem.n / columns))
    return np.where(t.swapped, others, slabs), np.where(t.swapped, slabs, others)


def estimate(problem: Problem, t: Tiling) -> Array:
    """Predict the nanoseconds that depend on the tiling."""
    groups, m = problem.typical_groups
    down, across = count_tiles(problem, t)
    size = t.cluster_m * t.cluster_n * t.partitions
    clusters, room = max(groups, 1) * down * across, resident_clusters(problem.gpu, size)
    room = np.where(t.partitions > 4, np.maximum(room * 7 // 8, 1), room)  # these pack worse still
    is_cut = np.logical_and(t.stream_k, clusters > room)
    waves = np.where(is_cut, clusters / room, np.ceil(clusters / room))
    k_bytes = problem.k * problem.a_type.itemsize
    steps = np.ceil(k_bytes / (ROW_BYTES * t.k_group_size * t.partitions)) * t.k_group_size

    # The rows of each tile that exist. Packed weights, which are A, are a part of a row each.
    height, width = np.where(t.swapped, problem.n, m), np.where(t.swapped, m, problem.n)
    a_rows, b_rows = height / (down * t.cluster_m), width / (across * t.cluster_n)
    if problem.grouping:  # a tile's loads run on into the next group
        a_rows, b_rows = np.where(t.swapped, a_rows, t.rows), np.where(t.swapped, t.columns, b_rows)
    is_packed = keeps_packed(problem)
    packing = 1 / (2 * FORMATS[str(problem.b_format)].per_byte) if is_packed else 1
    stage_rows = t.rows * packing + t.columns

    together = DRIFTING if promotes("wgmma", problem) else NEIGHBOURS
    together = STRADDLING if k_bytes % 128 else together
    by_neighbours = np.where((size == 1) & (down > 1), together, 1)
    fetched = (
        a_rows * packing * _shared(t.cluster_n) + b_rows * _shared(t.cluster_m) * by_neighbours
    )
    alignment = {128: 1, 64: MISALIGNED, 32: MISALIGNED}.get(math.gcd(k_bytes, 128), BADLY_ALIGNED)
    stagger = 1 + STAGGER * np.where(is_cut, waves % 1, 0)
    filled = (t.rows - a_rows) / t.cluster_n + (t.columns - b_rows) / t.cluster_m
    busy = clusters * size / waves
    ahead = np.maximum(RING_BYTES // (stage_rows * ROW_BYTES) - t.k_group_size, 1)
    step = _slowest(
        _multiply(problem, t, stage_rows, is_packed),
        stage_rows * SM_ROW,
        LATENCY / ahead,
        busy * fetched * L2_ROW * alignment * stagger,
        busy * filled * FILLED_ROW,
    )

    area = t.rows * t.columns
    stored = np.where(t.swapped, t.columns, t.columns // 2 if problem.order else t.columns)
    boxes = t.rows // 16 * stored // np.gcd(stored, 64)
    store = (
        TILE_OVERHEAD + boxes * STORED_BOX + area * (STORED_ELEMENT + t.swapped * SWAPPED_ELEMENT)
    )
    store = store + (t.partitions > 1) * (CLUSTER_SUM + area * SUMMED_ELEMENT)
    loop = steps * step
    exposed = store * np.where(_holds_its_tile(problem, t, is_packed), HELD_STORE, 1)
    in_turn = waves * loop + (waves - 1) * exposed + store
    tiles = np.where(t.ping_pong, waves * np.maximum(loop, store) + 2 * store, in_turn)

    # An operand that one cluster reads alone streams past L2. Any other must wait there.
    loaded = height * packing * (1 + REREAD * (1 - 1 / across))
    loaded = loaded + width * (1 + np.where(size == 1, REREAD_TOGETHER, REREAD) * (1 - 1 / down))
    extras = stage_rows * t.k_group_size * FIRST_ROW + CLUSTER_LAUNCH * (size > 1)
    extras = extras + t.stream_k * (HAND_OVER + area * HANDED_ELEMENT)
    dram = groups * loaded * k_bytes * DRAM_BYTE
    return np.asarray((tiles**DRAM_OVERLAP + dram**DRAM_OVERLAP) ** (1 / DRAM_OVERLAP) + extras)


def _multiply(problem: Problem, t: Tiling, stage_rows: Array, is_packed: bool) -> Array:
    """The consumers' time for one tile of K. A narrow wgmma waits for its operands."""
    blocks = np.ceil(t.rows / WGMMA_M)
    alone = np.logical_or(t.consumers == 1, t.ping_pong)
    tensor_cores = blocks * 4 * np.maximum(t.columns / 2, SHORTEST_WGMMA) * TENSOR_CYCLE
    read = blocks * (t.columns + (0 if is_packed else WGMMA_M))
    time = _slowest(tensor_cores, read * SHARED_READ + stage_rows * SHARED_WRITE)
    if is_packed:
        time = _slowest(
            time, t.rows * WIDENED_ROW + blocks * (WIDENED_BLOCK + alone * LONE_WIDENING)
        )
    if promotes("wgmma", problem):  # other consumers have the tensor cores meanwhile
        time = time + PROMOTION * blocks * t.columns / np.where(alone, 1, t.consumers**2)
    return np.asarray(time + (STAGE_OVERHEAD + alone * LONE_CONSUMER) / t.k_group_size)


def _holds_its_tile(problem: Problem, t: Tiling, is_packed: bool) -> Array:
    """Roughly `WgmmaPlan.can_hold_a_tile`, for many tilings at once."""
    is_plain = problem.out_type.itemsize == 2 and not (is_packed or promotes("wgmma", problem))
    return np.asarray(is_plain & (t.rows * t.columns <= 128 * 256))


def _shared(receivers: Array) -> Array:
    return np.asarray((1 + MULTICAST * (receivers - 1)) / receivers)


def _slowest(*times: Array) -> Array:
    """Return the time of overlapped jobs: the longest one's, or more when others come close."""
    return np.asarray(sum(np.maximum(time, 0) ** SOFTNESS for time in times) ** (1 / SOFTNESS))
