"""Choose the default config, and check that a config suits a problem.

No default splits K, so a row's bits never depend on M.
"""

from typing import TYPE_CHECKING, Any

from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.kernels.blackwell import choice as blackwell
from tiletwin.reference.kernels.blackwell.config import Tcgen05Config
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.choice import best_wgmma_config
from tiletwin.reference.kernels.hopper.plan import GATE_ROWS, WgmmaPlan, accumulator_budget
from tiletwin.reference.kernels.multistage.choice import best_multistage_config
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.kernels.rules import require_axis, require_one_of

if TYPE_CHECKING:
    from tiletwin.reference.problem import Problem


def default_config(problem: "Problem") -> Any:
    """One pure function of the GPU, the types and the shape, so every side picks the same."""
    if problem.gpu.capability == 90:
        return best_wgmma_config(problem)
    if problem.gpu.capability == 100 and (config := blackwell.default_config(problem)):
        return config
    return best_multistage_config(problem)


def is_config(value: object) -> bool:
    return isinstance(value, MatmulConfig | Tcgen05Config)


def check_config(problem: "Problem") -> None:
    """Refuse a config that is valid in itself, but not for these operands or this GPU."""
    config, gpu = problem.config, problem.gpu
    if isinstance(config, Tcgen05Config):
        return blackwell.check_config(problem)
    if (config.a_type, config.b_type) != (problem.a_type, problem.b_type):
        raise InvalidTypeError(
            f"the config multiplies {config.a_type} by {config.b_type}, but these operands reach "
            f"the tensor cores as {problem.a_type} and {problem.b_type}. Set a_type and b_type so."
        )
    if config.uses_wgmma:
        _check_wgmma(problem)
    elif problem.is_blockwise:
        raise InvalidValueError(
            f"mma_shape is {config.mma_shape}, but {problem.a_format} is multiplied with wgmma. "
            "Use an mma_shape such as (64, 128, 32), or no config."
        )
    else:
        MultistagePlan(config, problem).shared_memory.check_fits(gpu)


def _check_wgmma(problem: "Problem") -> None:
    config, gpu = problem.config, problem.gpu
    if gpu.capability != 90:
        raise InvalidValueError(
            f"mma_shape {config.mma_shape} selects wgmma, which only Hopper has, and the "
            f"{gpu.name} is {gpu.arch}. Use mma_shape (16, 8, {config.mma_shape[2]}), or no config."
        )
    plan = WgmmaPlan(config, problem)
    if plan.gated and not config.AB_swapped:
        rule = f"SwiGLU pairs {GATE_ROWS} gate columns with {GATE_ROWS} up columns"
        require_axis("mma_shape", config.mma_shape, 1, range(16, 257, 16), rule)
    if problem.is_blockwise:
        rule = "a stage of blockwise FP8 holds one block of K"
        require_one_of("k_group_size", config.k_group_size, [1], rule)
    budget = accumulator_budget(config.num_consumer)
    if plan.accumulators > budget:
        raise InvalidValueError(
            f"promoting FP8 in block_tile_shape {config.block_tile_shape} takes "
            f"{plan.accumulators} accumulators a thread, and there is room for {budget}. "
            "Narrow the tile, or pass use_fast_accum=True."
        )
    plan.shared_memory.check_fits(gpu)
