"""One checked description of a call to `quantize`, shared by the three sides."""

from dataclasses import dataclass

from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of
from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M3,
    E3M2,
    FLOAT16,
    FLOAT32,
    DType,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.scaling.checks import check_tensor_scale
from tiletwin.reference.scaling.formats import UINT8, BlockFormat, find_format
from tiletwin.reference.scaling.quantized import Quantized

INPUT_TYPES = (FLOAT32, BFLOAT16, FLOAT16)


@dataclass(frozen=True)
class QuantizeRequest:
    """What to make of which input. It holds no array, so it can be a cache's key."""

    format: BlockFormat
    recipe: str
    shape: tuple[int, ...]
    data_dtype: DType
    scale_dtype: DType

    @classmethod
    def of(
        cls, x: AnyArray, format: str, recipe: str | None, tensor_scale: object
    ) -> "QuantizeRequest":
        """Check the arguments of `quantize`, without touching any array's data."""
        found = find_format(format)
        dtype = dtype_of(x, "x", INPUT_TYPES)
        found.check_axes(tuple(x.shape), "x")
        if tensor_scale is not None and not (found.has_tensor_scale or found.per_tensor):
            raise InvalidValueError(
                f"tensor_scale is given, but {found.name} has none: only nvfp4 and fp8_tensor do. "
                "Leave it out."
            )
        check_tensor_scale(tensor_scale)
        # Only numpy has the FP6 types, and a pair of four-bit elements is just a byte.
        lacks_type = found.element in (E2M3, E3M2) and library_of(x) != "numpy"
        data_dtype = UINT8 if lacks_type or found.per_byte == 2 else found.element
        scale_dtype = dtype if found.is_int4 else found.scale
        return cls(found, found.find_recipe(recipe), tuple(x.shape), data_dtype, scale_dtype)

    @property
    def has_zero_points(self) -> bool:
        return self.recipe == "asymmetric"

    @property
    def data_shape(self) -> tuple[int, ...]:
        return self.format.data_shape(self.shape)

    @property
    def scales_shape(self) -> tuple[int, ...]:
        return self.format.scales_shape(self.shape)

    @property
    def tensor_scale_divides(self) -> bool:
        """compressed-tensors stores the reciprocal of what the others store."""
        return self.recipe == "compressed_tensors"

    def result(
        self,
        data: AnyArray,
        scales: AnyArray,
        tensor_scale: object,
        zero_points: AnyArray | None = None,
    ) -> Quantized:
        return Quantized(
            format=self.format.name,
            data=data,
            scales=scales,
            zero_points=zero_points,
            shape=self.shape,
            tensor_scale=tensor_scale,
            tensor_scale_divides=self.tensor_scale_divides,
        )
