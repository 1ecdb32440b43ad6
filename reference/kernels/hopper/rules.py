"""The rules of a config for the wgmma kernel."""

from typing import TYPE_CHECKING

from tiletwin.reference.base.arguments import require, require_axis, require_one_of
from tiletwin.reference.base.element_types import INT8
from tiletwin.reference.kernels.hopper.plan import (
    ROW_BYTES,
    SHORT_PACKED_ROWS,
    SHORT_ROWS,
    WGMMA_M,
    accumulator_budget,
)

if TYPE_CHECKING:
    from tiletwin.reference.kernels.config import MatmulConfig


def check_wgmma(config: "MatmulConfig") -> None:
    """Refuse what the kernel cannot be built for."""
    block, mma, cluster = config.block_tile_shape, config.mma_shape, config.cluster_shape
    size, consumers = config.a_type.itemsize, config.num_consumer
    require_axis("mma_shape", mma, 1, range(8, 257, 8), "wgmma's N is a multiple of 8 up to 256")
    require_axis("mma_shape", mma, 2, [32 // size], f"wgmma is 32 bytes of {config.a_type} deep")
    if config.a_type == INT8:
        rule = "for int8, wgmma's N is 8, 24 or a multiple of 16"
        require_axis("mma_shape", mma, 1, (8, 24, *range(16, 257, 16)), rule)
    require_one_of("num_consumer", consumers, (1, 2, 3), "there are 1 to 3 consumer warpgroups")

    if consumers == 3:  # the assembler fits each instruction into the registers at launch
        rule = "with 3 consumers a thread starts with 128 registers, which holds an N of 192"
        require_axis("mma_shape", mma, 1, range(8, 193, 8), rule)

    if config.tile_schedule == "ping_pong":
        require_one_of("num_consumer", consumers, [2], "ping-pong takes two consumers")
    if config.tile_schedule != "cooperative":
        rule = f"only the cooperative schedule splits K, and this one is {config.tile_schedule}"
        require_one_of("num_k_partitions", config.num_k_partitions, [1], rule)

    sharing = config.consumers_a_tile
    rows = WGMMA_M * sharing
    rule = f"BM is at most 256, and {sharing} consumers each take whole blocks of {WGMMA_M} rows"
    is_plain = consumers == 1 and cluster == (1, 1, 1) and config.tile_schedule == "cooperative"
    tall = list(range(rows, 257, rows))
    short = [SHORT_ROWS, SHORT_PACKED_ROWS] if is_plain else []
    require_axis("block_tile_shape", block, 0, short + tall, rule)
    require_axis("block_tile_shape", block, 1, [mma[1]], f"BN is the N of mma_shape {mma}")
    rule = f"BK is one swizzled row of {ROW_BYTES} bytes"
    require_axis("block_tile_shape", block, 2, [ROW_BYTES // size], rule)
    budget = accumulator_budget(consumers)
    rule = f"a consumer's thread has room for {budget} accumulators"
    heights = short + [bm for bm in tall if bm // rows * block[1] // 2 <= budget]
    require_axis("block_tile_shape", block, 0, heights, rule)
    if (warp := config.warp_tile_shape) is not None:
        share = (block[0] // sharing, *block[1:])
        rule = "with wgmma it is one consumer's share of the block, or else None"
        require(warp == share, "warp_tile_shape", warp, rule, share)

    require_one_of("k_group_size", config.k_group_size, (1, 2, 4), "a stage holds 1, 2 or 4 tiles")
    rule = "only the mma.sync kernel splits K between warps"
    require_one_of("num_warp_k_partitions", config.num_warp_k_partitions, [1], rule)
    require_axis("cluster_shape", cluster, 0, (1, 2, 4), "a cluster is 1, 2 or 4 CTAs each way")
    widths = [width for width in (1, 2, 4) if width * cluster[0] <= 8]
    rule = "a cluster is 1, 2 or 4 CTAs each way, and 8 in all"
    require_axis("cluster_shape", cluster, 1, widths, rule)
    depths = [x for x in (1, config.num_k_partitions) if x * cluster[0] * cluster[1] <= 8]
    rule = "along K a cluster has 1 CTA or num_k_partitions of them, and it has 8 in all"
    require_axis("cluster_shape", cluster, 2, depths, rule)
    if cluster[2] > 1:
        rule = "a cluster adds its partitions in float32"
        require_one_of("split_k_reduction_scheme", config.split_k_reduction_scheme, [1], rule)
    if config.partitioned_multicast:
        rule = f"partitioned_multicast cuts the {block[1]} rows of B into groups of 8"
        heights = [height for height in (1, 2, 4) if block[1] % (8 * height) == 0]
        require_axis("cluster_shape", cluster, 0, heights, rule)
