"""Check a call, choose its tiles, and hand each thread its part."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tiletwin.hw.cpu import jit
from tiletwin.hw.cpu.matrix_vector import matrix_vector
from tiletwin.hw.cpu.multiply_add import WORD, MultiplyAdd
from tiletwin.hw.cpu.output import OutputArrays, with_contiguous_rows
from tiletwin.hw.cpu.packing import MAX_TILE_WORDS, Reader, pack_a_rows, pack_b_tile
from tiletwin.hw.cpu.targets import Target, l2_bytes
from tiletwin.hw.cpu.threads import run_all, scratch, thread_count
from tiletwin.hw.cpu.tiles import Job, scratch_layout, tiled_matmul
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray, check_size, like, to_numpy
from tiletwin.reference.base.element_types import FLOAT32, Array, DType, narrow
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.cpu.config import (
    ElementwiseEpilogueFnType,
    GemmShape,
    check_operands,
)
from tiletwin.reference.cpu.packing import PackedB, aligned_empty, as_matrix
from tiletwin.reference.cpu.partition import partition

_TILE_COLS = 512
_FEW_ROWS = 128
_partition = lru_cache(maxsize=256)(partition)


@dataclass(frozen=True)
class Engine:
    """The CPU matmul for one target. No field can change the bits of a result, only its speed."""

    target: Target
    tile_n_words: tuple[int, int] | None = None  # the cache tile, in place of the usual choice
    products_per_thread: int = 1 << 22  # less work than this is over before a thread has woken

    def matmul(
        self,
        a: AnyArray,
        b: AnyArray | PackedB,
        *,
        transpose_b: bool = False,
        epilogue: Epilogue | ElementwiseEpilogueFnType | None = None,
        threads: int | None = None,
    ) -> AnyArray:
        left, threads = _a_as_m_by_k(a), thread_count(threads)
        right = b if isinstance(b, PackedB) else _b_as_k_by_n(b, transpose_b)
        check_operands(left.shape, left.dtype, right.shape, right.dtype)
        product = MultiplyAdd.of(self.target, left.dtype, right.dtype)
        if isinstance(right, PackedB):
            right.check_readable(self.target.config, product.interleave, transpose_b)
            _check_packed_here(right, product)
        (m, k), n = left.shape, right.shape[1]
        check_size((m, n), "the product")
        output = OutputArrays((*a.shape[:-1], n), left.dtype, epilogue, self.target)

        if m == 0 or n == 0:
            return like(output.shaped, a)
        if k == 0:
            output.sums[...] = 0
            output.finish_all(k)
        elif min(m, n) == 1 and not isinstance(right, PackedB):
            vector, matrix = (left[0], right) if m == 1 else (right[:, 0], left.T)
            output.sums[...] = self._vector_times_matrix(vector, matrix, threads).reshape(m, n)
            output.finish_all(k)
        else:
            self._multiply_tiles(product, with_contiguous_rows(left), right, output, threads)
        output.raise_callback_error()
        return like(output.shaped, a)

    def pack_b(self, b: AnyArray, *, transpose_b: bool = False) -> PackedB:
        matrix = _b_as_k_by_n(b, transpose_b)
        product = MultiplyAdd.of(self.target, matrix.dtype, matrix.dtype)
        matrix, reader, stride = _readable(product, matrix)
        (k, n), cols = matrix.shape, self.target.config.kernel_cols
        _, tile_k = self._tile_n_k(product, n, k, b_packed=True)
        shape = round_up(k, product.interleave), round_up(n, cols)
        data = aligned_empty(shape[0] * shape[1], product.packed_type).reshape(shape)
        data[...] = 0  # the packer pads only up to a whole vector
        for k0 in range(0, k, tile_k):  # panels follow each other, so one call packs a row of tiles
            rows = matrix[k0 : k0 + tile_k]
            _pack_b_tile(reader).call(rows.ctypes.data, stride, *rows.shape, data[k0].ctypes.data)
        data.flags.writeable = False
        return PackedB(
            data=data,
            shape=(k, n),
            dtype=matrix.dtype,
            config=self.target.config,
            interleave=product.interleave,
            tile_n_k=(cols, tile_k),
        )

    def _tile_n_k(self, product: MultiplyAdd, n: int, k: int, b_packed: bool) -> tuple[int, int]:
        """Choose a tile that is wide first, and then as deep as the cache allows.

        A is read and packed again for each tile along N, and C is reloaded for each along K.
        """
        if self.tile_n_words:
            return self.tile_n_words[0], self.tile_n_words[1] * product.interleave
        config, all_words = self.target.config, max(cdiv(k, product.interleave), 1)
        # Half of L2 is left for A and C. A packed B shares its half with the tile being fetched.
        budget = config.pack_bytes if b_packed else max(config.pack_bytes, l2_bytes() // 2)
        most_words = min(budget // (_TILE_COLS * WORD), MAX_TILE_WORDS)
        words = cdiv(all_words, cdiv(all_words, most_words))  # equal tiles, with no sliver left
        return round_up(min(n, _TILE_COLS), config.kernel_cols), words * product.interleave

    def _multiply_tiles(
        self, product: MultiplyAdd, a: Array, b: Array | PackedB, output: OutputArrays, threads: int
    ) -> None:
        config, (m, k), n = self.target.config, a.shape, b.shape[1]
        tile_n, tile_k = self._tile_n_k(product, n, k, isinstance(b, PackedB))
        if isinstance(b, PackedB):
            source, packer, line_stride, tile_k = b.data, 0, 0, b.tile_n_k[1]
            if m <= _FEW_ROWS:  # the first tile is the one that nothing fetches ahead of time
                tile_n = min(tile_n, _TILE_COLS // 2)
            b_strides, tile_bytes = (source.strides[0] * product.interleave, 0), 0
        else:
            source, reader, line_stride = _readable(product, b)
            packer, b_strides = _pack_b_tile(reader).address, (source.strides[0], source.strides[1])
            tile_bytes = tile_n * tile_k // product.interleave * WORD
        job = Job(
            k=k,
            tile_n=tile_n,
            tile_k=tile_k,
            a=a.ctypes.data,
            a_stride=a.strides[0],
            a_k_stride=a.itemsize,
            b=source.ctypes.data,
            b_k_stride=b_strides[0],
            b_n_stride=b_strides[1],
            b_line_stride=line_stride,
            c=output.sums.ctypes.data,
            c_stride=n * WORD,
            pack_a_rows=_pack_a_rows(product, a.dtype).address,
            pack_b_tile=packer,
            finish=output.routine,
            finish_record=output.record,
        )
        fields, routine = jit.Fields(job), _tiled_matmul(product, isinstance(b, PackedB))
        # Reading B takes about as long as multiplying it by eight rows.
        threads = self._useful_threads(max(m, 8) * n * k // product.interleave, threads)
        parts = _partition(GemmShape(m, n, k), threads, config)
        each = scratch_layout(config).b_tile + tile_bytes
        with scratch(len(parts) * each) as memory:
            tasks = [
                (fields.address, offset.M, offset.N, extent.M, extent.N, memory + index * each)
                for index, (offset, extent) in enumerate(parts)
            ]
            run_all(routine, tasks)

    def _vector_times_matrix(self, vector: Array, matrix: Array, threads: int) -> Array:
        product = MultiplyAdd.of(self.target, vector.dtype, matrix.dtype)
        matrix, reader, stride = _readable(product, matrix)
        (k, n), routine = matrix.shape, _matrix_vector(reader)
        # The padding of B is +0, and only adding −0 leaves every float as it was.
        x = np.full(round_up(k, reader.block_words * product.interleave), -0.0, product.packed_type)
        x[:k] = vector
        sums = aligned_empty(round_up(n, product.lanes), FLOAT32 if product.is_float else np.int32)
        sums[...] = 0
        width = round_up(cdiv(n, self._useful_threads(8 * n * k, threads)), product.lanes)
        tasks = []
        for left in range(0, n, width):
            part, c = matrix[:, left : left + width], sums[left:]
            tasks.append((x.ctypes.data, part.ctypes.data, stride, *part.shape, c.ctypes.data))
        run_all(routine, tasks)
        return narrow(sums[:n], FLOAT32) if product.is_float else sums[:n]

    def _useful_threads(self, products: int, threads: int) -> int:
        return max(1, min(threads, products // self.products_per_thread))


def _a_as_m_by_k(a: AnyArray) -> Array:
    """Flatten the axes before K, which are a batch."""
    if getattr(a, "ndim", 0) not in (0, 2):
        a = to_numpy(a, "a").reshape(math.prod(a.shape[:-1]), a.shape[-1])
    return as_matrix(a, "a")


def _b_as_k_by_n(b: AnyArray, transpose_b: bool) -> Array:
    return as_matrix(b, "b").T if transpose_b else as_matrix(b, "b")


def _readable(product: MultiplyAdd, b: Array) -> tuple[Array, Reader, int]:
    """Return B[K, N] with one axis contiguous, a reader for it, and the other axis's stride."""
    k_contiguous = abs(b.strides[0]) < abs(b.strides[1])
    lines = with_contiguous_rows(b.T if k_contiguous else b)
    reader = Reader(product, b.dtype, k_contiguous)
    return lines.T if k_contiguous else lines, reader, lines.strides[0]


def _check_packed_here(b: PackedB, product: MultiplyAdd) -> None:
    """Compiled code checks no bounds, so the buffer must be just what `pack_b` would have made."""
    (k, n), tile_k, cols = b.shape, b.tile_n_k[1], b.config.kernel_cols
    if not (
        b.data.dtype == product.packed_type
        and b.data.shape == (round_up(k, b.interleave), round_up(n, cols))
        and b.data.flags.c_contiguous
        and tile_k in range(b.interleave, MAX_TILE_WORDS * b.interleave + 1, b.interleave)
    ):
        raise InvalidValueError(
            f"b holds {b.data.dtype.name}{list(b.data.shape)} in tiles of {b.tile_n_k}, which is "
            "not a layout of this CPU's kernels. Pack the matrix with hw.cpu.pack_b."
        )


@cache
def _tiled_matmul(product: MultiplyAdd, b_packed: bool) -> jit.Routine:
    return jit.load(tiled_matmul(product, b_packed), product.target)


@cache
def _pack_a_rows(product: MultiplyAdd, dtype: DType) -> jit.Routine:
    return jit.load(pack_a_rows(product, dtype), product.target)


@cache
def _pack_b_tile(reader: Reader) -> jit.Routine:
    return jit.load(pack_b_tile(reader), reader.product.target)


@cache
def _matrix_vector(reader: Reader) -> jit.Routine:
    return jit.load(matrix_vector(reader), reader.product.target)
