import triton
import triton.language as tl


@triton.jit
def scale(x, y, n, factor, MASKED: tl.constexpr = True, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * factor, i < n if MASKED else None)


@triton.jit
def gather(table, y):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(y + tl.program_id(0), tl.load(row))


@triton.jit
def square(a_descriptor, c, n, SPECIALIZE: tl.constexpr):
    """a @ a.T, with one descriptor from the host, and one that lives in scratch memory."""
    c_descriptor = tl.make_tensor_descriptor(c, [128, 128], [128, 1], [128, 128])
    sums = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, n, 32, warp_specialize=SPECIALIZE):
        tile = a_descriptor.load([0, k])
        sums = tl.dot(tile, tile.T, sums)
    c_descriptor.store([0, 0], sums.to(tl.float16))


# The first config does not compile, and the last one overruns its output.
@triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 32, 64)], key=[])
@triton.jit
def tuned(y, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 1)
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i) + 1)
