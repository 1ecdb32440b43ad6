"""Which rows of `a` meet which matrix, when `b` is a stack of matrices.

A group is a run of a's rows with one matrix of b. In a batched call the groups are equal, and their
leading axes broadcast. In a grouped call they are ragged, and an array of ends says where they lie.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from tiletwin.reference.base.arguments import as_integer
from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.quantized import Quantized

Ends: TypeAlias = AnyArray | Sequence[int]
END_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


class BatchAxis(NamedTuple):
    """One step along it moves on by so many matrices of each operand: none, if it is broadcast."""

    size: int
    a_step: int
    b_step: int


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """The groups of one call, as far as shapes tell."""

    stack_shape: tuple[int, ...]  # b's leading axes
    rows: int  # of each group, or of all together if they are ragged
    axes: tuple[BatchAxis, ...] = ()  # of a batch, the fastest first

    @classmethod
    def batch(cls, a_stack: tuple[int, ...], b_stack: tuple[int, ...], rows: int) -> "Grouping":
        """Broadcast the leading axes, and merge neighbours that move both operands alike.

        >>> Grouping.batch((2, 3, 1), (2, 3, 4), rows=8).axes
        (BatchAxis(size=4, a_step=0, b_step=1), BatchAxis(size=6, a_step=1, b_step=4))
        """
        axes: list[BatchAxis] = []
        a_step = b_step = 1
        for a_size, b_size in zip_longest(a_stack[::-1], b_stack[::-1], fillvalue=1):
            size = b_size if a_size == 1 else a_size
            axis = BatchAxis(size, a_step * (a_size > 1), b_step * (b_size > 1))
            a_step, b_step = a_step * a_size, b_step * b_size
            if axes and axis[1:] == tuple(axes[-1].size * step for step in axes[-1][1:]):
                axes[-1] = axes[-1]._replace(size=axes[-1].size * size)
            elif size != 1:
                axes.append(axis)
        return cls(stack_shape=b_stack, rows=rows, axes=tuple(axes) or (BatchAxis(1, 0, 0),))

    @property
    def is_ragged(self) -> bool:
        return not self.axes

    @property
    def count(self) -> int:
        return self.stack_shape[0] if self.is_ragged else math.prod(axis.size for axis in self.axes)

    @property
    def typical(self) -> tuple[int, int]:
        """(groups that have rows, rows in each), if the rows are spread evenly."""
        if not self.is_ragged:
            return self.count, self.rows
        busy = max(1, min(self.count, self.rows))
        return busy, cdiv(self.rows, busy)

    def most_slabs(self, height: int) -> int:
        """Count the slabs of `height` rows that cover the groups, wherever their ends lie.

        No slab holds rows of two groups, so each group may end in one that is nearly empty.

        >>> Grouping(stack_shape=(4,), rows=256).most_slabs(64)
        7
        """
        if not self.is_ragged:
            return self.count * cdiv(self.rows, height)
        return (self.rows + min(self.count, self.rows) * (height - 1)) // height


def read_ends(ends: Ends, a: AnyArray | Quantized) -> Array:
    """Return the ends as int32 on the host, if they cut the rows of `a` into groups."""
    if isinstance(ends, list | tuple):
        values = np.array([as_integer(end, f"ends[{i}]") for i, end in enumerate(ends)], object)
    else:
        check_ends_array(ends)
        values = to_numpy(ends, "ends")
    if not isinstance(a, Quantized):
        library_of(a, "a")
    rows = math.prod(a.shape[:-1])
    starts = np.concatenate([[0], values[:-1]])
    for group in np.flatnonzero((values < starts) | (values > rows))[:1]:
        raise InvalidValueError(
            f"ends[{group}] is {values[group]}, but must be from {starts[group]}, where that "
            f"group starts, to {rows}, the number of rows. Pass the running sum of the "
            "groups' sizes."
        )
    return values.astype(np.int32)


def check_ends_array(ends: AnyArray) -> None:
    """Refuse what cannot be a list of ends, without reading it."""
    if (dtype := dtype_of(ends, "ends")) not in END_TYPES:
        raise InvalidTypeError(f"ends is {dtype}, but must be int32 or int64. Convert it.")
    if len(ends.shape) != 1:
        raise InvalidValueError(
            f"ends has shape {tuple(ends.shape)}, but must have one axis: the end of each group."
        )
