"""Load a kernel, and refuse a launch of it that the driver would refuse."""

import math
from collections.abc import Iterable

from tiletwin.hw.program.geometry import Dims, Geometry, as_dim3, check_geometry
from tiletwin.hw.program.source import Source
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.core.shared_layout import SharedLayout
from tiletwin.simulator.loader.linker import load_kernel


def prepare(
    source: Source,
    entry: str,
    gpu: Gpu,
    grid: Dims,
    block: Dims,
    cluster: Dims | None,
    shared_bytes: int,
    buffers: Iterable[Buffer] = (),
) -> tuple[Kernel, Geometry, SharedLayout]:
    if not isinstance(entry, str):
        raise InvalidTypeError(f"entry is {entry!r}, but must be the kernel's name.")
    check_geometry(gpu, grid=grid, block=block, cluster=cluster, shared_bytes=shared_bytes)
    loaded = load_kernel(source, entry, gpu)
    if cluster is None:
        cluster = loaded.entry.function.directives.get("reqnctapercluster")
    geometry = check_geometry(
        gpu, grid=grid, block=block, cluster=cluster, shared_bytes=shared_bytes
    )
    _check_directives(loaded, geometry)
    return loaded, geometry, _shared_layout(loaded, gpu, geometry.shared_bytes, tuple(buffers))


def _check_directives(kernel: Kernel, geometry: Geometry) -> None:
    """Refuse a launch that the kernel's own bounds rule out."""
    directives, block = kernel.entry.function.directives, geometry.block
    if "maxntid" in directives and math.prod(block) > math.prod(directives["maxntid"]):
        raise InvalidValueError(
            f"block is {block}, but the kernel's __launch_bounds__ allow at most "
            f"{math.prod(directives['maxntid'])} threads."
        )
    for directive, what, given in [
        ("reqntid", "block", block),
        ("reqnctapercluster", "cluster", geometry.cluster),
    ]:
        if directive in directives and as_dim3(directives[directive], what) != given:
            raise InvalidValueError(
                f"{what} is {given}, but the kernel needs {as_dim3(directives[directive], what)}."
            )


def _shared_layout(
    kernel: Kernel, gpu: Gpu, dynamic_bytes: int, buffers: tuple[Buffer, ...]
) -> SharedLayout:
    if not all(isinstance(buffer, Buffer) for buffer in buffers):
        raise InvalidTypeError("buffers must hold Buffer objects, as a shared-memory plan does.")
    layout = SharedLayout(
        kernel.shared_variables,
        kernel.dynamic_shared_name,
        kernel.dynamic_shared_start,
        dynamic_bytes,
        buffers,
        kernel.uses_reserved_shared,
    )
    total = layout.end - layout.start
    if total > gpu.shared_bytes_per_cta:
        raise InvalidValueError(
            f"the kernel needs {total} bytes of shared memory, {dynamic_bytes} of them dynamic, "
            f"and a CTA on {gpu.name} may have {gpu.shared_bytes_per_cta}. Use smaller tiles."
        )
    return layout
