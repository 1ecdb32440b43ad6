"""Tensor memory: 128 lanes by 512 columns of 32-bit cells, beside each SM's tensor core.

tcgen05 keeps its accumulators and its block scales here, not in registers. An address is
`lane << 16 | column`. The functions below say which cell holds what, relative to an address.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tiletwin.reference.base.display import html_table
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.layouts.fragments import WARP_THREADS

LANES = 128
COLUMNS = 512
QUARTER_LANES = 32  # a warp reaches one quarter of the lanes: warp w those from 32·(w mod 4)

# The registers of one thread for `.x1`, by the shape of a `tcgen05.ld` or `tcgen05.st`.
REGISTERS_PER_REPEAT = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}


@dataclass(frozen=True, kw_only=True)
class TensorMemoryPlan:
    """A kernel's columns: the accumulators, then A's scales for each stage, then B's."""

    accumulators: int
    accumulator_columns: int  # from one accumulator to the next
    stages: int
    sfa_columns: int  # of one stage
    sfb_columns: int

    def accumulator_column(self, index: int) -> int:
        return index * self.accumulator_columns

    def sfa_column(self, stage: int) -> int:
        return self.accumulator_column(self.accumulators) + stage * self.sfa_columns

    def sfb_column(self, stage: int) -> int:
        return self.sfa_column(self.stages) + stage * self.sfb_columns

    def _repr_html_(self) -> str:
        header = ["buffer", "first column", "stages", "columns a stage"]
        rows = [
            ("accumulator", 0, self.accumulators, self.accumulator_columns),
            ("sfa", self.sfa_column(0), self.stages, self.sfa_columns),
            ("sfb", self.sfb_column(0), self.stages, self.sfb_columns),
        ]
        title = f"Tensor memory: {self.total_columns} of {COLUMNS} columns"
        return html_table(title, header, [row for row in rows if row[-1]])

    @property
    def total_columns(self) -> int:
        return self.sfb_column(self.stages)


@cache
def accumulator_cells(rows: int, n: int, cta_group: int) -> tuple[Array, Array]:
    """The lane and the column of D[row, column], for the `rows` rows that one CTA holds.

    With 128 rows a lane is a row. With 64, a lone CTA uses the first 16 lanes of each quarter, and
    one of a pair folds the right half of its columns onto the upper 64 lanes.

    >>> lane, column = accumulator_cells(64, 32, cta_group=2)
    >>> int(lane[3, 17]), int(column[3, 17])
    (67, 1)
    """
    row, column = np.indices((rows, n))
    if rows == LANES:
        return row, column
    if cta_group == 1:
        return QUARTER_LANES * (row // 16) + row % 16, column
    return row + 64 * (column // (n // 2)), column % (n // 2)


@cache
def register_cells(shape: str, registers: int) -> tuple[Array, Array]:
    """The lane and the column [thread, register] that `tcgen05.ld` and `tcgen05.st` move.

    With `16x32bx2`, threads 16 to 31 add an offset of the instruction's to their columns.
    """
    thread, j = np.indices((WARP_THREADS, registers))
    match shape:
        case "32x32b":
            return thread, j
        case "16x32bx2":
            return thread % 16, j
        case "16x64b":
            return thread // 4 + 8 * (thread % 2), 2 * j + thread // 2 % 2
        case "16x128b":
            return thread // 4 + 8 * (j % 2), 4 * (j // 2) + thread % 4
        case "16x256b":
            return thread // 4 + 8 * (j // 2 % 2), 8 * (j // 4) + 2 * (thread % 4) + j % 2
    raise KeyError(shape)


@cache
def copied_rows(multicast: str | None) -> Array:
    """The row of shared memory that `tcgen05.cp` gives to each lane.

    >>> copied_rows("warpx4")[[0, 31, 32, 127]]
    array([ 0, 31,  0, 31])
    """
    lane = np.arange(LANES)
    return {
        None: lane,
        "warpx2::02_13": lane % 64,
        "warpx2::01_23": lane % 32 + 32 * (lane // 64),
        "warpx4": lane % 32,
    }[multicast]


def scale_cells(rows: int) -> tuple[Array, Array]:
    """The lane and the column of each row's block scales, within any one quarter of the lanes.

    Every quarter holds a copy. A cell has room for four scales of a row.
    """
    row = np.arange(rows)
    return row % QUARTER_LANES, row // QUARTER_LANES
