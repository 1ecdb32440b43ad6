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

from tiletwin.hw.program.geometry import PORTABLE_CLUSTER_CTAS
from tiletwin.hw.program.launches import Argument, Launch, Scalar, TensorMap, View
from tiletwin.hw.program.tensor_map import TENSOR_MAP_BYTES, check_tensor_map
from tiletwin.hw.runtime.driver import Device, api, checked
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up

_ADDRESS = struct.Struct("=Q")
_FLOAT = struct.Struct("=f")
_PLACEHOLDER = 1024  # an aligned address for encoding tensor maps, replaced before each run


class Launcher:
    """One launch, bound to a device. The device must be current whenever it is used."""

    def __init__(self, device: Device, launch: Launch) -> None:
        cu = api()
        self._entry = launch.entry
        self._function = device.function(launch.source, launch.entry)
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
            self._config.hStream = stream
            result = self._launch(self._config, self._function, self._parameters_address, 0)
        if result[0]:
            checked(result, f"launching {self._entry}")

    def _pack(self, place: int, member: Argument) -> None:
        if isinstance(member, View):
            self._pointers.append((place, member.name, member.offset))
        elif isinstance(member, Scalar):
            self._scalars.append((place, member.name))
        elif isinstance(member, TensorMap):
            address = self._block.ctypes.data + place
            encoded = _encode(member)
            ctypes.memmove(address, encoded.getPtr(), TENSOR_MAP_BYTES)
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

    def _configure(self, launch: Launch) -> Any:
        cu = api()

        def allow(name: str, value: int) -> None:
            key = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
            doing = f"giving {self._entry} {name.lower()} = {value}"
            if checked(cu.cuFuncGetAttribute(key, self._function), doing) < value:
                checked(cu.cuFuncSetAttribute(self._function, key, value), doing)

        def attribute(name: str) -> Any:
            attributes.append(cu.CUlaunchAttribute())
            attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return attributes[-1].value

        attributes: list[Any] = []
        allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)
        if launch.cluster:
            size = attribute("CLUSTER_DIMENSION").clusterDim
            size.x, size.y, size.z = launch.cluster
            if math.prod(launch.cluster) > PORTABLE_CLUSTER_CTAS:
                allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        if launch.overlaps_previous:
            value = attribute("PROGRAMMATIC_STREAM_SERIALIZATION")
            value.programmaticStreamSerializationAllowed = 1
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared_bytes
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


def _lay_out(argument: Argument) -> tuple[list[tuple[int, Argument]], int, int]:
    """Return an argument's members with their offsets, then its size and alignment, as C would."""
    if isinstance(argument, TensorMap):
        return [(0, argument)], TENSOR_MAP_BYTES, 64
    if not isinstance(argument, tuple):
        size = argument.itemsize if isinstance(argument, np.generic) else 8
        size = 4 if isinstance(argument, Scalar) else size
        return [(0, argument)], size, min(size, 16)
    members: list[tuple[int, Argument]] = []
    end, widest = 0, 1
    for inner, size, alignment in map(_lay_out, argument):
        start = round_up(end, alignment)
        members += [(start + offset, member) for offset, member in inner]
        end, widest = start + size, max(widest, alignment)
    return members, round_up(end, widest), widest


def _encode(tensor_map: TensorMap) -> Any:
    """Encode a `CUtensorMap`. The driver counts axes from the innermost."""
    cu, view, box = api(), tensor_map.array, list(tensor_map.box)
    shape, swizzle = list(view.shape), tensor_map.swizzle
    start = view.misalignment + view.offset
    check_tensor_map(view.dtype, shape, view.strides, start, box, swizzle, tensor_map.fp4_padded)
    element = f"UINT{8 * view.dtype.itemsize}"  # copies move bits, whatever they mean
    if tensor_map.fp4_padded:
        element, shape[-1], box[-1] = "16U4_ALIGN16B", 2 * shape[-1], 2 * box[-1]
    mode = f"{swizzle}B" if swizzle else "NONE"
    result = cu.cuTensorMapEncodeTiled(
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(shape),
        _PLACEHOLDER,
        [cu.cuuint64_t(size) for size in reversed(shape)],
        [cu.cuuint64_t(stride) for stride in reversed(view.strides[:-1])] or [cu.cuuint64_t(0)],
        [cu.cuuint32_t(size) for size in reversed(box)],
        [cu.cuuint32_t(1)] * len(shape),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{mode}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return checked(result, "encoding a tensor map")
