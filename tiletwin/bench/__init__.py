"""The measurements behind `tiletwin bench`. Each figure is a ratio to a peer."""

from tiletwin.bench.timing import require_torch, time_on_gpu

__all__ = ["require_torch", "time_on_gpu"]
