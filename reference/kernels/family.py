"""What every kernel family provides, and a `Product`: a problem with the kernel that computes it.

A family is one kernel with its configs. It lives in a folder of its own, and `registry` lists it.
"""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeGuard, TypeVar

from tiletwin.reference.base.element_types import FLOAT32, DType
from tiletwin.reference.kernels.promotion import PROMOTION_INTERVAL, promotes
from tiletwin.reference.problem import Problem


class Config(Protocol):
    """What the configs of all families have in common. Each is a frozen dataclass."""

    @property
    def c_type(self) -> DType: ...
    @property
    def transpose_b(self) -> bool: ...
    @property
    def use_fast_accum(self) -> bool | None: ...
    @property
    def AB_swapped(self) -> bool: ...
    @property
    def block_tile_shape(self) -> tuple[int, int, int]: ...
    @property
    def cluster_shape(self) -> tuple[int, ...]: ...
    @property
    def num_pipeline_stages(self) -> int: ...
    def grid_dim(self, m: int, n: int) -> tuple[int, int, int]: ...
    def __hash__(self) -> int: ...


C = TypeVar("C", bound=Config)


@dataclass(frozen=True, kw_only=True)
class Chains:
    """All that a config says about the bits: how K is cut into chains of instructions."""

    partitions: list[list[slice]]  # K, cut between CTAs and then between a CTA's warp groups
    reduction_type: DType = FLOAT32  # in which the CTAs' sums are kept and added
    needs_workspace: bool = False  # a second kernel adds them
    kind: str | None = None  # of the instruction, if it has kinds
    block_scaled: bool = False  # the instruction applies MX or NVFP4 scales itself


class Family(Protocol[C]):
    """One kernel, whose configs have the type `C`."""

    instruction: str  # as `find_arithmetic` names it

    def owns(self, config: object) -> TypeGuard[C]:
        """Tell whether `config` selects this kernel."""

    def default_config(self, problem: Problem) -> C | None:
        """Choose a config, or leave the problem to the next family."""

    def check(self, problem: Problem, config: C) -> None:
        """Refuse a config that is valid in itself, but not for these operands or this GPU."""

    def chains(self, problem: Problem, config: C) -> Chains:
        """Say in what order the kernel sums."""


@dataclass(frozen=True)
class Product(Generic[C]):
    """A checked call, with no data. It fixes every bit, as `calls.summation` spells out."""

    problem: Problem
    config: C
    family: Family[C]

    @property
    def instruction(self) -> str:
        return self.family.instruction

    @property
    def chains(self) -> Chains:
        return self.family.chains(self.problem, self.config)

    @property
    def promotion_interval(self) -> int | None:
        """How much of K one chain covers, if not all."""
        return PROMOTION_INTERVAL if promotes(self.instruction, self.problem) else None
