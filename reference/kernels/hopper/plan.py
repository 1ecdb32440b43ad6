"""The plan of the wgmma kernel.

Here A and B are the instruction's operands: A supplies the accumulator's rows and B its columns.
With `AB_swapped`, A is the caller's b.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.reference.base.element_types import E2M3, E3M2, Array
from tiletwin.reference.base.gpus import GPUS, Gpu
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.layouts.shared_memory import (
    BARRIER_BYTES,
    SWIZZLE_ALIGNMENT,
    Buffer,
    SharedMemoryPlan,
)
from tiletwin.reference.layouts.staging import SLOT_BYTES, STRIP_ROWS, Staging
from tiletwin.reference.problem import Problem
from tiletwin.reference.scaling.quantized import FORMATS, BlockFormat

if TYPE_CHECKING:
    from tiletwin.reference.kernels.config import MatmulConfig

WGMMA_M = 64
ROW_BYTES = 128  # a K tile is one row of the widest swizzle deep
WARPGROUP_THREADS = 128
SCALE_BATCH_BYTES = 16  # of each row of scales, which is the least that TMA moves
TMA_ALIGNMENT = 128
HELD_PLACE = 8  # registers that say where a held tile belongs
SHORT_ROWS, SHORT_PACKED_ROWS = 8, 32  # the tiles that have fewer rows than a wgmma
GATE_ROWS = 8  # for SwiGLU a tile holds 8 gate rows, then their 8 up rows, and so on

# Registers a thread, (producer, consumer), by the number of consumers. An SM has 65,536.
_REGISTERS = {1: (255, 255), 2: (40, 232), 3: (32, 160)}


def accumulator_budget(consumers: int) -> int:
    """Count the registers that a consumer's thread can spare for sums."""
    return min(_REGISTERS[consumers][1] - 24, 208)


def resident_clusters(gpu: Gpu, size: int | Array) -> Array:
    """Count the clusters that run at once, at one CTA an SM.

    A cluster must lie within one group of 16 or 18 SMs, so those larger than 2 leave some idle.
    """
    sms = np.where(size <= 2, gpu.sm_count, gpu.sm_count * 10 // 11)
    return np.asarray(np.maximum(1, sms // size))


def packed_depths(problem: Problem) -> list[int]:
    """List the depths of a stage at which the weights can stay packed until they are in registers.

    A stage's weights must fit in one swizzled row, and its scales in one batch. TMA pads K with
    zero bytes, and these must widen to something finite.
    """
    if not (problem.b_format and problem.widens) or problem.b_scale_type is None:
        return []
    format = FORMATS[problem.b_format]
    if format.element in (E2M3, E3M2) or problem.k % (
        format.block if format.is_int4 else format.per_byte
    ):
        return []
    deepest = ROW_BYTES * format.per_byte
    if not format.scales_whole_rows:
        deepest = min(deepest, SCALE_BATCH_BYTES // problem.b_scale_type.itemsize * format.block)
    return [depth for depth in (64, 128, 256) if depth <= deepest]


def short_heights(problem: Problem, is_packed: bool) -> list[int]:
    """List the heights of tile, below wgmma's own, that can serve a problem.

    Packed weights come from registers, so each of the four warps can widen 8 rows in place of 16.
    A descriptor can only repeat the same 8 rows, by a stride of 0.
    """
    if problem.order or problem.is_blockwise:
        return []
    return [SHORT_PACKED_ROWS if is_packed else SHORT_ROWS]


@dataclass(frozen=True, kw_only=True)
class OperandPlan:
    """What one stage holds of one operand."""

    rows: int  # along M or N
    sharers: int  # the CTAs of the cluster that need the same tile
    parts: int  # of which this many each fetch a part
    tiles: int  # K tiles a stage
    row_bytes: int = ROW_BYTES  # of one tile, and its swizzle
    gated: bool = False
    rows_per_scale: int = 0  # rows of the operand that share their scales, or 0 if it has none
    scale_group: int = 1  # rows of a tile that are sure to

    @property
    def stage_bytes(self) -> int:
        return self.tiles * self.rows * self.row_bytes

    @property
    def scale_boxes(self) -> tuple[int, int]:
        """A batch of scales, as (boxes, rows of scales in each)."""
        if self.rows_per_scale <= 1:
            return self.rows_per_scale, self.rows
        touched = cdiv(self.rows + self.rows_per_scale - self.scale_group, self.rows_per_scale)
        return (2, touched + 1) if self.gated else (1, touched)

    @property
    def scale_slot_bytes(self) -> int:
        boxes, rows = self.scale_boxes
        return boxes * round_up(rows * SCALE_BATCH_BYTES, TMA_ALIGNMENT)


@dataclass(frozen=True)
class WgmmaPlan:
    """The kernel's numbers for a config. The problem adds what scales and SwiGLU need."""

    config: "MatmulConfig"
    problem: Problem | None = None

    @property
    def gated(self) -> bool:
        """With a workspace, the reducing kernel applies SwiGLU instead."""
        return bool(self.problem and self.problem.order) and not self.config.needs_workspace

    @property
    def promoted(self) -> bool:
        return promotes("wgmma", self.problem or self.config)

    @cached_property
    def packed_format(self) -> BlockFormat | None:
        """The weights' format, if they stay packed until they are in registers.

        Only wgmma's A may come from registers, so the operands must be swapped.
        """
        config, problem = self.config, self.problem
        if not (problem and config.AB_swapped and not config.needs_workspace):
            return None
        return (
            FORMATS[str(problem.b_format)] if self.stage_depth in packed_depths(problem) else None
        )

    @property
    def stage_depth(self) -> int:
        return self.config.block_tile_shape[2] * self.config.k_group_size

    @cached_property
    def a(self) -> OperandPlan:
        return self._operand(axis=0)

    @cached_property
    def b(self) -> OperandPlan:
        return self._operand(axis=1)

    def _operand(self, axis: int) -> OperandPlan:
        config, problem = self.config, self.problem
        is_weights = (axis == 1) != config.AB_swapped
        rows, gated = config.block_tile_shape[axis], self.gated and is_weights
        sharers = config.cluster_shape[1 - axis]
        parts = sharers if config.partitioned_multicast else 1
        if gated:  # a part keeps gate rows with their up rows
            parts = math.gcd(parts, rows // (2 * GATE_ROWS))
        tiles, row_bytes = config.k_group_size, ROW_BYTES
        rows_per_scale, scale_group = 0, 1
        if is_weights and (packed := self.packed_format):
            tiles, row_bytes = 1, self.stage_depth // packed.per_byte
            rows_per_scale = 0 if packed.scales_whole_rows else 1
        elif problem and problem.is_blockwise:
            name = problem.b_format if is_weights else problem.a_format
            rows_per_scale = FORMATS[str(name)].block_rows
            scale_group = math.gcd(rows, rows_per_scale)
            if gated:  # the up rows may start anywhere in a block, and gates pair with them by 8
                scale_group = math.gcd(scale_group, problem.n)
                scale_group = scale_group if scale_group >= 2 * GATE_ROWS else 1
        return OperandPlan(
            rows=rows,
            sharers=sharers,
            parts=parts,
            tiles=tiles,
            row_bytes=row_bytes,
            gated=gated,
            rows_per_scale=rows_per_scale,
            scale_group=scale_group,
        )

    @property
    def has_scales(self) -> bool:
        return self.a.rows_per_scale > 0

    @property
    def has_zero_points(self) -> bool:
        return bool(self.packed_format and self.problem and self.problem.b_has_zero_points)

    @property
    def scale_batch_bytes(self) -> int:
        """What a stage expects beyond its tiles, when it brings a batch of scales."""
        rows = sum(math.prod(x.scale_boxes) for x in (self.a, self.b))
        return SCALE_BATCH_BYTES * (rows + self.has_zero_points * self.a.rows)

    @property
    def consumer_warps(self) -> int:
        return 4 * self.config.num_consumer

    @property
    def cluster_size(self) -> int:
        return math.prod(self.config.cluster_shape)

    @property
    def slab_rows(self) -> int:
        """The rows of the caller's a that one cluster's tile covers."""
        axis = int(self.config.AB_swapped)
        return self.config.block_tile_shape[axis] * self.config.cluster_shape[axis]

    def resident_clusters(self, gpu: Gpu) -> int:
        return int(resident_clusters(gpu, self.cluster_size))

    @property
    def expected_bytes(self) -> int:
        """What TMA delivers to a stage, in tiles, whichever CTA asked."""
        return self.a.stage_bytes + self.b.stage_bytes

    @property
    def full_arrivals(self) -> int:
        """Only the thread that announces the bytes arrives."""
        return 1

    @property
    def empty_arrivals(self) -> int:
        """Multicast refills a stage in other CTAs too, so all their consumer warps must be done."""
        return 4 * self.config.consumers_a_tile * math.prod(self.config.cluster_shape[:2])

    @property
    def registers(self) -> tuple[int, int]:
        """Registers a thread for the producer and for a consumer."""
        return _REGISTERS[self.config.num_consumer]

    @property
    def accumulators(self) -> int:
        """Registers that hold sums, in each thread of a consumer."""
        rows, columns, _ = self.config.warp_tile
        return (cdiv(rows, WGMMA_M) + self.promoted) * WGMMA_M * columns // WARPGROUP_THREADS

    @property
    def is_short(self) -> bool:
        """Whether the tile has fewer rows than a wgmma."""
        return self.config.block_tile_shape[0] < WGMMA_M

    @property
    def can_hold_a_tile(self) -> bool:
        """Whether a tile's rounded outputs can wait in registers while the next one is summed."""
        config, staging = self.config, self.staging
        if not (staging and staging.in_matrices) or config.tile_schedule == "ping_pong":
            return False
        if self.promoted or self.packed_format:  # their loops use the spare registers
            return False
        pairs = self.accumulators // (4 if self.gated else 2)
        return self.accumulators + pairs + HELD_PLACE <= accumulator_budget(config.num_consumer)

    @property
    def partial_sums(self) -> Buffer:
        """Where a CTA collects every partition's sums for the strips that it finishes."""
        bm, bn, _ = self.config.block_tile_shape
        partitions = self.config.cluster_shape[2]
        strips = round_up(bm // STRIP_ROWS, partitions) if partitions > 1 else 0
        return Buffer(name="partial_sums", stage_bytes=4 * STRIP_ROWS * bn, stages=strips)

    @property
    def staging(self) -> Staging | None:
        """How the output passes through shared memory, unless it leaves from registers."""
        config = self.config
        if config.register_swiglu or config.needs_workspace or self.is_short:
            return None
        staging = Staging(
            columns=config.block_tile_shape[1],
            out_type=config.c_type,
            swapped=config.AB_swapped,
            gated=self.gated,
        )
        return staging if staging.has_whole_vectors else None

    @cached_property
    def staging_slots(self) -> int:
        """A warp fills one slot while TMA drains another, unless the ring leaves room for one."""
        return 2 if self._pack(2).total_bytes <= GPUS["h100"].shared_bytes_per_cta else 1

    @cached_property
    def shared_memory(self) -> SharedMemoryPlan:
        return self._pack(self.staging_slots)

    def _pack(self, slots: int) -> SharedMemoryPlan:
        stages, staging = self.config.num_pipeline_stages, self.staging
        schedule = self.config.tile_schedule

        def tiles(name: str, operand: OperandPlan) -> Buffer:
            return Buffer(
                name=name,
                stage_bytes=operand.stage_bytes,
                stages=stages,
                alignment=SWIZZLE_ALIGNMENT,
                swizzle=operand.row_bytes,
            )

        def scales(name: str, operand: OperandPlan) -> Buffer:
            size = operand.scale_slot_bytes
            return Buffer(name=name, stage_bytes=size, stages=stages, alignment=TMA_ALIGNMENT)

        # The partial sums reuse the ring's bytes, which a shallow ring may have too few of.
        ring, sums = [tiles("a", self.a), tiles("b", self.b)], self.partial_sums
        lacking = max(0, sums.size - SharedMemoryPlan.pack(ring).total_bytes)
        memory = SharedMemoryPlan.pack(
            [
                *ring,
                Buffer(name="spare", stage_bytes=lacking),
                Buffer(
                    name="staging",
                    stage_bytes=SLOT_BYTES,
                    stages=self.consumer_warps * slots if staging else 0,
                    alignment=SWIZZLE_ALIGNMENT,
                    swizzle=staging.swizzle if staging else 0,
                ),
                scales("a_scales", self.a),
                scales("b_scales", self.b),
                *([scales("zero_points", self.a)] if self.has_zero_points else []),
                Buffer(name="full", stage_bytes=BARRIER_BYTES, stages=stages, alignment=8),
                Buffer(name="empty", stage_bytes=BARRIER_BYTES, stages=stages, alignment=8),
                Buffer(
                    name="turns", stage_bytes=BARRIER_BYTES, stages=2 * (schedule == "ping_pong")
                ),
                Buffer(name="sums_arrived", stage_bytes=BARRIER_BYTES * bool(sums.size)),
                Buffer(name="ticket", stage_bytes=4 * (schedule == "stream_k")),
            ]
        )
        return SharedMemoryPlan((*memory, sums)) if sums.size else memory
