"""The arrays of a matmul by name, and their views in the form that the kernels want."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tiletwin.hw.program.launches import Scalar, View
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import AnyArray
from tiletwin.reference.problem import Operand, Problem
from tiletwin.reference.scaling.quantized import Quantized


@dataclass(frozen=True)
class OperandViews:
    """One operand as [rows, K], or b as a stack [matrices, N, K], whatever its strides."""

    data: View
    scales: View | None = None
    tensor_scale: View | Scalar | None = None
    tensor_scale_divides: bool = False


@dataclass(frozen=True, kw_only=True)
class Views:
    """Everything that a matmul reads and writes."""

    a: OperandViews
    b: OperandViews
    out: View  # [M, N], or [M, H] for SwiGLU
    ends: View | None = None
    bias: View | None = None  # [1, N], or [matrices, N]
    residual: View | None = None
    scale: Scalar | None = None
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
        if operand.tensor_scale is not None:
            named[f"{name}.tensor_scale"] = operand.tensor_scale
    if isinstance(epilogue, Epilogue):
        if epilogue.scale is not None:
            named["scale"] = float(epilogue.scale)
        if epilogue.bias is not None:
            named["bias"] = epilogue.bias
        if epilogue.residual is not None:
            named["residual"] = epilogue.residual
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
        return OperandViews(
            matrices[name],
            matrices.get(f"{name}.scales"),
            named.get(f"{name}.tensor_scale"),
            isinstance(value, Quantized) and value.tensor_scale_divides,
        )

    weights = operand("b", b)
    return Views(
        a=operand("a", a),
        b=weights if problem.transpose_b else replace(weights, data=weights.data.T),
        out=out.as_matrix(),
        ends=arrays.get("ends"),
        bias=matrices.get("bias"),
        residual=matrices.get("residual"),
        scale=Scalar("scale") if "scale" in named else None,
        relu=bool(epilogue and epilogue.relu),
    )
