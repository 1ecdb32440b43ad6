"""Fragments against the formulas of the PTX manual."""

import numpy as np
import pytest

from tiletwin.reference import layouts
from tiletwin.reference.base.errors import InvalidValueError

FRAGMENTS = [
    *(layouts.ldmatrix_fragment(count, trans) for count in (1, 2, 4) for trans in (False, True)),
    *(layouts.mma_a_fragment(depth // bits, bits) for bits in (4, 8, 32) for depth in (128, 256)),
    *(layouts.mma_b_fragment(depth // bits, bits) for bits in (8, 16) for depth in (128, 256)),
    layouts.wgmma_a_fragment(8),
    layouts.wgmma_accumulator_fragment(24),
]


def holdings(fragment, thread):
    return list(zip(fragment.row[thread].tolist(), fragment.column[thread].tolist(), strict=True))


@pytest.mark.parametrize("fragment", FRAGMENTS)
def test_every_element_has_one_holder(fragment):
    matrices = np.arange(2 * fragment.row.size).reshape(2, *fragment.shape)
    registers = fragment.to_registers(matrices)
    np.testing.assert_array_equal(fragment.to_matrix(registers), matrices)
    np.testing.assert_array_equal(registers[:, fragment.thread, fragment.value], matrices)


@pytest.mark.parametrize("lane", [0, 6, 31])
def test_mma_fragments_follow_the_manual(lane):
    group, member = divmod(lane, 4)
    assert holdings(layouts.mma_a_fragment(16, 16), lane) == [
        (group + 8 * (i in (2, 3, 6, 7)), 2 * member + i % 2 + 8 * (i >= 4)) for i in range(8)
    ]
    assert holdings(layouts.mma_b_fragment(32, 8), lane) == [
        (group, 4 * member + i % 4 + 16 * (i >= 4)) for i in range(8)
    ]
    assert holdings(layouts.mma_accumulator_fragment(), lane) == [
        (group + 8 * (i >= 2), 2 * member + i % 2) for i in range(4)
    ]


def test_the_third_warp_of_wgmma_starts_at_row_32():
    expected = [(33, 2), (33, 3), (41, 2), (41, 3), (33, 10), (33, 11), (41, 10), (41, 11)]
    assert holdings(layouts.wgmma_accumulator_fragment(16), 64 + 5) == expected


def test_fragments_that_no_instruction_has_are_refused():
    with pytest.raises(InvalidValueError, match="k is 32 and element_bits is 16"):
        layouts.mma_a_fragment(32, 16)
    with pytest.raises(InvalidValueError, match=r"must end in \(16, 8\)"):
        layouts.mma_accumulator_fragment().to_registers(np.zeros((8, 16)))
