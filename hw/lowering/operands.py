"""The arrays of a matmul by name, and their views in the form that the kernels want."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tiletwin.hw.program.launches import Scalar, View
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray
from tiletwin.reference.problem import Operand, Problem
from tiletwin.reference.scaling.checks import per_matrix
from tiletwin.reference.scaling.quantized import Quantized


@dataclass(frozen=True)
class OperandViews:
    """One operand as [rows, K], or b as a stack [matrices, N, K], whatever its strides."""

    data: View
    scales: View | None = None
    tensor_scale: View | Scalar | None = None
    tensor_scale_divides: bool = False
    zero_points: View | None = None
    row_scales: View | None = None  # [1, rows] or [matrices, rows], which the epilogue applies


@dataclass(frozen=True, kw_only=True)
class Views:
    """Everything that a matmul reads and writes."""

    a: OperandViews
    b: OperandViews
    out: View  # [M, N], or [M, H] for SwiGLU
    ends: View | None = None
    bias: View | None = None  # [1, N], or [matrices, N]
    residual: View | None = None
    scale: View | Scalar | None = None
    relu: bool = False


def name_arrays(
    a: Operand, b: Operand, epilogue: Epilogue | None, ends: AnyArray | None = None
) -> dict[str, AnyArray | float]:
    """Give a name to each array and number that may change from one call to the next."""
    named: dict[str, AnyArray | float] = {}
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, Quantized):
            named[name] = operand
            continue
        named[name], named[f"{name}.scales"] = operand.data, operand.scales
        if operand.zero_points is not None:
            named[f"{name}.zero_points"] = operand.zero_points
        if operand.tensor_scale is not None:
            scale = operand.tensor_scale
            if operand.has_a_scale_a_matrix:
                scale = per_matrix(scale, len(operand.shape))
            named[f"{name}.tensor_scale"] = scale
    if isinstance(epilogue, Epilogue):
        named |= epilogue.arrays
        if epilogue.scale is not None and "scale" not in named:
            named["scale"] = float(epilogue.scale)
    if ends is not None:
        named["ends"] = ends
    return named


def gather_views(
    problem: Problem,
    a: Operand,
    b: Operand,
    epilogue: Epilogue | None,
    named: Mapping[str, View | Scalar],
    out: View,
) -> Views:
    """Arrange the views of `name_arrays`'s names, with batch axes flattened and b as [N, K]."""
    arrays = {name: view for name, view in named.items() if isinstance(view, View)}
    matrices = {
        name: view.as_stack()
        if problem.grouping and name.partition(".")[0] == "b"
        else view.as_matrix()
        for name, view in arrays.items()
    }

    def operand(name: str, value: Operand) -> OperandViews:
        data, scales, row_scales = matrices[name], matrices.get(f"{name}.scales"), None
        if scales and value.block_format.scales_whole_rows:
            # fp8_tensor's one scale serves every row, and perhaps every matrix.
            steps = (0, *scales.broadcasting().strides)[-3:-1]
            shape = (1, *data.shape)[-3:-1]
            row_scales = replace(scales, shape=shape, strides=steps)
            scales = None
        return OperandViews(
            data,
            scales,
            matrices.get(f"{name}.tensor_scale") or named.get(f"{name}.tensor_scale"),
            isinstance(value, Quantized) and value.tensor_scale_divides,
            matrices.get(f"{name}.zero_points"),
            row_scales,
        )

    weights = operand("b", b)
    return Views(
        a=operand("a", a),
        b=weights if problem.transpose_b else replace(weights, data=weights.data.T),
        out=out.as_matrix(),
        ends=arrays.get("ends"),
        bias=matrices.get("bias"),
        residual=matrices.get("residual"),
        scale=matrices.get("scale") or named.get("scale"),
        relu=bool(epilogue and epilogue.relu),
    )
