"""The block-scaled formats: which elements, which scales, and how many elements share a scale."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tiletwin.reference.base.element_types import (
    BFLOAT16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    FLOAT16,
    FLOAT32,
    INT8,
    UINT4,
    DType,
)
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv

UINT8: DType = np.dtype(np.uint8)

MX_RECIPES = ("floor", "round_up", "even", "ceil")
NVFP4_RECIPES = ("torchao", "modelopt", "transformer_engine", "compressed_tensors")
FLOAT32_RECIPES = ("float32", "power_of_two")
INT4_RECIPES = ("symmetric", "asymmetric")

WHOLE_ROW = 0  # a block as long as K, whatever that is
INT4_MIDPOINT = 8  # the code of zero, where there are no zero points


@dataclass(frozen=True)
class BlockFormat:
    """A format in which `block_rows` × `block` elements share one scale."""

    name: str
    element: DType
    scale: DType
    block: int  # along K, the last axis
    recipes: tuple[str, ...]  # the ways to choose a scale; the first is the default
    block_rows: int = 1
    per_tensor: bool = False  # all rows share their one scale

    @property
    def per_byte(self) -> int:
        """Four-bit elements are packed in pairs. All others take a byte each."""
        return 2 if self.element in (E2M1, UINT4) else 1

    @property
    def is_microscaled(self) -> bool:
        """MX or NVFP4, whose one-byte scales Blackwell's tensor cores apply themselves."""
        return self.scale.itemsize == 1

    @property
    def is_blockwise(self) -> bool:
        """FP8 whose scales a matmul applies each time that it promotes a sum."""
        return self.scale == FLOAT32 and not self.scales_whole_rows

    @property
    def scales_whole_rows(self) -> bool:
        """The scale is the same all along K, so a matmul applies it to the finished sum."""
        return self.block == WHOLE_ROW

    @property
    def is_int4(self) -> bool:
        return self.element == UINT4

    @property
    def scale_types(self) -> tuple[DType, ...]:
        """int4 checkpoints keep their scales in the model's own type."""
        return (BFLOAT16, FLOAT16, FLOAT32) if self.is_int4 else (self.scale,)

    @property
    def element_range(self) -> tuple[float, float]:
        """The least and the largest element. int4 counts from its midpoint."""
        if self.element in (INT8, UINT4):
            half = INT4_MIDPOINT if self.is_int4 else 128
            return -half, half - 1
        largest = float(ml_dtypes.finfo(self.element).max)
        return -largest, largest

    @property
    def block_name(self) -> str:
        """What shares a scale, in words."""
        if self.scales_whole_rows:
            return "matrix" if self.per_tensor else "row"
        return f"{self.block_rows}×{self.block} block"

    @property
    def has_tensor_scale(self) -> bool:
        """An E4M3 scale has so little range that a float32 scale of the whole tensor centres it."""
        return self.scale == E4M3

    def data_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the bytes that hold a tensor's elements."""
        return (*shape[:-1], cdiv(shape[-1], self.per_byte))

    def scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a tensor's scales. A partial block has a scale like any other.

        >>> FORMATS["fp8_128x128"].scales_shape((8, 200, 129))
        (8, 2, 2)
        """
        if self.scales_whole_rows:
            return (1,) * len(shape) if self.per_tensor else (*shape[:-1], 1)
        rows = [cdiv(size, self.block_rows) for size in shape[-2:-1]]
        return (*shape[:-2], *rows, cdiv(shape[-1], self.block))

    def check_axes(self, shape: tuple[int, ...], what: str) -> None:
        """Refuse a shape that lacks an axis for the blocks to run along."""
        needed = "[..., K]" if self.block_rows == 1 else "[..., rows, K]"
        if len(shape) < needed.count(","):
            raise InvalidValueError(
                f"{what} has shape {shape}, but {self.name} needs {needed}. Add an axis."
            )

    def find_recipe(self, recipe: str | None) -> str:
        """Look one of this format's recipes up by name, in any case."""
        name = self.recipes[0] if recipe is None else str(recipe).lower()
        if name not in self.recipes:
            raise InvalidValueError(
                f"recipe is {recipe!r}, which is not a recipe of {self.name}. "
                f"Use one of {', '.join(self.recipes)}."
            )
        return name


FORMATS = {
    entry.name: entry
    for entry in [
        BlockFormat("mxfp8", E4M3, E8M0, 32, MX_RECIPES),
        BlockFormat("mxfp8_e5m2", E5M2, E8M0, 32, MX_RECIPES),
        BlockFormat("mxfp6_e2m3", E2M3, E8M0, 32, MX_RECIPES),
        BlockFormat("mxfp6_e3m2", E3M2, E8M0, 32, MX_RECIPES),
        BlockFormat("mxfp4", E2M1, E8M0, 32, MX_RECIPES),
        BlockFormat("nvfp4", E2M1, E4M3, 16, NVFP4_RECIPES),
        BlockFormat("fp8_1x128", E4M3, FLOAT32, 128, FLOAT32_RECIPES),
        BlockFormat("fp8_128x128", E4M3, FLOAT32, 128, FLOAT32_RECIPES, block_rows=128),
        BlockFormat("fp8_tensor", E4M3, FLOAT32, WHOLE_ROW, FLOAT32_RECIPES, per_tensor=True),
        BlockFormat("fp8_row", E4M3, FLOAT32, WHOLE_ROW, FLOAT32_RECIPES),
        BlockFormat("int8_row", INT8, FLOAT32, WHOLE_ROW, FLOAT32_RECIPES),
        BlockFormat("int4_1x32", UINT4, BFLOAT16, 32, INT4_RECIPES),
        BlockFormat("int4_1x64", UINT4, BFLOAT16, 64, INT4_RECIPES),
        BlockFormat("int4_1x128", UINT4, BFLOAT16, 128, INT4_RECIPES),
    ]
}
FOUR_BIT_FORMATS = tuple(name for name, format in FORMATS.items() if format.per_byte == 2)


def find_format(format: str | BlockFormat) -> BlockFormat:
    """Look a format up by its name, in any case.

    >>> find_format("NVFP4").block
    16
    """
    if isinstance(format, BlockFormat):
        return format
    if found := FORMATS.get(str(format).lower()):
        return found
    raise InvalidValueError(
        f"format is {format!r}, which is not a block-scaled format. "
        f"Use one of {', '.join(FORMATS)}."
    )
