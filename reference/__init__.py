"""What is the answer, and where does each byte live? Closed-form numpy, with no CUDA."""

from tiletwin.reference import layouts
from tiletwin.reference.arithmetic import (
    Evidence,
    StepExplanation,
    explain_mma,
    find_arithmetic,
    mma,
)
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    TiletwinError,
    TooLargeError,
)
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.calls.closed_form import grouped_matmul, grouped_swiglu, matmul, swiglu
from tiletwin.reference.cpu import (
    BTileGenerator,
    DefaultKernel,
    GemmShape,
    I8mmKernel,
    InnerKernelID,
    InnerMatmulKernel,
    KernelConfig,
    NeonKernel,
    PackedB,
    TiledMatmul,
    TileStep,
    VnniKernel,
)
from tiletwin.reference.kernels.blackwell import (
    BlockScaledMatmulConfig,
    BlockScaledSmem,
    FusedSwiGLUMatmulConfig,
    SwiGLUKernelConstants,
)
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.plan import WgmmaPlan
from tiletwin.reference.kernels.multistage.catalogue import MatmulKernels, select_config
from tiletwin.reference.kernels.stages import shared_memory_plan, stage_bytes, stage_layouts
from tiletwin.reference.layouts.rings import Ring, Schedule, stages_to_hide
from tiletwin.reference.layouts.scale_tiles import tile_scales, untile_scales
from tiletwin.reference.scaling.explain import BlockExplanation, explain_block
from tiletwin.reference.scaling.quantize import quantize
from tiletwin.reference.scaling.quantized import Quantized

__all__ = [
    "BTileGenerator",
    "BlockExplanation",
    "BlockScaledMatmulConfig",
    "BlockScaledSmem",
    "DefaultKernel",
    "Epilogue",
    "Evidence",
    "FusedSwiGLUMatmulConfig",
    "GemmShape",
    "Gpu",
    "I8mmKernel",
    "InnerKernelID",
    "InnerMatmulKernel",
    "InvalidTypeError",
    "InvalidValueError",
    "KernelConfig",
    "MatmulConfig",
    "MatmulKernels",
    "NeonKernel",
    "PackedB",
    "Quantized",
    "Ring",
    "Schedule",
    "StepExplanation",
    "SwiGLUKernelConstants",
    "TileStep",
    "TiledMatmul",
    "TiletwinError",
    "TooLargeError",
    "VnniKernel",
    "WgmmaPlan",
    "explain_block",
    "explain_mma",
    "find_arithmetic",
    "find_gpu",
    "grouped_matmul",
    "grouped_swiglu",
    "layouts",
    "matmul",
    "mma",
    "quantize",
    "select_config",
    "shared_memory_plan",
    "stage_bytes",
    "stage_layouts",
    "stages_to_hide",
    "swiglu",
    "tile_scales",
    "untile_scales",
]
