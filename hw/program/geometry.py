"""The shape of a launch, and the limits that the driver puts on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.arguments import is_integer
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu

Dims: TypeAlias = int | Sequence[int]

MAX_GRID: Dim3 = (2**31 - 1, 65535, 65535)
MAX_BLOCK: Dim3 = (1024, 1024, 64)
MAX_BLOCK_THREADS = 1024
MAX_CLUSTER_CTAS = 16
PORTABLE_CLUSTER_CTAS = 8  # a larger cluster needs the kernel's non-portable attribute


class Geometry(NamedTuple):
    """A launch's sizes, checked and padded to three axes."""

    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    shared_bytes: int


def as_dim3(value: Dims, what: str, fill: int = 1) -> Dim3:
    """Read an integer or up to three of them as (x, y, z).

    >>> as_dim3(128, "block"), as_dim3((4, 2), "grid")
    ((128, 1, 1), (4, 2, 1))
    """
    sizes = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(sizes) <= 3 or not all(map(is_integer, sizes)):
        raise InvalidTypeError(
            f"{what} is {value!r}, but must be an integer or a tuple of one to three integers."
        )
    x, y, z = (int(size) for size in [*sizes, fill, fill][:3])
    return x, y, z


def check_geometry(
    gpu: Gpu, *, grid: Dims, block: Dims, cluster: Dims | None = None, shared_bytes: int = 0
) -> Geometry:
    """Refuse what `cuLaunchKernel` would, with the reason that the driver does not give."""
    grid, block = _within(grid, "grid", MAX_GRID), _within(block, "block", MAX_BLOCK)
    if math.prod(block) > MAX_BLOCK_THREADS:
        raise InvalidValueError(
            f"block is {block}, which is {math.prod(block)} threads, and the limit is "
            f"{MAX_BLOCK_THREADS}. Use a smaller block and a larger grid."
        )
    if not is_integer(shared_bytes):
        raise InvalidTypeError(f"shared_bytes is {shared_bytes!r}, but must be an integer.")
    if not 0 <= shared_bytes <= gpu.shared_bytes_per_cta:
        raise InvalidValueError(
            f"shared_bytes is {shared_bytes}, but a CTA on {gpu.name} may have 0 to "
            f"{gpu.shared_bytes_per_cta}. Use smaller tiles or fewer stages."
        )
    checked = None if cluster is None else _check_cluster(gpu, grid, cluster)
    return Geometry(grid, block, checked, int(shared_bytes))


def _check_cluster(gpu: Gpu, grid: Dim3, cluster: Dims) -> Dim3:
    cluster = _within(cluster, "cluster", (MAX_CLUSTER_CTAS,) * 3)
    ctas = math.prod(cluster)
    if ctas > 1 and gpu.capability < 90:
        raise InvalidValueError(
            f"cluster is {cluster}, but {gpu.name} has no clusters. They begin with Hopper."
        )
    if ctas > MAX_CLUSTER_CTAS:
        raise InvalidValueError(
            f"cluster is {cluster}, which is {ctas} CTAs, and the limit is {MAX_CLUSTER_CTAS}."
        )
    if any(size % step for size, step in zip(grid, cluster, strict=True)):
        raise InvalidValueError(
            f"grid is {grid}, which is not a multiple of the cluster {cluster}. Round the grid up."
        )
    return cluster


def _within(value: Dims, what: str, limits: Dim3) -> Dim3:
    sizes = as_dim3(value, what)
    for axis, size, limit in zip("xyz", sizes, limits, strict=True):
        if not 1 <= size <= limit:
            raise InvalidValueError(f"{what}.{axis} is {size}, but must be from 1 to {limit}.")
    return sizes
