"""The mma.sync kernel as a `Family`."""

from typing import TypeGuard

from tiletwin.reference.base.arguments import require_axis
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.family import Chains, Family
from tiletwin.reference.kernels.multistage.choice import best_multistage_config
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.kernels.promotion import PROMOTION_INTERVAL
from tiletwin.reference.problem import Problem


class Multistage:
    instruction = "mma"

    def owns(self, config: object) -> TypeGuard[MatmulConfig]:
        return isinstance(config, MatmulConfig) and not config.uses_wgmma

    def default_config(self, problem: Problem) -> MatmulConfig:
        return best_multistage_config(problem)

    def chains(self, problem: Problem, config: MatmulConfig) -> Chains:
        return config.chains(problem.k)

    def check(self, problem: Problem, config: MatmulConfig) -> None:
        config.check_types(problem.a_type, problem.b_type)
        if problem.is_blockwise and config.num_k_partitions * config.num_warp_k_partitions > 1:
            rule = f"K is cut between tiles, and no cut may fall in a block of {problem.a_format}"
            depths = [PROMOTION_INTERVAL, 2 * PROMOTION_INTERVAL]
            require_axis("block_tile_shape", config.block_tile_shape, 2, depths, rule)
        MultistagePlan(config, problem).shared_memory.check_fits(problem.gpu)


MULTISTAGE: Family[MatmulConfig] = Multistage()
