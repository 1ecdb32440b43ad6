"""A kernel takes any bytes of the right size, so numpy's float64 passes for `float*` unnoticed."""

import re
from collections.abc import Sequence

import numpy as np

from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, DType
from tiletwin.simulator.core.findings import Findings
from tiletwin.simulator.core.kernel import Kernel

_FLOATS: dict[str, DType] = {
    "double": np.dtype(np.float64),
    "float": FLOAT32,
    **dict.fromkeys(("half", "__half"), FLOAT16),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), BFLOAT16),
}
_INTEGERS: dict[str, DType] = {
    **dict.fromkeys(("int", "int32_t"), np.dtype(np.int32)),
    **dict.fromkeys(("unsigned", "unsigned int", "uint32_t"), np.dtype(np.uint32)),
}
_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict(__)?)\b")


def pointee_type(declared: str) -> DType | None:
    """The element type of a parameter such as `const float*`, if it is a plain one."""
    return (_FLOATS | _INTEGERS).get(_spelled(declared).removesuffix(" *"))


def _spelled(declared: str) -> str:
    return " ".join(_QUALIFIERS.sub("", declared).replace("*", " * ").split())


def check_argument_types(kernel: Kernel, args: Sequence[object], findings: Findings) -> None:
    """Warn of each argument whose type is plainly not the one in the kernel's signature."""
    for name, declared, value in zip(
        kernel.parameter_names, kernel.parameter_types, args, strict=True
    ):
        if not isinstance(value, np.ndarray | np.generic):
            continue
        is_array = isinstance(value, np.ndarray)
        spelled = _spelled(declared)
        element = spelled.removesuffix(" *")
        wanted = pointee_type(declared)
        if (
            wanted is None
            or wanted == value.dtype
            or value.dtype.names
            or (element != spelled) != is_array
        ):
            continue
        # Arrays are often passed as raw bits, or read as words, on purpose.
        is_float, wants_float = value.dtype.kind not in "biu", element in _FLOATS
        if is_array:
            is_slip = value.dtype.itemsize == 8 or (is_float and wants_float)
        else:
            is_slip = is_float or wants_float
        if is_slip:
            findings.add(
                "argument",
                "warning",
                kernel.steps[kernel.entry.start].where,
                f"the parameter {name} is declared `{declared}`, but is given as "
                f"{value.dtype.name}, whose bytes the kernel takes as they are.",
                fix=f"Declare {name} with its own type, or create it as {wanted.name}.",
            )
