"""Copies and memsets, in one, two and three dimensions."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tiletwin.programs.clock import copy_seconds
from tiletwin.programs.cuda.answers.devices import check_device
from tiletwin.programs.cuda.answers.memory import variable_at
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, answers
from tiletwin.reference.base.element_types import Array
from tiletwin.simulator import Stream
from tiletwin.simulator.machine.regions import HOST_ADDRESSES

HOST_TO_HOST, TO_DEVICE, TO_HOST, ON_DEVICE, INFERRED = range(5)


class Place(NamedTuple):
    """Rows of `width` bytes. Each (count, pitch) of `steps` adds an axis, outermost first."""

    address: int
    width: int
    steps: Sequence[tuple[int, int]] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return *(count for count, _ in self.steps), self.width

    def rows(self) -> list[int]:
        offsets = product(*([row * pitch for row in range(count)] for count, pitch in self.steps))
        return [self.address + sum(each) for each in offsets]


def _is_pageable(rt: Runtime, address: int) -> bool:
    return address < HOST_ADDRESSES.stop and rt.device.space.find(address) is None


def _view(rt: Runtime, place: Place, use: str) -> Array:
    if place.steps and place.steps[-1][1] < place.width and place.steps[-1][0] > 1:
        reason = f"a row has {place.width} bytes, but the pitch is {place.steps[-1][1]}."
        raise Refused("InvalidPitchValue", reason)
    return rt.device.view(place.address, place.width, *place.steps, use=use)


def copy_work(rt: Runtime, target: Place, source: Place, kind: int) -> Callable[[Stream], None]:
    """Check a copy now, and return what will make it."""
    if not HOST_TO_HOST <= kind <= INFERRED:
        raise Refused("InvalidMemcpyDirection", f"the kind of copy is {kind}.")
    if 0 in target.shape:
        return lambda stream: None
    target, source = (
        x._replace(address=rt.registered.for_host(x.address)) for x in (target, source)
    )
    for place, kinds in (target, (TO_DEVICE, ON_DEVICE)), (source, (TO_HOST, ON_DEVICE)):
        if rt.registered.overlaps(place.address):
            continue  # it serves as the device's memory too
        if kind in kinds or not place.address or not _is_pageable(rt, place.address):
            _view(rt, place, "copy")

    def work(stream: Stream) -> None:
        if _is_pageable(rt, source.address):
            rows = [rt.process.read(row, source.width) for row in source.rows()]
            data = (np.concatenate(rows) if source.steps else rows[0]).reshape(source.shape)
        else:
            data = _view(rt, source, "copy")
        to_host = _is_pageable(rt, target.address)
        result = np.empty(target.shape, np.uint8) if to_host else _view(rt, target, "copy")
        rt.device.copy(result, data, stream)
        rt.device.spend(copy_seconds(rt.gpu, data.nbytes, kind == ON_DEVICE), stream)
        if to_host:
            for row, values in zip(target.rows(), result.reshape(-1, target.width), strict=True):
                rt.process.write(row, values)

    return work


def copy(rt: Runtime, target: Place, source: Place, kind: int, stream: Stream | None) -> None:
    """With no stream it is one of the blocking calls, which wait if the host takes part."""
    work, queue = copy_work(rt, target, source, kind), stream or rt.stream(0)
    rt.enqueue(queue, work)
    blocks = [rt.device.space.find(place.address) for place in (target, source)]
    on_host = [block is None or block.address < HOST_ADDRESSES.stop for block in blocks]
    is_staged = blocks[0] is None and not rt.registered.overlaps(target.address)
    if queue not in rt.captures and (any(on_host) if stream is None else is_staged):
        rt.wait_for(queue)


def _stream_if_async(rt: Runtime, handle: int) -> Stream | None:
    """The blocking form of a call has no such parameter, so its word is garbage."""
    return rt.stream(handle) if "Async" in rt.request.name else None


@answers("cudaMemcpy", "cudaMemcpyAsync")
def memcpy(rt: Runtime, target: int, source: int, size: int, kind: Int, stream: int) -> None:
    copy(rt, Place(target, size), Place(source, size), kind, _stream_if_async(rt, stream))


@answers("cuMemcpy", "cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemcpyDtoD")
def driver_memcpy(rt: Runtime, target: int, source: int, size: int) -> None:
    copy(rt, Place(target, size), Place(source, size), INFERRED, None)


@answers("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def memcpy_peer(
    rt: Runtime, target: int, to_device: Int, source: int, from_device: Int, size: int, stream: int
) -> None:
    check_device(to_device or from_device)
    memcpy(rt, target, source, size, ON_DEVICE, stream)


@answers("cudaMemcpy2D", "cudaMemcpy2DAsync")
def memcpy_2d(
    rt: Runtime,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: Int,
    stream: int,
) -> None:
    places = (
        Place(target, width, [(height, target_pitch)]),
        Place(source, width, [(height, source_pitch)]),
    )
    copy(rt, *places, kind, _stream_if_async(rt, stream))


def read_3d(rt: Runtime, parameters: int) -> tuple[Place, Place, int]:
    """Read a cudaMemcpy3DParms as its target, its source and its kind."""
    *sides, width, height, depth, kind = rt.process.unpack("19Qi", parameters)
    places = []
    for _, x, y, z, pointer, pitch, _, rows in sides[8:], sides[:8]:
        start = pointer + (z * rows + y) * pitch + x
        places.append(Place(start, width, [(depth, rows * pitch), (height, pitch)]))
    return places[0], places[1], kind


@answers("cudaMemcpy3D", "cudaMemcpy3DAsync")
def memcpy_3d(rt: Runtime, parameters: int, stream: int) -> None:
    copy(rt, *read_3d(rt, parameters), _stream_if_async(rt, stream))


@answers("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def to_symbol(
    rt: Runtime, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    memcpy(rt, variable_at(rt, symbol).address + offset, source, size, kind, stream)


@answers("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def from_symbol(
    rt: Runtime, target: int, symbol: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    memcpy(rt, target, variable_at(rt, symbol).address + offset, size, kind, stream)


def fill_work(rt: Runtime, place: Place, pattern: bytes) -> Callable[[Stream], None]:
    """Check a memset now, and return what will make it."""
    if 0 in place.shape:
        return lambda stream: None
    place = place._replace(address=rt.registered.for_kernels(place.address))
    _view(rt, place, "memset")

    def work(stream: Stream) -> None:
        target = _view(rt, place, "memset")
        rt.device.perform("a memset", "memset", [], [target], stream)
        with rt.registered.mirrored():
            target.view(f"u{len(pattern)}")[...] = int.from_bytes(pattern, "little")
        rt.device.spend(copy_seconds(rt.gpu, target.nbytes // 2, True), stream)

    return work


@answers("cudaMemset", "cudaMemsetAsync")
def memset(rt: Runtime, target: int, value: Int, size: int, stream: int) -> None:
    memset_2d(rt, target, size, value, size, 1, stream)


@answers("cudaMemset2D", "cudaMemset2DAsync")
def memset_2d(
    rt: Runtime, target: int, pitch: int, value: Int, width: int, height: int, stream: int
) -> None:
    work = fill_work(rt, Place(target, width, [(height, pitch)]), bytes([value % 256]))
    chosen = _stream_if_async(rt, stream)
    rt.enqueue(chosen or rt.stream(0), work)
    if chosen is None and 0 < target < HOST_ADDRESSES.stop:
        rt.wait_for(rt.stream(0))  # it blocks if the host can see the memory
