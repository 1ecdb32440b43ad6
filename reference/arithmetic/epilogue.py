"""`Epilogue`: the elementwise work that a matmul does on its sums before it stores them."""

import numbers
from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.arguments import as_flag
from tiletwin.reference.base.arrays import AnyArray, dtype_of, to_numpy
from tiletwin.reference.base.element_types import OUTPUT_TYPES, Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError


@dataclass(frozen=True, kw_only=True, eq=False)
class Epilogue:
    """Compute relu(sum · scale + bias) + residual, and skip each step that is not given.

    Every step is one float32 operation, rounded to nearest, and the cast to the output type comes
    last. `bias` is [N], or has b's leading axes too, and `residual` has the output's shape. Each is
    float32, bfloat16 or float16. ReLU keeps a NaN and turns −0 into +0.

    >>> Epilogue(scale=2, bias=np.float32([1, 1]), relu=True).apply(np.float32([[3, -3]]))
    array([[7., 0.]], dtype=float32)
    """

    scale: float | None = None
    bias: AnyArray | None = None
    relu: bool = False
    residual: AnyArray | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not isinstance(self.scale, numbers.Real):
            raise InvalidTypeError(
                f"scale is a {type(self.scale).__name__}, but must be one number. Use float(scale)."
            )
        as_flag(self.relu, "relu")
        for name, array in (("bias", self.bias), ("residual", self.residual)):
            if array is not None:
                dtype_of(array, name, OUTPUT_TYPES)

    def check(self, out_shape: tuple[int, ...], stack_shape: tuple[int, ...] = ()) -> None:
        """Refuse a bias or residual that does not suit the output, and b's leading axes."""
        for name, array, shapes in [
            ("bias", self.bias, dict.fromkeys([out_shape[-1:], (*stack_shape, out_shape[-1])])),
            ("residual", self.residual, {out_shape: None}),
        ]:
            if array is not None and tuple(array.shape) not in shapes:
                raise InvalidValueError(
                    f"{name} has shape {tuple(array.shape)}, but the product is {out_shape}. "
                    f"Pass a {name} of shape {' or '.join(map(str, shapes))}."
                )

    def apply(self, sums: Array) -> Array:
        """Return the float32 values that get cast and stored, from the float32 sums."""
        with np.errstate(all="ignore"):
            if self.scale is not None:
                sums = sums * np.float32(self.scale)
            if self.bias is not None:
                sums = sums + to_numpy(self.bias).astype(np.float32)
            if self.relu:
                sums = np.where(sums <= 0, np.float32(0), sums)
            if self.residual is not None:
                sums = sums + to_numpy(self.residual).astype(np.float32).reshape(sums.shape)
        return sums
