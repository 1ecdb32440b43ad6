"""`profile`: predict how long a launch takes on a GPU, and say why."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tiletwin.hw.compiler import assemble
from tiletwin.hw.errors import UnavailableError
from tiletwin.hw.lowering.matmul import lower_product, require_kernels
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.geometry import Dims, Geometry
from tiletwin.hw.program.source import PathName, Source, read_source
from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.occupancy import occupancy
from tiletwin.reference.base.progress import Tally
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.problem import Operand
from tiletwin.simulator.calls.binding import bound_launches
from tiletwin.simulator.calls.preparation import prepare
from tiletwin.simulator.core.kernel import Kernel
from tiletwin.simulator.loader.arguments import Arguments, as_numpy
from tiletwin.simulator.loader.names import plain_name
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.scheduler import Machine
from tiletwin.simulator.timing.hardware import hardware_of, read_table
from tiletwin.simulator.timing.report import Profile


def profile(
    kernel: str | os.PathLike[str] | Source,
    entry: str,
    *,
    grid: Dims,
    block: Dims,
    args: Sequence[object],
    shared_bytes: int = 0,
    cluster: Dims | None = None,
    include_dirs: PathName | Iterable[PathName] = (),
    gpu: str | Gpu = "h100",
    calibration: PathName | None = None,
    memory: LaunchMemory | None = None,
) -> Profile:
    """Predict a launch's time at its real size. The arguments are those of `launch`.

    Only a few CTAs are traced, and no array is changed. The kernel is taken to be right, so check
    it with `launch`, at a small size. `calibration` is a file from `tiletwin bench calibrate`.

    >>> import numpy as np
    >>> source = '''extern "C" __global__ void twice(float4* x) {
    ...   float4& v = x[blockIdx.x * blockDim.x + threadIdx.x];
    ...   v = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
    ... }'''
    >>> found = profile(source, "twice", grid=16384, block=256, args=[np.zeros(2**24, np.float32)])
    >>> found.limit, found.dram_bytes / 2**20
    ('DRAM', 128.0)
    """
    # These import numba, which takes longer than many a launch.
    from tiletwin.simulator.timing.diagnosis import diagnose, with_straggler
    from tiletwin.simulator.timing.prediction import Resources, predict
    from tiletwin.simulator.timing.sampling import Samples, sample

    gpu, source = find_gpu(gpu), read_source(kernel, include_dirs=include_dirs)
    hardware = hardware_of(gpu) if calibration is None else read_table(calibration)
    loaded, geometry, layout = prepare(source, entry, gpu, grid, block, cluster, shared_bytes)
    arguments = Arguments(loaded, as_numpy(args), [], LaunchMemory() if memory is None else memory)
    symbol = loaded.entry.function.name
    try:
        binary = assemble(source, gpu.arch).of_kernel(symbol)
        registers, spilled = binary.registers, binary.spilled_bytes
    except UnavailableError:
        registers, spilled = None, 0
    resources = Resources(
        registers=registers, spilled_bytes=spilled, shared_bytes=layout.end - layout.start
    )
    threads = geometry.block[0] * geometry.block[1] * geometry.block[2]
    if not occupancy(gpu, threads, registers=registers or 0).ctas:
        raise InvalidValueError(
            f"block has {threads} threads of {registers} registers each, which is more than an SM "
            "has. Use fewer threads, or add __launch_bounds__."
        )

    def new_machine(traced: Kernel) -> Machine:
        return Machine(
            traced,
            gpu,
            geometry,
            layout,
            arguments.allocations,
            arguments.tensor_maps,
            seed=0,
            overlaps_previous=False,
            max_steps=None,
            tally=Tally(1, None),
            is_checked=False,
        )

    def profile_of(samples: Samples, geometry: Geometry) -> Profile:
        found = predict(loaded, samples, geometry, resources, gpu, hardware)
        return diagnose(plain_name(symbol), found, samples, resources, gpu, hardware)

    samples = sample(loaded, geometry, new_machine)
    found = profile_of(samples, geometry)
    if samples.straggler is None:
        return found
    one_cluster = geometry._replace(grid=geometry.cluster or (1, 1, 1))
    one = profile_of(replace(samples, traces=[samples.straggler]), one_cluster)
    return with_straggler(found, one, samples.straggler_is_first, hardware)


def profile_matmul(
    a: Operand,
    b: Operand,
    config: Config | None = None,
    *,
    gpu: str | Gpu = "h100",
    **keywords: Any,
) -> list[Profile]:
    """Predict each launch of `hw.matmul`, whose keywords it takes. Most calls have only one."""
    product = check_matmul(a, b, config, gpu=require_kernels(find_gpu(gpu)), **keywords)
    return profile_product(product, a, b, keywords.get("epilogue"))


def profile_product(
    product: Product[Any], a: Operand, b: Operand, epilogue: Epilogue | None
) -> list[Profile]:
    _, _, launches = bound_launches(
        name_arrays(a, b, epilogue),
        lambda _, views: lower_product(product, a, b, epilogue, views),
        product.problem.gpu,
    )
    return [profile(**each) for each in launches]
