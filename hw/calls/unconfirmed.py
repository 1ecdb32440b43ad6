"""Say, once, that the Blackwell kernels have not run on a Blackwell GPU."""

import warnings
from functools import cache

CONFIRMING_COMMAND = "pytest tests/hw/kernels/test_blackwell.py -m gpu"


class UnconfirmedKernelWarning(UserWarning):
    """A kernel is about to run that has been compiled and simulated, but never tested on a GPU."""


@cache
def warn_unconfirmed() -> None:
    """Warn the first time only, whatever the warning filters say."""
    warnings.warn(
        "tiletwin's tcgen05 kernels have been compiled and simulated, but not yet confirmed on a "
        f"Blackwell GPU. To confirm them on this one, run `{CONFIRMING_COMMAND}` in a checkout.",
        UnconfirmedKernelWarning,
        stacklevel=2,
    )
