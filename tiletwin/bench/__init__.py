"""The measurements behind `tiletwin bench`. Each figure is a ratio to a peer."""

from tiletwin.bench.timing import kernel_seconds, require_torch, time_on_gpu

__all__ = ["kernel_seconds", "require_torch", "time_on_gpu"]
