"""What a program learns when it asks about the GPU."""

from typing import NamedTuple

from tiletwin.hw.program.geometry import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.occupancy import REGISTERS_PER_SM, WARP_THREADS


class Card(NamedTuple):
    """Figures that change no result, but that programs print or size their work by."""

    product: str
    memory_mib: int
    l2_mib: int
    clock_mhz: int
    memory_clock_mhz: int
    bus_bits: int


_CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", 81079, 50, 1980, 2619, 5120),
    "h200": Card("NVIDIA H200", 143156, 60, 1980, 3201, 6016),
    "a100": Card("NVIDIA A100-SXM4-80GB", 80 << 10, 40, 1410, 1593, 5120),
    "b200": Card("NVIDIA B200", 180 << 10, 126, 1965, 3996, 7680),
    "l40s": Card("NVIDIA L40S", 48 << 10, 96, 2520, 9001, 384),
    "rtx3090": Card("NVIDIA GeForce RTX 3090", 24 << 10, 6, 1695, 9751, 384),
    "rtx4090": Card("NVIDIA GeForce RTX 4090", 24 << 10, 72, 2520, 10501, 384),
    "rtx5090": Card("NVIDIA GeForce RTX 5090", 32 << 10, 96, 2407, 14001, 512),
}
_FEATURES = (
    *("GpuOverlap", "CanMapHostMemory", "ConcurrentKernels", "UnifiedAddressing", "ManagedMemory"),
    *("ConcurrentManagedAccess", "StreamPrioritiesSupported", "GlobalL1CacheSupported"),
    *("LocalL1CacheSupported", "ComputePreemptionSupported", "CooperativeLaunch"),
    *("HostRegisterSupported", "MemoryPoolsSupported"),
)


def card(gpu: Gpu) -> Card:
    """A GPU that is not listed gets its own name, and the figures of a modest card."""
    return _CARDS.get(gpu.name, Card(f"NVIDIA {gpu.name.upper()}", 16 << 10, 6, 1700, 7000, 256))


def product_name(gpu: Gpu) -> str:
    return card(gpu).product


def memory_bytes(gpu: Gpu) -> int:
    return card(gpu).memory_mib << 20


def attributes(gpu: Gpu) -> dict[str, int]:
    """By the names of `cudaDeviceAttr`. Whatever is not here, such as textures, is absent."""
    figures = card(gpu)
    return {
        **dict.fromkeys(_FEATURES, 1),
        **{f"MaxBlockDim{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
        **{f"MaxGridDim{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
        "ComputeCapabilityMajor": gpu.capability // 10,
        "ComputeCapabilityMinor": gpu.capability % 10,
        "ClusterLaunch": gpu.capability >= 90,
        "MultiProcessorCount": gpu.sm_count,
        "WarpSize": WARP_THREADS,
        "MaxThreadsPerBlock": MAX_BLOCK_THREADS,
        "MaxThreadsPerMultiProcessor": gpu.threads_per_sm,
        "MaxBlocksPerMultiprocessor": gpu.ctas_per_sm,
        "MaxRegistersPerBlock": REGISTERS_PER_SM,
        "MaxRegistersPerMultiprocessor": REGISTERS_PER_SM,
        "MaxSharedMemoryPerBlock": 48 << 10,
        "MaxSharedMemoryPerBlockOptin": gpu.shared_bytes_per_cta,
        "MaxSharedMemoryPerMultiprocessor": gpu.shared_bytes_per_sm,
        "ReservedSharedMemoryPerBlock": gpu.reserved_shared_bytes,
        "TotalConstantMemory": 64 << 10,
        "MaxPitch": 2**31 - 1,
        "TextureAlignment": 512,
        "TexturePitchAlignment": 32,
        "SurfaceAlignment": 512,
        "AsyncEngineCount": 3,
        "EccEnabled": "GeForce" not in figures.product,
        "ClockRate": figures.clock_mhz * 1000,
        "MemoryClockRate": figures.memory_clock_mhz * 1000,
        "GlobalMemoryBusWidth": figures.bus_bits,
        "L2CacheSize": figures.l2_mib << 20,
        "MaxPersistingL2CacheSize": (figures.l2_mib << 20) * 5 // 8,
        "MaxAccessPolicyWindowSize": 128 << 20,
    }
