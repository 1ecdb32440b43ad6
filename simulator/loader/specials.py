"""The special registers, such as `%tid.x`."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from tiletwin.hw.program.launches import Dim3
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.simulator.core.lanes import LANE_IDS
from tiletwin.simulator.core.shared_layout import RANK_SHIFT, RESERVED_OFFSET
from tiletwin.simulator.machine.regions import GRID_REGION, allocation_address

if TYPE_CHECKING:
    from tiletwin.simulator.machine.warp import Warp

Reader: TypeAlias = Callable[["Warp"], int | Array]

RESERVED_SHARED = "%reserved_smem_offset_1"


@lru_cache(maxsize=256)
def _thread_index(block: Dim3, warp: int, axis: int) -> Array:
    index: Array = (warp * WARP_THREADS + LANE_IDS) // math.prod(block[:axis]) % block[axis]
    return index


def _along(axis: int) -> dict[str, Reader]:
    return {
        "%tid": lambda warp: _thread_index(warp.machine.geometry.block, warp.index, axis),
        "%ntid": lambda warp: warp.machine.geometry.block[axis],
        "%ctaid": lambda warp: warp.cta.indices[axis],
        "%nctaid": lambda warp: warp.machine.geometry.grid[axis],
        "%cluster_ctaid": lambda warp: warp.cta.index[axis] % warp.machine.cluster_shape[axis],
        "%cluster_nctaid": lambda warp: warp.machine.cluster_shape[axis],
        "%clusterid": lambda warp: warp.cta.indices[axis] // warp.machine.cluster_shape[axis],
        "%nclusterid": lambda warp: (
            warp.machine.geometry.grid[axis] // warp.machine.cluster_shape[axis]
        ),
    }


# These keep their value for as long as a warp lives.
FIXED: dict[str, Reader] = {
    **{
        f"{name}.{letter}": reader
        for axis, letter in enumerate("xyz")
        for name, reader in _along(axis).items()
    },
    "%laneid": lambda warp: LANE_IDS,
    "%warpid": lambda warp: warp.index,
    "%nwarpid": lambda warp: 64,
    "%smid": lambda warp: warp.cta.serial % warp.machine.gpu.sm_count,
    "%nsmid": lambda warp: warp.machine.gpu.sm_count,
    "%gridid": lambda warp: 1,
    "%cluster_ctarank": lambda warp: warp.cta.rank,
    "%cluster_nctarank": lambda warp: math.prod(warp.machine.cluster_shape),
    "%is_explicit_cluster": lambda warp: warp.machine.geometry.cluster is not None,
    "%lanemask_eq": lambda warp: 1 << LANE_IDS,
    "%lanemask_lt": lambda warp: (1 << LANE_IDS) - 1,
    "%lanemask_le": lambda warp: (2 << LANE_IDS) - 1,
    "%lanemask_gt": lambda warp: -(2 << LANE_IDS),
    "%lanemask_ge": lambda warp: -(1 << LANE_IDS),
    # Cooperative groups find their scratch space through these three.
    "%envreg1": lambda warp: allocation_address(GRID_REGION) >> 32,
    "%envreg2": lambda warp: allocation_address(GRID_REGION) % 2**32,
    RESERVED_SHARED: lambda warp: RESERVED_OFFSET + (warp.cta.rank << RANK_SHIFT),
    "%dynamic_smem_size": lambda warp: warp.machine.geometry.shared_bytes,
    "%total_smem_size": lambda warp: (
        warp.machine.shared_layout.end - warp.machine.shared_layout.start
    ),
}

# The simulator has no time, so these count instructions. Each is shifted right by its number here.
TIMERS = {
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32),
}

# These depend on when and where a CTA runs, and so on every other CTA.
OF_THE_MOMENT = ("%smid", *TIMERS)
