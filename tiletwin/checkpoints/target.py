"""A format in a dialect that we write: its tensors, its config, and what its loader can take."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tiletwin.checkpoints.container import DTYPES, Spec
from tiletwin.checkpoints.dialects import DIALECTS, Dialect
from tiletwin.checkpoints.packing import pack_zero_points
from tiletwin.reference.base.element_types import E4M3, E8M0, FLOAT32, Array, DType
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.scaling.formats import FORMATS, UINT8, BlockFormat
from tiletwin.reference.scaling.quantized import Quantized

# A loader treats a module in one of four ways. compressed-tensors leaves one-byte elements in its
# weight, and moves packed ones out of it.
Storage: TypeAlias = Literal["deepseek", "modelopt", "bytes", "packed"]

# The recipes whose tensors a dialect can hold, where it cannot hold all. The first is the default.
_RECIPES = {
    ("compressed_tensors", "nvfp4"): ("compressed_tensors",),
    ("modelopt", "nvfp4"): ("modelopt", "torchao", "transformer_engine"),
}
_MX_SCALES = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
# compressed-tensors' name for each format, and its settings for the weights.
_SCHEMES: dict[str, tuple[str, dict[str, Any]]] = {
    "nvfp4": (
        "nvfp4-pack-quantized",
        {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"},
    ),
    "mxfp4": ("mxfp4-pack-quantized", _MX_SCALES),
    "mxfp8": ("mxfp8-quantized", _MX_SCALES),
    "fp8_row": ("float-quantized", {"strategy": "channel"}),
    "fp8_128x128": ("float-quantized", {"strategy": "block", "block_structure": [128, 128]}),
    **{
        f"int4_1x{size}": ("pack-quantized", {"strategy": "group", "group_size": size})
        for size in (32, 64, 128)
    },
}


@dataclass(frozen=True)
class Target:
    """What to write."""

    dialect: Dialect
    format: BlockFormat
    recipe: str

    @classmethod
    def find(cls, format: str, dialect: str | None, recipe: str | None) -> "Target":
        """Look the three up by name, in any case."""
        writers = [row for row in DIALECTS if str(format).lower() in row.writes]
        if not writers:
            raise InvalidValueError(
                f"format is {format!r}, and no checkpoint dialect that tiletwin writes holds it. "
                f"Use one of {', '.join(_SCHEMES)}."
            )
        row = next((row for row in writers if dialect is None or row.name == _key(dialect)), None)
        if row is None:
            raise InvalidValueError(
                f"dialect is {dialect!r}, which does not hold {format}. "
                f"Use {' or '.join(row.name for row in writers)}."
            )
        found = FORMATS[format.lower()]
        recipes = _RECIPES.get((row.name, found.name), found.recipes)
        if recipe is not None and _key(recipe) not in recipes:
            raise InvalidValueError(
                f"recipe is {recipe!r}, whose {found.name} scales the {row.name} dialect cannot "
                f"hold. Use {' or '.join(recipes)}, or another dialect."
            )
        return cls(row, found, recipes[0] if recipe is None else _key(recipe))

    def __str__(self) -> str:
        return f"{self.dialect.name} {self.format.name}"

    @property
    def has_zero_points(self) -> bool:
        return self.recipe == "asymmetric"

    @property
    def storage(self) -> Storage:
        if self.dialect.name == "compressed_tensors":
            return "packed" if self.dialect.data else "bytes"
        return "deepseek" if self.dialect.name == "deepseek" else "modelopt"

    @property
    def loads_only_as_bfloat16(self) -> bool:
        """compressed-tensors decodes MX and NVFP4 weights to bfloat16, whatever the model is."""
        return self.dialect.name == "compressed_tensors" and self.format.is_microscaled

    @property
    def expert_fault(self) -> str | None:
        """What goes wrong where transformers decodes such experts in order to stack them."""
        if self.storage == "bytes" and self.format.name != "fp8_row":
            return "the loader cannot apply experts' block scales"
        if self.storage == "packed" and (self.dialect.tensor_scale or self.has_zero_points):
            lost = "zero points" if self.has_zero_points else "tensor scales"
            return f"the loader drops experts' {lost}"
        return None

    def scale_dtype(self, model_dtype: DType) -> DType:
        """compressed-tensors holds float scales in the model's type, so they are written in it."""
        if self.format.is_microscaled:
            return UINT8 if self.format.scale == E8M0 else E4M3
        return FLOAT32 if self.dialect.name == "deepseek" else model_dtype

    def why_not(self, shape: tuple[int, ...], for_loader: bool) -> str | None:
        """Say why a matrix of this shape cannot be stored, if it cannot."""
        if self.dialect.name == "deepseek" and for_loader and any(side % 128 for side in shape):
            # transformers divides each side evenly among its scales.
            return "a side is not a multiple of 128"
        if self.format.name.startswith("fp8") or shape[1] % self.format.block == 0:
            return None
        return f"K is not a multiple of {self.format.block}"

    def specs(self, name: str, shape: tuple[int, ...], model_dtype: DType) -> dict[str, Spec]:
        """Describe the tensors that stand for one weight, in the order of `arrays`."""
        dialect, (rows, k) = self.dialect, shape
        data_dtype = DTYPES[dialect.data_types[0]]
        grid = self.format.scales_shape(shape)
        words = k // self.format.per_byte // data_dtype.itemsize
        specs = {
            dialect.data: Spec(data_dtype, (rows, words)),
            dialect.scales: Spec(self.scale_dtype(model_dtype), grid),
        }
        if dialect.tensor_scale:
            specs[dialect.tensor_scale] = Spec(FLOAT32, (1,) if self.storage == "packed" else ())
        if dialect.shape:
            specs[dialect.shape] = Spec(DTYPES["I64"], (2,))
        if dialect.zero_points and self.has_zero_points:
            specs[dialect.zero_points] = Spec(DTYPES["I32"], (cdiv(rows, 8), grid[1]))
        return {name + ending: spec for ending, spec in specs.items()}

    def arrays(self, q: Quantized, model_dtype: DType) -> list[Array]:
        """Return the bytes of those tensors."""
        scales = q.scales
        if not self.format.is_microscaled:
            scales = scales.astype(self.scale_dtype(model_dtype))
        arrays = [q.data, scales]
        if self.dialect.tensor_scale:
            arrays.append(np.array(q.tensor_scale_value()))
        if self.dialect.shape:
            arrays.append(np.array(q.shape, np.int64))
        if q.zero_points is not None:
            arrays.append(pack_zero_points(q.zero_points))
        return arrays

    def quantization_config(self, kept: list[str]) -> dict[str, Any]:
        """Describe the checkpoint as its dialect does. `kept` names the modules that stay wide."""
        if self.dialect.name == "deepseek":
            return {
                "quant_method": "fp8",
                "fmt": "e4m3",
                "activation_scheme": "dynamic",
                "weight_block_size": [128, 128],
                "modules_to_not_convert": kept,
            } | ({"scale_fmt": "ue8m0"} if self.recipe == "power_of_two" else {})
        # Static scales for activations need calibration data, so the others say "weights only".
        if self.dialect.name == "modelopt":
            algorithm = {"quant_algo": "W4A16_NVFP4", "group_size": 16}
            return {"quant_method": "modelopt", **algorithm, "ignore": kept}
        format, scheme = _SCHEMES[self.format.name]
        weights = {
            "num_bits": 8 // self.format.per_byte,
            "type": "int" if self.dialect.element == "int4" else "float",
            "symmetric": not self.has_zero_points,
            "dynamic": False,
        }
        group = {"targets": ["Linear"], "format": format, "weights": weights | scheme}
        return {
            "quant_method": "compressed-tensors",
            "format": format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": kept,
        }


def _key(name: str) -> str:
    return str(name).lower().replace("-", "_")
