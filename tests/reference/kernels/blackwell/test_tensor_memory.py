import numpy as np
import pytest

from tiletwin.reference.kernels.blackwell.tensor_memory import (
    REGISTERS_PER_REPEAT,
    accumulator_cells,
    register_cells,
)
from tiletwin.reference.layouts.fragments import mma_accumulator_fragment


@pytest.mark.parametrize(("rows", "cta_group"), [(128, 1), (64, 1), (128, 2), (64, 2)])
def test_no_two_elements_of_an_accumulator_share_a_cell(rows, cta_group):
    lane, column = accumulator_cells(rows, 48, cta_group)
    assert len(np.unique(lane << 16 | column)) == rows * 48
    assert lane.max() < 128


@pytest.mark.parametrize("shape", REGISTERS_PER_REPEAT)
def test_a_load_covers_a_rectangle_of_cells(shape):
    registers = 4 * REGISTERS_PER_REPEAT[shape]
    lane, column = register_cells(shape, registers)
    if shape == "16x32bx2":
        column = column + registers * (np.arange(32)[:, None] // 16)
    lanes = int(shape[:2])
    assert sorted((column * lanes + lane).flat) == list(range(32 * registers))


def test_the_widest_shape_gives_the_fragment_of_mma_sync():
    lane, column = register_cells("16x256b", 4)
    fragment = mma_accumulator_fragment()
    assert np.array_equal(lane, fragment.row) and np.array_equal(column, fragment.column)
