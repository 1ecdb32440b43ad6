"""The few calls of the driver that programs mix with the runtime's: above all, tensor maps."""

from cuda.bindings.driver import CUresult

from tiletwin.hw.program.tensor_map import DRIVER_ELEMENTS, MAX_RANK, TmaMap
from tiletwin.programs.cuda.answers.devices import check_device, get_attribute
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, UnansweredError, answers
from tiletwin.programs.properties import memory_bytes, product_name
from tiletwin.reference.base.errors import InvalidValueError

_MAP_ALIGNMENT = 64


@answers("cudaGetDriverEntryPoint", needs_device=False)
def get_entry_point(rt: Runtime, name: int, result: int, flags: int, status: int) -> None:
    symbol = rt.process.text(name)
    address = rt.process.find_function(symbol)
    if not address:
        raise UnansweredError(
            f"{rt.line()}: the program looks up {symbol}, which tiletwin does not answer."
        )
    rt.put(result, "Q", address)
    if status:
        rt.put(status, "i", 0)


@answers("cudaGetDriverEntryPointByVersion", "cuGetProcAddress", needs_device=False)
def get_entry_point_by_version(
    rt: Runtime, name: int, result: int, version: int, flags: int, status: int
) -> None:
    get_entry_point(rt, name, result, flags, status)


@answers("cuTensorMapEncodeTiled")
def encode_tensor_map(
    rt: Runtime,
    result: int,
    data_type: Int,
    rank: Int,
    address: int,
    sizes: int,
    strides: int,
    box: int,
    element_strides: int,
    interleave: Int,
    swizzle: Int,
    l2_promotion: Int,
    fill: Int,
) -> None:
    if not 1 <= rank <= MAX_RANK:
        raise Refused("InvalidValue", f"the rank is {rank}, but must be from 1 to {MAX_RANK}.")
    if result % _MAP_ALIGNMENT:
        raise Refused("InvalidValue", f"the CUtensorMap is not aligned to {_MAP_ALIGNMENT} bytes.")
    if not 0 <= data_type < len(DRIVER_ELEMENTS):
        raise Refused("InvalidValue", f"there is no element type {data_type}.")
    try:
        tensor_map = TmaMap.tiled(
            element=DRIVER_ELEMENTS[data_type],
            address=address,
            sizes=rt.process.unpack(f"{rank}Q", sizes),
            strides=rt.process.unpack(f"{rank - 1}Q", strides),
            box=rt.process.unpack(f"{rank}I", box),
            element_strides=rt.process.unpack(f"{rank}I", element_strides),
            interleave=interleave,
            swizzle_mode=swizzle,
            l2_promotion=l2_promotion,
            nan_fill=bool(fill),
        )
    except InvalidValueError as reason:
        raise Refused("InvalidValue", str(reason)) from None
    rt.process.write(result, tensor_map.encode())


@answers("cuTensorMapReplaceAddress")
def replace_address(rt: Runtime, tensor_map: int, address: int) -> None:
    if address % 16:
        raise Refused("InvalidValue", f"the address {address:#x} is not a multiple of 16.")
    rt.put(tensor_map, "Q", address)  # a map's first field


@answers("cuInit", "cuCtxSetCurrent", "cuDevicePrimaryCtxRelease", needs_device=False)
def use_the_one_context(rt: Runtime) -> None:
    """There is one context, and it is always current."""


@answers("cuCtxGetCurrent", "cuDevicePrimaryCtxRetain", needs_device=False)
def get_context(rt: Runtime, result: int) -> None:
    rt.put(result, "Q", 1)


@answers("cuDeviceGet", needs_device=False)
def get_device(rt: Runtime, result: int, ordinal: Int) -> None:
    check_device(ordinal)
    rt.put(result, "i", 0)


answers("cuDeviceGetAttribute", needs_device=False)(get_attribute)  # the two number them alike


@answers("cuDeviceGetName", needs_device=False)
def get_name(rt: Runtime, result: int, size: Int, device: Int) -> None:
    check_device(device)
    rt.process.write(result, product_name(rt.gpu).encode()[: size - 1] + b"\0")


@answers("cuDeviceTotalMem", needs_device=False)
def get_total_memory(rt: Runtime, result: int, device: Int) -> None:
    check_device(device)
    rt.put(result, "Q", memory_bytes(rt.gpu))


@answers("cuGetErrorName", "cuGetErrorString", needs_device=False)
def describe_error(rt: Runtime, code: Int, result: int) -> None:
    if code not in set(CUresult):
        raise Refused("InvalidValue")
    name = CUresult(code).name
    words = name.removeprefix("CUDA_ERROR_").replace("_", " ").lower()
    rt.put(result, "Q", rt.process.keep(name if "Name" in rt.request.name else words))
