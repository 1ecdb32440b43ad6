"""The table of the ways in which checkpoints store a quantized weight."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Element: TypeAlias = Literal["fp8", "int8", "fp4", "int4"]
Packing: TypeAlias = Literal["rows", "blocks", "tiled", "words", "gptq", "awq"]

FLOATS = ("F32", "BF16", "F16")
FP8 = ("F8_E4M3", "F8_E5M2")
FP4_PAIRS = ("U8", "I8", "F4")
EXPONENTS = ("U8", "F8_E8M0")  # powers of two, as E8M0


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The endings of the names of a weight's tensors, and their types as safetensors names them.

    What comes before the endings is the stem, and the weight is called stem + `weight`.
    """

    name: str
    element: Element
    packing: Packing = "rows"  # see packing.py
    weight: str = ""
    data: str = ""
    data_types: tuple[str, ...]
    scales: str
    scale_types: tuple[str, ...] = FLOATS + EXPONENTS
    tensor_scale: str | None = None
    tensor_scale_divides: bool = False
    shape: str | None = None  # a tensor that holds the weight's shape
    zero_points: str | None = None
    group_index: str | None = None  # each column's group, where the groups are shuffled
    writes: tuple[str, ...] = ()  # the formats that `quantize_checkpoint` stores this way

    @property
    def required(self) -> list[str]:
        """The endings of the tensors without which the weight cannot be decoded."""
        zero_points = self.zero_points if self.packing in ("gptq", "awq") else None
        others = (self.tensor_scale, self.shape, zero_points)
        return [self.data, self.scales, *filter(None, others)]


_FP8 = Dialect(name="", element="fp8", data_types=FP8, scales="_scale")
_MXFP4 = Dialect(name="", element="fp4", data_types=FP4_PAIRS, scales="", scale_types=EXPONENTS)
_NVFP4 = replace(_MXFP4, scales="_scale", scale_types=("F8_E4M3", "U8"))
_INT4 = Dialect(name="", element="int4", data_types=("I32",), scales="scales", scale_types=FLOATS)
_GPTQ = replace(_INT4, weight="weight", data="qweight", zero_points="qzeros")
_CT = "compressed_tensors"

# A weight belongs to the first row whose tensors it has. A format's first writer is its default.
DIALECTS = [
    replace(_NVFP4, name="comfyui", packing="tiled", tensor_scale="_scale_2"),
    replace(_FP8, name="comfyui", packing="tiled", scale_types=EXPONENTS),
    replace(_FP8, name="comfyui", weight="weight", data="weight", scales="scale_weight"),
    # DeepSeek's scales multiply, despite their name.
    replace(_MXFP4, name="deepseek", scales="_scale_inv"),
    replace(
        _FP8, name="deepseek", data_types=(*FP8, "U8"), scales="_scale_inv", writes=("fp8_128x128",)
    ),
    replace(_MXFP4, name="deepseek", weight="weight", data="weight", scales="scale"),
    replace(_FP8, name="deepseek", weight="weight", data="weight", scales="scale"),
    replace(
        _NVFP4,
        name=_CT,
        data="_packed",
        tensor_scale="_global_scale",
        tensor_scale_divides=True,
        writes=("nvfp4",),
    ),
    replace(_MXFP4, name=_CT, data="_packed", scales="_scale", writes=("mxfp4",)),
    replace(
        _INT4,
        name=_CT,
        packing="words",
        data="_packed",
        scales="_scale",
        shape="_shape",
        zero_points="_zero_point",
        group_index="_g_idx",
        writes=("int4_1x32", "int4_1x64", "int4_1x128"),
    ),
    replace(_FP8, name=_CT, writes=("fp8_128x128", "fp8_row", "mxfp8")),
    replace(_FP8, name=_CT, element="int8", data_types=("I8",), scale_types=FLOATS),
    replace(_NVFP4, name="modelopt", tensor_scale="_scale_2", writes=("nvfp4",)),
    replace(_MXFP4, name="modelopt", scales="_scale"),
    # ModelOpt's stacked experts are parameters, such as experts.down_proj, and not modules.
    replace(_NVFP4, name="modelopt", scales="_weight_scale", tensor_scale="_weight_scale_2"),
    replace(_FP8, name="modelopt", scales="_weight_scale"),
    replace(_FP8, name="mistral", weight="weight", data="weight", scales="qscale_weight"),
    # Hugging Face's copy of gpt-oss joins the endings with an underscore, the original with a dot.
    replace(_MXFP4, name="gpt_oss", packing="blocks", data="_blocks", scales="_scales"),
    replace(_MXFP4, name="gpt_oss", packing="blocks", data=".blocks", scales=".scales"),
    replace(_GPTQ, name="gptq", packing="gptq", group_index="g_idx"),
    replace(_GPTQ, name="awq", packing="awq"),
]

# What configs call the packings of GPTQ and AWQ, and whether GPTQ's zero points are then one less.
INT4_ORDERS = {
    **dict.fromkeys(("", "gptq", "gemm", "auto_round:auto_gptq", "auto_round:auto_awq"), True),
    **dict.fromkeys(("gptq_v2", "auto_round", "auto_round:gptqmodel"), False),
}

# Scales of the activations, which calibration leaves in a weight's module. Decoding needs none.
INPUT_SCALES = (
    "input_scale",
    "input_global_scale",
    "activation_scale",
    "scale_input",
    "qscale_act",
)
CACHE_SCALES = ("k_scale", "v_scale")
