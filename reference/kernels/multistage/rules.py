"""The rules of a config for the multistage (mma.sync) kernel."""

from typing import TYPE_CHECKING

from tiletwin.reference.base.arguments import Shape, require, require_axis, require_one_of

if TYPE_CHECKING:
    from tiletwin.reference.kernels.config import MatmulConfig

MAX_THREADS = 1024


def check_multistage(config: "MatmulConfig") -> None:
    """Refuse what the kernel cannot be built for."""
    block, warp, mma_k = config.block_tile_shape, config.warp_tile, config.mma_shape[2]
    mma = (16, 8, 32 // config.a_type.itemsize)
    rule = f"mma.sync multiplies {config.a_type.name} as {mma}, and wgmma as (64, N, {mma[2]})"
    require(config.mma_shape == mma, "mma_shape", config.mma_shape, rule, mma)
    for field, off in [
        ("cluster_shape", (1, 1, 1)),
        ("num_consumer", 1),
        ("tile_schedule", "cooperative"),
        ("partitioned_multicast", False),
    ]:
        value = getattr(config, field)
        require(value == off, field, value, "only a wgmma mma_shape has clusters and roles", off)

    depths = [mma_k * steps for steps in (2, 4, 8)]
    rule = f"BK must hold 2, 4 or 8 instructions of depth {mma_k}"
    require_axis("block_tile_shape", block, 2, depths, rule)
    require_axis("warp_tile_shape", warp, 2, [block[2]], "a warp is as deep as its block")
    for axis in (0, 1):
        sizes = (16, 32, 64, 128, 256)
        require_axis("block_tile_shape", block, axis, sizes, "BM and BN are powers of two to 256")
        rule = f"a warp's tile is 16 to 128 wide and divides block_tile_shape {block}"
        require_axis(
            "warp_tile_shape", warp, axis, [s for s in sizes[:4] if s <= block[axis]], rule
        )
    steps = block[2] // mma_k
    rule = f"two groups of fragments must divide the {steps} instructions of a stage"
    groups = [size for size in (1, 2, 4) if steps % (2 * size) == 0]
    require_one_of("k_group_size", config.k_group_size, groups, rule)

    threads = config.num_warps_m * config.num_warps_n * 32
    rule = f"it makes {threads} threads of block_tile_shape {block}, and a CTA has {MAX_THREADS}"
    require(threads <= MAX_THREADS, "warp_tile_shape", warp, rule, _enlarged(warp, threads))
    rule = f"groups of {threads} threads pair off, and a CTA has {MAX_THREADS} threads"
    counts = [count for count in (1, 2, 4, 8) if count * threads <= MAX_THREADS]
    require_one_of("num_warp_k_partitions", config.num_warp_k_partitions, counts, rule)


def _enlarged(warp: Shape, threads: int) -> Shape:
    """Double a warp's shorter side until the threads fit a CTA."""
    if threads <= MAX_THREADS:
        return warp
    wm, wn, wk = warp
    return _enlarged((2 * wm, wn, wk) if wm <= wn else (wm, 2 * wn, wk), threads // 2)
