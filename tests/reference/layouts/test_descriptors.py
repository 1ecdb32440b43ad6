"""Matrix descriptors: their bits, and the layouts that they walk."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts import Layout, MatrixDescriptor, descriptor_for, operand_tile
from tiletwin.reference.layouts.swizzle import SWIZZLES

offsets = st.integers(0, 2**14 - 1).map(lambda units: 16 * units)


def test_descriptors_have_the_bits_that_triton_gives_them():
    k_major = descriptor_for(operand_tile(128, 64, 2, "k"), "k")
    mn_major = descriptor_for(operand_tile(128, 64, 2, "mn"), "mn")
    assert k_major.encode() == 0x4000004000000000
    assert k_major.encode("tcgen05") == 0x4000404000000000
    assert mn_major.encode("tcgen05") == 0x4000404002000000


@given(
    st.builds(
        MatrixDescriptor,
        start=offsets,
        leading_byte_offset=offsets,
        stride_byte_offset=offsets,
        swizzle=st.sampled_from(SWIZZLES),
        base_offset=st.integers(0, 7),
    ),
    st.sampled_from(["wgmma", "tcgen05"]),
)
def test_decoding_undoes_encoding(descriptor, instruction):
    assert MatrixDescriptor.decode(descriptor.encode(instruction), instruction) == descriptor


def test_without_a_swizzle_the_two_offsets_trade_places_between_the_majors():
    descriptor = MatrixDescriptor(leading_byte_offset=4096, stride_byte_offset=128)
    for major in ("k", "mn"):
        addresses = descriptor.addresses(16, 2, major)
        assert (addresses[8, 0], addresses[0, 8]) == (128, 4096)


def test_adding_two_to_a_swizzled_descriptor_steps_along_k():
    layout = operand_tile(64, 64, 2)
    stepped = MatrixDescriptor.decode(descriptor_for(layout, start=2048).encode() + 2)
    assert stepped == descriptor_for(layout, start=2048 + 32)
    np.testing.assert_array_equal(stepped.addresses(64, 2), layout.addresses(2048)[:, 16:32])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MatrixDescriptor().encode("tcgen5"), "instruction is 'tcgen5'"),
        (lambda: MatrixDescriptor.decode(0, "mma"), "instruction is 'mma'"),
        (lambda: MatrixDescriptor().addresses(8, 2, "K"), "major is 'K'"),
        (lambda: descriptor_for(operand_tile(8, 64, 2), "K"), "major is 'K'"),
        (lambda: operand_tile(8, 64, 0), "itemsize is 0"),
    ],
)
def test_a_misspelt_name_is_not_taken_for_the_other_one(call, message):
    with pytest.raises(InvalidValueError, match=message):
        call()


def test_a_padded_tile_has_no_descriptor():
    with pytest.raises(InvalidValueError, match="no K-major descriptor walks"):
        descriptor_for(Layout((64, 64), (72, 1), itemsize=2))


@pytest.mark.parametrize(
    ("word", "message"),
    [(0x4000004000000000, "set bit 46"), (0x6000404000000000, "mode 3 is illegal")],
)
def test_tcgen05_refuses_illegal_bits(word, message):
    with pytest.raises(InvalidValueError, match=message):
        MatrixDescriptor.decode(word, "tcgen05")
