"""What the matmul's plan and the SwiGLU's share: the main loop's tiles, barriers and descriptors.

From here on A and B are the instruction's operands. With `AB_swapped`, A is the caller's b.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tiletwin.reference.base.element_types import (
    FLOAT32,
    INT8,
    MULTIPLIED_TYPES,
    Array,
    DType,
    as_dtype,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import GPUS
from tiletwin.reference.kernels.blackwell.config import ATOM_SCALES, Tcgen05Config
from tiletwin.reference.kernels.blackwell.descriptors import INT32, InstructionDescriptor
from tiletwin.reference.kernels.blackwell.pipelines import WARPS, BarrierRing, Pipelines
from tiletwin.reference.kernels.blackwell.tensor_memory import TensorMemoryPlan
from tiletwin.reference.layouts.descriptors import MatrixDescriptor
from tiletwin.reference.layouts.fragments import WARP_THREADS
from tiletwin.reference.layouts.layout import Layout
from tiletwin.reference.layouts.shared_memory import SWIZZLE_ALIGNMENT, Buffer, SharedMemoryPlan
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES
from tiletwin.reference.scaling.formats import UINT8

Config = TypeVar("Config", bound=Tcgen05Config)


def storage_type(element: DType) -> DType:
    """FP4 and FP6 elements are packed, so their tiles are arrays of bytes."""
    return element if element in MULTIPLIED_TYPES else UINT8


@dataclass(frozen=True)
class Tcgen05Plan(ABC, Generic[Config]):
    """The numbers of one kernel. The types are the config's, and may be stated to check them.

    `buffer` is the shared memory that the tile accessors view: uint8, and zeros if not given.
    """

    config: Config
    _: KW_ONLY
    a_type: Any = None
    b_type: Any = None
    c_type: Any = None
    transpose_b: bool | None = None
    buffer: Array | None = field(default=None, repr=False, compare=False)

    config_type: ClassVar[type]

    def __post_init__(self) -> None:
        if not isinstance(self.config, self.config_type):
            raise InvalidTypeError(
                f"config is a {type(self.config).__name__}, but {type(self).__name__} needs a "
                f"{self.config_type.__name__}."
            )
        for name in ("a_type", "b_type", "c_type", "transpose_b"):
            self._agree(name, getattr(self.config, name))
        self.shared_memory.check_fits(GPUS["b200"])
        size, buffer = self.shared_memory.total_bytes, self.buffer
        is_bytes = isinstance(buffer, np.ndarray) and buffer.dtype == UINT8 and buffer.ndim == 1
        if buffer is not None and not (
            is_bytes and buffer.flags.contiguous and buffer.size >= size
        ):
            raise InvalidValueError(f"buffer must be a flat uint8 array of at least {size} bytes.")

    def _repr_html_(self) -> str:
        return self.shared_memory._repr_html_() + self.tensor_memory._repr_html_()

    def _agree(self, name: str, configured: Any) -> None:
        given = getattr(self, name)
        if given is not None and isinstance(configured, np.dtype):
            given = as_dtype(given, name)
            given = configured if given == storage_type(configured) else given
        if given is not None and given != configured:
            raise InvalidValueError(
                f"{name} is {given}, but the config has {configured}. Leave {name} out, or state "
                "it in the config."
            )
        object.__setattr__(self, name, configured)

    # Who does what.

    @property
    def num_threads(self) -> int:
        return WARP_THREADS * (WARPS["mma"] + 1)

    @property
    def a_tile_dim0(self) -> int:
        """The rows of A that one CTA fetches, for itself and the others that need the same tile."""
        return self.config.block_tile_shape[0] // self.config.cluster_shape[1]

    @property
    def b_tile_dim0(self) -> int:
        """The same for B, whose two halves in a pair are shared separately."""
        pairs = self.config.cluster_shape[0] // self.config.cta_group
        return self.config.block_tile_shape[1] // pairs

    # What one TMA load fetches.

    @property
    def ATileLayout(self) -> Layout:
        """The part of a stage that it fills, before the swizzle."""
        return self._tile_layout(self.a_tile_dim0)

    @property
    def BTileLayout(self) -> Layout:
        return self._tile_layout(self.b_tile_dim0)

    @property
    def ADescLayout(self) -> Layout:
        """The tensor map's box, and its element strides. One box covers the whole part."""
        return replace(self.ATileLayout, stride=(1, 1, 1))

    @property
    def BDescLayout(self) -> Layout:
        return replace(self.BTileLayout, stride=(1, 1, 1))

    def _tile_layout(self, rows: int) -> Layout:
        depth = self.config.block_tile_shape[2]
        return Layout.row_major(1, rows, depth, itemsize=LINE_BYTES // depth)

    # Where things are.

    @property
    @abstractmethod
    def core(self) -> SharedMemoryPlan:
        """The arrays of tiles, which come first in shared memory."""

    @cached_property
    def pipelines(self) -> Pipelines:
        """The control block, which follows the tiles."""
        return Pipelines(self.config, self.core.total_bytes, self.num_threads)

    @property
    def rings(self) -> tuple[BarrierRing, ...]:
        """Every ring that the kernel uses."""
        return tuple(ring for ring in self.pipelines.rings if ring.stages)

    @cached_property
    def shared_memory(self) -> SharedMemoryPlan:
        """Every buffer, barriers included."""
        buffers = [*self.core, *self.pipelines.buffers, *self._trailing_buffers()]
        return SharedMemoryPlan(tuple(buffer for buffer in buffers if buffer.size))

    @property
    def tensor_memory(self) -> TensorMemoryPlan:
        return self.config.tensor_memory()

    def _trailing_buffers(self) -> list[Buffer]:
        return []

    def _input_buffers(self) -> list[Buffer]:
        """The stages of A, B, SFA and SFB, not yet placed."""
        return [
            Buffer(
                name=operand.lower(),
                stage_bytes=size,
                stages=self.config.num_pipeline_stages,
                alignment=SWIZZLE_ALIGNMENT if operand in ("A", "B") else LINE_BYTES,
                swizzle=LINE_BYTES if operand in ("A", "B") else 0,
            )
            for operand, size in self.config.stage_bytes.items()
        ]

    # What the tensor core is told.

    @property
    def operand_types(self) -> tuple[DType, DType]:
        """The element types of the instruction's A and B."""
        types = self.config.a_type, self.config.b_type
        return types[::-1] if self.config.AB_swapped else types

    @property
    def instruction_descriptor(self) -> InstructionDescriptor:
        (m, n, _), (a_type, b_type) = self.config.mma_shape, self.operand_types
        kind, scale_type = self.config.mma_kind, self.config.scale_type
        return InstructionDescriptor(
            kind=kind,
            m=m,
            n=n,
            a_type=a_type,
            b_type=b_type,
            d_type=INT32 if a_type == INT8 else FLOAT32,
            scale_type=scale_type,
        )

    @property
    def instruction_descriptors(self) -> list[InstructionDescriptor]:
        """Those of a K tile's four MMAs, each of which starts where the last one's scales ended."""
        ids = [step * self.config.num_sf_k_tiles % ATOM_SCALES for step in range(4)]
        return [replace(self.instruction_descriptor, a_scale_id=i, b_scale_id=i) for i in ids]

    @property
    def operand_descriptor(self) -> MatrixDescriptor:
        """How an MMA walks a tile of A or B. The kernel adds the tile's address."""
        return MatrixDescriptor(stride_byte_offset=8 * LINE_BYTES, swizzle=LINE_BYTES)

    @property
    def scale_descriptor(self) -> MatrixDescriptor:
        """How `tcgen05.cp` walks a scale atom: as 32 dense rows of 16 bytes."""
        return MatrixDescriptor(stride_byte_offset=8 * CHUNK_BYTES)

    # The bytes.

    @cached_property
    def memory(self) -> Array:
        """The bytes that the accessors view."""
        size = self.shared_memory.total_bytes
        return np.zeros(size, UINT8) if self.buffer is None else self.buffer[:size]

    def a_tiles(self) -> Array:
        """View the stages of A as [S, BM, BK]. The 16-byte chunks of each row are swizzled."""
        block_m, _, block_k = self.config.block_tile_shape
        return self._view("a", storage_type(self.operand_types[0]), block_m, block_k)

    def b_tiles(self) -> Array:
        """View the stages of B as [S, BN, BK], swizzled likewise."""
        _, block_n, block_k = self.config.block_tile_shape
        return self._view("b", storage_type(self.operand_types[1]), block_n, block_k)

    def _view(self, name: str, dtype: DType, rows: int, columns: int) -> Array:
        if not rows * columns:
            return np.zeros((self.config.num_pipeline_stages, rows, columns), dtype)
        buffer = self.core[name]
        return self.memory[buffer.offset : buffer.end].view(dtype).reshape(-1, rows, columns)
