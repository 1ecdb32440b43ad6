"""Rearrange B so that a microkernel reads it front to back.

A microkernel walks down a narrow panel of B. In a row-major matrix each step would jump a whole
row, to a new cache line and often a new page. Packed, the panel is one run of memory.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiletwin.reference.base.arrays import AnyArray, dtype_of, to_numpy
from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv, round_down, round_up
from tiletwin.reference.cpu.config import (
    CPU_OPERAND_TYPES,
    GemmShape,
    InnerKernelID,
    KernelConfig,
    as_kernel_id,
    check_is_config,
)


def pack_panels(block: Array, tile_n: int, tile_k: int, width: int, interleave: int) -> Array:
    """Pad a block of B with zeros to [tile_k, tile_n], and cut it into panels `width` wide.

    With f for `interleave`, block[k, n] lands at [n // width, k // f, (n % width) * f + k % f].

    >>> pack_panels(np.array([[1, 2, 3], [11, 12, 13]]), 4, 2, width=2, interleave=1).tolist()
    [[[1, 2], [11, 12]], [[3, 0], [13, 0]]]
    """
    panels, groups = tile_n // width, cdiv(tile_k, interleave)
    padded = np.zeros((groups * interleave, tile_n), block.dtype)
    padded[: block.shape[0], : block.shape[1]] = block
    split = padded.reshape(groups, interleave, panels, width)
    return split.transpose(2, 0, 3, 1).reshape(panels, groups, width * interleave)


def as_matrix(x: AnyArray, what: str) -> Array:
    """View an operand as a numpy matrix, and refuse any other rank or element type."""
    if type(x) is np.ndarray and x.ndim == 2 and x.dtype in CPU_OPERAND_TYPES:
        return x  # the general checks would cost more than a small matmul
    dtype_of(x, what, CPU_OPERAND_TYPES)
    if x.ndim != 2:
        raise InvalidValueError(
            f"{what} has shape {tuple(x.shape)}, but must be a matrix. Reshape it to two axes."
        )
    return to_numpy(x, what)


@dataclass(frozen=True, kw_only=True, eq=False)
class PackedB:
    """All of B, packed ahead of time. It remembers its layout, so that it cannot be misread.

    Tiles follow each other in `data`, K tile outermost, and each is a run of whole panels.
    """

    data: Array = field(repr=False)  # [K, N], both rounded up
    shape: tuple[int, int]  # K and N before padding
    dtype: DType  # of the matrix that was packed
    config: KernelConfig
    interleave: int
    tile_n_k: tuple[int, int]

    def check_readable(self, config: KernelConfig, interleave: int, transpose_b: bool) -> None:
        """Refuse a reader that expects another layout."""
        if transpose_b:
            raise InvalidValueError(
                "transpose_b cannot be combined with b_packed: a packed B has one layout only. "
                "Give transpose_b=True when packing, and leave it out here."
            )
        if (config, interleave) != (self.config, self.interleave):
            raise InvalidValueError(
                f"b was packed for {self.config} with interleave {self.interleave}, but is used "
                f"with {config} and interleave {interleave}. Pack it again for this kernel."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class BTileGenerator:
    """Hands the microkernel packed tiles of B: copies in one scratch buffer, or views of a PackedB.

    >>> b = np.float32([[1, 2, 3], [11, 12, 13]])
    >>> config = KernelConfig(kernel_rows=2, kernel_cols=4, simd_size=4)
    >>> tiles = BTileGenerator.get(b, (4, 2), config=config)
    >>> tiles.get_tile(GemmShape(0, 0, 0), (4, 2), (3, 2), inner_size=4).tolist()
    [[[1.0, 2.0, 3.0, 0.0], [11.0, 12.0, 13.0, 0.0]]]
    """

    config: KernelConfig
    kernel_id: InnerKernelID
    transpose_b: bool
    b: Array | PackedB = field(repr=False)
    tile_n_k: tuple[int, int]
    b_tile_stack_ptr: Array | None = field(repr=False)  # the scratch buffer, unless pre-packed

    @classmethod
    def get(
        cls,
        b: AnyArray | PackedB,
        tile_n_k: tuple[int, int],
        *,
        config: KernelConfig,
        kernel_id: InnerKernelID = InnerKernelID.DEFAULT,
        transpose_b: bool = False,
        b_packed: bool | None = None,
    ) -> "BTileGenerator":
        """Build a generator. `b_packed` may be left out, since the type of `b` tells."""
        check_is_config(config)
        kernel_id = as_kernel_id(kernel_id)
        config.check_tile_n_k(tile_n_k, kernel_id.interleave)
        if config.simd_size % kernel_id.rows_per_vector:
            raise InvalidValueError(
                f"simd_size is {config.simd_size}, but I8MM keeps two rows in a vector. Use 4."
            )
        if b_packed is not None and b_packed != isinstance(b, PackedB):
            raise InvalidTypeError(
                f"b_packed is {b_packed}, but b is a {type(b).__name__}. A packed B is the PackedB "
                "that BTileGenerator.prepack returns, and it cannot be combined with transpose_b."
            )
        scratch = None
        if isinstance(b, PackedB):
            b.check_readable(config, kernel_id.interleave, transpose_b)
            if tile_n_k[1] != b.tile_n_k[1]:
                raise InvalidValueError(
                    f"tile_k is {tile_n_k[1]}, but b was packed in tiles {b.tile_n_k[1]} deep. "
                    "Use that depth, or pack it again."
                )
        else:
            b = as_matrix(b, "b")
            widest = max(tile_n_k[0], 2 * config.simd_size)  # an edge tile may be two vectors wide
            size = max(config.pack_size(b.dtype), widest * tile_n_k[1])
            scratch = aligned_empty(size, b.dtype)
        return cls(
            config=config,
            kernel_id=kernel_id,
            transpose_b=transpose_b,
            b=b,
            tile_n_k=tile_n_k,
            b_tile_stack_ptr=scratch,
        )

    @classmethod
    def prepack(
        cls,
        b: AnyArray,
        tile_n_k: tuple[int, int] | None = None,
        *,
        config: KernelConfig,
        kernel_id: InnerKernelID = InnerKernelID.DEFAULT,
        transpose_b: bool = False,
    ) -> PackedB:
        """Pack every tile of B once, for a matrix that will be multiplied many times."""
        check_is_config(config)
        kernel_id = as_kernel_id(kernel_id)
        b = as_matrix(b, "b").T if transpose_b else as_matrix(b, "b")
        k, n = b.shape
        tile_n_k = tile_n_k or config.tile_n_k(n, k, b.dtype, kernel_id)
        source = cls.get(b, tile_n_k, config=config, kernel_id=kernel_id)
        tile_n, tile_k = tile_n_k
        data = np.empty((round_up(k, kernel_id.interleave), round_up(n, tile_n)), b.dtype)
        position = 0
        for k0 in range(0, k, tile_k):
            for n0 in range(0, n, tile_n):
                size = (tile_n, min(tile_k, k - k0))
                tile = source.get_tile(
                    GemmShape(0, n0, k0), size, (n - n0, k - k0), inner_size=config.kernel_cols
                )
                data.reshape(-1)[position : position + tile.size] = tile.reshape(-1)
                position += tile.size
        data.flags.writeable = False
        return PackedB(
            data=data,
            shape=(k, n),
            dtype=b.dtype,
            config=config,
            interleave=kernel_id.interleave,
            tile_n_k=(tile_n, tile_k),
        )

    @property
    def b_packed(self) -> bool:
        return isinstance(self.b, PackedB)

    @property
    def b_type(self) -> DType:
        return self.b.dtype

    @property
    def k_n(self) -> tuple[int, int]:
        """The extent of B, however it is stored."""
        rows, cols = self.b.shape
        return (cols, rows) if self.transpose_b else (rows, cols)

    def PackedTileLayout(self, tile_dim_nk: tuple[int, int], inner_size: int) -> tuple[int, ...]:
        """Return the row-major shape of a tile: panels, groups of K, elements in a group."""
        self.config.check_inner_size(inner_size)
        tile_n, tile_k = tile_dim_nk
        if tile_n < 1 or tile_k < 1 or tile_n % inner_size:
            raise InvalidValueError(
                f"tile_dim_nk is {tile_dim_nk}, but must be positive, with a width that is a "
                f"multiple of inner_size ({inner_size})."
            )
        width, interleave = inner_size // self.kernel_id.rows_per_vector, self.kernel_id.interleave
        return tile_n // width, cdiv(tile_k, interleave), width * interleave

    def get_tile(
        self,
        global_offset: GemmShape,
        tile_dim_nk: tuple[int, int],
        valid_data_dim_nk: tuple[int, int],
        *,
        inner_size: int,
    ) -> Array:
        """Return the read-only tile whose corner is at the N and K of `global_offset`.

        `valid_data_dim_nk` is how much of N and K remains from there; the rest of a copy is zeros.
        A copy lasts until the next call, which overwrites it.
        """
        layout = self.PackedTileLayout(tile_dim_nk, inner_size)
        _, n0, k0 = global_offset
        k, n = self.k_n
        if not (0 <= n0 < n and 0 <= k0 < k) or min(valid_data_dim_nk) < 0:
            raise InvalidValueError(
                f"The tile at n = {n0}, k = {k0} with {valid_data_dim_nk} valid lies outside B, "
                f"which has N = {n} and K = {k}."
            )
        if isinstance(self.b, PackedB):
            tile = self._view(self.b, n0, k0, tile_dim_nk[1], inner_size, layout)
        else:
            cols, depth = map(min, tile_dim_nk, valid_data_dim_nk)
            block = (self.b.T if self.transpose_b else self.b)[k0 : k0 + depth, n0 : n0 + cols]
            interleave = self.kernel_id.interleave
            tile = self._keep(pack_panels(block, *tile_dim_nk, layout[2] // interleave, interleave))
        tile.flags.writeable = False
        return tile

    def _keep(self, tile: Array) -> Array:
        scratch = self.b_tile_stack_ptr
        assert scratch is not None
        if tile.size > scratch.size:
            raise InvalidValueError(
                f"The tile has {tile.size} elements, but the scratch buffer holds {scratch.size}. "
                f"Ask for no more than tile_n_k, {self.tile_n_k}."
            )
        scratch[: tile.size] = tile.reshape(-1)
        return scratch[: tile.size].reshape(tile.shape)

    def _view(
        self, b: PackedB, n0: int, k0: int, depth: int, inner_size: int, layout: tuple[int, ...]
    ) -> Array:
        tile_k, cols = b.tile_n_k[1], self.config.kernel_cols
        stored_depth = min(tile_k, b.data.shape[0] - round_down(k0, tile_k))
        if (inner_size, n0 % cols, k0 % tile_k, round_up(depth, b.interleave)) != (
            (cols, 0, 0, stored_depth)
        ):
            raise InvalidValueError(
                f"The tile at n = {n0}, k = {k0}, {depth} deep with inner_size {inner_size}, is "
                f"not in this packed B. Its panels are {cols} wide and start every {tile_k} of K: "
                "ask for whole ones, or use the unpacked matrix."
            )
        panels_from_n0 = b.data[k0 : k0 + stored_depth].reshape(-1)[n0 * stored_depth :]
        # A reader with wider tiles than the packer's gets only the panels that exist.
        return panels_from_n0.reshape(-1, *layout[1:])[: layout[0]]


def aligned_empty(size: int, dtype: Any) -> Array:
    """Allocate elements from the start of a cache line, so that no vector straddles two lines."""
    line, size_bytes = 64, size * np.dtype(dtype).itemsize
    memory = np.empty(size_bytes + line, np.uint8)
    start = -memory.ctypes.data % line
    elements: Array = memory[start : start + size_bytes].view(dtype)
    return elements
