"""The default config on GPUs that have only mma.sync. Only a split of K changes a bit."""

from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.problem import Problem

MAX_STAGES = 4
MAX_PARTITIONS = 16
LEAST_PARTITION = 1024  # of K, to be worth a second kernel

# (BM, BN) and (WM, WN), from the tile that reuses its loads most to the one that makes most CTAs.
_TILES = [
    ((128, 128), (64, 64)),
    ((64, 128), (32, 64)),
    ((64, 64), (32, 32)),
    ((32, 64), (32, 16)),
    ((32, 32), (16, 16)),
    ((16, 64), (16, 16)),
    ((16, 32), (16, 16)),
]


def best_multistage_config(problem: Problem) -> MatmulConfig:
    """Take the largest tile that is at least half full of rows and gives every SM work."""
    gpu, itemsize = problem.gpu, problem.a_type.itemsize
    groups, m = problem.typical_groups

    def suits(bm: int, bn: int) -> bool:
        is_filled = bm < 2 * m or bm == 16
        return is_filled and groups * cdiv(m, bm) * cdiv(problem.n, bn) >= 0.75 * gpu.sm_count

    (bm, bn), (wm, wn) = next((tile for tile in _TILES if suits(*tile[0])), _TILES[-1])
    if promotes("mma", problem):
        wn = min(wn, 32)  # promotion keeps two sums for each output

    # A small tile goes deeper, to keep as many bytes in flight. Two CTAs should fit an SM, so that
    # one multiplies while the other waits at its barrier or stores.
    row_bytes = 64 if bm == 128 else 128 if bm + bn > 96 else 256
    stages = gpu.shared_bytes_for_each(2) // ((bm + bn) * row_bytes)
    sms_a_tile = gpu.sm_count // max(1, groups * cdiv(m, bm) * cdiv(problem.n, bn))
    partitions = min(sms_a_tile, problem.k // LEAST_PARTITION, MAX_PARTITIONS)
    return MatmulConfig(
        a_type=problem.a_type,
        b_type=problem.b_type,
        c_type=problem.out_type,
        transpose_b=problem.transpose_b,
        block_tile_shape=(bm, bn, row_bytes // itemsize),
        warp_tile_shape=(wm, wn, row_bytes // itemsize),
        num_pipeline_stages=max(2, min(stages, MAX_STAGES)),
        num_k_partitions=1 if problem.batch_invariant else max(1, partitions),
    )
