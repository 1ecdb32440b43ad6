"""Choose a Blackwell config for a problem, and check that a given one suits it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tiletwin.reference.base.element_types import DType
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv, round_up
from tiletwin.reference.kernels.blackwell.block_scaled_smem import BlockScaledSmem
from tiletwin.reference.kernels.blackwell.config import (
    ATOM_ROWS,
    BlockScaledMatmulConfig,
    FusedSwiGLUMatmulConfig,
    Tcgen05Config,
)
from tiletwin.reference.kernels.blackwell.descriptors import width_step
from tiletwin.reference.kernels.blackwell.swiglu_constants import SwiGLUKernelConstants
from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS
from tiletwin.reference.kernels.promotion import promotes
from tiletwin.reference.problem import Problem
from tiletwin.reference.scaling.formats import FORMATS

MAX_GRID_Y = 65535


def default_config(problem: Problem) -> Tcgen05Config | None:
    """Pick the tile that needs the fewest waves. None leaves promoted FP8 to mma.sync."""
    return None if promotes("tcgen05", problem) else _best_config(problem)


def check_config(problem: Problem, config: Tcgen05Config) -> None:
    """Refuse a Blackwell config that is valid in itself, but not for this problem."""
    gpu = problem.gpu
    name = type(config).__name__
    if gpu.family_capability != 100:
        raise InvalidValueError(
            f"config is a {name}, whose kernel needs tcgen05, and the {gpu.name} is {gpu.arch}. "
            "Use a B200, a MatmulConfig, or no config."
        )
    wanted = FusedSwiGLUMatmulConfig if problem.order else BlockScaledMatmulConfig
    if not isinstance(config, wanted):
        call = "swiglu" if problem.order else "matmul"
        raise InvalidTypeError(f"config is a {name}, but {call} takes a {wanted.__name__}.")
    if problem.is_blockwise:
        raise InvalidValueError(
            f"config is a {name}, but tcgen05 cannot apply the float32 scales of "
            f"{problem.a_format}. Use a MatmulConfig for mma.sync, or no config."
        )
    needed = _operands(problem)
    if (given := (config.scaling_kind, config.a_type, config.b_type)) != needed:
        raise InvalidTypeError(
            f"the config has {_spell(*given)}, but these operands need {_spell(*needed)}."
        )
    if promotes("tcgen05", problem):
        raise InvalidValueError(
            "use_fast_accum is False, but the tcgen05 kernels sum all of K in tensor memory, "
            "which keeps float32's precision. Leave use_fast_accum out, or pass no config."
        )
    if isinstance(config, FusedSwiGLUMatmulConfig) and config.use_bias != problem.has_bias:
        raise InvalidValueError(
            f"the config's use_bias is {config.use_bias}, but there is "
            f"{'a' if problem.has_bias else 'no'} bias. Set use_bias={problem.has_bias}."
        )
    if (across := grid_for(problem, config)[1]) > MAX_GRID_Y:
        raise InvalidValueError(
            f"the product is {across} tiles across, but a grid has at most {MAX_GRID_Y} that way. "
            f"Set AB_swapped={not config.AB_swapped}, or widen mma_shape."
        )
    plan_for(config)


def grid_for(problem: Problem, config: Tcgen05Config) -> tuple[int, int, int]:
    """Return a grid with a CTA for every tile that the groups could need."""
    return config.grid_dim(problem.most_slabs(config.slab_rows) * config.slab_rows, problem.n)


def plan_for(config: Tcgen05Config, bias_type: Any = None) -> Any:
    """Return the `SwiGLUKernelConstants` or the `BlockScaledSmem` of a config."""
    if isinstance(config, FusedSwiGLUMatmulConfig):
        return SwiGLUKernelConstants(config, bias_type=bias_type)
    assert isinstance(config, BlockScaledMatmulConfig)
    return BlockScaledSmem(config)


@dataclass(frozen=True)
class _Tiling:
    cta_group: int
    swapped: bool
    mma_m: int
    mma_n: int
    waves: int
    overflows_grid: bool

    @property
    def block_m(self) -> int:
        return self.mma_m // self.cta_group


@lru_cache(maxsize=256)
def _best_config(problem: Problem) -> Tcgen05Config:
    scaling_kind, a_type, b_type = _operands(problem)
    # The fewest waves win, then the smallest tile, then the first.
    tiling = min(
        _tilings(problem, scaled=scaling_kind is not None),
        key=lambda tiling: (tiling.overflows_grid, tiling.waves, tiling.mma_m * tiling.mma_n),
    )
    accumulators = min(2, tiling.waves)
    if scaling_kind and tiling.mma_n > COLUMNS // 4:
        accumulators = 1  # two would leave the scales too few columns
    fields: dict[str, Any] = {
        "scaling_kind": scaling_kind,
        "a_type": a_type,
        "b_type": b_type,
        "c_type": problem.out_type,
        "transpose_b": problem.transpose_b,
        "mma_shape": (tiling.mma_m, tiling.mma_n),
        "cta_group": tiling.cta_group,
        "cluster_shape": (tiling.cta_group, 1, 1),
        "AB_swapped": tiling.swapped,
        "num_accum_pipeline_stages": accumulators,
        "num_clc_pipeline_stages": 0 if tiling.waves == 1 else 2,
        "block_swizzle_size": _swizzle_size(tiling, problem),
    }
    config_type: type[Tcgen05Config] = BlockScaledMatmulConfig
    if problem.order:
        config_type = FusedSwiGLUMatmulConfig
        fields |= {"use_bias": problem.has_bias, "register_swiglu": True}
    k_tiles = cdiv(problem.k, config_type(**fields).k_tile_elements)
    return config_type(**fields, k_group_size=_k_group_size(tiling, k_tiles))


def _tilings(problem: Problem, scaled: bool) -> Iterator[_Tiling]:
    """List the candidates. A few rows go on the instruction's N, and all else runs on pairs."""
    groups, m = problem.typical_groups
    m, n = max(m, 1), max(problem.n, 1)
    if m >= 256:
        m = round_up(m, 64)  # so that batches of about one size share a kernel
    cta_group = 1 if m < 32 and problem.most_slabs(8) <= MAX_GRID_Y else 2
    at_once = max(problem.gpu.sm_count // cta_group, 1)
    for swapped in (True,) if cta_group == 1 else (False, True):
        rows, columns = (n, m) if swapped else (m, n)
        step = width_step(problem.a_type, cta_group)
        widest = min(round_up(columns, step), 256)
        if cta_group == 1:
            widths = range(step, widest + 1, step)
        else:
            widths = range(widest, min(widest, 32) - 1, -step)
        for block_m in (ATOM_ROWS,) if scaled else (64, 128):
            mma_m = block_m * cta_group
            for mma_n in widths:
                across = cdiv(columns, mma_n)
                waves = cdiv(max(groups, 1) * cdiv(rows, mma_m) * across, at_once)
                across = problem.most_slabs(mma_n) if swapped and problem.grouping else across
                yield _Tiling(cta_group, swapped, mma_m, mma_n, waves, across > MAX_GRID_Y)


def _k_group_size(tiling: _Tiling, k_tiles: int) -> int:
    """The MMAs of a small tile are too short to hide a barrier each, so hand over several."""
    area = tiling.block_m * tiling.mma_n
    if area <= 1024 and k_tiles % 4 == 0:
        return 4
    return 2 if area <= 6144 and k_tiles % 2 == 0 else 1


def _swizzle_size(tiling: _Tiling, problem: Problem) -> int:
    """Pick the strip width for which one wave of CTAs reads the fewest rows of A and B."""
    if tiling.waves < 4:
        return 0
    tiles_down = cdiv(max(problem.m, 1), tiling.block_m)

    def rows_read(width: int) -> int:
        length = cdiv(problem.gpu.sm_count, width)
        strips = cdiv(length, tiles_down)
        return min(length, tiles_down) * tiling.block_m + width * strips * tiling.mma_n

    return min((1, 2, 4, 8), key=rows_read)


def _operands(problem: Problem) -> tuple[str | None, DType, DType]:
    """One instruction has one type of scale. Any other pair is widened to bfloat16."""
    if problem.a_format and problem.b_format:
        a, b = FORMATS[problem.a_format], FORMATS[problem.b_format]
        if a.is_microscaled and a.scale == b.scale:
            return a.name, a.element, b.element
    return None, problem.a_type, problem.b_type


def _spell(scaling_kind: str | None, a_type: DType, b_type: DType) -> str:
    return f"scaling_kind={scaling_kind!r}, a_type={a_type.name!r}, b_type={b_type.name!r}"
