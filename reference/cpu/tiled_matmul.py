"""`TiledMatmul`: the loops that keep a tile of B in cache while all the rows of A pass over it."""

from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tiletwin.reference.base.arguments import as_triple
from tiletwin.reference.base.arrays import AnyArray, library_of
from tiletwin.reference.base.element_types import FLOAT32, Array, DType, narrow
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.cpu.config import (
    BYTE_TYPES,
    FLOAT_TYPES,
    INT32,
    ElementwiseEpilogueFnType,
    GemmShape,
    InnerKernelID,
    KernelConfig,
    as_kernel_id,
    check_is_config,
    check_operands,
)
from tiletwin.reference.cpu.microkernels import MODELS, InnerMatmulKernel
from tiletwin.reference.cpu.packing import BTileGenerator, PackedB, as_matrix
from tiletwin.reference.cpu.partition import partition


class TileStep(NamedTuple):
    """One event of a run. `shape` counts valid elements only, and a pack's M is 0."""

    kind: Literal["pack", "microkernel", "epilogue"]
    offset: GemmShape
    shape: GemmShape
    inner_size: int  # the width of the tile's panels


class TiledMatmul:
    """One thread's part of C = A · B, which by default is all of it.

    >>> a, b = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [1, -1]])
    >>> TiledMatmul(a, b, config=KernelConfig.for_target("avx2")).run()
    array([[ 3., -2.],
           [ 7., -4.]], dtype=float32)

    `c` is written in place; left out, it is made in the operands' type, or int32 for bytes. Give
    `kernel_id` for one of the four models, or `alg` for a microkernel of your own.
    """

    def __init__(
        self,
        a: AnyArray,
        b: AnyArray | PackedB,
        c: Array | None = None,
        *,
        config: KernelConfig,
        kernel_id: InnerKernelID | None = None,
        alg: InnerMatmulKernel | None = None,
        transpose_b: bool = False,
        b_packed: bool | None = None,
        global_tile_offset: GemmShape | None = None,
        global_tile_shape: GemmShape | None = None,
        tile_n_k: tuple[int, int] | None = None,
        elementwise_epilogue_fn: ElementwiseEpilogueFnType | None = None,
    ) -> None:
        check_is_config(config)
        if not (elementwise_epilogue_fn is None or callable(elementwise_epilogue_fn)):
            raise InvalidTypeError(
                f"elementwise_epilogue_fn is a {type(elementwise_epilogue_fn).__name__}, but must "
                "be a function that takes (offset, shape, c)."
            )
        self.config, self.transpose_b = config, transpose_b
        self.alg = _microkernel(kernel_id, alg)
        self.elementwise_epilogue_fn = elementwise_epilogue_fn
        self.a = as_matrix(a, "a")
        self.b = b if isinstance(b, PackedB) else as_matrix(b, "b")
        if isinstance(self.b, PackedB):
            self.b.check_readable(config, self.kernel_id.interleave, transpose_b)
        k_n = self.b.shape[::-1] if transpose_b else self.b.shape
        check_operands(self.a.shape, self.a_type, k_n, self.b_type)
        whole = GemmShape(self.a.shape[0], k_n[1], k_n[0])
        self.c = _output(c, whole, self.a, self.b)

        top, left, _ = corner = as_triple(global_tile_offset or (0, 0, 0), "global_tile_offset")
        self.global_tile_offset = GemmShape(*corner)
        rest = (whole.M - top, whole.N - left, whole.K)
        self.global_tile_shape = GemmShape(
            *as_triple(global_tile_shape or rest, "global_tile_shape")
        )
        self._check_rectangle(whole)
        self._chosen_tile_n_k = tile_n_k
        if tile_n_k is None:
            tile_n_k = config.tile_n_k(
                self.global_tile_shape.N, whole.K, self.b_type, self.kernel_id
            )
            if isinstance(self.b, PackedB):
                tile_n_k = tile_n_k[0], self.b.tile_n_k[1]
        self.tile_n_k = tile_n_k
        self.b_tile_generator = BTileGenerator.get(
            self.b,
            tile_n_k,
            config=config,
            kernel_id=self.kernel_id,
            transpose_b=transpose_b,
            b_packed=b_packed,
        )

    ElementwiseEpilogueFnType: ClassVar[object] = ElementwiseEpilogueFnType

    @property
    def algorithm(self) -> type[InnerMatmulKernel]:
        return type(self.alg)

    @property
    def kernel_id(self) -> InnerKernelID:
        return InnerKernelID(self.alg.kernel_id)

    @property
    def b_packed(self) -> bool:
        return isinstance(self.b, PackedB)

    @property
    def elementwise_epilogue_enabled(self) -> bool:
        return self.elementwise_epilogue_fn is not None

    def run(self) -> Array:
        """Compute this thread's rectangle, and return the whole of `c`."""
        for _ in self.steps():
            pass
        return self.c

    def steps(self) -> Iterator[TileStep]:
        """Run, and yield each pack, microkernel call and epilogue as soon as it is done."""
        k = self.global_tile_shape.K
        if 0 in self.global_tile_shape[:2]:
            return
        # A 16-bit C would round at the end of every K tile, so the sums get float32 of their own.
        sums = self.c if self.c_type.itemsize == 4 else np.empty(self.c.shape, FLOAT32)
        right = self.global_tile_offset.N + self.global_tile_shape.N
        for k0 in range(0, max(k, 1), self.tile_n_k[1]):  # with K = 0, one empty tile writes zeros
            depth = min(self.tile_n_k[1], k - k0)
            for n0, width, inner_size in self.column_tiles():
                corner, valid = GemmShape(0, n0, k0), GemmShape(0, min(width, right - n0), depth)
                if depth:
                    b_tile = self.b_tile_generator.get_tile(
                        corner, (width, depth), (right - n0, k - k0), inner_size=inner_size
                    )
                    yield TileStep("pack", corner, valid, inner_size)
                for m0, rows in self.row_blocks():
                    offset, shape = corner._replace(M=m0), valid._replace(M=rows)
                    block = np.s_[m0 : m0 + rows, n0 : n0 + shape.N]
                    if depth:
                        a_block = self.a[m0 : m0 + rows, k0 : k0 + depth]
                        self.alg.inner_matmul(sums[block], a_block, b_tile, accumulate=k0 > 0)
                        yield TileStep("microkernel", offset, shape, inner_size)
                    else:
                        sums[block] = 0
                    if k0 + depth == k:
                        if sums is not self.c:
                            self.c[block] = narrow(sums[block], self.c_type)
                        if self.elementwise_epilogue_fn is not None:
                            self.elementwise_epilogue_fn(offset, shape, self.c)
                            yield TileStep("epilogue", offset, shape, inner_size)

    def column_tiles(self) -> Iterator[tuple[int, int, int]]:
        """Yield the first column, the width and the panel width of each tile along N.

        A copied tile narrows toward the edge, so that little of the work is spent on padding.
        A packed B has the panels that it was packed with.
        """
        n0, vector = self.global_tile_offset.N, self.config.simd_size
        right = n0 + self.global_tile_shape.N
        sizes = [(self.tile_n_k[0], self.config.kernel_cols)]
        if not self.b_packed:
            sizes += [(2 * vector, 2 * vector), (vector, vector)]
        for width, inner_size in sizes:
            while n0 + width <= right:
                yield n0, width, inner_size
                n0 += width
        if n0 < right:
            yield n0, *sizes[-1]

    def row_blocks(self) -> Iterator[tuple[int, int]]:
        """Yield the first row and the height of each block of rows, the tallest that fits."""
        m0, pair = self.global_tile_offset.M, self.kernel_id.rows_per_vector
        bottom = m0 + self.global_tile_shape.M
        for rows in [pair * vectors for vectors in (self.config.kernel_rows, 4, 3, 2, 1)] + [1]:
            while m0 + rows <= bottom:
                yield m0, rows
                m0 += rows

    def split(self, threads: int) -> list["TiledMatmul"]:
        """Share this rectangle among threads. The tasks write one `c`, in any order or at once."""
        top, left, _ = self.global_tile_offset
        parts = partition(self.global_tile_shape, threads, self.config, self.b_type, self.kernel_id)
        return [
            TiledMatmul(
                self.a,
                self.b,
                self.c,
                config=self.config,
                alg=self.alg,
                transpose_b=self.transpose_b,
                global_tile_offset=GemmShape(top + offset.M, left + offset.N, 0),
                global_tile_shape=shape,
                tile_n_k=self._chosen_tile_n_k,
                elementwise_epilogue_fn=self.elementwise_epilogue_fn,
            )
            for offset, shape in parts
        ]

    @property
    def a_type(self) -> DType:
        return self.a.dtype

    @property
    def b_type(self) -> DType:
        return self.b.dtype

    @property
    def c_type(self) -> DType:
        return self.c.dtype

    def _check_rectangle(self, whole: GemmShape) -> None:
        offset, shape = self.global_tile_offset, self.global_tile_shape
        if min(*offset, *shape) < 0 or offset.M + shape.M > whole.M or offset.N + shape.N > whole.N:
            raise InvalidValueError(
                f"global_tile_offset {offset} with global_tile_shape {shape} leaves the product, "
                f"which is {whole}. Choose a rectangle inside it."
            )
        if (offset.K, shape.K) != (0, whole.K):
            raise InvalidValueError(
                f"The rectangle covers {shape.K} of K from {offset.K}, but K is never divided "
                f"between threads. Use K = 0 in the offset and K = {whole.K} in the shape."
            )
        if self.b_packed and offset.N % self.config.kernel_cols:
            raise InvalidValueError(
                f"global_tile_offset.N is {offset.N}, inside a panel of the packed B. Use a "
                f"multiple of kernel_cols ({self.config.kernel_cols})."
            )


def _microkernel(
    kernel_id: InnerKernelID | None, alg: InnerMatmulKernel | None
) -> InnerMatmulKernel:
    if kernel_id is not None:
        kernel_id = as_kernel_id(kernel_id)
    if alg is None:
        return MODELS[kernel_id or InnerKernelID.DEFAULT]
    if isinstance(alg, type) or not isinstance(alg, InnerMatmulKernel):
        raise InvalidTypeError(
            f"alg is {alg!r}, but must be an instance that has a kernel_id and an inner_matmul."
        )
    if kernel_id not in (None, alg.kernel_id):
        raise InvalidValueError(
            f"kernel_id is {kernel_id!r}, but alg has {alg.kernel_id!r}. Leave kernel_id out."
        )
    return alg


def _output(c: Array | None, whole: GemmShape, a: Array, b: Array | PackedB) -> Array:
    """Make C, or check the one that was given."""
    if c is None:
        return np.zeros(whole[:2], INT32 if a.dtype in BYTE_TYPES else a.dtype)
    if library_of(c, "c") != "numpy" or not c.flags.writeable:
        raise InvalidTypeError("c is written in place, so it must be a writable numpy array.")
    allowed = (INT32,) if a.dtype in BYTE_TYPES else FLOAT_TYPES
    if c.dtype not in allowed:
        raise InvalidTypeError(
            f"c is {c.dtype}, but a product of {a.dtype.name} goes into "
            f"{' or '.join(dtype.name for dtype in allowed)}. Leave c out to have it made."
        )
    if c.shape != whole[:2]:
        raise InvalidValueError(f"c has shape {c.shape}, but the product has shape {whole[:2]}.")
    if any(np.shares_memory(c, x) for x in (a, b.data if isinstance(b, PackedB) else b)):
        raise InvalidValueError("c overlaps an operand, which it would overwrite. Pass a copy.")
    return c
