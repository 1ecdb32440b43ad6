"""`out=`: the kernel writes there itself if it safely can. Otherwise the result is copied there."""

import contextlib
from collections.abc import Hashable
from typing import Any

from tiletwin.hw.program.launches import View
from tiletwin.hw.runtime.gpu_arrays import gpu_library, ordinal_of, resident_view, stream_handle
from tiletwin.hw.runtime.programs import MAX_PREPARED, Named
from tiletwin.reference.base.arrays import AnyArray, library_of, to_numpy
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.interchange import GpuArray

_views: dict[Hashable, tuple[View, range]] = {}


def can_write_directly(out: AnyArray, named: Named) -> bool:
    """Whether `out` is a matrix on the GPU that shares no memory with what the kernel reads."""
    place = ordinal_of(out, "out")
    if library_of(out) != library_of(named["a"], "a") or place != ordinal_of(named["a"], "a"):
        raise InvalidValueError(
            f"out is a {library_of(out)} array {'on the host' if place is None else 'on a GPU'}, "
            "but must be of the first operand's kind, and in the same place."
        )
    if place is None:
        host = to_numpy(out)
        _require_writable(host.flags.writeable and not _repeats(host.shape, host.strides))
        return False

    address, view, span = _locate("out", out)
    is_read_only = isinstance(out, GpuArray) and out.is_read_only
    _require_writable(not is_read_only and not _repeats(view.shape, view.strides))
    for name, x in named.items():
        if isinstance(x, float) or ordinal_of(x, name) is None:
            continue
        other_address, other, other_span = _locate(name, x)
        # The thread that writes an element has read its residual, so that alone may be `out`.
        same = (address, view.dtype, view.strides) == (other_address, other.dtype, other.strides)
        gap = other_address - address
        overlap = gap + other_span.start < span.stop and span.start < gap + other_span.stop
        if overlap and not (same and name == "residual"):
            return False
    return view.is_matrix


def assign(out: AnyArray, result: AnyArray, stream: Any) -> None:
    """Copy a finished result into `out`, in stream order."""
    if library := gpu_library(out):
        with in_stream_order(out, stream):
            library.assign(out, result)
    else:
        out[...] = result


def in_stream_order(x: AnyArray, stream: Any) -> contextlib.AbstractContextManager[Any]:
    """Have the library that owns `x` queue its work on the call's stream."""
    library, place = gpu_library(x), ordinal_of(x, "the array")
    if library is None or place is None or stream is None:
        return contextlib.nullcontext()
    return library.on_stream(place, stream_handle(stream))


def _locate(name: str, x: AnyArray) -> tuple[int, View, range]:
    """Return a GPU array's address, its view, and the offsets between which its bytes lie."""
    library = gpu_library(x)
    assert library
    address, layout = library.locate(x)
    if (found := _views.get(layout)) is None:
        if len(_views) >= MAX_PREPARED:
            _views.clear()
        view = resident_view(name, x)
        found = _views[layout] = view, view.span
    return address, *found


def _repeats(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = zip(shape, strides, strict=True)
    return 0 not in shape and any(size > 1 and stride == 0 for size, stride in axes)


def _require_writable(writable: bool) -> None:
    if not writable:
        raise InvalidValueError(
            "out is read-only or broadcast, but each element needs a place of its own. Pass a copy."
        )
