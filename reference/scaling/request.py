"""One checked description of a call to `quantize`, shared by the three sides."""

from dataclasses import dataclass

from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of
from tiletwin.reference.base.element_types import BFLOAT16, FLOAT16, FLOAT32, FP8_TYPES, DType
from tiletwin.reference.scaling.formats import UINT8, BlockFormat, find_format
from tiletwin.reference.scaling.quantized import Quantized, check_tensor_scale

INPUT_TYPES = (FLOAT32, BFLOAT16, FLOAT16)


@dataclass(frozen=True)
class QuantizeRequest:
    """What to make of which input. It holds no array, so it can be a cache's key."""

    format: BlockFormat
    recipe: str
    shape: tuple[int, ...]
    data_dtype: DType

    @classmethod
    def of(
        cls, x: AnyArray, format: str, recipe: str | None, tensor_scale: object
    ) -> "QuantizeRequest":
        """Check the arguments of `quantize`, without touching any array's data."""
        found = find_format(format)
        dtype_of(x, "x", INPUT_TYPES)
        found.check_axes(tuple(x.shape), "x")
        check_tensor_scale(tensor_scale, found)
        # Only numpy has the FP6 types, and a pair of FP4 elements is just a byte.
        is_typed = found.element in FP8_TYPES or (found.per_byte == 1 and library_of(x) == "numpy")
        data_dtype = found.element if is_typed else UINT8
        return cls(found, found.find_recipe(recipe), tuple(x.shape), data_dtype)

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

    def result(self, data: AnyArray, scales: AnyArray, tensor_scale: object) -> Quantized:
        return Quantized(
            format=self.format.name,
            data=data,
            scales=scales,
            shape=self.shape,
            tensor_scale=tensor_scale,
            tensor_scale_divides=self.tensor_scale_divides,
        )
