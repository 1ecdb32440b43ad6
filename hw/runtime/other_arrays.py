"""GPU arrays of any other library, such as JAX or Numba, which reach us as `GpuArray`s.

We know neither its streams nor when its allocator reuses memory. So a call waits for the GPU
before it reads such an array, and again before it returns.
"""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tiletwin.hw.program.launches import VECTOR_BYTES, View
from tiletwin.hw.runtime.driver import Allocation, Device, api, checked, current_device, device
from tiletwin.reference.base.arrays import AnyArray
from tiletwin.reference.base.element_types import Array, DType
from tiletwin.reference.base.interchange import GpuArray


class OtherLibrary:
    """Has the methods of the handlers for torch and CuPy, in gpu_arrays.py."""

    def locate(self, x: GpuArray) -> tuple[int, Hashable]:
        ordinal = self.ordinal(x)
        device(ordinal).wait()
        return x.address, (ordinal, x.dtype, x.shape, x.strides, x.address % VECTOR_BYTES)

    def ordinal(self, x: GpuArray) -> int:
        if x.ordinal is not None:
            return x.ordinal
        if not x.address:  # an empty array is nowhere
            return current_device().ordinal
        key = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(checked(api().cuPointerGetAttribute(key, x.address), "finding an array's GPU"))

    def strides(self, x: GpuArray) -> tuple[int, ...]:
        return x.strides

    def address(self, x: GpuArray) -> int:
        return x.address

    def allocator(self, ordinal: int, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        return lambda: _Owned(device(ordinal), shape, dtype).as_array()

    def current_stream(self, ordinal: int) -> int:
        return 0

    def on_stream(self, ordinal: int, stream: int) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def contiguous(self, x: AnyArray) -> GpuArray:
        """Unusual strides are rare, so the host rearranges them."""
        owner = device(self.ordinal(x))
        copy = _Owned(owner, x.shape, x.dtype)
        with owner.current():
            copy.write(np.ascontiguousarray(_download(owner, x)[1]), 0)
        owner.wait()
        return copy.as_array()

    def assign(self, out: GpuArray, result: GpuArray) -> None:
        owner = device(self.ordinal(out))
        stretch, elements = _download(owner, out)
        elements[...] = np.asarray(result)
        with owner.current():
            start = out.address + _span(out).start
            checked(api().cuMemcpyHtoD(start, stretch.ctypes.data, stretch.size), "writing out")
        owner.wait()


class _Owned(Allocation):
    """The memory behind a result."""

    def __init__(self, owner: Device, shape: tuple[int, ...], dtype: DType) -> None:
        with owner.current():
            super().__init__(owner, shape, dtype)
        self.owner = owner

    def as_array(self) -> GpuArray:
        strides = View.dense("", self.dtype, self.shape).strides
        ordinal = self.owner.ordinal
        return GpuArray(self.address, self.shape, strides, self.dtype, (self, None), False, ordinal)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self.owner.wait()
        with self.owner.current():
            return self.read(np.empty(self.shape, self.dtype), 0)


def _span(x: GpuArray) -> range:
    return range(0) if 0 in x.shape else View("", x.dtype, x.shape, x.strides).span


def _download(owner: Device, x: GpuArray) -> tuple[Array, Array]:
    """Return a copy of the bytes that an array spans, and its elements as a view of those."""
    span = _span(x)
    stretch = np.empty(len(span), np.uint8)
    owner.wait()
    with owner.current():
        copy = api().cuMemcpyDtoH(stretch.ctypes.data, x.address + span.start, stretch.size)
        checked(copy, "copying from the GPU")
    return stretch, np.ndarray(x.shape, x.dtype, stretch, -span.start, x.strides)
