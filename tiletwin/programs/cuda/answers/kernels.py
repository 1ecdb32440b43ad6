"""Registering kernels, their attributes, and how many of their CTAs a GPU holds."""

import math

from cuda.bindings.runtime import cudaFuncAttribute

from tiletwin.hw.program.geometry import MAX_BLOCK_THREADS, MAX_CLUSTER_CTAS, PORTABLE_CLUSTER_CTAS
from tiletwin.programs.cuda.fat_binary import HEADER, entries
from tiletwin.programs.cuda.modules import Function, Module
from tiletwin.programs.cuda.runtime import Int, Refused, Runtime, answers
from tiletwin.reference.base.occupancy import WARP_THREADS, occupancy


@answers("__cudaRegisterFatBinary", needs_device=False)
def register_module(rt: Runtime, wrapper: int) -> int:
    *_, address = rt.process.unpack("iiQ", wrapper)
    *_, skip, size = rt.process.unpack(HEADER.format, address)
    forms = list(entries(rt.process.read(address + skip, size).tobytes()))
    name = f"{rt.name}.{len(rt.modules) + 1}" if rt.modules else rt.name
    rt.modules.append(Module(name, forms, rt.gpu, rt.scratch))
    return len(rt.modules)


@answers("__cudaRegisterFunction", needs_device=False)
def register_function(rt: Runtime, module: int, address: int, _: int, name: int) -> None:
    # Files that instantiate one template share its host function, and any one's kernel will do.
    rt.functions.setdefault(address, Function(rt.modules[module - 1], rt.process.text(name)))


@answers("__cudaUnregisterFatBinary", needs_device=False)
def unregister_module(rt: Runtime) -> None:
    if rt.printed:
        lost, rt.printed = "".join(rt.printed).rstrip(), []
        rt.session.say(
            "the program ended without cudaDeviceSynchronize(), so a GPU loses what its last "
            f"kernels printed:\n{lost}"
        )


@answers("__cudaInitModule", needs_device=False)
def init_module(rt: Runtime) -> int:
    return True


def function_at(rt: Runtime, address: int) -> Function:
    if address not in rt.functions:
        raise Refused("InvalidDeviceFunction", f"{address:#x} is not a __global__ function.")
    return rt.functions[address]


@answers("__cudaGetKernel", "cudaGetKernel", "cudaGetFuncBySymbol", needs_device=False)
def get_kernel(rt: Runtime, result: int, address: int) -> None:
    """The host function's address serves as every kind of handle."""
    function_at(rt, address)
    rt.put(result, "Q", address)


@answers("cudaFuncGetName")
def get_name(rt: Runtime, result: int, address: int) -> None:
    rt.put(result, "Q", rt.process.keep(function_at(rt, address).name))


def resident_ctas(rt: Runtime, function: Function, threads: int, shared_bytes: int) -> int:
    """How many of a kernel's CTAs one SM holds."""
    if not 0 < threads <= MAX_BLOCK_THREADS or shared_bytes > function.dynamic_shared_limit:
        return 0
    shared_bytes += function.static_shared_bytes
    registers = function.resources["registers"]
    return occupancy(rt.gpu, threads, registers=registers, shared_bytes=shared_bytes).ctas


def max_threads(rt: Runtime, function: Function) -> int:
    """The largest block that the kernel's bounds and registers allow."""
    bound = math.prod(function.directives.get("maxntid", [MAX_BLOCK_THREADS]))
    sizes = range(MAX_BLOCK_THREADS, 0, -WARP_THREADS)
    return min(bound, next(size for size in sizes if resident_ctas(rt, function, size, 0)))


@answers("cudaFuncGetAttributes")
def get_attributes(rt: Runtime, result: int, address: int) -> None:
    function = function_at(rt, address)
    used, chosen = function.resources, function.attributes
    cluster = (*function.directives.get("reqnctapercluster", (0, 0, 0)), 1, 1)[:3]
    rt.put(
        result,
        "3Q13i",
        *(function.static_shared_bytes, 0, used["bytes stack frame"]),
        *(max_threads(rt, function), used["registers"]),
        *(function.module.ptx.capability, rt.gpu.capability, 0),
        *(function.dynamic_shared_limit, chosen.get("PreferredSharedMemoryCarveout", -1)),
        *("explicitcluster" in function.directives, *cluster),
        chosen.get("ClusterSchedulingPolicyPreference", 0),
        chosen.get("NonPortableClusterSizeAllowed", 0),
    )


@answers("cudaFuncSetAttribute", "cudaKernelSetAttributeForDevice")
def set_attribute(rt: Runtime, address: int, attribute: Int, value: Int) -> None:
    function = function_at(rt, address)
    if attribute not in set(cudaFuncAttribute):
        raise Refused("InvalidValue", f"a kernel has no attribute {attribute}.")
    name = cudaFuncAttribute(attribute).name.removeprefix("cudaFuncAttribute")
    if name == "MaxDynamicSharedMemorySize":
        limit = rt.gpu.shared_bytes_per_cta - function.static_shared_bytes
        if not 0 <= value <= limit:
            reason = f"it asks for {value} bytes of shared memory, and {rt.gpu.name} has {limit}."
            raise Refused("InvalidValue", reason, "Use smaller tiles or fewer stages.")
    function.attributes[name] = value


@answers(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def get_occupancy(rt: Runtime, result: int, address: int, threads: Int, shared: int) -> None:
    rt.put(result, "i", resident_ctas(rt, function_at(rt, address), threads, shared))


@answers("cudaOccupancyAvailableDynamicSMemPerBlock")
def get_available_shared(rt: Runtime, result: int, address: int, ctas: Int) -> None:
    function, room = function_at(rt, address), rt.gpu.shared_bytes_for_each(max(ctas, 1))
    rt.put(result, "Q", min(room - function.static_shared_bytes, function.dynamic_shared_limit))


def largest_cluster(function: Function) -> int:
    is_allowed = function.attributes.get("NonPortableClusterSizeAllowed")
    return MAX_CLUSTER_CTAS if is_allowed else PORTABLE_CLUSTER_CTAS


@answers("cudaOccupancyMaxPotentialClusterSize")
def get_largest_cluster(rt: Runtime, result: int, address: int) -> None:
    rt.put(result, "i", largest_cluster(function_at(rt, address)))
