"""A `Launch` made ready for the driver, so that running it again costs only a few microseconds.

The parameters are packed once. Each run rewrites just the addresses and scalars in them.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiletwin.hw.program.geometry import PORTABLE_CLUSTER_CTAS, check_geometry
from tiletwin.hw.program.launches import (
    Argument,
    Dim3,
    Launch,
    Scalar,
    TensorMap,
    View,
    alignment_of,
)
from tiletwin.hw.program.tensor_map import DRIVER_ELEMENTS, TENSOR_MAP_BYTES
from tiletwin.hw.runtime.driver import Device, api, checked
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import round_up

_ADDRESS = struct.Struct("=Q")
_FLOAT = struct.Struct("=f")
_PLACEHOLDER = 1024  # an aligned address for encoding tensor maps, replaced before each run


class Launcher:
    """One launch, bound to a device. The device must be current whenever it is used."""

    def __init__(self, device: Device, launch: Launch) -> None:
        cu = api()
        self._entry = launch.entry
        self._function, self._is_cooperative = device.function(launch.source, launch.entry)
        self._gpu = device.gpu
        layouts = [_lay_out(argument) for argument in launch.args]
        self._check_sizes([size for _, size, _ in layouts])

        # Each parameter starts on 128 bytes, as a tensor map must.
        starts = np.cumsum([0, *(round_up(size, TENSOR_MAP_BYTES) for _, size, _ in layouts)])
        storage = np.zeros(starts[-1] + TENSOR_MAP_BYTES, np.uint8)
        self._block = storage[-storage.ctypes.data % TENSOR_MAP_BYTES :]
        self._bytes = self._block.data
        self._parameters = np.array(self._block.ctypes.data + starts, np.uint64)
        self._parameters_address = self._parameters.ctypes.data
        self._pointers: list[tuple[int, str, int]] = []  # (place in the block, name, offset)
        self._scalars: list[tuple[int, str]] = []
        self._maps: list[tuple[Any, str, int]] = []
        self._map_addresses: list[int] = []
        self._faulty_maps: list[int] = []  # the places of those whose bit 85 must be cleared
        for start, (members, _, _) in zip(starts, layouts, strict=False):
            for offset, member in members:
                self._pack(int(start) + offset, member)

        self._config = self._configure(launch)
        self._lock = threading.Lock()
        self._launch, self._replace_address = cu.cuLaunchKernelEx, cu.cuTensorMapReplaceAddress

    def __call__(self, values: Mapping[str, Any], stream: int) -> None:
        """Launch with an address for each named array, and a number for each named scalar."""
        with self._lock:  # until the driver has copied the parameters
            for place, name, offset in self._pointers:
                _ADDRESS.pack_into(self._bytes, place, values[name] + offset)
            for place, name in self._scalars:
                _FLOAT.pack_into(self._bytes, place, values[name])
            for index, (tensor_map, name, offset) in enumerate(self._maps):
                address = values[name] + offset
                if address != self._map_addresses[index]:
                    checked(self._replace_address(tensor_map, address), "moving a tensor map")
                    self._map_addresses[index] = address
            for place in self._faulty_maps:  # last, since moving a map is the driver's work too
                self._bytes[place + 85 // 8] &= ~(1 << 85 % 8)
            self._config.hStream = stream
            result = self._launch(self._config, self._function, self._parameters_address, 0)
        if result[0]:
            if result[0].name == "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE":
                raise InvalidValueError(
                    f"{self._entry} waits at a barrier for its whole grid, which is more CTAs than "
                    f"the {self._gpu.name} holds at once. Use a smaller grid, and loop."
                )
            checked(result, f"launching {self._entry}")

    def _pack(self, place: int, member: Argument) -> None:
        if isinstance(member, View):
            self._pointers.append((place, member.name, member.offset))
        elif isinstance(member, Scalar):
            self._scalars.append((place, member.name))
        elif isinstance(member, TensorMap):
            address = self._block.ctypes.data + place
            encoded = _encode(member, self._gpu)
            ctypes.memmove(address, encoded.getPtr(), TENSOR_MAP_BYTES)
            if needs_bit_85_cleared(self._gpu, api().cuDriverGetVersion()[1], member.array):
                self._faulty_maps.append(place)
            self._maps.append((type(encoded)(_ptr=address), member.array.name, member.array.offset))
            self._map_addresses.append(_PLACEHOLDER)
        elif isinstance(member, np.generic):
            self._bytes[place : place + member.itemsize] = np.array(member).tobytes()

    def _check_sizes(self, sizes: list[int]) -> None:
        """The driver would read whatever lies beyond too few arguments, or too small a one."""
        expected: list[int] = []
        while not (info := api().cuFuncGetParamInfo(self._function, len(expected)))[0]:
            expected.append(info[2])
        if sizes != expected:
            raise InvalidValueError(
                f"{self._entry} takes parameters of {expected} bytes, but args have {sizes}. "
                "Pass an array for a pointer, and a numpy scalar such as numpy.int32 for a number."
            )

    def _attribute(self, name: str) -> int:
        found = api().cuFuncGetAttribute(_attribute_key(name), self._function)
        return int(checked(found, f"describing {self._entry}"))

    def _check_limits(self, launch: Launch) -> Dim3 | None:
        """Refuse what the kernel's own limits rule out, and return the launch's cluster."""
        most = self._attribute("MAX_THREADS_PER_BLOCK")
        if math.prod(launch.block) > most:
            raise InvalidValueError(
                f"block is {launch.block}, but the registers or the __launch_bounds__ of "
                f"{self._entry} allow at most {most} threads."
            )
        total = self._attribute("SHARED_SIZE_BYTES") + launch.shared_bytes
        if total > self._gpu.shared_bytes_per_cta:
            raise InvalidValueError(
                f"the kernel needs {total} bytes of shared memory, {launch.shared_bytes} of them "
                f"dynamic, and a CTA on {self._gpu.name} may have "
                f"{self._gpu.shared_bytes_per_cta}. Use smaller tiles."
            )
        if self._gpu.capability < 90 or not self._attribute("REQUIRED_CLUSTER_WIDTH"):
            return launch.cluster
        needed = tuple(
            self._attribute(f"REQUIRED_CLUSTER_{x}") for x in ("WIDTH", "HEIGHT", "DEPTH")
        )
        if launch.cluster not in (None, needed):
            raise InvalidValueError(f"cluster is {launch.cluster}, but the kernel needs {needed}.")
        return check_geometry(
            self._gpu, grid=launch.grid, block=launch.block, cluster=needed
        ).cluster

    def _configure(self, launch: Launch) -> Any:
        cu = api()

        def allow(name: str, value: int) -> None:
            if self._attribute(name) < value:
                result = cu.cuFuncSetAttribute(self._function, _attribute_key(name), value)
                checked(result, f"giving {self._entry} {name.lower()} = {value}")

        def attribute(name: str) -> Any:
            attributes.append(cu.CUlaunchAttribute())
            attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return attributes[-1].value

        attributes: list[Any] = []
        cluster = self._check_limits(launch)
        allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)
        if launch.cluster:
            size = attribute("CLUSTER_DIMENSION").clusterDim
            size.x, size.y, size.z = launch.cluster
        if math.prod(cluster or ()) > PORTABLE_CLUSTER_CTAS:
            allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        if self._is_cooperative:
            attribute("COOPERATIVE").cooperative = 1
        if launch.overlaps_previous:
            value = attribute("PROGRAMMATIC_STREAM_SERIALIZATION")
            value.programmaticStreamSerializationAllowed = 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared_bytes
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


def needs_bit_85_cleared(gpu: Gpu, driver_version: int, view: View) -> bool:
    """Whether the driver may have set a bit of this tensor's map that makes Blackwell's TMA fault.

    NVIDIA's notes for driver 595.71.05 (CUDA 13.2) give the fault and the cure, for a tensor under
    128 KiB that is not dense, and Triton's users report it under 13.3 too. Like CUTLASS, we clear
    the bit for every tensor that small.
    """
    return gpu.capability >= 100 and driver_version <= 13030 and len(view.span) < 128 << 10


def _attribute_key(name: str) -> Any:
    return getattr(api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def _lay_out(argument: Argument) -> tuple[list[tuple[int, Argument]], int, int]:
    """Return an argument's members with their offsets, then its size and alignment, as C would."""
    if isinstance(argument, TensorMap):
        return [(0, argument)], TENSOR_MAP_BYTES, 64
    if isinstance(argument, np.generic):
        return [(0, argument)], argument.itemsize, alignment_of(argument.dtype)
    if not isinstance(argument, tuple):
        size = 4 if isinstance(argument, Scalar) else 8
        return [(0, argument)], size, size
    members: list[tuple[int, Argument]] = []
    end, widest = 0, 1
    for inner, size, alignment in map(_lay_out, argument):
        start = round_up(end, alignment)
        members += [(start + offset, member) for offset, member in inner]
        end, widest = start + size, max(widest, alignment)
    return members, round_up(max(end, 1), widest), widest


def _encode(tensor_map: TensorMap, gpu: Gpu) -> Any:
    """Have the driver encode a `CUtensorMap`."""
    cu, view = api(), tensor_map.array
    fields = tensor_map.at(_PLACEHOLDER + view.misalignment + view.offset)
    fields.check_gpu(gpu)
    result = cu.cuTensorMapEncodeTiled(
        cu.CUtensorMapDataType(DRIVER_ELEMENTS.index(fields.element)),
        len(fields.sizes),
        _PLACEHOLDER,
        [cu.cuuint64_t(size) for size in fields.sizes],
        [cu.cuuint64_t(stride) for stride in fields.strides or [0]],
        [cu.cuuint32_t(size) for size in fields.box],
        [cu.cuuint32_t(step) for step in fields.element_strides],
        cu.CUtensorMapInterleave(fields.interleave),
        cu.CUtensorMapSwizzle(fields.swizzle_mode),
        cu.CUtensorMapL2promotion(fields.l2_promotion),
        cu.CUtensorMapFloatOOBfill(int(fields.nan_fill)),
    )
    return checked(result, "encoding a tensor map")
