"""`Epilogue`: the elementwise work that a matmul does on its sums before it stores them."""

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from tiletwin.reference.base.arguments import as_flag
from tiletwin.reference.base.arrays import AnyArray, adopt, dtype_of, to_numpy
from tiletwin.reference.base.autograd import is_traced
from tiletwin.reference.base.element_types import OUTPUT_TYPES, Array
from tiletwin.reference.base.errors import InvalidValueError


@dataclass(frozen=True, kw_only=True, eq=False)
class Epilogue:
    """Compute relu(sum · scale + bias) + residual, and skip each step that is not given.

    Every step is one float32 operation, rounded to nearest, and the cast to the output type comes
    last. `bias` is [N], or has b's leading axes too, and `residual` has the output's shape. `scale`
    is a number, or an array with one value, one a column ([N]), one a row ([..., 1]) or one an
    output. Each array is float32, bfloat16 or float16. ReLU keeps a NaN and turns −0 into +0.

    >>> Epilogue(scale=2, bias=np.float32([1, 1]), relu=True).apply(np.float32([[3, -3]]))
    array([[7., 0.]], dtype=float32)
    """

    scale: float | AnyArray | None = None
    bias: AnyArray | None = None
    relu: bool = False
    residual: AnyArray | None = None

    def __post_init__(self) -> None:
        if is_traced():  # the custom op builds it again, and so checks it
            return
        as_flag(self.relu, "relu")
        for name, array in self.arrays.items():
            object.__setattr__(self, name, adopt(array, name))
            dtype_of(getattr(self, name), name, OUTPUT_TYPES)

    @property
    def arrays(self) -> dict[str, AnyArray]:
        """The arrays that it holds, by field."""
        scale = None if isinstance(self.scale, numbers.Real) else self.scale
        held = {"scale": scale, "bias": self.bias, "residual": self.residual}
        return {name: array for name, array in held.items() if array is not None}

    def check(self, out_shape: tuple[int, ...], stack_shape: tuple[int, ...] = ()) -> None:
        """Refuse an array that does not suit the output, and b's leading axes."""
        if (scale := self.arrays.get("scale")) is not None and math.prod(scale.shape) != 1:
            by_column, by_row = out_shape[-1:], (*out_shape[:-1], 1)
            if tuple(scale.shape) not in (by_column, (1, *by_column), by_row, out_shape):
                raise InvalidValueError(
                    f"scale has shape {tuple(scale.shape)}, but the product is {out_shape}. Pass "
                    f"one value, or a scale of shape {by_column}, {by_row} or {out_shape}."
                )
        for name, array, shapes in [
            ("bias", self.bias, dict.fromkeys([out_shape[-1:], (*stack_shape, out_shape[-1])])),
            ("residual", self.residual, {out_shape: None}),
        ]:
            if array is not None and tuple(array.shape) not in shapes:
                raise InvalidValueError(
                    f"{name} has shape {tuple(array.shape)}, but the product is {out_shape}. "
                    f"Pass a {name} of shape {' or '.join(map(str, shapes))}."
                )

    def part(self, rows: slice, columns: slice = slice(None)) -> "Epilogue":
        """Return the epilogue of a window of the output, whose leading axes count as rows."""

        def window(array: AnyArray) -> AnyArray:
            *leading, width = array.shape or (1,)
            matrix = to_numpy(array).reshape(math.prod(leading), width)
            return matrix[rows if len(matrix) > 1 else slice(1), columns if width > 1 else slice(1)]

        return replace(self, **{name: window(array) for name, array in self.arrays.items()})

    def apply(self, sums: Array) -> Array:
        """Return the float32 values that get cast and stored, from the float32 sums."""
        with np.errstate(all="ignore"):
            if self.scale is not None:
                sums = sums * _as_float32(self.scale)
            if self.bias is not None:
                sums = sums + _as_float32(self.bias)
            if self.relu:
                sums = np.where(sums <= 0, np.float32(0), sums)
            if self.residual is not None:
                sums = sums + _as_float32(self.residual).reshape(sums.shape)
        return sums


def _as_float32(x: float | AnyArray) -> Array:
    return np.asarray(x if isinstance(x, numbers.Real) else to_numpy(x), np.float32)
