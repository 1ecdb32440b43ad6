"""How much simulated time each kind of work takes. Events and `do_bench` read nothing else."""

from tiletwin.programs.launches import Launch
from tiletwin.programs.properties import card
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator import Device, Run

CAVEAT = (
    "the program read the GPU's clock. Its times are rough estimates from counts of instructions "
    "and bytes, and not measurements."
)
LAUNCH_SECONDS = 2e-6

_SCHEDULERS = 4
_HOST_LINK_BYTES_PER_SECOND = 50e9


def launch_seconds(device: Device, launch: Launch, run: Run, share: float) -> float:
    """The time of a whole launch, of whose CTAs `run` had this `share`."""
    issued = device.gpu.sm_count * _SCHEDULERS * card(device.gpu).clock_mhz * 1e6
    return LAUNCH_SECONDS + run.steps / share / issued


def copy_seconds(gpu: Gpu, size: int, stays_on_device: bool) -> float:
    figures = card(gpu)
    # Memory moves a word on both edges of its clock, and a copy both reads and writes it.
    own = figures.memory_clock_mhz * 1e6 * figures.bus_bits / 8
    return LAUNCH_SECONDS + size / (own if stays_on_device else _HOST_LINK_BYTES_PER_SECOND)


def gemm_seconds(gpu: Gpu, flops: int, on_tensor_cores: bool) -> float:
    per_clock = (3072 if gpu.capability in (90, 100) else 1024) if on_tensor_cores else 192
    return LAUNCH_SECONDS + flops / (gpu.sm_count * per_clock * card(gpu).clock_mhz * 1e6)
