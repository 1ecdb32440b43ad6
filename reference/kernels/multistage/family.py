"""The mma.sync kernel as a `Family`."""

from typing import TypeGuard

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.family import Chains, Family
from tiletwin.reference.kernels.multistage.choice import best_multistage_config
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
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
        if problem.is_blockwise:
            raise InvalidValueError(
                f"mma_shape is {config.mma_shape}, but {problem.a_format} is multiplied with "
                "wgmma. Use an mma_shape such as (64, 128, 32), or no config."
            )
        MultistagePlan(config, problem).shared_memory.check_fits(problem.gpu)


MULTISTAGE: Family[MatmulConfig] = Multistage()
