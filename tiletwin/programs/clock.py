"""How much simulated time each kind of work takes. Events and `do_bench` read nothing else."""

from tiletwin.programs.launches import Launch
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.simulator import Device, Profile
from tiletwin.simulator.timing.hardware import hardware_of

CAVEAT = (
    "the program read the GPU's clock. Its times are predictions for a cold L2, not measurements."
)
LAUNCH_SECONDS = 2e-6  # what an event sees of the shortest work

_HOST_LINK_BYTES_PER_SECOND = 50e9
_LIBRARY_EFFICIENCY = 0.75  # the share of the peak at which a large cuBLAS matmul runs
_FLOAT32_FLOPS = 256  # for each SM and cycle


def predict(device: Device, launch: Launch) -> Profile | None:
    """Predict a launch that is about to run, or return None where that cannot be done."""
    try:
        return device.profile(
            launch.source,
            launch.entry,
            grid=launch.grid,
            block=launch.block,
            args=launch.args,
            shared_bytes=launch.shared_bytes,
            cluster=launch.cluster,
        )
    except TiletwinError:
        return None  # the launch itself reports any fault


def copy_seconds(gpu: Gpu, size: int, stays_on_device: bool) -> float:
    both_ways = hardware_of(gpu).dram_bytes_per_second / 2
    return LAUNCH_SECONDS + size / (both_ways if stays_on_device else _HOST_LINK_BYTES_PER_SECOND)


def gemm_seconds(gpu: Gpu, flops: int, on_tensor_cores: bool) -> float:
    hardware = hardware_of(gpu)
    per_cycle = hardware.tensor_flops if on_tensor_cores else _FLOAT32_FLOPS
    peak = gpu.sm_count * per_cycle * hardware.tensor_clock_hz
    return LAUNCH_SECONDS + flops / (_LIBRARY_EFFICIENCY * peak)
