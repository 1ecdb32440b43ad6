"""Run a call's program with its names bound to numpy arrays, where `hw` binds them to a GPU."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from tiletwin.hw.program.launches import Argument, Lower, Program, Scalar, TensorMap, View
from tiletwin.reference.base.arrays import AnyArray, like, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.progress import Progress
from tiletwin.simulator.calls.launch import launch
from tiletwin.simulator.calls.run import Run
from tiletwin.simulator.machine.blocks import Uninitialized

Named = Mapping[str, AnyArray | float]


def run(
    named: Named,
    lower: Lower,
    gpu: Gpu,
    seed: int,
    progress: Progress | None = None,
    runs: list[Run] | None = None,
    *,
    replay: bool = True,
) -> dict[str, AnyArray]:
    """Return the program's outputs by name, or raise at the first kernel that has an error.

    The arrays keep their strides and alignment, as a GPU's do, and so take the same kernels.
    """
    program, memory, launches = bound_launches(named, lower, gpu)
    fresh = (*program.outputs, *program.scratch_bytes)
    blanks = {name: Uninitialized(memory[name]) for name in fresh if memory[name].size}
    for index, (kernel, keywords) in enumerate(zip(program.launches, launches, strict=True)):
        finished = launch(
            **keywords,
            seed=seed,
            uninitialized=[blanks[name] for name in kernel.array_names if name in blanks],
            buffers=kernel.buffers,
            overlaps_previous=kernel.overlaps_previous,
            replay=replay,
            assemble=False,  # our tests assemble every kernel
            max_steps=None,  # a persistent CTA's work grows with the problem
            progress=_share(progress, index, len(program.launches)),
        )
        if runs is not None:
            runs.append(finished)
        finished.raise_on_error()
    return {name: like(memory[name], named[next(iter(memory))]) for name in program.outputs}


def bound_launches(
    named: Named, lower: Lower, gpu: Gpu
) -> tuple[Program, dict[str, Array], list[dict[str, Any]]]:
    """Return the program, its arrays by name, and the keywords that describe each launch."""
    memory = {name: _input(name, x) for name, x in named.items() if not isinstance(x, float)}
    views: dict[str, View | Scalar] = {name: Scalar(name) for name in named}
    program = lower(gpu, views | {name: View.of(name, x) for name, x in memory.items()})

    # NaN, so that an output which no kernel writes cannot pass for a zero.
    fresh = {name: _all_ones(view) for name, view in program.outputs.items()}
    fresh |= {name: np.zeros(size, np.uint8) for name, size in program.scratch_bytes.items()}
    memory |= fresh

    def bind(argument: Argument) -> object:
        match argument:
            case View():
                return _window(memory[argument.name], argument)
            case TensorMap():
                return replace(argument, array=bind(argument.array))
            case Scalar():
                with np.errstate(over="ignore"):
                    return np.float32(named[argument.name])
            case tuple():
                return tuple(map(bind, argument))
        return argument

    launches = [
        {"kernel": x.source, "entry": x.entry, "grid": x.grid, "block": x.block, "gpu": gpu}
        | {"args": list(map(bind, x.args)), "shared_bytes": x.shared_bytes, "cluster": x.cluster}
        for x in program.launches
    ]
    return program, memory, launches


def _all_ones(view: View) -> Array:
    return np.full(view.shape, -1, f"i{view.dtype.itemsize}").view(view.dtype)


def _input(name: str, x: AnyArray) -> Array:
    """Return a read-only view, or a copy if no kernel could walk its strides."""
    array = to_numpy(x, name)
    if not (array.flags.aligned and View.of(name, array).is_walkable):
        array = array.copy()
    array = array.view()
    array.flags.writeable = False
    return array


def _window(array: Array, view: View) -> Array:
    """Lay a view over the bytes of the array that it names."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    low, high = byte_bounds(array)
    lowest = array[(*(slice(-1, None) if step < 0 else slice(1) for step in array.strides), ...)]
    span = as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,))
    offset = array.ctypes.data - low + view.offset
    return np.ndarray(view.shape, view.dtype, span, offset, view.strides)


def _share(progress: Progress | None, index: int, count: int) -> Progress | None:
    """Give one launch its share of the whole call's progress."""
    if not callable(progress):
        return progress  # for `launch` to refuse, unless it is None
    return lambda fraction: progress((index + fraction) / count)
