"""A vector times a matrix. Each element is used once, so packing it would only double the work.

The usual dot product splits K across lanes, which changes the order of the sum. Here a lane owns
one output and walks K in order, so a row has the same bits alone as in a batch.
"""

from tiletwin.hw.cpu.ir import Function
from tiletwin.hw.cpu.multiply_add import SIGN_BITS, WORD
from tiletwin.hw.cpu.packing import Reader


def matrix_vector(reader: Reader) -> Function:
    """Write the routine that adds `x · B` to `c`. Both vectors are padded to whole blocks."""
    f = Function("matrix_vector", "x", "b", "stride", "depth", "cols", "c")
    x, b, stride, depth, cols, c = f.arguments
    product = reader.product
    with reader.blocks(b, stride, depth, cols) as (word, col, vectors):
        total = f.load(c + col * WORD, product.vector)
        baseline = f.constant(0, product.vector)
        for offset, vector in enumerate(vectors):
            a = f.load(x + (word + offset) * WORD, product.word).broadcast(product.lanes)
            if product.flips_a:
                a ^= SIGN_BITS
                flipped_zeros = f.constant(SIGN_BITS, product.vector)
                baseline = product.multiply_add(baseline, flipped_zeros, vector)
            total = product.multiply_add(total, a, vector)
        f.store(total - baseline if product.flips_a else total, c + col * WORD)
    return f
