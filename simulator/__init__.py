"""What does the kernel do, step by step? A numpy machine that executes PTX with no GPU."""

from tiletwin.simulator.calls.checked_matmul import grouped_matmul, grouped_swiglu, matmul, swiglu
from tiletwin.simulator.calls.checked_quantize import quantize
from tiletwin.simulator.calls.device import Device
from tiletwin.simulator.calls.launch import launch
from tiletwin.simulator.calls.profile import profile, profile_matmul
from tiletwin.simulator.calls.run import BarrierState, Run, Stop
from tiletwin.simulator.core.findings import Finding, KernelError, SourceLine
from tiletwin.simulator.core.streams import Stream
from tiletwin.simulator.core.timeline import Event
from tiletwin.simulator.machine.blocks import Uninitialized
from tiletwin.simulator.timing.report import Profile

__all__ = [
    "BarrierState",
    "Device",
    "Event",
    "Finding",
    "KernelError",
    "Profile",
    "Run",
    "SourceLine",
    "Stop",
    "Stream",
    "Uninitialized",
    "grouped_matmul",
    "grouped_swiglu",
    "launch",
    "matmul",
    "profile",
    "profile_matmul",
    "quantize",
    "swiglu",
]
