"""Lower a problem to Blackwell's kernel, `blackwell/matmul.cu`."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tiletwin.hw.lowering.blackwell_operands import (
    STACKED_ORDERS,
    packed_elements,
    row_axes,
    scale_atoms,
)
from tiletwin.hw.lowering.copy import aligned_rows
from tiletwin.hw.lowering.groups import groups_argument
from tiletwin.hw.lowering.output import Defines, Output
from tiletwin.hw.lowering.widen import lower_widen
from tiletwin.hw.program.launches import VECTOR_BYTES, Launch, Program, TensorMap
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.blackwell import BlockScaledSmem, SwiGLUKernelConstants
from tiletwin.reference.kernels.blackwell.choice import grid_for, plan_for
from tiletwin.reference.kernels.blackwell.config import ATOM_ROWS, Tcgen05Config
from tiletwin.reference.kernels.blackwell.pipelines import EPILOGUE_THREADS, WARPS, BarrierRing
from tiletwin.reference.kernels.blackwell.swiglu_constants import BIAS_PER_LANE
from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS
from tiletwin.reference.layouts.shared_memory import Buffer
from tiletwin.reference.layouts.swizzle import LINE_BYTES
from tiletwin.reference.scaling.formats import FORMATS

Plan: TypeAlias = BlockScaledSmem | SwiGLUKernelConstants

_NO_BUFFER = Buffer(name="none", stage_bytes=0)
_NO_RING = BarrierRing(name="none", offset=0, stages=0, full_arrivals=0, empty_arrivals=0)


@dataclass(frozen=True)
class _Loaded:
    """How the kernel gets one of the instruction's two operands."""

    map: TensorMap
    scales_map: TensorMap
    constants: str  # `struct OperandPlan`


def lower_blackwell(program: Program, output: Output, config: Tcgen05Config) -> None:
    """Append the kernel, after whatever copies its operands need."""
    problem, bias = output.problem, output.views.bias
    plan: Plan = plan_for(config, bias.dtype if bias else None)
    a, b = _load(program, output, plan, "a"), _load(program, output, plan, "b")
    tiles = _buffer(plan, "c")
    staged = tiles is not _NO_BUFFER and output.takes_whole_vectors
    staged = staged and not problem.grouping  # TMA would not stop at a group's end
    staged = staged and plan.c_box[1] * output.out.dtype.itemsize >= VECTOR_BYTES
    out_map = TensorMap(output.out, plan.c_box, tiles.swizzle) if staged else a.map

    defines = _plan_defines(plan) | _instruction_defines(plan) | output.epilogue_defines()
    defines |= {
        "A_PLAN": a.constants,
        "B_PLAN": b.constants,
        "STAGED": staged,
    }
    groups = groups_argument(problem, output.views.ends)
    k_groups = np.int32(cdiv(problem.k, config.k_tile_elements * config.k_group_size))
    program.launches.append(
        Launch(
            source=our_source("blackwell/matmul.cu", defines),
            entry="blackwell_matmul",
            grid=grid_for(problem, config),
            block=(plan.num_threads, 1, 1),
            cluster=(config.cluster_shape[0], config.cluster_shape[1], 1),
            shared_bytes=plan.shared_memory.total_bytes,
            args=(
                a.map,
                b.map,
                a.scales_map,
                b.scales_map,
                out_map,
                output.argument(),
                groups,
                k_groups,
            ),
            buffers=plan.shared_memory.buffers,
        )
    )


def _load(program: Program, output: Output, plan: Plan, name: str) -> _Loaded:
    problem, config = output.problem, plan.config
    is_weights = (name == "b") != config.AB_swapped
    views = output.views.b if is_weights else output.views.a
    format = FORMATS.get((problem.b_format if is_weights else problem.a_format) or "")
    stacked = is_weights and problem.order in STACKED_ORDERS
    tensor_memory = plan.tensor_memory
    box_layout, scale_rows, scales_column = {
        "a": (plan.ADescLayout, config.block_tile_shape[0], tensor_memory.sfa_column(0)),
        "b": (plan.BDescLayout, config.mma_shape[1], tensor_memory.sfb_column(0)),
    }[name]
    bands = cdiv(scale_rows, ATOM_ROWS)

    scales_map = None
    if format and views.scales and config.scaling_kind:
        data = packed_elements(program, views.data, format, problem.k, config.mma_kind)
        atoms = scale_atoms(program, output, config, is_weights, scale_rows)
        scales_map = TensorMap(atoms, (1, bands, config.num_sf_k_tiles, atoms.shape[-1]))
    elif format and problem.widens:
        data = lower_widen(program, format, views, problem.k, problem.a_type)
    else:
        data = aligned_rows(program, views.data)

    _, box_rows, depth = box_layout.sizes
    box = (box_rows // 2, 2, depth) if stacked else box_layout.sizes
    tensor_map = TensorMap(row_axes(data, stacked), (1, *box), LINE_BYTES)
    tiles, scales = _buffer(plan, name), _buffer(plan, f"sf{name}")
    constants = _members(
        offset=tiles.offset,
        tile_bytes=tiles.stage_bytes,
        box_rows=box_rows,
        is_weights=is_weights,
        stacked=stacked,
        scales_offset=scales.offset,
        scales_bytes=scales.stage_bytes,
        scales_column=scales_column,
        bands=bands,
    )
    return _Loaded(tensor_map, scales_map or tensor_map, constants)


def _plan_defines(plan: Plan) -> Defines:
    config, pipelines = plan.config, plan.pipelines
    tiles, bias = _buffer(plan, "c"), _buffer(plan, "bias")
    block_m, block_n, block_k = config.block_tile_shape
    cluster_m, cluster_n, _ = config.cluster_shape
    bias_ring = plan.bias_ring if isinstance(plan, SwiGLUKernelConstants) else _NO_RING
    return {
        "BM": block_m,
        "BN": block_n,
        "BK": block_k,
        "MMA_N": config.mma_shape[1],
        "CTA_GROUP": config.cta_group,
        "CLUSTER_M": cluster_m,
        "CLUSTER_N": cluster_n,
        "CLUSTER_SIZE": cluster_m * cluster_n,
        "SWAPPED": config.AB_swapped,
        "SLAB_ROWS": config.slab_rows,
        "K_GROUP_SIZE": config.k_group_size,
        "RASTER_ALONG_N": config.raster_order == "along_n",
        "STRIP_WIDTH": config.block_swizzle_size,
        "THREADS": plan.num_threads,
        "EPILOGUE_THREADS": EPILOGUE_THREADS,
        **{f"{role.upper()}_WARP": warp for role, warp in WARPS.items()},
        **{ring.name.upper(): _ring(ring) for ring in pipelines.rings},
        "RESPONSES_OFFSET": pipelines.responses_offset,
        "TMEM_RELEASE_OFFSET": pipelines.tmem_release_offset,
        "TMEM_RELEASE_ARRIVALS": pipelines.tmem_release_arrivals,
        "TMEM_ADDRESS_OFFSET": pipelines.tmem_address_offset,
        "TMEM_COLUMNS": COLUMNS,
        "ACCUMULATOR_COLUMNS": plan.tensor_memory.accumulator_columns,
        "ACCUMULATOR_WIDTH": config.accumulator_width,
        "DRAIN_WIDTH": config.drain_width,
        "OUTPUT_OFFSET": tiles.offset,
        "OUTPUT_TILE_BYTES": tiles.stage_bytes,
        "BOX_ROWS": plan.c_box[0],
        "BOX_COLUMNS": plan.c_box[1],
        "BOX_SWIZZLE": tiles.swizzle,
        "BIAS_RING": _ring(bias_ring),
        "BIAS_OFFSET": bias.offset,
        "BIAS_BYTES": bias.stage_bytes,
        "BIAS_PER_LANE": BIAS_PER_LANE,
    }


def _instruction_defines(plan: Plan) -> Defines:
    config = plan.config
    kind = config.mma_kind
    if config.scaling_kind:
        # Four MMAs share a K tile's atoms of four scales, so each takes one scale an atom.
        kind += f".block_scale.scale_vec::{config.num_sf_k_tiles}X"
    words = ", ".join(hex(descriptor.encode()) for descriptor in plan.instruction_descriptors)
    return {
        "MMA_KIND": f'"{kind}"',
        "HAS_SCALES": config.scaling_kind is not None,
        "ATOMS_ALONG_K": config.num_sf_k_tiles,
        "INSTRUCTION_DESCRIPTORS": f"{{{words}}}",
        "OPERAND_DESCRIPTOR": hex(plan.operand_descriptor.encode("tcgen05")),
        "SCALE_DESCRIPTOR": hex(plan.scale_descriptor.encode("tcgen05")),
    }


def _buffer(plan: Plan, name: str) -> Buffer:
    return next((buffer for buffer in plan.shared_memory if buffer.name == name), _NO_BUFFER)


def _ring(ring: BarrierRing) -> str:
    members = {name: value for name, value in vars(ring).items() if name != "name"}
    return f"(RingPlan{_members(**members)})"


def _members(**members: int) -> str:
    return "{" + ", ".join(f".{name} = {int(value)}" for name, value in members.items()) + "}"
