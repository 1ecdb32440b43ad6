"""`BlockScaledSmem`: the shared memory of one CTA of the Blackwell matmul.

| A stages | B stages | two C tiles | SFA stages | SFB stages | barriers |
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.blackwell.config import (
    ATOM_ROWS,
    BlockScaledMatmulConfig,
)
from tiletwin.reference.kernels.blackwell.plan import Tcgen05Plan
from tiletwin.reference.layouts.shared_memory import SWIZZLE_ALIGNMENT, Buffer, SharedMemoryPlan
from tiletwin.reference.layouts.swizzle import LINE_BYTES
from tiletwin.reference.scaling.formats import UINT8

# Seen as a tile, a scale atom is 32 rows of 16 bytes.
_ATOM_DIM0, _ATOM_DIM1 = 32, 16


@dataclass(frozen=True)
class BlockScaledSmem(Tcgen05Plan[BlockScaledMatmulConfig]):
    """The map of shared memory for C = (A·SFA)(B·SFB)ᵀ. A dense config has no scale tiles.

    >>> config = BlockScaledMatmulConfig(scaling_kind="nvfp4", mma_shape=(128, 128), cta_group=1)
    >>> smem = BlockScaledSmem(config)
    >>> smem.a_tiles().shape, smem.sfa_tiles().shape, smem.core["sfa"].offset, smem.size_in_bytes
    ((5, 128, 128), (5, 32, 64), 196608, 217312)
    """

    _: KW_ONLY
    sfa_dtype: Any = None
    sfb_dtype: Any = None

    config_type = BlockScaledMatmulConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("sfa_dtype", "sfb_dtype"):
            self._agree(name, self.config.scale_type)

    @cached_property
    def core(self) -> SharedMemoryPlan:
        a, b, sfa, sfb = self._input_buffers()
        c = Buffer(
            name="c",
            stage_bytes=math.prod(self.config.output_tile_shape) * self.config.c_type.itemsize,
            stages=self.config.num_output_stages,
            alignment=SWIZZLE_ALIGNMENT,
            swizzle=self.config.c_swizzle,
        )
        return SharedMemoryPlan.pack([a, b, c, sfa, sfb])

    @property
    def size_in_bytes(self) -> int:
        return self.shared_memory.total_bytes

    @property
    def c_box(self) -> tuple[int, int]:
        """The rows and columns of one TMA store. A swizzled row is at most 128 bytes."""
        block_m, width = self.config.block_tile_shape[0], self.config.drain_width
        if self.config.AB_swapped:
            line = LINE_BYTES // self.config.c_type.itemsize
            columns = line if self.config.c_swizzle else self.config.swapped_box_columns()
            return width, min(block_m, columns)
        return block_m, width

    # The scale tiles.

    @property
    def sfa_dim0(self) -> int:
        return _ATOM_DIM0 * (self.config.block_tile_shape[0] // ATOM_ROWS)

    @property
    def sfb_dim0(self) -> int:
        """This follows the MMA's N, not BN: each CTA of a pair needs the scales of all of B."""
        return _ATOM_DIM0 * cdiv(self.config.mma_shape[1], ATOM_ROWS)

    @property
    def sfa_dim1(self) -> int:
        return _ATOM_DIM1 * self.config.num_sf_k_tiles

    @property
    def sfb_dim1(self) -> int:
        return self.sfa_dim1

    # The accessors, besides `a_tiles` and `b_tiles`. All show the bytes in the order of memory.

    def c_tiles(self) -> Array:
        """View the two output tiles as [2, OutputM, OutputN]. Each is a run of `c_box` boxes."""
        return self._view("c", self.config.c_type, *self.config.output_tile_shape)

    def sfa_tiles(self) -> Array:
        """View the stages of A's scales as [S, sfa_dim0, sfa_dim1]."""
        return self._view("sfa", self.sfa_dtype or UINT8, self.sfa_dim0, self.sfa_dim1)

    def sfb_tiles(self) -> Array:
        """View the stages of B's scales as [S, sfb_dim0, sfb_dim1]."""
        return self._view("sfb", self.sfb_dtype or UINT8, self.sfb_dim0, self.sfb_dim1)

    # The sizes. They count elements of mixed types, not bytes, and two FP4 values count as one.

    def ab_pipeline_size(self) -> int:
        block_m, block_n, block_k = self.config.block_tile_shape
        return self.config.num_pipeline_stages * (block_m + block_n) * block_k

    def sf_pipeline_size(self) -> int:
        stage = self.sfa_dim0 * self.sfa_dim1 + self.sfb_dim0 * self.sfb_dim1
        return self.config.num_pipeline_stages * stage

    def c_output_size(self) -> int:
        return self.config.num_output_stages * math.prod(self.config.output_tile_shape)

    def total_tile_size(self) -> int:
        return self.ab_pipeline_size() + self.sf_pipeline_size() + self.c_output_size()
