"""Small Triton matmuls. Their PTX for sm_100a is a reading of the manual that is not ours."""

import triton
import triton.language as tl


@triton.jit
def pointer_matmul(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """B is stored [K, N]."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        a_tile = tl.load(a + rows[:, None] * K + depth[None, :])
        b_tile = tl.load(b + depth[:, None] * N + columns[None, :])
        total = tl.dot(a_tile, b_tile, total)
    tl.store(c + rows[:, None] * N + columns[None, :], total)


@triton.jit
def chained_matmul(a, b, c, BM: tl.constexpr, SIZE: tl.constexpr):
    """(A·B)·B, as attention chains its products."""
    rows, each = tl.arange(0, BM), tl.arange(0, SIZE)
    offsets = rows[:, None] * SIZE + each[None, :]
    square = tl.load(b + each[:, None] * SIZE + each[None, :])
    first = tl.dot(tl.load(a + offsets), square)
    tl.store(c + offsets, tl.dot(first.to(square.dtype), square))


@triton.jit
def tma_matmul(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A and B are tensor descriptors, and B is stored [K, N]."""
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    rows, columns = row + tl.arange(0, BM), column + tl.arange(0, BN)
    tl.store(c + rows[:, None] * N + columns[None, :], total)


@triton.jit
def scaled_matmul(
    a,
    b,
    a_scales,
    b_scales,
    c,
    K,
    A_TYPE: tl.constexpr,
    B_TYPE: tl.constexpr,
    BLOCK: tl.constexpr,
    TILED: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """One tile of 128 rows. B is stored [N, K], and the scales are plain or in 128×4 tiles."""
    rows, columns = tl.arange(0, 128), tl.arange(0, BN)
    A_PACK: tl.constexpr = 2 if A_TYPE == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B_TYPE == "e2m1" else 1
    total = tl.zeros((128, BN), tl.float32)
    for step in range(0, K // BK):
        a_tile = a.load([0, step * BK // A_PACK])
        b_tile = b.load([0, step * BK // B_PACK])
        sfa = _load_scales(a_scales, step, K // BLOCK, 128, BK // BLOCK, TILED)
        sfb = _load_scales(b_scales, step, K // BLOCK, BN, BK // BLOCK, TILED)
        total = tl.dot_scaled(a_tile, sfa, A_TYPE, b_tile.T, sfb, B_TYPE, total)
    tl.store(c + rows[:, None] * BN + columns[None, :], total)


@triton.jit
def _load_scales(scales, step, pitch, ROWS: tl.constexpr, COUNT: tl.constexpr, TILED: tl.constexpr):
    if TILED:
        atoms = scales.load([0, 0, step * (COUNT // 4), 0, 0])
        atoms = atoms.reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
        return atoms.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)
    else:
        blocks = step * COUNT + tl.arange(0, COUNT)
        return tl.load(scales + tl.arange(0, ROWS)[:, None] * pitch + blocks[None, :])
