"""Hopper's kernel as a `Family`."""

from typing import TypeGuard

from tiletwin.reference.base.arguments import require_axis, require_one_of
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.family import Chains, Family
from tiletwin.reference.kernels.hopper.choice import best_wgmma_config
from tiletwin.reference.kernels.hopper.plan import (
    GATE_ROWS,
    SHORT_PACKED_ROWS,
    SHORT_ROWS,
    WGMMA_M,
    WgmmaPlan,
    accumulator_budget,
    short_heights,
)
from tiletwin.reference.problem import Problem


class Hopper:
    instruction = "wgmma"

    def owns(self, config: object) -> TypeGuard[MatmulConfig]:
        return isinstance(config, MatmulConfig) and config.uses_wgmma

    def default_config(self, problem: Problem) -> MatmulConfig | None:
        return best_wgmma_config(problem) if problem.gpu.capability == 90 else None

    def chains(self, problem: Problem, config: MatmulConfig) -> Chains:
        return config.chains(problem.k)

    def check(self, problem: Problem, config: MatmulConfig) -> None:
        config.check_types(problem.a_type, problem.b_type)
        gpu = problem.gpu
        if gpu.capability != 90:
            raise InvalidValueError(
                f"mma_shape {config.mma_shape} selects wgmma, which only Hopper has, and the "
                f"{gpu.name} is {gpu.arch}. Use mma_shape (16, 8, {config.mma_shape[2]}), "
                "or no config."
            )
        plan = WgmmaPlan(config, problem)
        if plan.gated and not config.AB_swapped:
            rule = f"SwiGLU pairs {GATE_ROWS} gate columns with {GATE_ROWS} up columns"
            require_axis("mma_shape", config.mma_shape, 1, range(16, 257, 16), rule)
        if plan.is_short:
            heights = [WGMMA_M, *short_heights(problem, bool(plan.packed_format))]
            rule = (
                f"a short tile has {SHORT_PACKED_ROWS} rows of packed weights or {SHORT_ROWS} of "
                "anything else, and serves neither SwiGLU nor blockwise FP8"
            )
            require_axis("block_tile_shape", config.block_tile_shape, 0, sorted(heights), rule)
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


HOPPER: Family[MatmulConfig] = Hopper()
