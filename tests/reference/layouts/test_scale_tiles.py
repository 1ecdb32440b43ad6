"""The 128×4 tiled layout of scales."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.element_types import E8M0, bits
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.layouts.scale_tiles import tile_scales, untile_scales


def test_known_scales_land_at_their_known_offsets_among_zeros():
    offsets = {(1, 0): 16, (32, 0): 4, (33, 2): 22, (0, 4): 512, (129, 4): 1552}
    scales, expected = np.zeros((130, 5), np.uint8), np.zeros(2048, np.uint8)
    for mark, (index, offset) in enumerate(offsets.items(), start=1):
        scales[index] = expected[offset] = mark
    assert tile_scales(scales).tolist() == expected.tolist()


@given(st.sampled_from([(), (2,)]), st.integers(0, 300), st.integers(0, 10))
def test_untiling_undoes_tiling_and_the_padding_is_zero(batch, rows, columns):
    scales = np.random.default_rng(0).integers(1, 256, (*batch, rows, columns), np.uint8)
    tiled = tile_scales(scales.view(E8M0))
    assert np.count_nonzero(bits(tiled)) == scales.size
    back = untile_scales(tiled.reshape(-1, 32, 16), scales.shape)
    assert back.dtype == E8M0 and bits(back).tolist() == scales.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tile_scales(np.ones((2, 2), np.float32)), "uint8, float8_e8m0fnu"),
        (lambda: tile_scales(np.ones(2, np.uint8)), "rows, columns"),
        (lambda: untile_scales(np.ones(650, np.uint8), (130, 5)), "fill 2048"),
        (lambda: untile_scales(np.ones(512, np.uint8), 512), "rows, columns"),
    ],
)
def test_a_refusal_names_what_was_expected(call, message):
    with pytest.raises(TiletwinError, match=message):
        call()
