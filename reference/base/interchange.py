"""Other libraries' arrays, read through DLPack, `__array__` or `__cuda_array_interface__`.

numpy has its own reader of DLPack, but it refuses bfloat16, FP8 and anything on a GPU.
"""

import ctypes
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import BFLOAT16, E4M3, E5M2, E8M0, Array, DType
from tiletwin.reference.base.errors import InvalidTypeError

_HOST_DEVICES, _GPU_DEVICES = (1, 3), (2, 13)  # DLPack's plain and pinned; CUDA and managed
_HOST, _GPU = _HOST_DEVICES[0], _GPU_DEVICES[0]
_CODES: dict[tuple[int, int], DType] = {
    **{(0, 8 * size): np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{(1, 8 * size): np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    **{(2, 8 * size): np.dtype(f"f{size}") for size in (2, 4, 8)},
    (4, 16): BFLOAT16,
    (5, 64): np.dtype(np.complex64),
    (6, 8): np.dtype(bool),
    (10, 8): E4M3,
    (12, 8): E5M2,
    (14, 8): E8M0,
}
_VERSIONED_HEADER_BYTES = 32  # the version, the context, the deleter and the flags
_READ_ONLY = 1
_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__", "__cuda_array_interface__")
# What a library raises for an array that it cannot hand over, such as a traced or a sharded one.
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements, or null for C's order
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False)
class _Memory:
    """Strided memory that `owner` keeps alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    owner: tuple[Any, Any] = field(repr=False)  # the library's array, and its DLPack capsule
    is_read_only: bool = False

    def _interface(self, typestr: str) -> dict[str, Any]:
        data = self.address, self.is_read_only
        return {"data": data, "shape": self.shape, "strides": self.strides, "typestr": typestr}

    def _as_if_on_host(self) -> Array:
        interface = self._interface(f"|V{self.dtype.itemsize}") | {"version": 3}
        holder = SimpleNamespace(__array_interface__=interface, memory=self)
        return np.asarray(holder).view(self.dtype)


@dataclass(frozen=True, eq=False)
class GpuArray(_Memory):
    """An array on a GPU that is neither torch's nor CuPy's.

    `hw` returns one for such operands. Any library's `from_dlpack` takes it with no copy, and
    `numpy.asarray` copies it to the host.
    """

    ordinal: int | None = None  # `__cuda_array_interface__` does not say which GPU

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._interface(self.dtype.str) | {"version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _GPU, self.ordinal or 0

    def __dlpack__(self, *, max_version: Any = None, dl_device: Any = None, **options: Any) -> Any:
        """Let numpy make the capsule and its deleter, and then correct the device and the type."""
        if options.get("copy") or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is handed over only in place. Use numpy.asarray.")
        capsule = self._as_if_on_host().view(f"u{self.dtype.itemsize}").__dlpack__()
        tensor, _ = _open_capsule(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = next(code for (code, _), dtype in _CODES.items() if dtype == self.dtype)
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Have the owner copy itself to the host, since only `hw` talks to the driver."""
        source, _ = self.owner
        try:
            if hasattr(source, "__array__"):
                return np.asarray(np.asarray(source), dtype)
            capsule = source.__dlpack__(max_version=(1, 0), dl_device=(_HOST, 0), copy=True)
            return np.asarray(_from_capsule(capsule, source), dtype)
        except (*_REFUSALS, AttributeError) as error:
            raise InvalidTypeError(
                f"a {type(source).__name__} on a GPU could not copy itself to the host ({error}). "
                "Copy it with its own library first, or pass it to hw."
            ) from None


def is_foreign_array(x: object) -> bool:
    """Look without calling anything, since a library's properties may raise."""
    found = (hasattr(type(x), name) or name in getattr(x, "__dict__", ()) for name in _PROTOCOLS)
    return not isinstance(x, type) and any(found)


def read_foreign(x: Any, what: str) -> Array | GpuArray:
    """Return the same bits with no copy, wherever the library allows that."""
    try:
        device, _ = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, 0)
    except _REFUSALS:
        device = None  # it lies on several devices, and `__array__` may yet gather it
    try:
        if device in _GPU_DEVICES:
            return _from_capsule(_capsule_of(x), x)
        if device is None and (interface := _cuda_interface(x)):
            return _from_cuda_interface(interface, x)
        if hasattr(x, "__array__") or hasattr(x, "__array_interface__"):
            return np.asarray(x)
        return _from_capsule(_capsule_of(x), x)
    except _REFUSALS as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InvalidTypeError(
            f"{what} is a {type(x).__name__} that does not give its elements: {reason}. "
            "Pass an array that is on the CPU or on one NVIDIA GPU."
        ) from None


def _capsule_of(x: Any) -> Any:
    try:
        return x.__dlpack__(max_version=(1, 0))
    except TypeError:  # DLPack's protocol asks for this retry, for libraries from before 1.0
        return x.__dlpack__()


def _open_capsule(capsule: Any) -> tuple[_DLTensor, bool]:
    """Return the tensor, and whether it is read-only. The capsule stays its owner."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(address), False
    address += _VERSIONED_HEADER_BYTES
    flags = ctypes.c_uint64.from_address(address - 8).value
    return _DLTensor.from_address(address), bool(flags & _READ_ONLY)


def _from_capsule(capsule: Any, source: Any) -> Array | GpuArray:
    tensor, is_read_only = _open_capsule(capsule)
    dtype = _CODES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise TypeError(f"its type has DLPack's code {tensor.code}, of {tensor.bits} bits")
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else _dense_steps(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    memory = tensor.data + tensor.byte_offset, shape, strides, dtype, (source, capsule)
    if tensor.device_type in _GPU_DEVICES:
        return GpuArray(*memory, is_read_only, tensor.device_id)
    if tensor.device_type not in _HOST_DEVICES:
        raise TypeError(f"it is on DLPack's device {tensor.device_type}")
    return np.empty(shape, dtype) if 0 in shape else _Memory(*memory, is_read_only)._as_if_on_host()


def _cuda_interface(x: Any) -> dict[str, Any] | None:
    try:
        return getattr(x, "__cuda_array_interface__", None)
    except _REFUSALS:
        return None


def _from_cuda_interface(interface: dict[str, Any], source: Any) -> GpuArray:
    if interface.get("mask") is not None:
        raise TypeError("it has a mask")
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if dtype.kind == "V":  # the interface has no name for bfloat16 or FP8, but the array may
        dtype = np.dtype(str(getattr(source, "dtype", dtype)).removeprefix("torch."))
    strides = interface.get("strides") or [x * dtype.itemsize for x in _dense_steps(shape)]
    address, is_read_only = interface["data"]
    return GpuArray(address, shape, tuple(strides), dtype, (source, None), is_read_only)


def _dense_steps(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
