"""Run whole programs with no GPU: CUDA C++ through `tiletwin run`, and Triton and Gluon scripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

# pytest imports this package in every project where tiletwin is installed, so it loads nothing.
if TYPE_CHECKING:
    from tiletwin.programs.session import Session
    from tiletwin.reference.base.gpus import Gpu

__all__ = ["simulate"]


@contextmanager
def simulate(
    gpu: "str | Gpu" = "h100",
    *,
    kernels: str | Sequence[str] = (),
    sample: bool = False,
    all_configs: bool = False,
    seed: int = 0,
    waive: str | Sequence[str] = (),
) -> Iterator["Session"]:
    """Within the block, Triton and Gluon kernels run in the simulator, and torch has a "cuda".

    Findings go to stderr as they are found, and a table of launches follows the block. The session
    that it yields has `findings`, `errors` and `raise_on_error()`.

    kernels: check only the kernels whose names match one of these patterns.
    sample: run only a few CTAs of each launch, which leaves the outputs incomplete.
    all_configs: let an autotuner run every config, and not only the first that fits.
    seed, waive: as for `simulator.launch`.
    """
    from tiletwin.programs.python.patches import patched
    from tiletwin.programs.report import summary
    from tiletwin.programs.session import Session

    session = Session(
        gpu, kernels=kernels, sample=sample, all_configs=all_configs, seed=seed, waive=waive
    )
    with patched(session):
        try:
            yield session
        finally:
            session.write(summary(session))
