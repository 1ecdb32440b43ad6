"""tiletwin in PyTorch: its calls as custom ops with gradients, and `exact` for whole models.

The ops need no import. The first call that is compiled, or needs a gradient, loads them.
"""

from tiletwin.torch.modes import LeftToTorchWarning, exact
from tiletwin.torch.ops import NoGradientError

__all__ = ["LeftToTorchWarning", "NoGradientError", "exact"]
