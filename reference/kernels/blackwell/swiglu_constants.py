"""`SwiGLUKernelConstants`: the launch constants of the Blackwell SwiGLU.

    | A stages | B stages | scale stages | barriers | bias ring | two half-width output tiles |

In a tile, row 2h of W is the gate of output column h and row 2h + 1 its up projection. So a pair is
two neighbouring columns of the accumulator or, with `AB_swapped`, two neighbouring lanes.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import BFLOAT16, OUTPUT_TYPES, Array, as_dtype
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.kernels.blackwell.config import FusedSwiGLUMatmulConfig
from tiletwin.reference.kernels.blackwell.pipelines import EPILOGUE_THREADS, BarrierRing
from tiletwin.reference.kernels.blackwell.plan import Tcgen05Plan
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.layout import Layout
from tiletwin.reference.layouts.shared_memory import Buffer, SharedMemoryPlan
from tiletwin.reference.layouts.swizzle import LINE_BYTES
from tiletwin.reference.problem import default_output_type

BIAS_STAGES = 2
BIAS_PER_LANE = 8  # the values that one lane of the bias warp fetches


@dataclass(frozen=True)
class SwiGLUKernelConstants(Tcgen05Plan[FusedSwiGLUMatmulConfig]):
    """What turns X [M, K] and W [2H, K] into Y [M, H], with no [M, 2H] in between.

    >>> constants = SwiGLUKernelConstants(FusedSwiGLUMatmulConfig(use_bias=True))
    >>> constants.CTileLayout.shape, constants.total_smem_bytes, constants.NUM_THREADS
    ((128, 32), 189312, 256)
    """

    _: KW_ONLY
    bias_type: Any = None  # c_type, or bfloat16 if that is FP8, unless stated

    config_type = FusedSwiGLUMatmulConfig

    def __post_init__(self) -> None:
        bias_type = self.bias_type
        if bias_type is None:
            bias_type = default_output_type(getattr(self.config, "c_type", BFLOAT16))
        object.__setattr__(self, "bias_type", as_dtype(bias_type, "bias_type", OUTPUT_TYPES))
        super().__post_init__()

    # From the config.

    @property
    def BM(self) -> int:
        return self.config.block_tile_shape[0]

    @property
    def BN(self) -> int:
        return self.config.block_tile_shape[1]

    @property
    def BK(self) -> int:
        return self.config.block_tile_shape[2]

    @property
    def MMA_M(self) -> int:
        return self.config.mma_shape[0]

    @property
    def MMA_N(self) -> int:
        return self.config.mma_shape[1]

    @property
    def CLUSTER_M(self) -> int:
        return self.config.cluster_shape[0]

    @property
    def CLUSTER_N(self) -> int:
        return self.config.cluster_shape[1]

    @property
    def OutputM(self) -> int:
        return self.config.output_tile_shape[0]

    @property
    def OutputN(self) -> int:
        return self.config.output_tile_shape[1]

    @property
    def HalfN(self) -> int:
        return self.OutputN // 2

    @property
    def cta_group(self) -> int:
        return self.config.cta_group

    @property
    def AB_swapped(self) -> bool:
        return self.config.AB_swapped

    # What one TMA store writes.

    @property
    def c_store_m(self) -> int:
        """Unswapped, a pair with M = 128 drains two boxes of BM rows at a time."""
        return self.OutputM if self.AB_swapped else self.BM

    @property
    def c_out_smem_inner(self) -> int:
        return self.BM // 2 if self.AB_swapped else self.HalfN

    @property
    def c_tma_inner(self) -> int:
        """On the register route nothing is stored by TMA, but the box is kept legal."""
        inner = self.c_out_smem_inner
        return max(inner, 8) if self.config.register_swiglu else inner

    @property
    def CTileLayout(self) -> Layout:
        return Layout.row_major(self.c_store_m, self.c_tma_inner, itemsize=self.c_type.itemsize)

    @property
    def CDescLayout(self) -> Layout:
        return self.CTileLayout

    @property
    def c_box(self) -> tuple[int, int]:
        """The rows and columns of one TMA store. Swapped, the tile is a run of narrower boxes."""
        rows, columns = self.CDescLayout.sizes
        if self.AB_swapped:  # a gate's lane and its up's store neighbouring rows
            columns = min(columns, self.config.swapped_box_columns(rows_at_once=2))
        return rows, columns

    @property
    def c_out_pair_tile_elems(self) -> int:
        return self.OutputM * self.c_out_smem_inner

    @property
    def c_out_tile_elems(self) -> int:
        """Swapped, those two boxes are both OutputM rows high."""
        two_boxes = self.AB_swapped and (self.cta_group, self.MMA_M) == (2, 128)
        return self.c_out_pair_tile_elems * (2 if two_boxes else 1)

    @property
    def c_out_tile_bytes(self) -> int:
        return self.c_out_tile_elems * self.config.c_type.itemsize

    # Shared memory.

    @cached_property
    def core(self) -> SharedMemoryPlan:
        return SharedMemoryPlan.pack(self._input_buffers())

    @property
    def SmemType(self) -> SharedMemoryPlan:
        """Everything but the output tiles."""
        buffers = [*self.core, *self.pipelines.buffers, *self._bias_buffers()]
        return SharedMemoryPlan(tuple(buffer for buffer in buffers if buffer.size))

    @property
    def c_out_smem_offset(self) -> int:
        return round_up(self.SmemType.total_bytes, LINE_BYTES)

    @property
    def total_smem_bytes(self) -> int:
        return self.shared_memory.total_bytes

    def _trailing_buffers(self) -> list[Buffer]:
        output = Buffer(
            name="c",
            offset=self.c_out_smem_offset,
            stage_bytes=self.c_out_tile_bytes,
            alignment=LINE_BYTES,
            stages=0 if self.config.register_swiglu else 2,
        )
        return [*self._bias_buffers(), output]

    # The bias.

    @property
    def EPILOGUE_LOAD_THREADS(self) -> int:
        return WARP_THREADS if self.config.use_bias else 0

    @property
    def num_threads(self) -> int:
        return super().num_threads + self.EPILOGUE_LOAD_THREADS

    @property
    def NUM_THREADS(self) -> int:
        return self.num_threads

    @property
    def bias_dim(self) -> int:
        return self.config.bias_dim

    @property
    def bias_ring(self) -> BarrierRing:
        return BarrierRing(
            name="bias",
            offset=self.pipelines.end,
            stages=BIAS_STAGES if self.config.use_bias else 0,
            full_arrivals=cdiv(self.bias_dim, BIAS_PER_LANE),
            empty_arrivals=EPILOGUE_THREADS,
        )

    @property
    def rings(self) -> tuple[BarrierRing, ...]:
        return (*super().rings, self.bias_ring) if self.config.use_bias else super().rings

    @property
    def Bias1DTileLayout(self) -> Layout:
        return Layout.row_major(1, self.MMA_N, itemsize=self.bias_type.itemsize)

    def Bias1DTile(self, bias: AnyArray) -> Array:
        """View the start of the bias, read-only. The kernel takes only its address."""
        view = to_numpy(bias, "bias").reshape(1, -1)[:, : self.Bias1DTileLayout.sizes[1]]
        view.flags.writeable = False
        return view

    def _bias_buffers(self) -> list[Buffer]:
        ring, size = self.bias_ring, self.bias_dim * self.bias_type.itemsize
        values = Buffer(name="bias", offset=ring.end, stage_bytes=size, stages=ring.stages)
        return [*ring.buffers, values]
