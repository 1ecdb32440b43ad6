"""Swizzles, nested layouts and operand tiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts import Layout, cut_tile, operand_tile, swizzle, swizzle_period
from tiletwin.reference.layouts.swizzle import SWIZZLES


@pytest.mark.parametrize("width", SWIZZLES)
def test_a_swizzle_undoes_itself_and_repeats_with_its_period(width):
    addresses = np.arange(4096, dtype=np.uint32)
    period = swizzle_period(width)
    moved = swizzle(addresses, width)
    np.testing.assert_array_equal(swizzle(moved, width), addresses)
    np.testing.assert_array_equal(swizzle(addresses + period, width), moved + period)


def test_the_64_byte_swizzle_moves_rows_in_pairs():
    chunks = Layout.row_major(8, 4, itemsize=16, swizzle=64).addresses() // 16 % 4
    assert chunks[::2].tolist() == [[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]]
    np.testing.assert_array_equal(chunks[::2], chunks[1::2])


@given(st.permutations(range(4)), st.tuples(*[st.integers(1, 4)] * 4))
def test_a_nested_layout_agrees_with_numpys_strides(order, sizes):
    memory = np.arange(np.prod(sizes), dtype=np.int8).reshape(sizes).transpose(order)
    a, b, c, d = memory.shape
    sa, sb, sc, sd = memory.strides

    layout = Layout((((a, b), c), d), (((sa, sb), sc), sd))

    expected = memory.view(np.uint8).reshape(a * b * c, d, order="F")
    np.testing.assert_array_equal(layout.addresses(), expected)


@pytest.mark.parametrize("major", ["k", "mn"])
@pytest.mark.parametrize("width", SWIZZLES)
@pytest.mark.parametrize("start", [0, 384])
def test_an_operand_tile_fills_its_bytes_and_comes_back_whole(major, width, start):
    tile = np.arange(128 * 192, dtype=np.uint16).reshape(128, 192)
    layout = operand_tile(128, 192, 2, major, width)

    memory = layout.to_bytes(tile, start)

    np.testing.assert_array_equal(np.sort(memory.view(np.uint16)), tile.ravel())
    np.testing.assert_array_equal(layout.from_bytes(memory, tile.dtype, start), tile)


def test_padding_counts_towards_a_layouts_bytes():
    assert Layout((8, 32), (33, 1), itemsize=4).nbytes == 4 * (7 * 33 + 32)


@given(st.tuples(st.integers(-9, 9), st.integers(-9, 9)))
def test_a_cut_tile_is_a_window_on_the_zero_padded_matrix(corner):
    matrix = np.arange(1, 31).reshape(5, 6)
    window = np.pad(matrix, 16)[corner[0] + 16 :, corner[1] + 16 :][:3, :4]
    np.testing.assert_array_equal(cut_tile(matrix, corner, (3, 4)), window)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Layout((8, (2, 4)), (8, 1)), "nested alike"),
        (lambda: Layout((0, 4), (4, 1)), "sizes from 1"),
        (lambda: Layout.row_major(8, 8, swizzle=16), "swizzle is 16"),
        (lambda: Layout.row_major(8, 8).address(8, 0), "axis 0 is 8"),
        (lambda: Layout.row_major(8, 8).to_bytes(np.zeros((8, 8))), "1-byte elements"),
        (lambda: operand_tile(8, 48, 2, "k", 128), "multiple of 64"),
    ],
)
def test_a_bad_layout_is_refused(build, message):
    with pytest.raises(InvalidValueError, match=message):
        build()
