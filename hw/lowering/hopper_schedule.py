"""Deal a problem's tiles out to the CTAs of Hopper's kernel: its `Work`, and its grid."""

import math

import numpy as np

from tiletwin.hw.lowering.groups import groups_argument
from tiletwin.hw.lowering.output import Output, pair_rows
from tiletwin.hw.program.launches import Argument, Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import FLOAT32
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.hopper.plan import WGMMA_M, WgmmaPlan
from tiletwin.reference.scaling.formats import UINT8

CLEARING_THREADS = 256
# Small tiles wait for L2. In a single wave a band only decides which of them run on neighbouring
# SMs, and those share the most loads if it has so many rows of tiles.
ONE_WAVE_BAND = 4
_NO_RUNS: Argument = (None, None, *map(np.uint32, (0, 0, 0)))


def lower_schedule(program: Program, output: Output, plan: WgmmaPlan) -> tuple[Argument, int]:
    """Return `struct Work`, and how many clusters stay resident to do it."""
    problem, config = output.problem, plan.config
    (bm, bn, _), (cluster_m, cluster_n, cluster_k) = config.block_tile_shape, config.cluster_shape
    across, down, partitions = config.grid_dim(problem.typical_groups[1], problem.n)
    down, across = cdiv(down, cluster_m), cdiv(across, cluster_n)
    slab_tiles = down if config.AB_swapped else across
    tiles = problem.most_slabs(plan.slab_rows) * slab_tiles
    resident = min(tiles * partitions // cluster_k, plan.resident_clusters(problem.gpu))
    if config.tile_schedule == "cooperative" and not problem.is_ragged:
        resident = _fewest_clusters(tiles * partitions // cluster_k, resident)
    clusters = tiles if cluster_k > 1 else resident  # the partial sums leave no ring to run on
    if problem.is_ragged and not config.AB_swapped:
        down *= 2  # so that a group which is larger than most is not cut into slivers
    square = math.sqrt(resident * (bn * cluster_n) / (bm * cluster_m))
    if tiles <= resident and bm == WGMMA_M and not config.AB_swapped:
        square = min(square, ONE_WAVE_BAND)
    band = cdiv(down, max(1, round(down / square)))
    partition_depth = config.k_slices(problem.k)[0][0].stop
    gate_stride, h_stride = pair_rows(problem, View.dense("w", UINT8, (problem.n,)), -1).strides
    members = (tiles, slab_tiles, band, problem.k, partition_depth, h_stride, gate_stride)
    work = (groups_argument(problem, output.views.ends), *map(np.int32, members))
    streams = config.tile_schedule == "stream_k"
    runs = _runs(program, output, plan, tiles, clusters) if streams else _NO_RUNS
    return (*work, runs), clusters


def _fewest_clusters(jobs: int, room: int) -> int:
    """Spread the jobs evenly over as many waves as they need anyway, which eases the load on L2."""
    return cdiv(jobs, cdiv(jobs, room))


def _runs(program: Program, output: Output, plan: WgmmaPlan, tiles: int, teams: int) -> Argument:
    """Return `struct Runs`, after a launch that clears its flags.

    The last full wave is cut up with the tiles that are left over, so a run is at least one tile
    long, and a team hands its head on long before its neighbour needs it.
    """
    steps = cdiv(output.problem.k, plan.stage_depth)
    cut = teams + tiles % teams if tiles % teams else 0
    if output.problem.is_ragged or cut * steps >= 2**31:  # the host cannot count their steps
        cut = 0
    ctas, (bm, bn, _) = teams * plan.cluster_size, plan.config.block_tile_shape
    sums = program.scratch("handed sums", FLOAT32, (ctas * bm * bn,))
    words = 1 + ctas * plan.consumer_warps
    flags = program.scratch("tickets and flags", np.dtype(np.uint32), (words,))
    program.launches.append(
        Launch(
            source=our_source("passes/clear.cu", {}),
            entry="clear_words",
            grid=(cdiv(words, CLEARING_THREADS), 1, 1),
            block=(CLEARING_THREADS, 1, 1),
            args=(flags, np.int32(words)),
        )
    )
    return (sums, flags, *map(np.uint32, (tiles - cut, *divmod(cut * steps, teams))))
