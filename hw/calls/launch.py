"""`launch`: run anyone's kernel on the GPU."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiletwin.hw.program.geometry import Dims, check_geometry
from tiletwin.hw.program.launches import Argument, Launch, TensorMap, View
from tiletwin.hw.program.source import PathName, Source, read_source
from tiletwin.hw.runtime.bound_launch import Launcher
from tiletwin.hw.runtime.driver import Allocation, Device, current_device, device
from tiletwin.hw.runtime.gpu_arrays import (
    Library,
    gpu_library,
    ordinal_of,
    resident_view,
    stream_handle,
)
from tiletwin.reference.base.arguments import as_flag
from tiletwin.reference.base.arrays import AnyArray, adopt_in_place, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.interchange import GpuArray


def launch(
    kernel: PathName | Source,
    entry: str,
    *,
    grid: Dims,
    block: Dims,
    args: Sequence[Any],
    shared_bytes: int = 0,
    cluster: Dims | None = None,
    include_dirs: PathName | Iterable[PathName] = (),
    overlaps_previous: bool = False,
    stream: Any = None,
) -> None:
    """Run CUDA C++ or PTX, given as text or a path, with the arguments of `simulator.launch`.

    An argument is an array, a numpy scalar, None, a `TensorMap`, or a tuple of these for a struct.
    Host arrays are copied in, and copied back once the kernel has finished. With only torch and
    CuPy arrays on the GPU, the call returns as soon as the kernel is queued. A kernel that uses
    the grid's barrier is launched cooperatively.
    """
    source, arrays = read_source(kernel, include_dirs=include_dirs), _Arrays()
    if not isinstance(args, list | tuple):
        raise InvalidTypeError(f"args is a {type(args).__name__}, but must be a list or tuple.")
    arguments = tuple(arrays.describe(arg, f"args[{index}]") for index, arg in enumerate(args))
    owner = arrays.device()
    geometry = check_geometry(
        owner.gpu, grid=grid, block=block, cluster=cluster, shared_bytes=shared_bytes
    )
    handle = 0 if stream is None else stream_handle(stream)
    if stream is None and arrays.library:
        handle = arrays.library.current_stream(owner.ordinal)
    with owner.current():
        plain = Launch(source=source, entry=entry, args=arguments, **geometry._asdict())
        overlaps = as_flag(overlaps_previous, "overlaps_previous") and owner.gpu.capability >= 90
        launcher = Launcher(owner, replace(plain, overlaps_previous=overlaps))
        mirrors = [_Mirror(owner, group, handle) for group in arrays.overlapping_hosts()]
        for mirror in mirrors:
            arrays.addresses |= mirror.addresses
        launcher(arrays.addresses, handle)
        for mirror in mirrors:
            mirror.copy_back(handle)
    if arrays.borrowed:
        owner.wait()


class _Arrays:
    """The arrays among the arguments, each under a name."""

    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self.hosts: dict[str, Array] = {}
        self.ordinals: set[int] = set()
        self.library: Library | None = None
        self.borrowed: list[GpuArray] = []  # kept alive until the kernel has finished

    def describe(self, arg: AnyArray, name: str) -> Argument:
        if arg is None or isinstance(arg, np.generic):
            return arg
        if isinstance(arg, bytes):
            return np.void(arg)
        if isinstance(arg, tuple):
            return tuple(self.describe(member, f"{name}[{i}]") for i, member in enumerate(arg))
        if isinstance(arg, TensorMap):
            return replace(arg, array=self.describe(arg.array, name))
        if isinstance(arg, int | float):
            raise InvalidTypeError(
                f"{name} is the Python number {arg}, whose size is unknown. "
                "Use a numpy scalar, such as numpy.int32 or numpy.float32."
            )
        arg = adopt_in_place(arg, name)
        if isinstance(arg, GpuArray):
            self.borrowed.append(arg)
        library, ordinal = gpu_library(arg, name), ordinal_of(arg, name)
        if library and ordinal is not None:
            self.library = self.library or library
            self.ordinals.add(ordinal)
            self.addresses[name], _ = library.locate(arg)
            return resident_view(name, arg)
        host = self.hosts[name] = to_numpy(arg, name) if library else arg
        if host.dtype.hasobject:
            raise InvalidTypeError(f"{name} holds Python objects, but must hold numbers.")
        return View.of(name, host)

    def device(self) -> Device:
        if len(self.ordinals) > 1:
            raise InvalidValueError(f"args are on GPUs {self.ordinals}. Move them to one.")
        return device(min(self.ordinals)) if self.ordinals else current_device()

    def overlapping_hosts(self) -> list[dict[str, Array]]:
        """Views of one array must still be that on the GPU, so they travel together."""
        groups: list[dict[str, Array]] = []
        end = 0
        for name, host in sorted(self.hosts.items(), key=lambda item: byte_bounds(item[1])):
            low, high = byte_bounds(host)
            if not groups or low >= end:
                groups.append({})
            groups[-1][name], end = host, max(end, high)
        return groups


class _Mirror:
    """A stretch of host memory, copied to the GPU with its strides and alignment."""

    def __init__(self, owner: Device, hosts: dict[str, Array], stream: int) -> None:
        bounds = [byte_bounds(host) for host in hosts.values()]
        low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
        # numpy aligns a fresh array to only 16 bytes, where a kernel may count on cudaMalloc's 256.
        start = low - low % 16
        self.bytes = np.zeros(high - start + 16, np.uint8)
        self.memory = Allocation(owner, self.bytes.shape, self.bytes.dtype)
        self.addresses, self.pairs = {}, []
        for name, host in hosts.items():
            offset = host.ctypes.data - start
            twin = np.ndarray(host.shape, host.dtype, self.bytes, offset, host.strides)
            twin[...] = host
            self.addresses[name] = self.memory.address + offset
            self.pairs.append((name, host, twin))
        self.memory.write(self.bytes, stream)

    def copy_back(self, stream: int) -> None:
        self.memory.read(self.bytes, stream)
        for _, host, twin in self.pairs:
            if host.flags.writeable:
                host[...] = twin
        for name, host, twin in self.pairs:
            if not host.flags.writeable and host.tobytes() != twin.tobytes():
                raise InvalidValueError(
                    f"the kernel wrote to {name}, which is read-only, so the result is lost. "
                    "Pass a numpy array that can be written."
                )
