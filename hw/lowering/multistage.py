"""Lower a problem to the mma.sync kernel, `multistage/matmul.cu`."""

import math

import numpy as np

from tiletwin.hw.lowering.copy import aligned_rows
from tiletwin.hw.lowering.groups import groups_argument
from tiletwin.hw.lowering.operands import OperandViews
from tiletwin.hw.lowering.output import Defines, Output, matrix_argument, pair_rows
from tiletwin.hw.lowering.widen import lower_widen
from tiletwin.hw.program.launches import VECTOR_BYTES, Argument, Dim3, Launch, Program, View
from tiletwin.hw.program.source import our_source
from tiletwin.reference.base.element_types import E4M3, FP8_TYPES, INT8, ptx_name
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.multistage.plan import MultistagePlan, TilePlan
from tiletwin.reference.kernels.promotion import PROMOTION_INTERVAL
from tiletwin.reference.layouts.descriptors import Major
from tiletwin.reference.layouts.staging import SLOT_BYTES
from tiletwin.reference.problem import Problem
from tiletwin.reference.scaling.formats import UINT8
from tiletwin.reference.scaling.quantized import FORMATS

MAX_GRID_Y = 65535
MAX_PITCH_BYTES = (2**32 - 1) * VECTOR_BYTES


def lower_multistage(program: Program, output: Output, config: MatmulConfig) -> None:
    """Append the kernel, after whatever copies its operands need."""
    problem, views = output.problem, output.views
    x, x_major = _readable(program, problem, views.a, is_weights=False)
    w, w_major = _readable(program, problem, views.b, is_weights=True)
    a, b = (w, x) if config.AB_swapped else (x, w)
    majors = (w_major, x_major) if config.AB_swapped else (x_major, w_major)
    plan = MultistagePlan(config, problem, majors)
    staging = plan.staging if output.takes_whole_vectors else None

    # Level 3 is the caller's promise about the previous kernel. It cannot cover our own copies.
    waits = config.pdl_level in (1, 2) or (config.pdl_level == 3 and bool(program.launches))
    defines = _plan_defines(plan, problem) | _instruction_defines(plan, problem.gpu)
    defines |= output.strip_defines(config.AB_swapped, staging) | {"PDL_WAIT": waits}
    defines |= {"A_PLAN": tile_constants(plan.a, a), "B_PLAN": tile_constants(plan.b, b)}
    scales = [_block_scales(problem, views.a, False), _block_scales(problem, views.b, True)]
    (a_scales, a_height), (b_scales, b_height) = scales[::-1] if config.AB_swapped else scales
    defines |= {"A_ROWS_PER_SCALE": a_height, "B_ROWS_PER_SCALE": b_height}
    work, grid = _work(output, plan)
    program.launches.append(
        Launch(
            source=our_source("multistage/matmul.cu", defines),
            entry="multistage_matmul",
            grid=grid,
            block=config.block_dim,
            shared_bytes=plan.shared_memory.total_bytes,
            args=(
                _operand(problem, a, plan.a),
                _operand(problem, b, plan.b),
                a_scales,
                b_scales,
                output.argument(),
                work,
            ),
            overlaps_previous=config.pdl_level > 0 and problem.gpu.capability >= 90,
            buffers=plan.shared_memory.buffers,
        )
    )


def tile_constants(tile: TilePlan, data: View) -> str:
    """Spell a tile's plan as `struct TilePlan`."""
    low, high = tile.traded_k_bits
    line_bytes = data.shape[-1 if tile.major == "k" else -2] * tile.itemsize
    members = {
        "rows": tile.rows,
        "depth": tile.depth,
        "itemsize": tile.itemsize,
        "k_major": int(tile.major == "k"),
        "panel_width": tile.panel_width,
        "swizzle": tile.swizzle,
        "traded_low": low,
        "traded_high": high,
        "gated": int(tile.gated),
        "ragged": int(line_bytes % VECTOR_BYTES > 0),
    }
    return "{" + ", ".join(f".{name} = {value}" for name, value in members.items()) + "}"


def _readable(
    program: Program, problem: Problem, views: OperandViews, is_weights: bool
) -> tuple[View, Major]:
    """Return an operand [rows, K] that cp.async can read, and the direction that it runs in."""
    data = views.data
    format = problem.b_format if is_weights else problem.a_format
    if format and problem.widens:
        data = lower_widen(program, FORMATS[format], views, problem.k, problem.a_type)
    if data.is_aligned:
        return data, "k"
    # SwiGLU gathers single rows of the weights, and a group starts on any row of a.
    needs_k_major = problem.order if is_weights else problem.grouping
    if abs(data.strides[-2]) < abs(data.strides[-1]) and not needs_k_major:
        return aligned_rows(program, data.T).T, "mn"
    return aligned_rows(program, data), "k"


def _operand(problem: Problem, data: View, tile: TilePlan) -> Argument:
    """The members of `struct GlobalMatrix`."""
    rows, pitch, pair_offset = data.shape[-2], data.strides[-2 if tile.major == "k" else -1], 0
    if tile.gated:
        pairs = pair_rows(problem, data)
        rows, (pair_offset, pitch, _) = pairs.shape[-2], pairs.strides[-3:]
    if pitch > MAX_PITCH_BYTES:
        raise InvalidValueError(
            f"{data.name} has a stride of {pitch} bytes, and the limit is {MAX_PITCH_BYTES}. "
            "Pass a contiguous copy."
        )
    return (
        data,
        data.matrix_stride * tile.itemsize,
        np.int64(pair_offset),
        np.uint32(pitch // VECTOR_BYTES),
        np.int32(rows),
    )


def _block_scales(problem: Problem, views: OperandViews, is_weights: bool) -> tuple[Argument, int]:
    """The members of `struct BlockScales`, and the rows that share a scale, or 0 with none."""
    rows, format = views.data.shape[-2], problem.b_format if is_weights else problem.a_format
    gate_stride, h_stride = pair_rows(problem, View.dense("w", UINT8, (problem.n,)), 0).strides
    scales = views.scales if problem.is_blockwise else None
    height = FORMATS[format].block_rows if format and problem.is_blockwise else 0
    stack = matrix_argument(scales), scales.matrix_stride if scales else np.int64(0)
    return (*stack, *map(np.int32, (rows, h_stride, gate_stride))), height


def _work(output: Output, plan: MultistagePlan) -> tuple[Argument, Dim3]:
    """Return the members of `struct Work`, and a grid with a CTA for each tile."""
    problem, config, gpu = output.problem, plan.config, output.problem.gpu
    bm, bn, _ = config.block_tile_shape
    slab_rows, columns = (bn, bm) if config.AB_swapped else (bm, bn)
    slab_tiles = cdiv(problem.n, columns)
    down = slab_tiles if config.AB_swapped else problem.most_slabs(bm)
    band = min(down, max(1, round(math.sqrt(gpu.sm_count * plan.resident_ctas(gpu) * bn / bm))))
    members = (slab_tiles, band, problem.k, config.k_slices(problem.k)[0][-1].stop)
    work = (groups_argument(problem, output.views.ends), *map(np.int32, members))
    across = problem.most_slabs(slab_rows) * slab_tiles // down
    if down > MAX_GRID_Y:  # the kernel only counts its CTAs, so a grid can lie flat
        across, down = across * down, 1
    return work, (across, down, config.num_k_partitions)


def _plan_defines(plan: MultistagePlan, problem: Problem) -> Defines:
    config = plan.config
    (bm, bn, bk), (wm, wn, _) = config.block_tile_shape, config.warp_tile
    return {
        "BM": bm,
        "BN": bn,
        "BK": bk,
        "WM": wm,
        "WN": wn,
        "STAGES": config.num_pipeline_stages,
        "K_GROUP_SIZE": config.k_group_size,
        "WARP_K_PARTITIONS": config.num_warp_k_partitions,
        "THREADS": config.num_threads,
        "GROUP_THREADS": config.num_threads // config.num_warp_k_partitions,
        "RESIDENT_CTAS": plan.resident_ctas(problem.gpu),
        "A_OFFSET": plan.shared_memory["a"].offset,
        "B_OFFSET": plan.shared_memory["b"].offset,
        "SLOT_BYTES": SLOT_BYTES,
        "PROMOTED": plan.promoted,
        "PROMOTION_INTERVAL": PROMOTION_INTERVAL,
        "PDL_TRIGGER_AT_START": config.pdl_level == 2,
        "PDL_TRIGGER_AT_END": config.pdl_level in (1, 3),
    }


def _instruction_defines(plan: MultistagePlan, gpu: Gpu) -> Defines:
    """Spell the mma.sync for this config's types."""
    config = plan.config.swapAB() if plan.config.AB_swapped else plan.config
    k, types = config.mma_shape[2], f"{ptx_name(config.a_type)}.{ptx_name(config.b_type)}"
    widen = config.a_type in FP8_TYPES and gpu.capability < 89
    if widen:
        k, types = 16, "f16.f16"
    sums, constraint = ("s32", "r") if config.a_type == INT8 else ("f32", "f")
    return {
        "MMA_SYNC": f'"mma.sync.aligned.m16n8k{k}.row.col.{sums}.{types}.{sums}"',
        "MMA_SUM": f'"+{constraint}"',
        "WIDEN_FP8": widen,
        "A_IS_E4M3": config.a_type == E4M3,
        "B_IS_E4M3": config.b_type == E4M3,
    }
