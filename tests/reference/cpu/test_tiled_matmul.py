from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budget import examples
from tests.cases.cpu import (
    BYTE_PAIRS,
    FLOAT_PAIRS,
    operands,
    seeds,
    shapes,
    untiled_matmul,
)
from tiletwin.reference.base.element_types import BFLOAT16
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.cpu import (
    BTileGenerator,
    GemmShape,
    I8mmKernel,
    InnerKernelID,
    KernelConfig,
    TiledMatmul,
    VnniKernel,
)
from tiletwin.reference.cpu.config import INT8, UINT8
from tiletwin.testing import assert_same_bits

AVX2, AVX512 = KernelConfig.for_target("avx2"), KernelConfig.for_target("avx512")


def ignore(offset, shape, c):
    pass


def test_a_deep_product_on_avx2_takes_two_k_tiles():
    run = TiledMatmul(*operands((11, 100, 3000)), config=AVX2, elementwise_epilogue_fn=ignore)
    steps = list(run.steps())
    assert run.tile_n_k == (24, 2730)
    assert Counter(step.kind for step in steps) == {"pack": 10, "microkernel": 30, "epilogue": 15}
    assert [(s.inner_size, s.shape.N, s.shape.K) for s in steps if s.kind == "pack"] == [
        (*widths, depth) for depth in (2730, 270) for widths in [(24, 24)] * 4 + [(8, 4)]
    ]
    assert [rows for _, rows in run.row_blocks()] == [4, 4, 3]
    assert steps[-1] == ("epilogue", (8, 96, 2730), (3, 4, 270), 8)


def test_tiles_narrow_when_no_whole_cache_tile_fits():
    run = TiledMatmul(*operands((11, 100, 64)), config=AVX512)
    assert run.tile_n_k == (128, 64)
    assert [width for _, width, _ in run.column_tiles()] == [32, 32, 32, 16]
    assert [rows for _, rows in run.row_blocks()] == [6, 4, 1]


def test_i8mm_takes_rows_in_pairs():
    config = KernelConfig.for_target("neon_i8mm", InnerKernelID.I8MM)
    run = TiledMatmul(*operands((23, 8, 8), (INT8, INT8)), config=config, alg=I8mmKernel())
    assert [rows for _, rows in run.row_blocks()] == [8, 8, 6, 1]


def test_i8mm_packs_a_in_blocks_of_two_by_eight():
    a = np.arange(1, 1 + 3 * 11).reshape(3, 11)
    m, k = np.indices(a.shape)
    packed = I8mmKernel.pack_a(a).reshape(-1)
    assert_same_bits(packed[(m - m % 2) * 16 + 16 * (k // 8) + 8 * (m % 2) + k % 8], a)
    assert (packed.size, np.count_nonzero(packed)) == (4 * 16, a.size)


@pytest.mark.parametrize("kernel_id", [InnerKernelID.DEFAULT, InnerKernelID.NEON])
def test_the_multiply_add_is_fused(kernel_id):
    a, b = np.float32([[1, 1 + 2**-12]]), np.float32([[-1], [1 + 2**-12]])
    assert TiledMatmul(a, b, config=AVX2, kernel_id=kernel_id).run().item() == 2**-11 + 2**-24


@examples(80)
@given(shapes, st.sampled_from(InnerKernelID), seeds, st.data())
def test_no_tiling_packing_or_kernel_changes_the_bits(shape, kernel_id, seed, data):
    types = data.draw(st.sampled_from(BYTE_PAIRS if kernel_id.interleave > 1 else FLOAT_PAIRS * 3))
    a, b = operands(shape, types, seed)
    rows, vectors, panels, groups = (data.draw(st.integers(1, top)) for top in (8, 4, 3, 20))
    lanes = data.draw(st.sampled_from([4, 8, 16]))
    config = KernelConfig(kernel_rows=rows, kernel_cols=vectors * lanes, simd_size=lanes)
    tile = (panels * config.kernel_cols, groups * kernel_id.interleave)
    options = {"config": config, "kernel_id": kernel_id}
    layout = data.draw(st.sampled_from(["plain", "transposed", "packed"]))
    stored = {
        "plain": b,
        "transposed": b.T.copy(),
        "packed": BTileGenerator.prepack(b, (2 * config.kernel_cols, tile[1]), **options),
    }[layout]
    expected = untiled_matmul(a, b)
    stale = np.full_like(expected, 99)
    TiledMatmul(
        a, stored, stale, tile_n_k=tile, transpose_b=layout == "transposed", **options
    ).run()
    assert_same_bits(stale, expected)


@pytest.mark.parametrize("kernel_id", InnerKernelID)
@pytest.mark.parametrize("packed", [False, True])
def test_the_tasks_of_a_split_make_up_the_product(kernel_id, packed):
    a, b = operands((75, 100, 60), (UINT8, INT8))
    options = {"config": AVX2, "kernel_id": kernel_id}
    whole = TiledMatmul(a, BTileGenerator.prepack(b, **options) if packed else b, **options)
    tasks = whole.split(6)
    for task in reversed(tasks):
        task.run()
    assert len(tasks) > 3
    assert_same_bits(whole.c, untiled_matmul(a, b))


def test_a_thread_writes_only_its_rectangle():
    a, b = operands((9, 40, 7))
    rectangle = {"global_tile_offset": GemmShape(2, 5, 0), "global_tile_shape": GemmShape(5, 19, 7)}
    expected = np.zeros((9, 40), np.float32)
    expected[2:7, 5:24] = untiled_matmul(a, b)[2:7, 5:24]
    assert_same_bits(TiledMatmul(a, b, config=AVX2, **rectangle).run(), expected)


@given(shapes)
def test_the_epilogue_sees_each_element_once_finished_and_cast(shape):
    a, b = operands(shape, (BFLOAT16, BFLOAT16))
    expected, visits = untiled_matmul(a, b), np.zeros(shape[:2], int)

    def visit(offset, extent, c):
        block = np.s_[offset.M : offset.M + extent.M, offset.N : offset.N + extent.N]
        assert_same_bits(c[block], expected[block])
        visits[block] += 1

    TiledMatmul(a, b, config=AVX2, tile_n_k=(48, 16), elementwise_epilogue_fn=visit).run()
    assert (visits == 1).all()


def test_a_users_microkernel_does_the_work():
    class MaxPlus:
        kernel_id = InnerKernelID.DEFAULT

        def inner_matmul(self, c, a, b_tile, *, accumulate):
            b = np.hstack(list(b_tile))[:, : c.shape[1]]
            best = (a[:, :, None] + b).max(axis=1)
            c[...] = np.maximum(c, best) if accumulate else best

    a, b = operands((7, 30, 20))
    c = TiledMatmul(a, b, config=AVX2, alg=MaxPlus(), tile_n_k=(24, 8)).run()
    assert_same_bits(c, (a[:, :, None] + b).max(axis=1))


def test_saturated_vnni_takes_only_seven_bits_of_a():
    a, b = operands((3, 8, 9), (UINT8, INT8))
    options = {"config": AVX2, "alg": VnniKernel(saturated_vnni=True)}
    assert_same_bits(TiledMatmul(a // 2, b, **options).run(), untiled_matmul(a // 2, b))
    with pytest.raises(TiletwinError, match="needs 0 to 127"):
        TiledMatmul(a, b, **options).run()


A, B = operands((4, 4, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"b": B[:3]}, "a has K = 4, but b has K = 3"),
        ({"b": B.astype(np.float16)}, "one float type"),
        ({"a": A.astype(np.float64)}, "float64"),
        ({"a": A[0]}, "must be a matrix"),
        ({"c": np.zeros((4, 5), np.float32)}, "c has shape"),
        ({"c": np.zeros((4, 4), np.int32)}, "c is int32"),
        ({"c": A}, "overlaps"),
        ({"kernel_id": InnerKernelID.VNNI}, "multiplies 8-bit integers"),
        ({"config": "avx2"}, "config is 'avx2'.*for_target"),
        ({"elementwise_epilogue_fn": "relu"}, "must be a function"),
        ({"global_tile_offset": (1, 2)}, "global_tile_offset is .* three integers"),
        ({"tile_n_k": 24}, "tile_n_k is 24"),
        ({"kernel_id": 7}, "kernel_id is 7"),
        ({"kernel_id": InnerKernelID.NEON, "alg": VnniKernel()}, "Leave kernel_id out"),
        ({"alg": VnniKernel}, "must be an instance"),
        ({"tile_n_k": (20, 4)}, r"Use \(24, 4\)"),
        ({"global_tile_shape": GemmShape(5, 4, 4)}, "leaves the product"),
        ({"global_tile_shape": GemmShape(4, 4, 2)}, "K is never divided"),
        ({"b": BTileGenerator.prepack(B, config=AVX512)}, "was packed for"),
        ({"b": BTileGenerator.prepack(B, config=AVX2), "transpose_b": True}, "b_packed"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(TiletwinError, match=message):
        TiledMatmul(**{"a": A, "b": B, "config": AVX2} | options).run()
