"""Lower a problem to Hopper's kernel, `hopper/matmul.cu`."""

import math
from dataclasses import dataclass, replace

from tiletwin.hw.lowering.copy import aligned_rows
from tiletwin.hw.lowering.hopper_schedule import lower_schedule
from tiletwin.hw.lowering.operands import OperandViews
from tiletwin.hw.lowering.output import Defines, Output, pair_rows
from tiletwin.hw.lowering.widen import lower_widen, widening_defines
from tiletwin.hw.program.launches import Launch, Program, TensorMap, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import INT8, ptx_name
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.plan import (
    GATE_ROWS,
    ROW_BYTES,
    SCALE_BATCH_BYTES,
    OperandPlan,
    WgmmaPlan,
)
from tiletwin.reference.kernels.promotion import PROMOTION_INTERVAL
from tiletwin.reference.layouts import descriptor_for, operand_tile
from tiletwin.reference.layouts.descriptors import Major
from tiletwin.reference.layouts.staging import SLOT_BYTES
from tiletwin.reference.problem import Problem
from tiletwin.reference.scaling.formats import UINT8
from tiletwin.reference.scaling.quantized import FORMATS

PANEL_ROWS = 64  # 16-bit elements in one swizzled row of an MN-major tile


@dataclass(frozen=True, kw_only=True)
class _Loaded:
    """How the kernel gets one of the instruction's two operands."""

    map: TensorMap
    scales_map: TensorMap  # or any map, if there are no scales
    mn_major: bool
    constants: str  # `struct OperandPlan`


def lower_wgmma(program: Program, output: Output, config: MatmulConfig) -> None:
    """Append the kernel, after whatever copies its operands need."""
    problem, views = output.problem, output.views
    plan = WgmmaPlan(config, problem)
    first, second = (views.b, views.a) if config.AB_swapped else (views.a, views.b)
    a = _load(program, problem, plan, "a", first)
    b = _load(program, problem, plan, "b", second)
    staging = plan.staging if output.takes_whole_vectors else None
    out_map = TensorMap(output.out, staging.box, staging.swizzle) if staging else a.map

    zero_points = a.map
    if plan.has_zero_points and views.b.zero_points:
        zero_points = _scales_map(program, problem, plan.a, views.b.zero_points)

    work, clusters = lower_schedule(program, output, plan)

    # Level 3 is the caller's promise about the previous kernel. It cannot cover our own copies.
    waits = config.pdl_level in (1, 2) or (config.pdl_level == 3 and bool(program.launches))
    defines = _plan_defines(plan) | output.strip_defines(config.AB_swapped, staging)
    defines |= _instruction_defines(plan, a.mn_major, b.mn_major)
    defines |= {"A_PLAN": a.constants, "B_PLAN": b.constants, "PDL_WAIT": waits}
    defines["HOLDS_TILE"] = staging is not None and _holds_tiles(plan, output, clusters)
    if plan.packed_format:
        defines |= widening_defines(plan.packed_format, views.b.scales, problem.a_type)
    program.launches.append(
        Launch(
            source=our_source("hopper/matmul.cu", defines),
            entry="hopper_matmul",
            grid=(clusters * plan.cluster_size, 1, 1),
            block=config.block_dim,
            cluster=(plan.cluster_size, 1, 1) if plan.cluster_size > 1 else None,
            shared_bytes=plan.shared_memory.total_bytes,
            args=(
                (a.map, b.map, a.scales_map, b.scales_map, zero_points, out_map),
                output.argument(),
                work,
            ),
            overlaps_previous=config.pdl_level > 0,
            buffers=plan.shared_memory.buffers,
        )
    )


def _holds_tiles(plan: WgmmaPlan, output: Output, clusters: int) -> bool:
    """It pays if a CTA has a next tile, and the epilogue needs no registers for a whole array."""
    tiles = math.prod(plan.config.grid_dim(output.problem.m, output.problem.n))
    reads_an_array = any(isinstance(x, View) for x in (output.views.residual, output.views.scale))
    return plan.can_hold_a_tile and tiles > clusters * plan.cluster_size and not reads_an_array


def _load(
    program: Program, problem: Problem, plan: WgmmaPlan, name: str, views: OperandViews
) -> _Loaded:
    operand = plan.a if name == "a" else plan.b
    is_weights = (name == "b") != plan.config.AB_swapped
    format = FORMATS.get((problem.b_format if is_weights else problem.a_format) or "")
    data, scales = views.data, views.scales
    if format and problem.widens and not (is_weights and plan.packed_format):
        data = lower_widen(program, format, views, problem.k, problem.a_type)
        format = scales = None

    # wgmma can transpose 16-bit tiles as it reads them. Any other layout is copied first.
    size = data.dtype.itemsize
    mn_major = size == 2 and not data.is_aligned and data.T.is_aligned
    mn_major = mn_major and operand.rows % PANEL_ROWS == 0 and not operand.gated
    mn_major = mn_major and (is_weights or not problem.grouping)  # a group starts on any row
    depth, gated_box_rows = operand.row_bytes // size, 0
    if mn_major:
        tensor_map = _tensor_map(data.T, (depth // operand.parts, PANEL_ROWS), ROW_BYTES)
    elif operand.gated:
        pairs = pair_rows(problem, aligned_rows(program, data))
        tensor_map = _gated_map(pairs, operand, depth, operand.row_bytes)
        gated_box_rows = math.prod(tensor_map.box[:-1])
    else:
        box = (operand.rows // operand.parts, depth)
        tensor_map = _tensor_map(aligned_rows(program, data), box, operand.row_bytes)

    across, down, _ = plan.config.grid_dim(problem.typical_groups[1], problem.n)
    readers, others = (across, down) if name == "a" else (down, across)
    major: Major = "mn" if mn_major else "k"
    tile = operand_tile(operand.rows, ROW_BYTES // size, size, major, ROW_BYTES)
    descriptor = descriptor_for(tile, major)
    if name == "a" and plan.is_short:  # wgmma reads the same 8 rows eight times
        descriptor = replace(descriptor, stride_byte_offset=0)
    memory = {buffer.name: buffer.offset for buffer in plan.shared_memory}
    constants = {
        "offset": memory[name],
        "rows": operand.rows,
        "row_bytes": operand.row_bytes,
        "tiles": operand.tiles,
        "per_coordinate": format.per_byte if format else 1,
        "is_stack": int(len(data.shape) == 3),
        "mn_major": int(mn_major),
        "streamed": int(readers <= operand.sharers < others),
        "sharers": operand.sharers,
        "parts": operand.parts,
        "gated_box_rows": gated_box_rows,
        "descriptor": hex(descriptor.encode("wgmma")),
        "step_bytes": descriptor_for(tile, major, k=32 // size).start - descriptor.start,
        "scales_offset": memory.get(f"{name}_scales", 0),
        "scale_slot_bytes": operand.scale_slot_bytes,
        "rows_per_scale": operand.rows_per_scale,
        "scale_group": operand.scale_group,
    }
    return _Loaded(
        map=tensor_map,
        scales_map=_scales_map(program, problem, operand, scales) if scales else tensor_map,
        mn_major=mn_major,
        constants="{" + ", ".join(f".{key} = {value}" for key, value in constants.items()) + "}",
    )


def _tensor_map(view: View, box: tuple[int, ...], swizzle: int = 0) -> TensorMap:
    """A stack has one more axis than its box, which never spans two matrices.

    L2 promotion stays at one line. Two gain nothing, and lose where rows are not aligned to them.
    """
    return TensorMap(view, (1,) * (len(view.shape) - len(box)) + box, swizzle)


def _gated_map(weights: View, operand: OperandPlan, depth: int, swizzle: int) -> TensorMap:
    """Have TMA alternate 8 gate rows with their 8 up rows, from [..., 2, H, K] with any strides."""
    (*stack, _, h, k), (*steps, gate_stride, h_stride, k_stride) = weights.shape, weights.strides
    groups = operand.rows // operand.parts // (2 * GATE_ROWS) if h % GATE_ROWS == 0 else 1
    # TMA checks each axis by itself, so it could not clip a last group that is only part full.
    shape = (h // GATE_ROWS, 2, GATE_ROWS, k) if groups > 1 else (1, 2, h, k)
    strides = (GATE_ROWS * h_stride, gate_stride, h_stride, k_stride)
    view = replace(weights, shape=(*stack, *shape), strides=(*steps, *strides))
    return _tensor_map(view, (groups, 2, GATE_ROWS, depth), swizzle)


def _scales_map(
    program: Program, problem: Problem, operand: OperandPlan, scales: View
) -> TensorMap:
    """Describe the scales as rows of bytes, with the rows in the order of the tile's."""
    scales = aligned_rows(program, scales)
    (*rows, columns), (*pitches, size) = scales.shape, scales.strides
    view = replace(scales, dtype=UINT8, shape=(*rows, columns * size), strides=(*pitches, 1))
    if operand.gated and operand.rows_per_scale == 1:
        return _gated_map(pair_rows(problem, view), operand, SCALE_BATCH_BYTES, 0)
    return _tensor_map(view, (operand.scale_boxes[1], SCALE_BATCH_BYTES))


def _plan_defines(plan: WgmmaPlan) -> Defines:
    config = plan.config
    memory = {buffer.name: buffer.offset for buffer in plan.shared_memory}
    packed, scale_type = plan.packed_format, plan.problem.b_scale_type if plan.problem else None
    return {
        "BM": config.block_tile_shape[0],
        "BN": config.block_tile_shape[1],
        "STAGES": config.num_pipeline_stages,
        "STAGE_TILES": config.k_group_size,
        "STAGE_DEPTH": plan.stage_depth,
        "K_PARTITIONS": config.num_k_partitions,
        "CLUSTER_M": config.cluster_shape[0],
        "CLUSTER_N": config.cluster_shape[1],
        "CLUSTER_K": config.cluster_shape[2],
        "SLAB_ROWS": plan.slab_rows,
        "THREADS": config.num_threads,
        "CONSUMERS": config.num_consumer,
        "TILE_CONSUMERS": config.consumers_a_tile,
        "PING_PONG": config.tile_schedule == "ping_pong",
        "STREAM_K": config.tile_schedule == "stream_k",
        "TURNS_OFFSET": memory.get("turns", 0),
        "SUMS_ARRIVED_OFFSET": memory.get("sums_arrived", 0),
        "TICKET_OFFSET": memory.get("ticket", 0),
        "PRODUCER_REGISTERS": plan.registers[0],
        "CONSUMER_REGISTERS": plan.registers[1],
        "FULL_OFFSET": memory["full"],
        "EMPTY_OFFSET": memory["empty"],
        "FULL_ARRIVALS": plan.full_arrivals,
        "EMPTY_ARRIVALS": plan.empty_arrivals,
        "TILE_BYTES": plan.expected_bytes,
        "STAGING_OFFSET": memory.get("staging", 0),
        "SLOTS": plan.staging_slots,
        "SLOT_BYTES": SLOT_BYTES,
        "PROMOTED": plan.promoted,
        "HAS_SCALES": plan.has_scales,
        "SCALE_BYTES": scale_type.itemsize if scale_type is not None else 1,
        "SCALE_BLOCK": (packed and packed.block) or PROMOTION_INTERVAL,
        "HAS_ZERO_POINTS": plan.has_zero_points,
        "ZERO_POINTS_OFFSET": memory.get("zero_points", 0),
        "SCALE_BATCH_BYTES": plan.scale_batch_bytes,
        "WIDENING": plan.packed_format is not None,
        "PDL_TRIGGER_AT_START": config.pdl_level == 2,
        "PDL_TRIGGER_AT_END": config.pdl_level in (1, 3),
    }


def _instruction_defines(plan: WgmmaPlan, a_mn_major: bool, b_mn_major: bool) -> Defines:
    """Spell the wgmma for this config's N and types."""
    config = plan.config.swapAB() if plan.config.AB_swapped else plan.config
    _, n, k = config.mma_shape
    integers = config.a_type == INT8
    types = f"{'s32' if integers else 'f32'}.{ptx_name(config.a_type)}.{ptx_name(config.b_type)}"
    count, constraint = n // 2, '"+r"' if integers else '"+f"'

    def registers(first: int, length: int) -> str:
        return "{" + ", ".join(f"%{first + i}" for i in range(length)) + "}"

    # After the operands: whether to accumulate, a float's two signs, and what to transpose.
    transposes = [a_mn_major, b_mn_major] if config.a_type.itemsize == 2 else []
    inputs = f"%{count}, %{count + 1}"
    if plan.packed_format:
        inputs, transposes = f"{registers(count, 4)}, %{count + 4}", transposes[1:]
    flags = "" if integers else "".join(f", {int(flag)}" for flag in [1, 1, *transposes])
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}"
    text = f'"{opcode} {registers(0, count)}, {inputs}, " accumulate "{flags};"'
    return {
        "WGMMA(accumulate)": text,
        "WGMMA_SUMS(d)": ", ".join(f"{constraint}(d[{i}])" for i in range(count)),
    }
