"""The constants and the `Output` argument of `epilogue.cuh` and `strip.cuh`."""

from dataclasses import dataclass, replace

import numpy as np

from tiletwin.hw.lowering.groups import group_defines
from tiletwin.hw.lowering.operands import OperandViews, Views
from tiletwin.hw.program.launches import VECTOR_BYTES, Argument, Scalar, View
from tiletwin.reference.base.element_types import FLOAT32, INT8, PTX_NAMES, DType
from tiletwin.reference.layouts.staging import Staging
from tiletwin.reference.problem import Problem

Defines = dict[str, int | str]


def cuda_type(dtype: DType) -> str:
    """Name an output type as `floats.cuh` and `minifloat.cuh` do."""
    return "f32" if dtype == FLOAT32 else PTX_NAMES[dtype]


def type_of(view: View | Scalar | None) -> str:
    """Name the type of an array that may be absent."""
    return cuda_type(view.dtype) if isinstance(view, View) else "Absent"


def pair_rows(problem: Problem, view: View, axis: int = -2) -> View:
    """Split SwiGLU's axis of 2H into [2, H]: the rows that come first, and the rest.

    Whatever the order, that is only a change of strides.
    """
    gate, up = problem.gate_and_up
    shape, strides, axis = list(view.shape), list(view.strides), axis % len(view.shape)
    shape[axis : axis + 1] = 2, problem.n // 2
    strides[axis : axis + 1] = abs(up.start - gate.start) * strides[axis], gate.step * strides[axis]
    return replace(view, shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True)
class Output:
    """Where a kernel's sums go, and what is done to them on the way."""

    problem: Problem
    views: Views

    @property
    def out(self) -> View:
        return self.views.out

    @property
    def gated(self) -> bool:
        return self.problem.order is not None

    @property
    def takes_whole_vectors(self) -> bool:
        """Whether 16-byte stores suit `out`. TMA clips no finer, and would spill past a row."""
        return self.out.is_aligned and self.out.shape[1] * self.out.strides[1] % VECTOR_BYTES == 0

    def epilogue_defines(self) -> Defines:
        views = self.views
        return {
            "OUT": cuda_type(self.out.dtype),
            "SUM": "int" if self.problem.a_type == INT8 else "float",
            "ROW_SCALE": type_of(views.a.row_scales),
            "COLUMN_SCALE": type_of(views.b.row_scales),
            "SCALES": type_of(views.scale),
            "BIAS": type_of(views.bias),
            "RESIDUAL": type_of(views.residual),
            "SCALES_MERGE": self.problem.merges_scales and views.a.row_scales is not None,
            "HAS_TENSOR_SCALE": bool(views.a.tensor_scale or views.b.tensor_scale),
            "HAS_SCALE": views.scale is not None,
            "RELU": views.relu,
            "GATED": self.gated,
            "WHOLE_VECTORS": self.takes_whole_vectors,
            "ACTIVATION": self.problem.activation.upper(),
            "UP_FIRST": self.problem.order == "up_gate",
        } | group_defines(self.problem, views.ends)

    def strip_defines(self, swapped: bool, staging: Staging | None) -> Defines:
        """The epilogue's constants, and those of the route that a warp's strips take."""
        out, pair = self.out, 2 * self.out.dtype.itemsize
        paired = out.stride(1) == 1 and out.shape[1] % 2 == 0
        paired = paired and (out.misalignment + out.offset) % pair == 0 == out.strides[0] % pair
        box_rows, box_columns = staging.box if staging else (8, 8)
        return self.epilogue_defines() | {
            "SWAPPED": swapped,
            "PAIRED_STORES": bool(paired) and not swapped,
            "STAGED": staging is not None,
            "BOX_ROWS": box_rows,
            "BOX_COLUMNS": box_columns,
            "BOX_SWIZZLE": staging.swizzle if staging else 0,
        }

    def argument(self) -> Argument:
        """The members of `struct Output`."""
        views = self.views
        rows, scale = views.a.row_scales, views.scale
        return (
            matrix_argument(self.out),
            matrix_argument(rows and rows.T),
            *self._by_column(views.b.row_scales),
            matrix_argument(scale.broadcasting() if isinstance(scale, View) else None),
            *self._by_column(views.bias),
            matrix_argument(views.residual),
            _tensor_scale(views.a),
            _tensor_scale(views.b),
            scale if isinstance(scale, Scalar) else np.float32(1),
            np.int32(self.problem.m),  # split K stacks one such matrix for each partition
            np.int32(self.out.shape[1]),
        )

    def _by_column(self, values: View | None) -> tuple[Argument, Argument]:
        """Arrange [matrices, N] as one row, or two for SwiGLU, and the step to the next matrix."""
        if values is None:
            return matrix_argument(None), np.int64(0)
        arranged = pair_rows(self.problem, values, -1) if self.gated else values
        return matrix_argument(arranged), values.broadcasting().stride(0)


def matrix_argument(view: View | None) -> Argument:
    """The members of `struct Matrix`."""
    return (view, view.stride(-2), view.stride(-1)) if view else (None, np.int64(0), np.int64(0))


def _tensor_scale(operand: OperandViews) -> Argument:
    scale = operand.tensor_scale
    return (
        scale if isinstance(scale, View) else None,
        scale.broadcasting().stride(0) if isinstance(scale, View) else np.int64(0),
        scale if isinstance(scale, Scalar) else np.float32(1),
        np.int32(operand.tensor_scale_divides),
    )
