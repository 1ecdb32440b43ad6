import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.cpu import operands
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.cpu import BTileGenerator, GemmShape, InnerKernelID, KernelConfig
from tiletwin.reference.cpu.config import INT8
from tiletwin.testing import assert_same_bits

CONFIG = KernelConfig(kernel_rows=2, kernel_cols=4, simd_size=4)
ORIGIN = GemmShape(0, 0, 0)


def numbered(k, n):
    return (10 * np.arange(k)[:, None] + np.arange(n) + 1).astype(np.int8)


def first_tile(k, n, tile_n, kernel_id):
    tiles = BTileGenerator.get(numbered(k, n), (tile_n, 8), config=CONFIG, kernel_id=kernel_id)
    return tiles.get_tile(ORIGIN, (tile_n, k), (n, k), inner_size=4).tolist()


def test_a_plain_tile_is_panels_padded_with_zeros():
    assert first_tile(3, 6, 8, InnerKernelID.DEFAULT) == [
        [[1, 2, 3, 4], [11, 12, 13, 14], [21, 22, 23, 24]],
        [[5, 6, 0, 0], [15, 16, 0, 0], [25, 26, 0, 0]],
    ]


def test_a_vnni_tile_keeps_four_steps_of_a_column_together():
    assert first_tile(5, 3, 4, InnerKernelID.VNNI) == [
        [
            [1, 11, 21, 31, 2, 12, 22, 32, 3, 13, 23, 33, 0, 0, 0, 0],
            [41, 0, 0, 0, 42, 0, 0, 0, 43, 0, 0, 0, 0, 0, 0, 0],
        ]
    ]


def test_an_i8mm_tile_keeps_eight_steps_together_in_panels_half_as_wide():
    assert first_tile(5, 3, 4, InnerKernelID.I8MM) == [
        [[1, 11, 21, 31, 41, 0, 0, 0, 2, 12, 22, 32, 42, 0, 0, 0]],
        [[3, 13, 23, 33, 43] + [0] * 11],
    ]


def test_a_tile_of_a_packed_b_is_a_view_at_its_place():
    _, b = operands((0, 100, 3000))
    config = KernelConfig.for_target("avx2")
    packed = BTileGenerator.prepack(b, config=config)
    tiles = BTileGenerator.get(packed, packed.tile_n_k, config=config)
    tile = tiles.get_tile(GemmShape(0, 48, 2730), (24, 270), (52, 270), inner_size=24)
    assert (packed.data.shape, tile.shape) == ((3000, 120), (1, 270, 24))
    assert tile.ctypes.data - packed.data.ctypes.data == 4 * 340560
    assert tiles.b_tile_stack_ptr is None
    assert_same_bits(tile[0], b[2730:, 48:72])


def test_a_copy_is_read_only_aligned_and_overwritten_by_the_next():
    tiles = BTileGenerator.get(numbered(2, 8), (4, 2), config=CONFIG)
    first = tiles.get_tile(ORIGIN, (4, 2), (8, 2), inner_size=4)
    tiles.get_tile(GemmShape(0, 4, 0), (4, 2), (4, 2), inner_size=4)
    assert (first[0, 0, 0], first.flags.writeable, first.ctypes.data % 64) == (5, False, 0)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(InnerKernelID))
def test_a_transposed_source_packs_to_the_same_buffer(n, k, kernel_id):
    _, b = operands((0, n, k), (INT8, INT8))
    options = {"tile_n_k": (8, 16), "config": CONFIG, "kernel_id": kernel_id}
    transposed = BTileGenerator.prepack(b.T.copy(), transpose_b=True, **options)
    assert_same_bits(transposed.data, BTileGenerator.prepack(b, **options).data)


@pytest.mark.parametrize(
    ("offset", "size", "inner_size", "message"),
    [
        (ORIGIN, (6, 4), 6, "inner_size is 6, but must be a multiple of the vector width"),
        (ORIGIN, (12, 4), 8, "multiple of inner_size"),
        (GemmShape(0, 16, 0), (4, 4), 4, "outside B"),
        (ORIGIN, (8, 4), 8, "not in this packed B"),
        (ORIGIN, (4, 3), 4, "not in this packed B"),
        (GemmShape(0, 2, 0), (4, 4), 4, "not in this packed B"),
        (GemmShape(0, 0, 2), (4, 4), 4, "not in this packed B"),
    ],
)
def test_a_tile_that_would_be_misread_is_refused(offset, size, inner_size, message):
    packed = BTileGenerator.prepack(numbered(8, 16), (4, 4), config=CONFIG)
    tiles = BTileGenerator.get(packed, (4, 4), config=CONFIG)
    with pytest.raises(TiletwinError, match=message):
        tiles.get_tile(offset, size, (16, 8), inner_size=inner_size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transpose_b": True}, "transpose_b cannot be combined with b_packed"),
        ({"config": KernelConfig(kernel_rows=2, kernel_cols=8, simd_size=4)}, "was packed for"),
        ({"kernel_id": InnerKernelID.VNNI}, "was packed for"),
        ({"tile_n_k": (8, 8)}, "packed in tiles 4 deep"),
        ({"b_packed": False}, "b_packed is False"),
        ({"b": numbered(8, 16), "b_packed": True}, "b_packed is True"),
    ],
)
def test_a_packed_b_is_refused_by_any_other_reader(options, message):
    packed = BTileGenerator.prepack(numbered(8, 16), (4, 4), config=CONFIG)
    with pytest.raises(TiletwinError, match=message):
        BTileGenerator.get(**{"b": packed, "tile_n_k": (8, 4), "config": CONFIG} | options)
