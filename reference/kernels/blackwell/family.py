"""Blackwell's kernel as a `Family`."""

from typing import TypeGuard

from tiletwin.reference.kernels.blackwell.choice import check_config, default_config
from tiletwin.reference.kernels.blackwell.config import Tcgen05Config
from tiletwin.reference.kernels.family import Chains, Family
from tiletwin.reference.problem import Problem


class Blackwell:
    instruction = "tcgen05"

    def owns(self, config: object) -> TypeGuard[Tcgen05Config]:
        return isinstance(config, Tcgen05Config)

    def default_config(self, problem: Problem) -> Tcgen05Config | None:
        return default_config(problem) if problem.gpu.family_capability == 100 else None

    def chains(self, problem: Problem, config: Tcgen05Config) -> Chains:
        scaled = config.scaling_kind is not None
        return Chains(partitions=[[slice(0, problem.k)]], kind=config.mma_kind, block_scaled=scaled)

    def check(self, problem: Problem, config: Tcgen05Config) -> None:
        check_config(problem, config)


BLACKWELL: Family[Tcgen05Config] = Blackwell()
