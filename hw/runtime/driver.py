"""The CUDA driver, by way of cuda-python: devices, modules, memory and errors."""

import contextlib
import warnings
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tiletwin.hw.compiler import assemble
from tiletwin.hw.compiler.compiling import warnings_of
from tiletwin.hw.errors import CompilerWarning, DeviceError, OutOfMemoryError, UnavailableError
from tiletwin.hw.program.source import Source, as_bytes
from tiletwin.hw.program.symbols import cooperative_kernels, find_symbol
from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.base.gpus import Gpu, name_of_product

DRIVER_VERSION = 13000
_WITHOUT_A_GPU = "With no GPU, simulator and reference give the same bits."


@cache
def api() -> Any:
    """Load and start the driver, or say why there is none."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except (ImportError, RuntimeError):
        raise UnavailableError(f"no NVIDIA driver was found. {_WITHOUT_A_GPU}") from None
    if status:
        raise UnavailableError(
            f"the NVIDIA driver found no usable GPU ({status.name}). Check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES. {_WITHOUT_A_GPU}"
        )
    _, version = driver.cuDriverGetVersion()
    if version < DRIVER_VERSION:
        raise UnavailableError(
            f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, and hw "
            f"needs 13.0. Install driver 580 or newer. {_WITHOUT_A_GPU}"
        )
    return driver


def checked(result: tuple[Any, ...], doing: str) -> Any:
    """Return the value of a driver call, or raise its error. `doing` is what the call was for."""
    status = result[0]
    if not status:
        return result[1] if len(result) == 2 else result[1:]
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise OutOfMemoryError(
            f"the GPU has too little free memory for {doing}. Free some, or multiply in parts."
        )
    _, text = api().cuGetErrorString(status)
    raise DeviceError(
        f"{doing} failed with {status.name}: {text.decode()}. If a kernel is at fault, "
        "simulator.launch can say where."
    )


@dataclass(eq=False)
class Device:
    """One GPU, with the primary context that torch and CuPy use too."""

    ordinal: int
    gpu: Gpu
    product: str  # the driver's name for it
    context: Any
    _modules: dict[Source, tuple[Any, dict[str, bool]]] = field(default_factory=dict)

    @property
    def is_current(self) -> bool:
        return int(api().cuCtxGetCurrent()[1]) == int(self.context)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's device, and then put the caller's choice back."""
        checked(api().cuCtxPushCurrent(self.context), "selecting the GPU")
        try:
            yield
        finally:
            api().cuCtxPopCurrent()

    def wait(self) -> None:
        """Return once all work on this GPU has finished, whichever stream it is on."""
        with self.current():
            checked(api().cuCtxSynchronize(), "running the kernel")

    def function(self, source: Source, entry: str) -> tuple[Any, bool]:
        """Compile and load a kernel, once for each source. `entry` is its name in the source.

        Returns its handle, and whether it needs a cooperative launch.
        """
        if source not in self._modules:
            self._modules[source] = self._load(source)
        module, kernels = self._modules[source]
        symbol = find_symbol(list(kernels), entry)
        handle = checked(api().cuModuleGetFunction(module, symbol.encode()), f"loading {entry}")
        return handle, kernels[symbol]

    def _load(self, source: Source) -> tuple[Any, dict[str, bool]]:
        if source.is_ptx:
            # The driver assembles PTX as a whole. If it refuses, as it does a newer version than
            # its own, our assembler either succeeds or says why not.
            status, module = api().cuModuleLoadData(as_bytes(source.text) + b"\0")
            if not status:
                return module, cooperative_kernels(source.text)
        binary = assemble(source, self.gpu.arch)
        for warning in warnings_of(binary, source):
            if warning.topic != "unused":
                warnings.warn_explicit(warning.message, CompilerWarning, warning.file, warning.line)
        module = checked(api().cuModuleLoadData(binary.cubin), f"loading {source.name}")
        return module, cooperative_kernels(binary.ptx)


@cache
def device(ordinal: int) -> Device:
    """Open a GPU by its number."""
    cu = api()
    handle = checked(cu.cuDeviceGet(ordinal), f"opening GPU {ordinal}")

    def attribute(name: str) -> int:
        key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(key, handle), "describing the GPU"))

    product = checked(cu.cuDeviceGetName(96, handle), "naming the GPU").split(b"\0")[0].decode()
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    gpu = Gpu(
        name=name_of_product(product, capability),
        capability=capability,
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
    )
    context = checked(cu.cuDevicePrimaryCtxRetain(handle), "a context")
    return Device(ordinal, gpu, product, context)


def current_device() -> Device:
    """Return the GPU that this thread last selected, or else the first."""
    status, handle = api().cuCtxGetDevice()
    return device(0 if status else int(handle))


def current_gpu() -> Gpu:
    """Describe the GPU that `hw` runs numpy arrays on. Pass it as `gpu=` to the other sides."""
    return current_device().gpu


class Allocation:
    """GPU memory of our own, for arrays that came from the host. It is freed with this object."""

    def __init__(self, owner: Device, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self.nbytes = int(np.prod(shape, dtype=object)) * dtype.itemsize
        # The spare bytes let a 16-byte TMA unit overhang the last row.
        pointer = checked(api().cuMemAlloc(self.nbytes + 16), f"{self.nbytes:,} bytes")
        self.address = int(pointer)
        self.free = weakref.finalize(self, _free, owner, self.address)

    def write(self, host: Array, stream: int) -> None:
        """Copy a contiguous array in. The driver has taken its bytes when this returns."""
        if self.nbytes:
            copy = api().cuMemcpyHtoDAsync(self.address, host.ctypes.data, self.nbytes, stream)
            checked(copy, "copying to the GPU")

    def read(self, host: Array, stream: int) -> Array:
        """Copy out to a contiguous array, once the stream has got this far."""
        if self.nbytes:
            copy = api().cuMemcpyDtoHAsync(host.ctypes.data, self.address, self.nbytes, stream)
            checked(copy, "running the kernel")
        checked(api().cuStreamSynchronize(stream), "running the kernel")
        return host


def _free(owner: Device, address: int) -> None:
    # After a kernel has faulted every call fails, and the first error is the one worth raising.
    with contextlib.suppress(DeviceError), owner.current():
        api().cuMemFree(address)
