"""Arrays that already live on a GPU: where they are, and how to get another.

New arrays come from the library's own allocator. It is fast, it knows the stream, and it works
while a CUDA graph is being captured.
"""

import contextlib
import sys
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

from tiletwin.hw.errors import OutOfMemoryError
from tiletwin.hw.program.launches import VECTOR_BYTES, View
from tiletwin.hw.runtime.other_arrays import OtherLibrary
from tiletwin.reference.base.arrays import AnyArray, dtype_of, library_of, to_numpy
from tiletwin.reference.base.element_types import DType
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.base.interchange import GpuArray


class _Torch:
    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def locate(self, x: AnyArray) -> tuple[int, Hashable]:
        """Return the address, and all else that a program depends on."""
        try:
            address = x.data_ptr()
            layout = x.get_device(), x.dtype, x.shape, x.stride(), address % VECTOR_BYTES
        except RuntimeError:
            to_numpy(x)  # which says what is wrong with a sparse or a nested tensor
            raise
        return address, layout

    def ordinal(self, x: AnyArray) -> int | None:
        return int(x.get_device()) if x.is_cuda else None

    def strides(self, x: AnyArray) -> tuple[int, ...]:
        return tuple(stride * x.element_size() for stride in x.stride())

    def address(self, x: AnyArray) -> int:
        return x.data_ptr()  # type: ignore[no-any-return]

    def allocator(self, ordinal: int, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        torch = self.torch
        empty, element, place = (
            torch.empty,
            getattr(torch, dtype.name),
            torch.device("cuda", ordinal),
        )

        def allocate() -> AnyArray:
            try:
                return empty(shape, dtype=element, device=place)
            except torch.OutOfMemoryError:
                raise _out_of_memory(shape, dtype) from None

        return allocate

    def current_stream(self, ordinal: int) -> int:
        # The public torch.cuda.current_stream takes longer than a launch. Triton uses this too.
        return self.torch._C._cuda_getCurrentRawStream(ordinal)  # type: ignore[no-any-return]

    def on_stream(self, ordinal: int, stream: int) -> contextlib.AbstractContextManager[Any]:
        cuda = self.torch.cuda
        chosen = cuda.ExternalStream(stream, ordinal) if stream else cuda.default_stream(ordinal)
        return cuda.stream(chosen)  # type: ignore[no-any-return]

    def contiguous(self, x: AnyArray) -> AnyArray:
        return x.detach().contiguous()

    def assign(self, out: AnyArray, result: AnyArray) -> None:
        out.detach().copy_(result)


class _CuPy:
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def locate(self, x: AnyArray) -> tuple[int, Hashable]:
        address = x.data.ptr
        return address, (x.data.device_id, x.dtype, x.shape, x.strides, address % VECTOR_BYTES)

    def ordinal(self, x: AnyArray) -> int | None:
        return int(x.device.id)

    def strides(self, x: AnyArray) -> tuple[int, ...]:
        return tuple(x.strides)

    def address(self, x: AnyArray) -> int:
        return x.data.ptr  # type: ignore[no-any-return]

    def allocator(self, ordinal: int, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        cupy = self.cupy

        def allocate() -> AnyArray:
            try:
                with cupy.cuda.Device(ordinal):
                    return cupy.empty(shape, f"u{dtype.itemsize}").view(dtype)
            except MemoryError:
                raise _out_of_memory(shape, dtype) from None

        return allocate

    def current_stream(self, ordinal: int) -> int:
        return self.cupy.cuda.get_current_stream(ordinal).ptr  # type: ignore[no-any-return]

    def on_stream(self, ordinal: int, stream: int) -> contextlib.AbstractContextManager[Any]:
        if not hasattr(self.cupy.cuda.Stream, "from_external"):  # it came with CuPy 14
            return self.cupy.cuda.ExternalStream(stream, ordinal)  # type: ignore[no-any-return]
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        return self.cupy.cuda.Stream.from_external(foreign)  # type: ignore[no-any-return]

    def contiguous(self, x: AnyArray) -> AnyArray:
        # CuPy has no kernels for FP8, so the copy is of integers.
        return x.view(f"u{x.itemsize}").copy().view(x.dtype)

    def assign(self, out: AnyArray, result: AnyArray) -> None:
        out.view(f"u{out.itemsize}")[...] = result.view(f"u{out.itemsize}")


Library = _Torch | _CuPy | OtherLibrary
_LIBRARIES: dict[type, Library | None] = {}


def gpu_library(x: object, what: str = "the array") -> Library | None:
    """Return the handler for the library that owns `x`, or None for a numpy array or its like."""
    try:
        return _LIBRARIES[type(x)]
    except KeyError:
        name = library_of(x, what)
        handler: Library | None = OtherLibrary() if isinstance(x, GpuArray) else None
        if name in ("torch", "cupy"):
            handler = _Torch() if name == "torch" else _CuPy()
        return _LIBRARIES.setdefault(type(x), handler)


def ordinal_of(x: AnyArray, what: str) -> int | None:
    """Return the number of the GPU that holds `x`, or None for the host."""
    library = gpu_library(x, what)
    return library.ordinal(x) if library else None


def resident_view(name: str, x: AnyArray) -> View:
    """Describe an array that is on a GPU."""
    library = gpu_library(x)
    assert library
    misalignment = library.address(x) % VECTOR_BYTES
    return View(name, dtype_of(x, name), tuple(x.shape), library.strides(x), 0, misalignment)


def stream_handle(stream: Any) -> int:
    """Read a torch stream, a CuPy stream, any `__cuda_stream__` object or a raw handle."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise InvalidTypeError(
            f"stream is a {type(stream).__name__}, but must be a torch or CuPy stream, or a "
            "CUstream as an integer."
        )
    return handle


def _out_of_memory(shape: tuple[int, ...], dtype: DType) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the GPU has too little free memory for {dtype} of shape {shape}. "
        "Free some, or multiply in parts."
    )
