"""The plans of the Blackwell kernels: where each byte lives, and who waits for whom.

The kernels take every offset and count from here. They are compiled and simulated, but have not
run on a Blackwell GPU.
"""

from tiletwin.reference.kernels.blackwell.block_scaled_smem import BlockScaledSmem
from tiletwin.reference.kernels.blackwell.config import (
    BlockScaledMatmulConfig,
    FusedSwiGLUMatmulConfig,
)
from tiletwin.reference.kernels.blackwell.swiglu_constants import SwiGLUKernelConstants

__all__ = [
    "BlockScaledMatmulConfig",
    "BlockScaledSmem",
    "FusedSwiGLUMatmulConfig",
    "SwiGLUKernelConstants",
]
