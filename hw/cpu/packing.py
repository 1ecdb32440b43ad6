"""Copy operands into the order and the type in which the microkernel reads them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tiletwin.hw.cpu.ir import Function, Type, Value, Variable
from tiletwin.hw.cpu.multiply_add import WORD, MultiplyAdd
from tiletwin.reference.base.element_types import DType

MAX_TILE_WORDS = 2048
# A constant, so that one register addresses every row. The extra cache line keeps the rows from
# competing for the same set of L1.
A_STRIDE = MAX_TILE_WORDS * WORD + 64


@dataclass(frozen=True)
class Reader:
    """Reads an unpacked B as vectors of words, in which each lane belongs to one column."""

    product: MultiplyAdd
    dtype: DType
    k_contiguous: bool  # B is stored [N, K]

    @property
    def block_words(self) -> int:
        """The depth of a block: a square to transpose, or as many rows as prefetchers follow."""
        return self.product.lanes if self.k_contiguous else 8 // self.product.interleave

    @contextmanager
    def blocks(
        self, b: Value, stride: Value, depth: Value, cols: Value
    ) -> Iterator[tuple[Value, Value, list[Value]]]:
        """Loop over B in the order of its memory. Give each block's word, column and vectors."""
        f, lanes, size = b.function, self.product.lanes, self.dtype.itemsize
        block_depth = self.block_words * self.product.interleave
        axes = [(depth, block_depth), (cols, lanes)]
        (lines, block_lines), (length, block_length) = axes[::-1] if self.k_contiguous else axes
        with f.loop(0, lines, block_lines) as line, f.loop(0, length, block_length) as along:
            addresses = _whole_block(
                b + line * stride + along * size,
                stride,
                valid=(lines - line, (length - along) * size),
                shape=(block_lines, block_length * size),
            )
            loaded = [self.product.load_widened(f, x, self.dtype, block_length) for x in addresses]
            k, col = (along, line) if self.k_contiguous else (line, along)
            words = self._transpose(loaded) if self.k_contiguous else self._interleave(loaded)
            element = self.product.word.element
            yield k // self.product.interleave, col, [w.convert("bitcast", element) for w in words]

    def _interleave(self, rows: list[Value]) -> list[Value]:
        """Merge each group of consecutive rows into one vector, the first in the lowest bits."""
        group, words = self.product.interleave, []
        for first in range(0, len(rows), group):
            word = rows[first].convert("zext", "i32")
            for index in range(1, group):
                word |= rows[first + index].convert("zext", "i32") << index * 32 // group
            words.append(word)
        return words

    def _transpose(self, columns: list[Value]) -> list[Value]:
        """Transpose a square of words: swap the off-diagonal halves, then quarters, and so on."""
        lanes = self.product.lanes
        vectors = [column.convert("bitcast", "i32", lanes) for column in columns]
        distance = lanes // 2
        while distance:
            low = [lanes + i - distance if i & distance else i for i in range(lanes)]
            high = [pick + distance for pick in low]
            for top in (i for i in range(lanes) if not i & distance):
                x, y = vectors[top], vectors[top + distance]
                vectors[top], vectors[top + distance] = x.shuffle(y, low), x.shuffle(y, high)
            distance //= 2
        return vectors


def _whole_block(
    corner: Value, stride: Value, *, valid: tuple[Value, Value], shape: tuple[int, int]
) -> list[Value]:
    """Return the address of each line of a block. Both pairs count lines, then bytes in a line.

    A block that overhangs the matrix is first copied onto zeros, so no load leaves the array.
    """
    f, (lines, size) = corner.function, shape
    start, step = Variable(corner), Variable(stride)
    with f.when((valid[0] < lines) | (valid[1] < size)):
        start.value = f.allocate(f"[{lines * size} x i8]").convert("ptrtoint", "i64")
        step.value = f.constant(size)
        f.store(f.constant(0, Type("i32", lines * size // WORD)), start.value)
        with f.loop(0, valid[0].at_most(lines)) as line:
            f.copy(start.value + line * size, corner + line * stride, valid[1].at_most(size))
    return [start.value + step.value * line for line in range(lines)]


def pack_b_tile(reader: Reader) -> Function:
    """Write the routine that copies a tile of B into panels, as `BTileGenerator` lays them out."""
    f = Function("pack_b_tile", "b", "stride", "depth", "cols", "tile")
    b, stride, depth, cols, tile = f.arguments
    panel_cols = reader.product.target.config.kernel_cols
    words = depth.cdiv(reader.product.interleave)
    with reader.blocks(b, stride, depth, cols) as (word, col, vectors):
        in_panel = col % panel_cols
        place = tile + ((col - in_panel) * words + word * panel_cols + in_panel) * WORD
        for offset, vector in enumerate(vectors):
            with f.when(word + offset < words):
                f.store(vector, place + offset * panel_cols * WORD)
    return f


def pack_a_rows(product: MultiplyAdd, dtype: DType) -> Function:
    """Write the routine that widens a few rows of A into rows `A_STRIDE` apart.

    The end of the last word is left as it was: B is padded with zeros there.
    """
    f = Function("pack_a_rows", "a", "stride", "rows", "depth", "packed")
    a, stride, rows, depth, packed = f.arguments
    with f.loop(0, rows) as row:
        source, destination = a + row * stride, packed + row * A_STRIDE
        for k, count in f.strips(depth, product.lanes * product.interleave):
            elements = product.load_widened(f, source + k * dtype.itemsize, dtype, count)
            if product.flips_a:
                elements ^= 0x80
            f.store(elements, destination + k * (WORD // product.interleave))
    return f
