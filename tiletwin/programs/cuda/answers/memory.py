"""Allocations of every kind, and the program's device, constant and managed variables."""

import numpy as np

from tiletwin.programs.cuda.answers.devices import check_device
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, UnansweredError, answers
from tiletwin.programs.properties import memory_bytes
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.integers import round_up
from tiletwin.simulator import Stream
from tiletwin.simulator.loader.variables import module_variables, variable_key
from tiletwin.simulator.machine.blocks import Block, Kind
from tiletwin.simulator.machine.global_memory import RAW
from tiletwin.simulator.machine.regions import (
    MAPPED_REGIONS,
    MAX_MAPPED_BYTES,
    allocation_address,
    variable_region,
)

_PITCH_ALIGNMENT = 512
_POINTER_TYPES = {"pinned": 1, "managed": 3}  # cudaMemoryType, where the device's own is 2


def _free_bytes(rt: Runtime) -> int:
    used = sum(block.size for block in rt.device.space.live if block.kind == "device")
    return memory_bytes(rt.gpu) - used


def _allocate(rt: Runtime, size: int, kind: Kind) -> int:
    if size == 0:
        return 0
    where, space = rt.line(), rt.device.space
    name = f"the memory allocated at {where}" if where.line else f"an allocation of {size} bytes"
    if kind == "device":
        if size > (left := _free_bytes(rt)):
            raise Refused("MemoryAllocation", f"it asks for {size} bytes, and {left} are free.")
        try:
            data = np.zeros(size, RAW)
        except MemoryError:
            raise UnansweredError(f"{where}: this machine has no room for {size} bytes.") from None
        block = space.add(name, kind, [data], where)
    else:
        if size > MAX_MAPPED_BYTES:
            raise Refused("MemoryAllocation", f"it asks for {size} bytes.")
        region = space.free_region(MAPPED_REGIONS)
        block = space.add(name, kind, [_share(rt, region, size).view(RAW)], where, region)
    if kind != "pinned":
        block.blank(host_may_write=kind == "managed")
    return block.address


def _share(rt: Runtime, region: int | None, size: int) -> Array:
    data = None if region is None else rt.process.share(allocation_address(region), size)
    if data is None:
        raise UnansweredError(
            f"{rt.line()}: there is no address left for managed or pinned memory, of which a "
            f"program may hold {len(MAPPED_REGIONS)} allocations. Use fewer, larger ones."
        )
    return data


def _outside_captures(rt: Runtime) -> None:
    strict = [stream for stream, capture in rt.captures.items() if capture.is_strict]
    rt.spoil(strict, "StreamCaptureUnsupported", "this call may block")


@answers("cudaMalloc", "cuMemAlloc")
def malloc(rt: Runtime, result: int, size: int) -> None:
    _outside_captures(rt)
    rt.put(result, "Q", _allocate(rt, size, "device"))


@answers("cudaMallocAsync")
def malloc_async(rt: Runtime, result: int, size: int, stream: Stream) -> None:
    rt.put(result, "Q", _allocate(rt, size, "device"))


@answers("cudaMallocFromPoolAsync")
def malloc_from_pool(rt: Runtime, result: int, size: int, pool: int, stream: Stream) -> None:
    malloc_async(rt, result, size, stream)


@answers("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def get_pool(rt: Runtime, result: int, device: Int) -> None:
    check_device(device)
    rt.put(result, "Q", 1)


@answers("cudaMemPoolCreate")
def create_pool(rt: Runtime, result: int) -> None:
    """A pool only decides which freed memory is given out again, and here none ever is."""
    rt.put(result, "Q", 1)


@answers("cudaMallocPitch")
def malloc_pitch(rt: Runtime, result: int, pitch: int, width: int, height: int) -> None:
    malloc(rt, result, round_up(width, _PITCH_ALIGNMENT) * height)
    rt.put(pitch, "Q", round_up(width, _PITCH_ALIGNMENT))


@answers("cudaMallocManaged")
def malloc_managed(rt: Runtime, result: int, size: int) -> None:
    _outside_captures(rt)
    rt.put(result, "Q", _allocate(rt, size, "managed"))


@answers("cudaMallocHost", "cudaHostAlloc")
def malloc_host(rt: Runtime, result: int, size: int) -> None:
    _outside_captures(rt)
    rt.put(result, "Q", _allocate(rt, size, "pinned"))


def _free(rt: Runtime, address: int, is_pinned: bool) -> None:
    block = rt.device.space.find(address)
    if block is not None and not block.is_freed and (block.kind == "pinned") != is_pinned:
        right = "cudaFree" if is_pinned else "cudaFreeHost"
        message = f"this frees {block.name}, which is {block.kind} memory, with the wrong call."
        rt.device.refuse("invalid-free", message, f"Use {right}.", block)
    rt.device.free(address)
    if block is not None and block.kind != "device":
        rt.process.unshare(block.address, block.size)


@answers("cudaFree", "cuMemFree", "cudaFreeHost")
def free(rt: Runtime, address: int) -> None:
    if address:
        rt.wait_for(None)
        _free(rt, address, is_pinned=rt.request.name == "cudaFreeHost")


@answers("cudaFreeAsync")
def free_async(rt: Runtime, address: int, stream: Stream) -> None:
    """The memory may be given out again at once, so this counts as a write in its stream."""
    block = rt.device.space.find(address)
    if stream in rt.captures and block is not None:
        # A graph gets the same address at each launch, with nothing in it.
        rt.enqueue(stream, lambda _: block.blank(host_may_write=False))
    elif address:
        if block is not None and not block.is_freed:
            rt.device.perform("cudaFreeAsync", "free", [], [block.data], stream)
        _free(rt, address, is_pinned=False)


@answers("tiletwinFault", needs_device=False)
def judge_fault(rt: Runtime, address: int) -> int:
    return rt.guard.judge(address)


@answers("cudaMemGetInfo", "cuMemGetInfo")
def get_memory_info(rt: Runtime, free: int, total: int) -> None:
    rt.put(free, "Q", _free_bytes(rt))
    rt.put(total, "Q", memory_bytes(rt.gpu))


@answers("cudaHostRegister")
def host_register(rt: Runtime, address: int, size: int) -> None:
    if rt.registered.overlaps(address, size):
        raise Refused("HostMemoryAlreadyRegistered", "part of this memory is already registered.")
    rt.registered.add(address, size)


@answers("cudaHostUnregister")
def host_unregister(rt: Runtime, address: int) -> None:
    if not rt.registered.remove(address):
        raise Refused("HostMemoryNotRegistered", f"{address:#x} was not registered.")


@answers("cudaHostGetDevicePointer")
def get_device_pointer(rt: Runtime, result: int, address: int) -> None:
    address = rt.registered.for_kernels(address)
    block = _block_at(rt, address)
    if block is None or block.kind not in _POINTER_TYPES:
        raise Refused("InvalidValue", f"{address:#x} is not pinned memory.")
    rt.put(result, "Q", address)


def _block_at(rt: Runtime, address: int) -> Block | None:
    block = rt.device.space.find(address)
    is_inside = block and not block.is_freed and 0 <= address - block.address < block.size
    return block if is_inside else None


@answers("cudaPointerGetAttributes")
def get_pointer_attributes(rt: Runtime, result: int, address: int) -> None:
    if block := _block_at(rt, address):
        kind = _POINTER_TYPES.get(block.kind, 2)
        rt.put(result, "iiQQ", kind, 0, address, address if block.kind in _POINTER_TYPES else 0)
    elif rt.registered.overlaps(address):
        rt.put(
            result, "iiQQ", _POINTER_TYPES["pinned"], 0, rt.registered.for_kernels(address), address
        )
    else:
        rt.put(result, "iiQQ", 0, -2, 0, address)


@answers("__cudaRegisterVar", needs_device=False)
def register_variable(rt: Runtime, module: int, shadow: int, _: int, name: int) -> None:
    rt.symbols[shadow] = rt.modules[module - 1], rt.process.text(name)


@answers("__cudaRegisterManagedVar", needs_device=False)
def register_managed(rt: Runtime, module: int, pointer: int, _: int, name: int) -> None:
    """The host reaches such a variable through a pointer, which is ours to set."""
    owner, symbol = rt.modules[module - 1], rt.process.text(name)
    address = allocation_address(variable_region(variable_key(owner.source.text, symbol), True))
    rt.symbols[address] = owner, symbol
    rt.managed.append((owner, symbol))
    rt.put(pointer, "Q", address)


@answers("__cudaRegisterFatBinaryEnd", needs_device=False)
def place_managed(rt: Runtime) -> None:
    """A module can be laid out only once all its managed variables are known."""
    while rt.managed:
        owner, symbol = rt.managed.pop()
        variable = module_variables(owner.source.text)["", symbol]
        rt.device.space.place(variable, _share(rt, variable.region, variable.size))


def variable_at(rt: Runtime, shadow: int) -> Block:
    """The variable that the host knows by this address."""
    if shadow not in rt.symbols:
        reason = f"{shadow:#x} is not a __device__ or __constant__ variable."
        raise Refused("InvalidSymbol", reason, "Pass the variable itself, not its name or address.")
    module, name = rt.symbols[shadow]
    block = rt.device.space.holder(rt.device.variable(module.source, name))
    assert block is not None
    return block


@answers("cudaGetSymbolAddress")
def get_symbol_address(rt: Runtime, result: int, symbol: int) -> None:
    rt.put(result, "Q", variable_at(rt, symbol).address)


@answers("cudaGetSymbolSize")
def get_symbol_size(rt: Runtime, result: int, symbol: int) -> None:
    rt.put(result, "Q", variable_at(rt, symbol).size)
