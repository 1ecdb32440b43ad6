"""Launches: plain, cooperative, in clusters, and dependent on the kernel before."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tiletwin.hw.program.geometry import as_dim3, check_geometry
from tiletwin.hw.program.symbols import plain_name
from tiletwin.programs.cuda.answers.kernels import (
    function_at,
    largest_cluster,
    max_threads,
    resident_ctas,
)
from tiletwin.programs.cuda.modules import Function
from tiletwin.programs.cuda.runtime import Dim3, Refused, Runtime, UnansweredError, answers
from tiletwin.programs.launches import Launch
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator import Finding, Stream
from tiletwin.simulator.checks.argument_types import pointee_type
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.machine.blocks import Block
from tiletwin.simulator.machine.global_memory import RAW

_COOPERATIVE, _CLUSTER, _DEPENDENT, _PROGRAMMATIC_EVENT, _COMPLETION_EVENT = 2, 4, 6, 7, 12
_ATTRIBUTE = struct.Struct("I4x3I52x")
_CLUSTERED_CTAS_PER_SM = 8

# The sticky error after a kernel has ended with each kind of finding.
_FAULTS = {
    **dict.fromkeys(("out-of-bounds", "use-after-free", "host-pointer"), "IllegalAddress"),
    **dict.fromkeys(("deadlock", "endless-loop"), "LaunchTimeout"),
    "misaligned": "MisalignedAddress",
    "assertion": "Assert",
    "tma": "IllegalInstruction",
}


@dataclass
class Attributes:
    cluster: Dim3 | None = None
    is_cooperative: bool = False
    overlaps_previous: bool = False


def launch_work(
    rt: Runtime,
    address: int,
    grid: Dim3,
    block: Dim3,
    args: int,
    shared_bytes: int,
    attributes: Attributes | None = None,
) -> Callable[[Stream], None]:
    """Check a launch and copy its arguments now, and return what will run it."""
    function, attributes = function_at(rt, address), attributes or Attributes()
    rt.skipped_function = function.name
    cluster = attributes.cluster or _own_cluster(function)
    _check(rt, function, grid, block, cluster, shared_bytes, attributes.is_cooperative)
    sizes = [parameter.size for parameter in function.kernel.entry.function.parameters]
    pointers = rt.process.unpack(f"{len(sizes)}Q", args)
    values = tuple(
        rt.registered.redirect(rt.process.read(*each).tobytes())
        for each in zip(pointers, sizes, strict=True)
    )
    launch = Launch(
        source=function.module.source,
        entry=function.name,
        grid=grid,
        block=block,
        cluster=cluster,
        shared_bytes=shared_bytes,
        args=values,
        aliases=_aliases(rt, function.kernel, values),
        is_cooperative=attributes.is_cooperative,
        overlaps_previous=attributes.overlaps_previous,
    )

    def work(stream: Stream) -> None:
        rt.flush()
        with rt.registered.mirrored():
            outcome = rt.session.launch(launch, stream)
        if function.may_signal_host:
            rt.guard.exempt.add(rt.device.streams.serial)
        if outcome.output:
            rt.printed.append(outcome.output)
        if outcome.fault is not None:
            rt.fault = Refused(_FAULTS.get(outcome.fault.kind, "LaunchFailure"))

    return work


def _aliases(
    rt: Runtime, kernel: Kernel, values: Sequence[bytes]
) -> dict[Block, tuple[str, Array]]:
    """Call an allocation by the parameter that points at its start, and give it that type."""
    aliases: dict[Block, tuple[str, Array]] = {}
    for name, declared, value in zip(
        kernel.parameter_names, kernel.parameter_types, values, strict=True
    ):
        address = int.from_bytes(value, "little")
        block = rt.device.space.find(address) if "*" in declared else None
        if block is not None and block.address == address and not block.is_freed:
            dtype = pointee_type(declared)
            if dtype is None or block.size % dtype.itemsize:
                dtype = RAW
            aliases.setdefault(block, (name, block.data.view(dtype)))
    return aliases


def _own_cluster(function: Function) -> Dim3 | None:
    required = function.directives.get("reqnctapercluster")
    return as_dim3(required, "cluster") if required else None


def _check(
    rt: Runtime,
    function: Function,
    grid: Dim3,
    block: Dim3,
    cluster: Dim3 | None,
    shared_bytes: int,
    is_cooperative: bool,
) -> None:
    """Refuse what the driver would, with the reason that it does not give."""
    for error, shape in ("InvalidValue", None), ("InvalidClusterSize", cluster):
        try:
            check_geometry(rt.gpu, grid=grid, block=block, cluster=shape)
        except InvalidValueError as cause:
            raise Refused(error, str(cause)) from None
    if cluster and _own_cluster(function) not in (None, cluster):
        reason = f"the cluster is {cluster}, but the kernel needs {_own_cluster(function)}."
        raise Refused("InvalidClusterSize", reason)
    if cluster and math.prod(cluster) > largest_cluster(function):
        fix = "Set cudaFuncAttributeNonPortableClusterSizeAllowed first."
        raise Refused("InvalidClusterSize", f"the cluster {cluster} has over 8 CTAs.", fix)

    threads = math.prod(block)
    if shared_bytes > function.dynamic_shared_limit:
        raise Refused(
            "InvalidValue",
            f"it asks for {shared_bytes} bytes of dynamic shared memory, and the kernel is allowed "
            f"{function.dynamic_shared_limit}.",
            "Raise cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute first.",
        )
    if threads > (bound := math.prod(function.directives.get("maxntid", [threads]))):
        reason = (
            f"the block has {threads} threads, and the kernel's __launch_bounds__ allow {bound}."
        )
        raise Refused("InvalidValue", reason)
    if threads > max_threads(rt, function):
        raise Refused(
            "LaunchOutOfResources",
            f"{threads} threads of {function.resources['registers']} registers do not fit an SM.",
            f"Use at most {max_threads(rt, function)} threads, or add __launch_bounds__.",
        )
    if is_cooperative:
        room = rt.gpu.sm_count * resident_ctas(rt, function, threads, shared_bytes)
        if math.prod(grid) > room:
            reason = f"the grid has {math.prod(grid)} CTAs, and the GPU holds {room} at once."
            raise Refused("CooperativeLaunchTooLarge", reason)


@answers("__cudaLaunchKernel")
def launch_in_brackets(
    rt: Runtime, address: int, grid: Dim3, block: Dim3, args: int, shared: int, stream: Stream
) -> None:
    """`<<<...>>>` returns nothing, so a refusal is an error unless the program asks about it."""
    try:
        launch_kernel(rt, address, grid, block, args, shared, stream)
    except Refused as refusal:
        if refusal.reason:
            name = plain_name(function_at(rt, address).name)
            rt.thread.unseen = rt.thread.unseen or Finding(
                kind="refused",
                severity="warning",
                message=f"This launch of {name} fails with {refusal.name}: {refusal.reason}",
                where=rt.line(),
                fix=refusal.fix,
            )
            refusal.reason = ""
        raise


@answers("cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch_kernel(
    rt: Runtime, address: int, grid: Dim3, block: Dim3, args: int, shared: int, stream: Stream
) -> None:
    attributes = Attributes(is_cooperative="Cooperative" in rt.request.name)
    rt.enqueue(stream, launch_work(rt, address, grid, block, args, shared, attributes))


def _read_configuration(rt: Runtime, address: int) -> tuple[Dim3, Dim3, int, int, Attributes]:
    """A cudaLaunchConfig_t. The attributes that are not read here only tune speed."""
    x, y, z, width, height, depth, shared, stream, table, count = rt.process.unpack(
        "6I3QI", address
    )
    attributes = Attributes()
    for kind, *values in _ATTRIBUTE.iter_unpack(
        rt.process.read(table, count * _ATTRIBUTE.size).data
    ):
        if kind == _CLUSTER:
            attributes.cluster = values[0], values[1], values[2]
        elif kind == _COOPERATIVE:
            attributes.is_cooperative = bool(values[0])
        elif kind == _DEPENDENT:
            attributes.overlaps_previous = bool(values[0])
        elif kind in (_PROGRAMMATIC_EVENT, _COMPLETION_EVENT):
            raise UnansweredError(f"{rt.line()}: tiletwin does not model a launch's own events.")
    return (x, y, z), (width, height, depth), shared, stream, attributes


@answers("cudaLaunchKernelExC")
def launch_with_attributes(rt: Runtime, configuration: int, address: int, args: int) -> None:
    grid, block, shared, stream, attributes = _read_configuration(rt, configuration)
    rt.enqueue(rt.stream(stream), launch_work(rt, address, grid, block, args, shared, attributes))


@answers("cudaOccupancyMaxActiveClusters")
def get_resident_clusters(rt: Runtime, result: int, address: int, configuration: int) -> None:
    function = function_at(rt, address)
    _, block, shared, _, attributes = _read_configuration(rt, configuration)
    size = math.prod(attributes.cluster or _own_cluster(function) or ())
    per_sm = min(_CLUSTERED_CTAS_PER_SM, resident_ctas(rt, function, math.prod(block), shared))
    # A cluster lies within one group of SMs. On an H100, sizes over 2 leave 8 of the 132 unused.
    sms = rt.gpu.sm_count if size <= 2 else round(rt.gpu.sm_count * 15 / 16)
    rt.put(result, "i", sms * per_sm // size)
