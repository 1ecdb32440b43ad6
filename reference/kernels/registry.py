"""The kernel families, and the choice of one for a problem."""

from collections.abc import Iterator
from typing import Any

from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.kernels.blackwell.family import BLACKWELL
from tiletwin.reference.kernels.family import Config, Family, Product
from tiletwin.reference.kernels.hopper.family import HOPPER
from tiletwin.reference.kernels.multistage.family import MULTISTAGE
from tiletwin.reference.problem import Problem

# The first that offers a default config takes the problem. The last always does.
FAMILIES: list[Family[Any]] = [
    BLACKWELL,
    HOPPER,
    MULTISTAGE,
]


def is_config(value: object) -> bool:
    return any(family.owns(value) for family in FAMILIES)


def family_of(config: object) -> Family[Any]:
    """Find the family that a config selects."""
    for family in FAMILIES:
        if family.owns(config):
            return family
    raise InvalidTypeError(
        f"config is a {type(config).__name__}, but must be a MatmulConfig or None. "
        "Take one from reference.MatmulKernels, or build it by keyword."
    )


def default_config(problem: Problem) -> Config:
    """One pure function of the GPU, the types and the shape, so every side picks the same."""
    offers: Iterator[Config | None] = (family.default_config(problem) for family in FAMILIES)
    return next(filter(None, offers))


def configure(problem: Problem, config: Config | None = None) -> Product[Any]:
    """Pair a problem with a config that suits it, or with the default."""
    config = default_config(problem) if config is None else config
    family = family_of(config)
    family.check(problem, config)
    return Product(problem, config, family)
