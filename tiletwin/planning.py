"""What a call would ask of a GPU, worked out from its shapes alone: the text of `tiletwin plan`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tiletwin.hw.compiler import assemble
from tiletwin.hw.errors import UnavailableError
from tiletwin.hw.lowering.matmul import lower_product, require_kernels
from tiletwin.hw.lowering.operands import name_arrays
from tiletwin.hw.program.geometry import check_geometry
from tiletwin.hw.program.launches import Launch, View
from tiletwin.reference import Epilogue, InvalidTypeError, Quantized, Ring
from tiletwin.reference.base.element_types import OPERAND_TYPES, DType, as_dtype
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.base.occupancy import occupancy
from tiletwin.reference.kernels.blackwell.choice import plan_for
from tiletwin.reference.kernels.family import Product
from tiletwin.reference.kernels.hopper.plan import WgmmaPlan
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.layouts.shared_memory import SharedMemoryPlan
from tiletwin.reference.problem import Operand
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.simulator.calls.profile import profile_product

_MOST_ELEMENTS = 2**28


def placeholder(kind: str, shape: tuple[int, ...], what: str = "--dtype") -> Operand:
    """Stand in for an operand of an element type or a block format, using no memory."""

    def array(dtype: DType, *sizes: int) -> Any:
        return np.broadcast_to(np.zeros((), dtype), sizes)

    if (format := FORMATS.get(kind.lower())) is None:
        try:
            return array(as_dtype(kind, what, OPERAND_TYPES), *shape)
        except InvalidTypeError as error:
            raise InvalidTypeError(f"{error} Or name a format: {', '.join(FORMATS)}.") from None
    rows, k = shape
    stored = np.dtype(np.uint8) if format.per_byte > 1 else format.element
    return Quantized(
        format=format.name,
        data=array(stored, rows, cdiv(k, format.per_byte)),
        scales=array(format.scale, *format.scales_shape(shape)),
        shape=shape,
    )


def describe(
    product: Product[Any], a: Operand, b: Operand, epilogue: Epilogue | None
) -> Iterator[str]:
    """Yield the lines of the plan, for dense operands like `a` and `b`."""
    problem, config, gpu = product.problem, product.config, require_kernels(product.problem.gpu)
    arrays: dict[str, Any] = name_arrays(a, b, epilogue)
    views = {name: View.dense(name, x.dtype, x.shape) for name, x in arrays.items()}
    program = lower_product(product, a, b, epilogue, views)
    kernel = max(program.launches, key=lambda launch: launch.shared_bytes)
    check_geometry(gpu, grid=kernel.grid, block=kernel.block, cluster=kernel.cluster)

    yield f"{problem.m} × {problem.n} × {problem.k} on the {gpu.name} ({gpu.arch})"
    yield from _section(
        type(config).__name__,
        [(field.name, getattr(config, field.name)) for field in fields(config)],
    )
    yield from _section(
        f"Shared memory: {kernel.shared_bytes} of {gpu.shared_bytes_per_cta} bytes",
        _memory_rows(SharedMemoryPlan(kernel.buffers)),
    )
    yield from _protocol(product)
    yield from _section("Launch", list(_launch_rows(product, kernel)))
    if len(program.launches) > 1:
        rows = [(launch.entry, f"grid {launch.grid}") for launch in program.launches]
        rows.append(("scratch", f"{sum(program.scratch_bytes.values())} bytes"))
        yield from _section("All the kernels of the call, in order", rows)
    if gpu.family_capability == 100:
        yield ""
        yield "These kernels are compiled and simulated, but have not run on a Blackwell."


def predicted_seconds(
    product: Product[Any], a: Operand, b: Operand, epilogue: Epilogue | None
) -> float:
    """The time of all the call's kernels, for placeholders."""
    problem = product.problem
    m, n, k = problem.m, problem.n, problem.k
    if max(m * k, n * k, m * n) > _MOST_ELEMENTS:
        raise InvalidValueError(
            f"{m} × {n} × {k} has a matrix of over {_MOST_ELEMENTS:,} elements, which is more "
            "than a prediction takes. Scale the time of a smaller shape."
        )
    return sum(x.seconds for x in profile_product(product, _dense(a), _dense(b), epilogue))


def _dense(x: Operand) -> Operand:
    if isinstance(x, Quantized):
        return replace(x, data=_dense(x.data), scales=_dense(x.scales))
    return np.zeros(x.shape, x.dtype)


def _memory_rows(memory: SharedMemoryPlan) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = [("buffer", "offset", "end", "stages", "alignment", "swizzle")]
    end = 0
    for buffer in memory:
        stages = f"{buffer.stages} × {buffer.stage_bytes}"
        note = "reuses the bytes above" if buffer.offset < end else ""
        place = (buffer.offset, buffer.end, stages, buffer.alignment)
        rows.append((buffer.name, *place, buffer.swizzle or "none", note))
        end = max(end, buffer.end)
    return rows


def _protocol(product: Product[Any]) -> Iterator[str]:
    """Say how the stages change hands."""
    problem, config = product.problem, product.config
    if product.instruction == "mma":
        plan, stages = MultistagePlan(config, problem), config.num_pipeline_stages
        reads, copies = plan.read_wavefronts, plan.copy_wavefronts
        wait = f"cp.async.wait_group {stages - 2}, then one __syncthreads"
        cost = f"{reads.count} to read, {copies.count} to fill"
        conflicts = (reads + copies).conflicts
        rows = [("each tile", wait), ("wavefronts a stage", cost), ("bank conflicts", conflicts)]
        yield from _section("Barriers: no mbarrier", rows)
    elif product.instruction == "wgmma":
        hopper = WgmmaPlan(config, problem)
        ring = Ring(
            stages=config.num_pipeline_stages,
            expected_bytes=hopper.expected_bytes,
            full_arrivals=hopper.full_arrivals,
            empty_arrivals=hopper.empty_arrivals,
        )
        yield from _rings({"input": ring})
    else:
        blackwell = plan_for(config)
        yield from _rings({ring.name: ring.protocol for ring in blackwell.rings if ring.stages})
        budget, stages = config.tensor_memory_budget(), config.num_pipeline_stages
        title = f"Tensor memory: {budget.total(stages)} of {budget.limit} columns"
        yield from _section(title, list(budget.items(stages).items()))


def _rings(rings: dict[str, Ring]) -> Iterator[str]:
    header = ("ring", "stages", "full arrivals", "expected bytes", "empty arrivals")
    rows = [
        (name, ring.stages, ring.full_arrivals, ring.expected_bytes, ring.empty_arrivals)
        for name, ring in rings.items()
    ]
    return _section("Barriers: a full and an empty one for each stage", [header, *rows])


def _launch_rows(product: Product[Any], kernel: Launch) -> Iterator[tuple[str, object]]:
    problem, config = product.problem, product.config
    gpu, threads = problem.gpu, math.prod(kernel.block)
    yield "kernel", kernel.entry
    yield "threads", f"{threads} ({threads // 32} warps)"
    try:
        binary = assemble(kernel.source, gpu.arch)
    except UnavailableError:
        registers = 0
        yield "registers", "unknown, since NVRTC is not installed"
    else:
        registers = binary.registers
        yield "registers", f"{registers} a thread, and {binary.spilled_bytes} bytes spilled"
    yield "grid", kernel.grid
    if kernel.cluster:
        yield "cluster", kernel.cluster

    tiles = math.prod(config.grid_dim(problem.m, problem.n))
    if product.instruction == "wgmma":
        plan = WgmmaPlan(config, problem)
        if config.num_consumer > 1:
            yield "setmaxnreg", "{} for the producer, {} for a consumer".format(*plan.registers)
        at_once = plan.resident_clusters(gpu) * plan.cluster_size
    elif product.instruction == "mma":
        threads, shared_bytes = math.prod(kernel.block), kernel.shared_bytes
        room = occupancy(gpu, threads, registers=registers, shared_bytes=shared_bytes)
        at_once = gpu.sm_count * room.ctas
    else:
        at_once = gpu.sm_count  # a CTA takes all of an SM's tensor memory
    waves = cdiv(tiles, at_once)
    yield "tiles", f"{tiles}, {at_once} at once on {gpu.sm_count} SMs"
    if product.instruction == "wgmma" and config.tile_schedule == "stream_k" and waves > 1:
        yield "waves", f"{tiles / at_once:.2f}, since stream-K shares the last tiles out evenly"
    else:
        yield "waves", f"{waves}, {tiles / (waves * at_once):.0%} full"


def _section(title: str, rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(len(cells[-1]))]
    yield ""
    yield title
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
