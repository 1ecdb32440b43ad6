"""The constants and the `Groups` argument of `groups.cuh`."""

import numpy as np

from tiletwin.hw.program.launches import Argument, View
from tiletwin.reference.grouping import BatchAxis
from tiletwin.reference.problem import Problem


def group_defines(problem: Problem, ends: View | None) -> dict[str, int | str]:
    return {
        "RAGGED": problem.is_ragged,
        "END": "int64_t" if ends and ends.dtype.itemsize == 8 else "int",
        "BATCH_AXES": len(problem.grouping.axes) if problem.grouping else 0,
    }


def groups_argument(problem: Problem, ends: View | None) -> Argument:
    """The members of `struct Groups`."""
    grouping = problem.grouping
    count, rows = (grouping.count, grouping.rows) if grouping else (1, problem.m)
    axes = grouping.axes if grouping and grouping.axes else [BatchAxis(1, 0, 0)]
    return (
        ends if count else None,
        ends.stride(0) if ends else np.int64(0),
        np.int32(count),
        np.int32(rows),
        tuple(np.int32(number) for axis in axes for number in axis),
    )
