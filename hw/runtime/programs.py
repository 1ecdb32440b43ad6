"""Run a call's program on the GPU that its arrays are on, or on copies of host arrays.

Checking, choosing a config, lowering and compiling happen once for each combination of shapes,
strides and options. After that a call is a dictionary look-up, its allocations and its launches.
"""

import contextlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tiletwin.hw.program.launches import Lower, Scalar, View
from tiletwin.hw.runtime.bound_launch import Launcher
from tiletwin.hw.runtime.driver import Allocation, Device, current_device, device
from tiletwin.hw.runtime.gpu_arrays import (
    Library,
    gpu_library,
    ordinal_of,
    resident_view,
    stream_handle,
)
from tiletwin.reference.base.arrays import AnyArray, like, to_numpy
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.interchange import GpuArray

MAX_PREPARED = 1024
_BYTE = np.dtype(np.uint8)

Named = Mapping[str, AnyArray | float]


class _Prepared:
    """A program with its kernels loaded, for arrays like the ones that it was made from."""

    def __init__(self, named: Named, lower: Lower) -> None:
        arrays = {name: x for name, x in named.items() if not isinstance(x, float)}
        self.template = next(iter(arrays))  # the results are the same kind of array as this
        ordinal = _common_ordinal(arrays)
        self.device: Device = current_device() if ordinal is None else device(ordinal)
        self.library = None if ordinal is None else gpu_library(arrays[self.template])
        self.waits = any(isinstance(x, GpuArray) for x in arrays.values())  # see other_arrays.py
        self.compacted: list[str] = []  # arrays whose leading axes do not merge

        views: dict[str, View | Scalar] = {name: Scalar(name) for name in named}
        for name, x in arrays.items():
            view = resident_view(name, x) if self.library else _host_view(name, x)
            if not view.is_walkable:
                view = View.dense(name, view.dtype, view.shape)
                self.compacted.append(name)
            views[name] = view
        self.program = program = lower(self.device.gpu, views)
        with self.device.current():
            self.launchers = [Launcher(self.device, launch) for launch in program.launches]
        self.new = {name: (view.shape, view.dtype) for name, view in program.outputs.items()}
        self.new |= {name: ((size,), _BYTE) for name, size in program.scratch_bytes.items()}
        if self.library:
            allocator, at = self.library.allocator, self.device.ordinal
            self.allocators = [(name, allocator(at, *kind)) for name, kind in self.new.items()]

    def run_in_place(
        self, library: Library, named: Named, values: dict[str, Any], stream: int
    ) -> dict[str, AnyArray]:
        """Queue the launches, and wait for nothing. Scratch is freed in stream order."""
        arrays = {}
        for name, allocate in self.allocators:
            arrays[name] = array = allocate()
            values[name] = library.address(array)
        for name in self.compacted:
            owner = gpu_library(named[name]) or library
            arrays[name] = array = owner.contiguous(named[name])
            values[name] = owner.address(array)
        for launcher in self.launchers:
            launcher(values, stream)
        if self.waits:
            self.device.wait()
        return {name: arrays[name] for name in self.program.outputs}

    def run_on_copies(self, named: Named, values: dict[str, Any], stream: int) -> dict[str, Any]:
        """Copy the arrays in, run, and copy the results out."""
        with self.device.current(), contextlib.ExitStack() as cleanup:
            memory: dict[str, Allocation] = {}

            def allocate(name: str, *kind: Any) -> Allocation:
                memory[name] = allocation = Allocation(self.device, *kind)
                cleanup.callback(allocation.free)
                values[name] = allocation.address
                return allocation

            for name, kind in self.new.items():
                allocate(name, *kind)
            for name, x in named.items():
                if not isinstance(x, float):
                    host = to_numpy(x, name)
                    allocate(name, host.shape, host.dtype).write(np.ascontiguousarray(host), stream)
            for launcher in self.launchers:
                launcher(values, stream)
            hosts = {name: np.empty(*self.new[name]) for name in self.program.outputs}
            template = named[self.template]
            return {name: like(memory[name].read(x, stream), template) for name, x in hosts.items()}


_prepared: dict[Hashable, _Prepared] = {}


def run(key: Hashable, named: Named, lower: Lower, stream: Any = None) -> dict[str, AnyArray]:
    """Run the program of `lower` on named arrays and floats, and return its outputs by name.

    `key` must tell apart everything that `lower` depends on, except the arrays themselves.
    """
    values: dict[str, Any] = {}
    signature: list[Hashable] = [key]
    for name, x in named.items():
        if isinstance(x, float):
            values[name], layout = _as_float32(x), None
        elif library := gpu_library(x, name):
            values[name], layout = library.locate(x)
        else:
            layout = (x.dtype, x.shape)
        signature += name, layout
    try:
        prepared = _prepared.get(entry := tuple(signature))
    except TypeError:  # no valid option is unhashable, so `lower` is about to say which one is
        prepared = None
    if prepared is None or (not prepared.library and prepared.device is not current_device()):
        if len(_prepared) >= MAX_PREPARED:
            _prepared.clear()
        prepared = _prepared[entry] = _Prepared(named, lower)

    library, gpu = prepared.library, prepared.device
    if not library:
        return prepared.run_on_copies(named, values, 0 if stream is None else stream_handle(stream))
    handle = library.current_stream(gpu.ordinal) if stream is None else stream_handle(stream)
    if stream is None and gpu.is_current:
        return prepared.run_in_place(library, named, values, handle)
    with gpu.current(), library.on_stream(gpu.ordinal, handle):
        return prepared.run_in_place(library, named, values, handle)


def _as_float32(x: float) -> float:
    """Let a number beyond float32's range become infinite, as numpy's cast does."""
    if abs(x) < 3e38:
        return x
    with np.errstate(over="ignore"):
        return float(np.float32(x))


def _host_view(name: str, x: AnyArray) -> View:
    host = to_numpy(x, name)
    return View.dense(name, host.dtype, host.shape)


def _common_ordinal(arrays: Mapping[str, AnyArray]) -> int | None:
    ordinals = {name: ordinal_of(x, name) for name, x in arrays.items()}
    if len(set(ordinals.values())) > 1:
        places = ", ".join(
            f"{name} is on {'the host' if at is None else f'GPU {at}'}"
            for name, at in ordinals.items()
        )
        raise InvalidValueError(f"{places}, but they must be in one place. Move them together.")
    return next(iter(ordinals.values()))
