"""The block-scaled formats: which elements, which scales, and how many elements share a scale."""

from dataclasses import dataclass

import numpy as np

from tiletwin.reference.base.element_types import E2M1, E2M3, E3M2, E4M3, E5M2, E8M0, FLOAT32, DType
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv

UINT8: DType = np.dtype(np.uint8)

MX_RECIPES = ("floor", "round_up", "even", "ceil")
NVFP4_RECIPES = ("torchao", "modelopt", "transformer_engine", "compressed_tensors")
FP8_RECIPES = ("float32", "power_of_two")


@dataclass(frozen=True)
class BlockFormat:
    """A format in which `block_rows` × `block` elements share one scale."""

    name: str
    element: DType
    scale: DType
    block: int  # along K, the last axis
    recipes: tuple[str, ...]  # the ways to choose a scale; the first is the default
    block_rows: int = 1

    @property
    def per_byte(self) -> int:
        """FP4 elements are packed in pairs. FP6 and FP8 elements take a byte each."""
        return 2 if self.element == E2M1 else 1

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
        BlockFormat("fp8_1x128", E4M3, FLOAT32, 128, FP8_RECIPES),
        BlockFormat("fp8_128x128", E4M3, FLOAT32, 128, FP8_RECIPES, block_rows=128),
    ]
}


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
