"""The microkernel: a block of C stays in registers while a panel of B streams past it."""

from typing import Generic, NamedTuple

from tiletwin.hw.cpu.ir import Function, T, Type, Value, Variable
from tiletwin.hw.cpu.multiply_add import WORD, MultiplyAdd, narrow
from tiletwin.hw.cpu.packing import A_STRIDE
from tiletwin.reference.base.element_types import FLOAT32


class Block(NamedTuple, Generic[T]):
    """A microkernel's arguments."""

    a: T  # packed rows, A_STRIDE apart
    b: T  # a packed panel
    c: T
    c_stride: T
    words: T  # the depth
    k0: T  # where this tile starts in K. At 0, whatever C holds is ignored
    cols: T  # how many remain in C
    baseline: T  # what a flipped row of zeros gives; see MultiplyAdd
    next_a: T  # memory that will be needed soon, and is fetched a little in each step
    next_c: T
    next_b: T
    next_b_step: T


def microkernel(product: MultiplyAdd, rows: int, *, edge: bool, b_packed: bool) -> Function:
    """Write the kernel for a number of rows: a panel wide, or one masked vector at C's `edge`."""
    f = Function(f"{'edge' if edge else 'panel'}_{rows}_rows", *Block._fields)
    block = Block(*f.arguments)
    lanes, panel_cols = product.lanes, product.target.config.kernel_cols
    columns = range(0, lanes if edge else panel_cols, lanes)
    mask = None
    if edge:
        mask = f.indices(range(lanes)) < block.cols.convert("trunc", "i32").broadcast(lanes)

    def c_address(row: int, col: int) -> Value:
        return block.c + block.c_stride * row + col * WORD

    zero = f.constant(0, product.vector)
    totals = {(row, col): Variable(zero) for row in range(rows) for col in columns}

    def step(word: Value) -> None:
        """Add one outer product: a column of A's rows times a row of B's panel."""
        b_row = block.b + word * (panel_cols * WORD)
        b = {col: f.load(b_row + col * WORD, product.vector) for col in columns}
        for row in range(rows):
            a = f.load(block.a + word * WORD + row * A_STRIDE, product.word).broadcast(lanes)
            for col in columns:
                totals[row, col].value = product.multiply_add(totals[row, col].value, a, b[col])

    # The chain of fused multiply-adds carries on from C. Adding C afterwards would be a rounding
    # of its own, and the bits would depend on where the tiles of K end.
    with f.when(block.k0 > 0):
        for place, total in totals.items():
            total.value = f.load(c_address(*place), product.vector, mask)

    # Unrolled any further, the others run out of registers.
    unroll = 4 if product.target.machine == "x86_64" and product.instruction != "pmaddwd" else 2
    unrolled = f.constant(0) if edge else block.words - block.words % unroll
    if not edge:
        with f.loop(0, unrolled, unroll) as word:
            f.prefetch(block.next_a + word * WORD)
            f.prefetch(block.next_c + word * WORD)
            for offset in range(unroll):
                if b_packed:
                    f.prefetch(block.next_b + (word + offset) * block.next_b_step)
                step(word + offset)
    with f.loop(unrolled, block.words) as word:
        step(word)

    for (row, col), total in totals.items():
        result = narrow(total.value, FLOAT32) if product.is_float else total.value
        if product.flips_a:
            result -= f.load(block.baseline + col * WORD, Type("i32", lanes))
        f.store(result, c_address(row, col), mask)
    return f
