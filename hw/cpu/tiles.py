"""The loops around the microkernel: `TiledMatmul`'s nest, as one call for each thread.

A tile of B stays in L2 while every block of rows passes over it. Those rows of A stay in L1, and
their block of C in registers.
"""

from typing import Generic, NamedTuple

from tiletwin.hw.cpu.ir import Function, T, Type, Value, Variable
from tiletwin.hw.cpu.microkernel import Block, microkernel
from tiletwin.hw.cpu.multiply_add import SIGN_BITS, WORD, MultiplyAdd
from tiletwin.hw.cpu.packing import A_STRIDE
from tiletwin.reference.cpu.config import KernelConfig

CACHE_LINE = 64
MAX_TILE_COLS = 2048


class Job(NamedTuple, Generic[T]):
    """What the threads of one call share. Strides are in bytes."""

    k: T
    tile_n: T
    tile_k: T
    a: T
    a_stride: T
    a_k_stride: T
    b: T
    b_k_stride: T  # for a packed B, the bytes in one word of every column
    b_n_stride: T
    b_line_stride: T  # whichever of the two is not that of neighbouring elements
    c: T
    c_stride: T
    pack_a_rows: T  # the addresses of three routines. `finish` may be 0
    pack_b_tile: T
    finish: T
    finish_record: T


class ScratchLayout(NamedTuple):
    """Where things lie in a thread's scratch memory, which starts with the packed rows of A."""

    zeros: int
    baseline: int
    b_tile: int


def scratch_layout(config: KernelConfig) -> ScratchLayout:
    a_bytes, row_bytes = config.kernel_rows * A_STRIDE, MAX_TILE_COLS * WORD
    return ScratchLayout(a_bytes, a_bytes + row_bytes, a_bytes + 2 * row_bytes)


def tiled_matmul(product: MultiplyAdd, b_packed: bool) -> Function:
    """Write the routine that computes one thread's rectangle of a `Job`."""
    f = Function("tiled_matmul", "job", "top", "left", "height", "width", "scratch")
    address, top, left, height, width, scratch = f.arguments
    job = Job(*f.load_fields(address, len(Job._fields)))
    config, sweep = product.target.config, _sweep(product, b_packed)
    layout, panel_bytes = scratch_layout(config), config.kernel_cols * WORD
    bottom, right, row_blocks = top + height, left + width, height.cdiv(config.kernel_rows)

    with f.loop(0, job.k, job.tile_k) as k0, f.loop(left, right, job.tile_n) as n0:
        depth, cols = (job.k - k0).at_most(job.tile_k), (right - n0).at_most(job.tile_n)
        words = depth.cdiv(product.interleave)
        if b_packed:
            tile = job.b + k0 // product.interleave * job.b_k_stride + n0 * words * WORD
        else:
            tile, corner = (
                scratch + layout.b_tile,
                job.b + k0 * job.b_k_stride + n0 * job.b_n_stride,
            )
            f.call(job.pack_b_tile, corner, job.b_line_stride, depth, cols, tile)

        # The next tile of a packed B follows this one. Each block of rows fetches its share of it,
        # so that memory is kept busy all the while, and not only during the first block.
        share = f.constant(panel_bytes).cdiv(row_blocks).at_most(CACHE_LINE)
        steps = cols.cdiv(config.kernel_cols) * words
        block = Block(
            a=scratch,
            b=tile,
            c=job.c,
            c_stride=job.c_stride,
            words=words,
            k0=k0,
            cols=cols,
            baseline=scratch + layout.baseline,
            next_a=job.a,
            next_c=job.c,
            next_b=tile + steps * panel_bytes,
            next_b_step=share,
        )
        if b_packed:  # except that after this thread's last columns comes the next tile along K
            next_words = (job.k - k0 - depth).at_most(job.tile_k).cdiv(product.interleave)
            below = job.b + (k0 + depth) // product.interleave * job.b_k_stride
            below += left * next_words * WORD
            block = block._replace(next_b=block.next_b.where(n0 + cols < right, below))
        if product.flips_a:
            _find_baseline(sweep, block, zeros=scratch + layout.zeros)

        m0 = Variable(top)
        with f.loop(0, row_blocks) as index:
            # Even heights: 32 rows go as 6, 6, 5, 5, 5, 5, since a block of 2 would wait on loads.
            rows = (bottom - m0.value).cdiv(row_blocks - index)
            a = job.a + m0.value * job.a_stride + k0 * job.a_k_stride
            c = job.c + m0.value * job.c_stride + n0 * WORD
            f.call(job.pack_a_rows, a, job.a_stride, rows, depth, block.a)
            these_rows = block._replace(
                c=c,
                next_a=a + rows * job.a_stride,
                next_c=c + rows * job.c_stride,
                next_b=block.next_b + index * steps * share,
            )
            f.call(sweep, rows, job.a_stride, *these_rows)
            with f.when((k0 + depth).equals(job.k) & (job.finish > 0)):
                f.call(job.finish, job.finish_record, m0.value, n0, k0, rows, cols, depth)
            m0.value += rows
    return f


def _find_baseline(sweep: Function, block: Block[Value], zeros: Value) -> None:
    """Multiply a flipped row of zeros by the tile, with nothing subtracted. See `MultiplyAdd`."""
    f, word_type = zeros.function, Type("i32")
    with f.loop(0, block.words) as word:
        f.store(f.constant(SIGN_BITS, word_type), block.a + word * WORD)
    with f.loop(0, block.cols) as col:
        f.store(f.constant(0, word_type), zeros + col * WORD)
    f.call(sweep, 1, 0, *block._replace(c=block.baseline, k0=f.constant(0), baseline=zeros))


def _sweep(product: MultiplyAdd, b_packed: bool) -> Function:
    """Write the routine that takes one block of rows across the panels of a tile."""
    f = Function("sweep", "rows", "a_stride", *Block._fields)
    rows, a_stride, *fields = f.arguments
    tile, config = Block(*fields), product.target.config

    def multiply(block: Block[Value], *, edge: bool) -> None:
        for height in range(1, config.kernel_rows + 1):
            with f.when(rows.equals(height)):
                f.call(microkernel(product, height, edge=edge, b_packed=b_packed), *block)

    with f.loop(0, tile.cols, config.kernel_cols) as col:
        index = col // config.kernel_cols
        panel = tile._replace(
            b=tile.b + col * tile.words * WORD,
            c=tile.c + col * WORD,
            cols=tile.cols - col,
            baseline=tile.baseline + col * WORD,
            # While a panel is multiplied, one row of the next block's A and C is fetched.
            next_a=tile.next_a + index % config.kernel_rows * a_stride,
            next_c=tile.next_c + index % config.kernel_rows * tile.c_stride,
            next_b=tile.next_b + index * tile.words * tile.next_b_step,
        )
        with f.when(panel.cols > config.kernel_cols - 1):
            multiply(panel, edge=False)
        with f.when(panel.cols < config.kernel_cols), f.loop(0, panel.cols, product.lanes) as lane:
            vector = panel._replace(
                b=panel.b + lane * WORD,
                c=panel.c + lane * WORD,
                cols=panel.cols - lane,
                baseline=panel.baseline + lane * WORD,
            )
            multiply(vector, edge=True)
    return f
