"""`launch`: check a launch as the driver would, then run it on the simulated machine."""

import math
import os
from collections.abc import Iterable, Sequence

import numpy as np

from tiletwin.hw.program.geometry import Dims, Geometry, as_dim3
from tiletwin.hw.program.launches import Dim3
from tiletwin.hw.program.source import PathName, Source, read_source
from tiletwin.reference.base.arguments import as_integer
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.progress import Progress, Tally
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.simulator.calls.preparation import prepare
from tiletwin.simulator.calls.run import Run
from tiletwin.simulator.checks.argument_types import check_argument_types
from tiletwin.simulator.checks.compiler import refuse_illegal, report_compilers_view
from tiletwin.simulator.core.findings import parse_waivers
from tiletwin.simulator.loader.arguments import Arguments, as_numpy
from tiletwin.simulator.loader.breakpoints import with_breakpoint
from tiletwin.simulator.machine.address_space import LaunchMemory
from tiletwin.simulator.machine.blocks import Uninitialized
from tiletwin.simulator.machine.limits import MaxSteps
from tiletwin.simulator.machine.scheduler import MAX_CHECKED_CTAS, Machine
from tiletwin.simulator.replay.rounds import run_in_rounds, run_plainly

MAX_CTAS = 2**24


def launch(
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
    seed: int = 0,
    ctas: Iterable[Dims] | None = None,
    uninitialized: Iterable[Array | Uninitialized] = (),
    buffers: Iterable[Buffer] = (),
    overlaps_previous: bool = False,
    stop_at: int | str | None = None,
    max_steps: MaxSteps = "auto",
    progress: Progress | None = None,
    waive: Iterable[str] = (),
    checks: bool = True,
    assemble: bool = True,
    replay: bool = True,
    memory: LaunchMemory | None = None,
) -> Run:
    """Run anyone's CUDA C++ or PTX with no GPU, and return what is wrong with it.

    `args` are numpy arrays (updated in place), numpy scalars, None, `hw.TensorMap`s, and tuples of
    these for structs. `seed` decides how warps interleave and when asynchronous work completes.

    include_dirs: folders in which to look for headers, as with nvcc's -I.
    ctas: run only these CTAs of the grid, each with its cluster.
    uninitialized: arrays that hold nothing yet, so that using an unwritten byte is an error.
    buffers: names for parts of dynamic shared memory, for findings to use.
    overlaps_previous: a programmatic dependent launch, which needs `griddepcontrol.wait`.
    stop_at: pause before a line, a "file:line" or each "barrier". See `Run.stop`.
    max_steps: the instructions that one CTA's warps may run, or None for no limit. With "auto" a
        CTA goes on for as long as its loops' counters close in on their bounds.
    progress: called with the fraction that is done, as clusters end.
    waive: findings to leave out, as "race:kernel.cu:12", "race:12" or "race". See `Run.waived`.
    checks: with False, compute only the values, and report only what ends the run.
    assemble: with False, do not ask the assembler whether this GPU can run the kernel.
    replay: with False, run every cluster on its own. That gives the same, slowly.
    memory: for `Device.launch` to give. Without it, the launch has a fresh device to itself.

    >>> import numpy as np
    >>> source = '''extern "C" __global__ void reverse(int* x) {
    ...   __shared__ int tile[64];
    ...   tile[threadIdx.x] = x[threadIdx.x];
    ...   x[threadIdx.x] = tile[63 - threadIdx.x];
    ... }'''
    >>> run = launch(source, "reverse", grid=1, block=64, args=[np.arange(64, dtype=np.int32)])
    >>> [(finding.kind, finding.line) for finding in run.findings]
    [('race', 3)]
    """
    gpu, source = find_gpu(gpu), read_source(kernel, include_dirs=include_dirs)
    args = as_numpy(args)
    as_integer(seed, "seed")
    waivers = parse_waivers(waive)
    if max_steps not in (None, "auto") and as_integer(max_steps, "max_steps") < 1:
        raise InvalidValueError(f"max_steps is {max_steps}, but must be 1 or more, 'auto' or None.")
    loaded, geometry, layout = prepare(
        source, entry, gpu, grid, block, cluster, shared_bytes, buffers
    )
    why_not_assembled = refuse_illegal(source, loaded, gpu) if checks and assemble else ""
    if isinstance(uninitialized, np.ndarray | Uninitialized):
        uninitialized = [uninitialized]
    blanks = [x if isinstance(x, Uninitialized) else Uninitialized(x) for x in uninitialized]
    runnable = loaded if stop_at is None else with_breakpoint(loaded, stop_at, source.name)
    arguments = Arguments(loaded, args, blanks, LaunchMemory() if memory is None else memory)
    firsts = _clusters_to_run(geometry, ctas)
    may_replay = replay and loaded.is_solitary and stop_at is None
    _check_cta_count(len(firsts), geometry, MAX_CTAS if may_replay else MAX_CHECKED_CTAS)
    if callable(progress):
        progress = _rising(progress)

    def new_machine() -> Machine:
        machine = Machine(
            runnable,
            gpu,
            geometry,
            layout,
            arguments.allocations,
            arguments.tensor_maps,
            seed=int(seed),
            overlaps_previous=overlaps_previous,
            max_steps=max_steps,
            tally=Tally(len(firsts), progress),
            is_checked=checks,
            waivers=waivers,
        )
        check_argument_types(loaded, args, machine.findings)
        report_compilers_view(loaded, why_not_assembled, machine.findings)
        return machine

    return Run(
        run_in_rounds(new_machine, firsts) if may_replay else run_plainly(new_machine(), firsts)
    )


def _rising(progress: Progress) -> Progress:
    """A launch that replay has to start again stays at its fraction until it has caught up."""
    highest = 0.0

    def report(fraction: float) -> None:
        nonlocal highest
        highest = max(highest, fraction)
        progress(highest)

    return report


def _clusters_to_run(geometry: Geometry, ctas: Iterable[Dims] | None) -> Array:
    """The index [cluster, axis] of the first CTA of each cluster, in the order of starting."""
    grid, shape = geometry.grid, geometry.cluster or (1, 1, 1)
    if ctas is None:
        counts = [size // step for size, step in zip(grid, shape, strict=True)]
        _check_cta_count(math.prod(counts), geometry, MAX_CTAS)
        return np.indices(counts[::-1], np.int32).reshape(3, -1)[::-1].T * np.array(shape, np.int32)
    if not isinstance(ctas, Iterable):
        raise InvalidTypeError(f"ctas is {ctas!r}, but must be a list of CTA indices.")
    firsts: dict[Dim3, None] = {}
    for cta in ctas:
        index = as_dim3(cta, "an entry of ctas", fill=0)
        if not all(0 <= i < size for i, size in zip(index, grid, strict=True)):
            raise InvalidValueError(f"ctas has {index}, which is outside the grid {grid}.")
        x, y, z = (i - i % step for i, step in zip(index, shape, strict=True))
        firsts[x, y, z] = None
        _check_cta_count(len(firsts), geometry, MAX_CHECKED_CTAS)
    if not firsts:
        raise InvalidValueError("ctas is empty, so nothing would be checked. Name a CTA or more.")
    return np.array(list(firsts), np.int32)


def _check_cta_count(clusters: int, geometry: Geometry, limit: int) -> None:
    count = clusters * math.prod(geometry.cluster or ())
    if count > limit:
        raise InvalidValueError(
            f"the launch has {count} CTAs, and the simulator runs at most {limit}. Choose some "
            "with ctas=, such as the first and the last."
        )
