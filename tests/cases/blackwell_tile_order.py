"""The order of the output tiles: which one a cluster computes for each position in the grid.

The hardware starts clusters roughly in grid order. Tiles that run at the same time share their
operands in L2, so it pays to turn that order into a compact patch of the output.
"""

from tiletwin.reference.base.integers import round_down
from tiletwin.reference.kernels.blackwell.config import Tcgen05Config


def remap_cluster(
    cluster: tuple[int, int], clusters: tuple[int, int], swizzle_size: int, raster_order: str
) -> tuple[int, int]:
    """Walk strips `swizzle_size` wide, down one and up the next. Ragged edges stay in place.

    >>> [remap_cluster((m, 0), (4, 4), 2, "along_m") for m in range(4)]
    [(0, 0), (0, 1), (1, 0), (1, 1)]
    """
    (m, n), (down, across), width = cluster, clusters, swizzle_size
    if raster_order == "along_n":
        n, m = divmod(m * across + n, down)
    if width == 0 or m >= round_down(down, width) or n >= round_down(across, width):
        return m, n
    along_strip = m // width + down // width * (n % width)
    if n // width % 2:
        along_strip = round_down(down, width) - 1 - along_strip
    return along_strip, round_down(n, width) + m % width


def tile_of(
    config: Tcgen05Config, block: tuple[int, int], grid: tuple[int, ...]
) -> tuple[int, int]:
    """The tile that belongs to a block index, whichever CTA ends up computing it."""
    cluster_m, cluster_n, _ = config.cluster_shape
    m, n = remap_cluster(
        (block[0] // cluster_m, block[1] // cluster_n),
        (grid[0] // cluster_m, grid[1] // cluster_n),
        config.block_swizzle_size,
        config.raster_order,
    )
    return m * cluster_m + block[0] % cluster_m, n * cluster_n + block[1] % cluster_n
