"""The plan of the multistage (mma.sync) kernel: its tiles, their cost in banks, and its memory.

As in the wgmma plan, A and B name the instruction's operands, which `AB_swapped` exchanges.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.occupancy import occupancy
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.layouts import (
    Layout,
    Wavefronts,
    ldmatrix_wavefronts,
    mma_a_fragment,
    operand_tile,
    wavefronts,
)
from tiletwin.reference.layouts.descriptors import INSTRUCTION_DEPTH_BYTES, Major
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.shared_memory import SWIZZLE_ALIGNMENT, Buffer, SharedMemoryPlan
from tiletwin.reference.layouts.staging import SLOT_BYTES, STRIP_ROWS, Staging
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, swizzle, widest_swizzle
from tiletwin.reference.problem import Problem

if TYPE_CHECKING:
    from tiletwin.reference.kernels.config import MatmulConfig

_MOST_THREADS = 1536  # asking an SM for more would leave each too few registers
_OTHER_REGISTERS = 48  # a thread's addresses, counters and temporaries


@dataclass(frozen=True, kw_only=True)
class TilePlan:
    """What one stage holds of one operand: `rows` along M or N, by `depth` along K.

    It keeps the direction that it has in global memory. A line is one of its contiguous runs: a
    row if it is K-major, and all rows at one k if it is MN-major.
    """

    rows: int
    depth: int
    itemsize: int
    major: Major
    swizzled: bool = True
    gated: bool = False  # rows come as 8 of the gate, then their 8 of the up projection

    @property
    def stage_bytes(self) -> int:
        return self.rows * self.depth * self.itemsize

    @property
    def panel_width(self) -> int:
        """Lines are cut into panels of this many bytes."""
        length = self.depth if self.major == "k" else self.rows
        return max(widest_swizzle(length * self.itemsize), CHUNK_BYTES)

    @property
    def swizzle(self) -> int:
        return widest_swizzle(self.panel_width) if self.swizzled else 0

    @property
    def traded_k_bits(self) -> tuple[int, int]:
        """The two bits of k that trade places to give its line.

        The swizzle spreads eight neighbouring lines over the banks, which suits 16-bit elements.
        In an MN-major tile, TF32 reads 32 bytes from each of k = 0 to 3 at once, and FP8 reads
        k = 0, 1, 4, 5, 8, 9, 12 and 13. Reordering the lines spreads those too.
        """
        if self.major == "k" or self.itemsize == 2:
            return 0, 0
        if self.itemsize == 1:
            return 1, 3
        return (0, 2) if self.panel_width == 128 else (1, 2)

    @cached_property
    def layout(self) -> Layout:
        """Where element [row, k] lives."""
        plain = operand_tile(self.rows, self.depth, self.itemsize, self.major)
        plain = replace(plain, swizzle=self.swizzle)
        low, high = self.traded_k_bits
        if low == high:
            return plain
        line = self.panel_width // self.itemsize
        strides = [line << bit for bit in range(self.depth.bit_length() - 1)]
        strides[low], strides[high] = strides[high], strides[low]
        return replace(
            plain,
            shape=(plain.shape[0], (2,) * len(strides)),
            stride=(plain.stride[0], tuple(strides)),
        )

    @property
    def copy_wavefronts(self) -> Wavefronts:
        """What cp.async costs to fill the tile. Threads take its chunks in order."""
        chunks = swizzle(np.arange(0, self.stage_bytes, CHUNK_BYTES), self.swizzle)
        return wavefronts(chunks.reshape(-1, WARP_THREADS), CHUNK_BYTES, store=True)

    @property
    def read_wavefronts(self) -> Wavefronts:
        """What it costs to load the whole tile into fragments once, 16 rows by 32 bytes a time."""
        step = INSTRUCTION_DEPTH_BYTES // self.itemsize
        addresses = self.layout.addresses().reshape(-1, STRIP_ROWS, self.depth // step, step)
        blocks = addresses.swapaxes(1, 2)  # [strip, step, row, k]
        if self.major == "k":
            return ldmatrix_wavefronts(blocks[..., :: step // 2].swapaxes(-1, -2))
        if self.itemsize == 2:
            return ldmatrix_wavefronts(blocks[..., ::8, :])
        if self.itemsize == 4:  # ldmatrix cannot transpose these, so each register is one load
            registers = mma_a_fragment(step, 32).to_registers(blocks)
            return wavefronts(registers.swapaxes(-1, -2), self.itemsize)
        lane = np.arange(WARP_THREADS)
        k = lane // 16 * 16 + lane % 8 // 2 * 4 + lane // 8 % 2 * 2 + lane % 2
        return ldmatrix_wavefronts(blocks[..., 0, k])


@dataclass(frozen=True)
class MultistagePlan:
    """The kernel's numbers for a config. The problem adds what SwiGLU and promotion need."""

    config: "MatmulConfig"
    problem: Problem | None = None
    majors: tuple[Major, Major] | None = None  # of A and B, if not as `transpose_b` says
    swizzled: bool = True  # turn it off to see what bank conflicts cost

    @property
    def gated(self) -> bool:
        """With split K, the reducing kernel applies SwiGLU instead."""
        return bool(self.problem and self.problem.order) and self.config.num_k_partitions == 1

    @property
    def promoted(self) -> bool:
        return promotes("mma", self.problem or self.config)

    @cached_property
    def a(self) -> TilePlan:
        return self._tile(axis=0)

    @cached_property
    def b(self) -> TilePlan:
        return self._tile(axis=1)

    def _tile(self, axis: int) -> TilePlan:
        config = self.config
        is_weights = (axis == 1) != config.AB_swapped
        rows, depth = config.block_tile_shape[axis], config.block_tile_shape[2]
        stored: Major = "mn" if is_weights and not config.transpose_b else "k"
        return TilePlan(
            rows=rows,
            depth=depth,
            itemsize=config.a_type.itemsize,
            major=self.majors[axis] if self.majors else stored,
            swizzled=self.swizzled,
            gated=self.gated and is_weights,
        )

    @property
    def group_warps(self) -> int:
        """The warps that share one slice of K, and one ring."""
        return self.config.num_warps_m * self.config.num_warps_n

    @property
    def accumulators(self) -> int:
        """Registers that hold sums, in each thread."""
        rows, columns, _ = self.config.warp_tile
        return (1 + self.promoted) * rows * columns // WARP_THREADS

    def resident_ctas(self, gpu: Gpu) -> int:
        """Count the CTAs that an SM should hold. The compiler trims its registers to suit."""
        config = self.config
        rows, columns, _ = config.warp_tile
        fragments = 2 * config.k_group_size * (rows + columns) // 4
        registers = min(self.accumulators + fragments + _OTHER_REGISTERS, 256)
        threads, shared_bytes = config.num_threads, self._reserved.total_bytes
        room = occupancy(gpu, threads, registers=registers, shared_bytes=shared_bytes)
        return max(1, min(room.ctas, _MOST_THREADS // threads))

    @property
    def read_wavefronts(self) -> Wavefronts:
        """What a group's warps cost to read one stage. Several warps read each row."""
        reads = [self.a.read_wavefronts] * self.config.num_warps_n
        reads += [self.b.read_wavefronts] * self.config.num_warps_m
        return sum(reads, Wavefronts())

    @property
    def copy_wavefronts(self) -> Wavefronts:
        """What it costs to fill one stage."""
        return self.a.copy_wavefronts + self.b.copy_wavefronts

    @property
    def staging(self) -> Staging | None:
        """How the output passes through shared memory, unless it leaves from registers."""
        config = self.config
        has_room = self.group_warps * SLOT_BYTES <= self._reserved.total_bytes
        if config.register_swiglu or config.num_k_partitions > 1 or not has_room:
            return None
        staging = Staging(
            columns=config.warp_tile[1],
            out_type=config.c_type,
            swapped=config.AB_swapped,
            gated=self.gated,
        )
        return staging if staging.has_whole_vectors else None

    @cached_property
    def shared_memory(self) -> SharedMemoryPlan:
        """Every A stage, then every B stage. After the main loop, the results reuse those bytes."""
        if not (staging := self.staging):
            return self._reserved
        slots = Buffer(
            name="staging",
            stage_bytes=SLOT_BYTES,
            stages=self.group_warps,
            alignment=SWIZZLE_ALIGNMENT,
            swizzle=staging.swizzle,
        )
        return SharedMemoryPlan((*self._reserved, slots))

    @cached_property
    def _reserved(self) -> SharedMemoryPlan:
        """The buffers that set the size. Staging makes do with what they leave."""
        config = self.config
        groups = config.num_warp_k_partitions
        bm, bn, _ = config.block_tile_shape
        rings = SharedMemoryPlan.pack(
            Buffer(
                name=name,
                stage_bytes=tile.stage_bytes,
                stages=groups * config.num_pipeline_stages,
                alignment=SWIZZLE_ALIGNMENT,
                swizzle=tile.swizzle,
            )
            for name, tile in (("a", self.a), ("b", self.b))
        )
        partial_sums = Buffer(name="partial_sums", stage_bytes=4 * bm * bn, stages=groups // 2)
        # A config reserves room for a whole 16-bit output tile, which a shallow ring may not cover.
        used = max(rings.total_bytes, partial_sums.end)
        tile_bytes = 2 * bm * bn if config.c_type.itemsize == 2 else 0
        spare = Buffer(name="spare", offset=used, stage_bytes=tile_bytes - used)
        return SharedMemoryPlan((*rings, *(b for b in (partial_sums, spare) if b.size > 0)))
