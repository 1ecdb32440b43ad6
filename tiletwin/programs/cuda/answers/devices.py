"""The device, its attributes and limits, and errors."""

from cuda.bindings import runtime as cudart

from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, answers
from tiletwin.programs.properties import attributes, memory_bytes, product_name

CUDA_VERSION = 13000
_ATTRIBUTE_SLOTS = 256  # as many as native/stand_in.cpp has room for
_HEAP_LIMIT = 2
# The stack, printf's buffer, the heap, two of dynamic parallelism, and two of the L2 cache.
_LIMITS = {0: 1024, 1: 8650752, 2: 8 << 20, 3: 0, 4: 2048, 5: 64, 6: 9830400}


def check_device(device: int) -> None:
    if device != 0:
        raise Refused("InvalidDevice", f"the device is {device}, but there is only device 0.")


def _numbered(rt: Runtime) -> dict[int, int]:
    known = attributes(rt.gpu)
    return {
        int(each): known.get(each.name.removeprefix("cudaDevAttr"), 0)
        for each in cudart.cudaDeviceAttr
    }


@answers("cudaGetDeviceCount", "cuDeviceGetCount", needs_device=False)
def get_device_count(rt: Runtime, result: int) -> None:
    rt.put(result, "i", 1)


@answers(
    "cudaGetDevice",
    "cuCtxGetDevice",
    "cudaGetDeviceFlags",
    "cudaDeviceGetCacheConfig",
    needs_device=False,
)
def get_zero(rt: Runtime, result: int) -> None:
    rt.put(result, "i", 0)


@answers("cudaChooseDevice", needs_device=False)
def choose_device(rt: Runtime, result: int, wishes: int) -> None:
    rt.put(result, "i", 0)


@answers("cudaSetDevice", "cudaInitDevice", needs_device=False)
def set_device(rt: Runtime, device: Int) -> None:
    check_device(device)


@answers("cudaDeviceGetAttribute", needs_device=False)
def get_attribute(rt: Runtime, result: int, attribute: Int, device: Int) -> None:
    """A feature that is not modelled reads as absent."""
    check_device(device)
    if attribute not in (known := _numbered(rt)):
        raise Refused("InvalidValue", f"there is no attribute {attribute}.")
    rt.put(result, "i", known[attribute])


@answers("tiletwinDescribeDevice", needs_device=False)
def describe_device(rt: Runtime, device: Int, table: int, name: int, size: int) -> None:
    """The stand-in makes cudaGetDeviceProperties of this."""
    check_device(device)
    known = _numbered(rt)
    rt.put(table, f"{_ATTRIBUTE_SLOTS}i", *(known.get(i, 0) for i in range(_ATTRIBUTE_SLOTS)))
    rt.process.write(name, product_name(rt.gpu).encode())
    rt.put(size, "Q", memory_bytes(rt.gpu))


@answers("cudaRuntimeGetVersion", "cudaDriverGetVersion", "cuDriverGetVersion", needs_device=False)
def get_version(rt: Runtime, result: int) -> None:
    rt.put(result, "i", CUDA_VERSION)


@answers("cudaDeviceCanAccessPeer")
def can_access_peer(rt: Runtime, result: int, device: Int, peer: Int) -> None:
    check_device(device or peer)
    rt.put(result, "i", 0)


@answers("cudaDeviceGetLimit")
def get_limit(rt: Runtime, result: int, limit: Int) -> None:
    if limit not in _LIMITS:
        raise Refused("UnsupportedLimit", f"there is no limit {limit}.")
    rt.put(result, "Q", rt.limits.get(limit, _LIMITS[limit]))


@answers("cudaDeviceSetLimit")
def set_limit(rt: Runtime, limit: Int, value: int) -> None:
    if limit not in _LIMITS:
        raise Refused("UnsupportedLimit", f"there is no limit {limit}.")
    rt.limits[limit] = value
    if limit == _HEAP_LIMIT:
        rt.device.space.heap_bytes = value


@answers(
    *("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig"),
    *("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig", "cudaCtxResetPersistingL2Cache"),
    *("cudaMemPrefetchAsync", "cudaMemAdvise", "cudaStreamAttachMemAsync", "cudaGraphUpload"),
    *(
        "cudaStreamSetAttribute",
        "cudaMemPoolSetAttribute",
        "cudaMemPoolTrimTo",
        "cudaMemPoolDestroy",
    ),
    *("cudaProfilerStart", "cudaProfilerStop", "cuProfilerStart", "cuProfilerStop"),
)
def take_hint(rt: Runtime) -> None:
    """These tune caches, placement or a profiler, and change no result."""


@answers("cudaDeviceSynchronize", "cudaThreadSynchronize", "cuCtxSynchronize")
def synchronize(rt: Runtime) -> None:
    rt.wait_for(None)


@answers("cudaDeviceReset", needs_device=False)
def reset(rt: Runtime) -> None:
    rt.device.synchronize()
    rt.flush()
    for block in list(rt.device.space.live):
        if block.kind in ("managed", "pinned"):
            rt.process.unshare(block.address, block.size)
        if block.kind in ("device", "managed", "pinned"):
            rt.device.release(block, rt.line())
    rt.device.space.reset_variables()
    rt.objects.clear()
    rt.thread.last_error = 0
    if rt.fault is not None:  # only a new process gets the GPU back
        rt.fault, rt.is_fault_known = Refused("DevicesUnavailable"), True


@answers("cudaPeekAtLastError", needs_device=False)
def peek_at_last_error(rt: Runtime) -> int:
    thread = rt.thread
    if thread.unseen is not None:
        rt.device.keep([thread.unseen])
        thread.unseen = None
    return thread.last_error


@answers("cudaGetLastError", needs_device=False)
def get_last_error(rt: Runtime) -> int:
    code = peek_at_last_error(rt)
    rt.thread.last_error = 0
    return code


@answers("cudaGetErrorName", "cudaGetErrorString", needs_device=False)
def describe_error(rt: Runtime, code: Int) -> int:
    """NVIDIA's own texts, which need no GPU."""
    if code not in list(cudart.cudaError_t):
        return rt.process.keep("unrecognized error code")
    _, text = getattr(cudart, rt.request.name)(cudart.cudaError_t(code))
    return rt.process.keep(text.decode())
