"""A Hypothesis strategy for valid configs, of every kernel that a GPU can run."""

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from hypothesis import reject
from hypothesis import strategies as st

from tiletwin.reference.base.arguments import as_integer, as_triple
from tiletwin.reference.base.element_types import FP8_TYPES, INT8, OUTPUT_TYPES
from tiletwin.reference.base.errors import InvalidValueError, TiletwinError
from tiletwin.reference.base.gpus import Gpu
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.kernels.blackwell import BlockScaledMatmulConfig, FusedSwiGLUMatmulConfig
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.family import Config
from tiletwin.reference.kernels.hopper.plan import packed_depths, short_heights
from tiletwin.reference.kernels.registry import configure, default_config
from tiletwin.reference.problem import Problem
from tiletwin.testing.values import hostile, hostile_quantized, names_a_format

Fields: TypeAlias = dict[str, Any]
Pick: TypeAlias = Callable[[Sequence[Any]], Any]  # chooses one option; the first is the simplest

_NO_OR_YES = (False, True)
_TRIALS = 200


def configs(
    a: Any = "bfloat16",
    b: Any = None,
    *,
    gpu: str | Gpu = "h100",
    instruction: str | None = None,
    swiglu: bool = False,
    **fixed: Any,
) -> st.SearchStrategy[Config]:
    """Configs that `matmul`, or `swiglu`, accepts for such operands on this GPU.

    `a` and `b` each name an element type or a block-scaled format. `instruction` chooses the
    kernel, and defaults to the GPU's own. Any other keyword pins that field of the config. Tiles
    and rings lean small, so that a small problem still has several tiles and wraps the ring.
    """
    left, right = _sample(a), _sample(a if b is None else b)
    if swiglu:
        bias = hostile((2,), "float32") if fixed.get("use_bias") else None
        product = check_swiglu(left, right, bias, gpu=gpu, order="interleaved")
    else:
        product = check_matmul(left, right, gpu=gpu, transpose_b=True)
    problem = product.problem
    offered = dict.fromkeys([product.instruction, "mma"])
    if instruction is None:
        is_mma_sync = list(fixed.get("mma_shape", ()))[:2] == [16, 8]
        instruction = "mma" if is_mma_sync else product.instruction
    instruction = instruction.lower()
    if instruction not in offered:
        raise InvalidValueError(
            f"instruction is {instruction!r}, but the {problem.gpu.name} multiplies these "
            f"operands with {' or '.join(offered)}."
        )
    _check_pins(problem, instruction, fixed)
    return _valid_configs(problem, instruction, fixed)


def _sample(kind: Any) -> Any:
    return (hostile_quantized if names_a_format(kind) else hostile)((2, 1), kind)


def _check_pins(problem: Problem, instruction: str, fixed: Fields) -> None:
    """Refuse pins that no config can have. Hypothesis would say only that it found no example."""
    names = [field.name for field in dataclasses.fields(_config_type(problem, instruction))]
    if unknown := [name for name in fixed if name not in names]:
        raise InvalidValueError(f"the config has no field {unknown[0]!r}. Use {', '.join(names)}.")
    pick, refusals = random.Random(0).choice, Counter[str]()
    for _ in range(_TRIALS):
        try:
            _build(pick, problem, instruction, fixed)
        except TiletwinError as error:
            refusals[str(error)] += 1
        else:
            return
    raise InvalidValueError(f"no {instruction} config has {fixed}: {refusals.most_common(1)[0][0]}")


@st.composite
def _valid_configs(draw: st.DrawFn, problem: Problem, instruction: str, fixed: Fields) -> Config:
    try:
        return _build(lambda options: draw(st.sampled_from(options)), problem, instruction, fixed)
    except TiletwinError:
        reject()


def _config_type(problem: Problem, instruction: str) -> Any:
    if instruction != "tcgen05":
        return MatmulConfig
    return FusedSwiGLUMatmulConfig if problem.order else BlockScaledMatmulConfig


def _build(pick: Pick, problem: Problem, instruction: str, fixed: Fields) -> Config:
    """Pick fields that are mostly valid, and leave the last word to the product's own checks."""
    fields: Fields = {
        "c_type": pick(OUTPUT_TYPES),
        "transpose_b": bool(problem.b_format or problem.order) or not pick(_NO_OR_YES),
        "AB_swapped": pick(_NO_OR_YES),
    }
    if problem.order:
        fields["register_swiglu"] = pick(_NO_OR_YES)
    if instruction == "tcgen05":
        fields |= _tcgen05_fields(pick, problem)
    else:
        fields |= _summation_fields(pick, problem)
        if instruction == "mma":
            fields |= _mma_fields(pick, problem, fixed)
        else:
            fields |= _wgmma_fields(pick, problem, fixed, fields["num_k_partitions"])
            fields |= pick([{}, _adding_in_the_cluster(fields | fixed)])
    config: Config = _config_type(problem, instruction)(**fields | fixed)
    settled: Fields = {"out_type": config.c_type, "transpose_b": config.transpose_b}
    configure(dataclasses.replace(problem, use_fast_accum=config.use_fast_accum, **settled), config)
    return config


def _pinned_shape(fixed: Fields, field: str) -> tuple[int, int, int] | None:
    return None if fixed.get(field) is None else as_triple(fixed[field], field)


def _width(pick: Pick, step: int) -> int:
    """An instruction's N, which half the time is narrow."""
    return int(pick(range(step, pick([64, 256]) + 1, step)))


def _summation_fields(pick: Pick, problem: Problem) -> Fields:
    has_choice = problem.a_type in FP8_TYPES and not problem.is_blockwise
    return {
        "a_type": problem.a_type,
        "b_type": problem.b_type,
        "num_pipeline_stages": pick([2, 3, 4]),
        "num_k_partitions": pick([1, 1, 2, 3]),
        "split_k_reduction_scheme": pick([1, 2]),
        "use_fast_accum": pick([None, True, False]) if has_choice else None,
    }


def _mma_fields(pick: Pick, problem: Problem, fixed: Fields) -> Fields:
    step = 32 // problem.a_type.itemsize
    warp = pick([16, 32, 64]), pick([16, 32, 64]), step * pick([2, 4])
    warp = _pinned_shape(fixed, "warp_tile_shape") or warp
    if block := _pinned_shape(fixed, "block_tile_shape"):
        warp = min(warp[0], block[0]), min(warp[1], block[1]), block[2]
    return {
        "block_tile_shape": (warp[0] * pick([1, 2]), warp[1] * pick([1, 2]), warp[2]),
        "warp_tile_shape": warp,
        "k_group_size": pick([1, 2] if warp[2] > 2 * step else [1]),
        "num_warp_k_partitions": pick([1, 1, 2, 4]),
    }


def _wgmma_fields(pick: Pick, problem: Problem, fixed: Fields, partitions: int) -> Fields:
    block, depth = _pinned_shape(fixed, "block_tile_shape"), 32 // problem.a_type.itemsize
    counts = [count for count in (1, 2, 3) if not block or block[0] % (64 * count) == 0]
    consumers = as_integer(fixed.get("num_consumer", pick(counts or [1])), "num_consumer")
    schedules = ["cooperative"]
    if fixed.get("num_k_partitions", partitions) == 1:
        schedules += ["stream_k", "ping_pong"] if consumers == 2 else ["stream_k"]
    schedule = fixed.get("tile_schedule", pick(schedules))
    sharing = 1 if schedule == "ping_pong" else consumers
    cluster = pick([(1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1)])
    partitioned = cluster != (1, 1, 1) and pick(_NO_OR_YES)
    pinned = block or _pinned_shape(fixed, "mma_shape")
    coarse = problem.order or partitioned or problem.a_type == INT8
    width = pinned[1] if pinned else _width(pick, 16 if coarse else 8)
    height = 64 * sharing * pick([1, 2] if consumers < 3 and width <= 64 else [1])
    short = short_heights(problem, pick([False, bool(packed_depths(problem))]))
    if short and (consumers, schedule) == (1, "cooperative") and pick(_NO_OR_YES):
        height, cluster, partitioned = short[0], (1, 1, 1), False
    return {
        "mma_shape": (64, width, depth),
        "block_tile_shape": (height, width, 4 * depth),
        "num_consumer": consumers,
        "tile_schedule": schedule,
        "cluster_shape": cluster,
        "partitioned_multicast": partitioned,
        "k_group_size": 1 if problem.is_blockwise else pick([1, 2]),
    }


def _adding_in_the_cluster(fields: Fields) -> Fields:
    down, across, _ = as_triple(fields["cluster_shape"], "cluster_shape")
    partitions = as_integer(fields["num_k_partitions"], "num_k_partitions")
    if not 1 < partitions <= 8 // max(1, down * across):
        return {}
    return {"cluster_shape": (down, across, partitions), "split_k_reduction_scheme": 1}


def _tcgen05_fields(pick: Pick, problem: Problem) -> Fields:
    default: Any = default_config(problem)
    cta_group, group = pick([1, 2]), pick([1, 2])
    rows = 128 if default.scaling_kind else pick([64, 128])
    pairs, cluster_n = pick([1, 2]), pick([1, 2])
    width = _width(pick, (16 if problem.order or problem.a_type == INT8 else 8) * cta_group * pairs)
    return {name: getattr(default, name) for name in ("scaling_kind", "a_type", "b_type")} | {
        "transpose_b": True,
        "mma_shape": (rows * cta_group, width),
        "cta_group": cta_group,
        "cluster_shape": (pairs * cta_group, cluster_n, 1),
        "k_group_size": group,
        "num_pipeline_stages": pick(range(group, 5, group)),
        "num_accum_pipeline_stages": pick([1, 2]),
        "num_clc_pipeline_stages": pick([0, 1, 2]),
        "block_swizzle_size": pick([0, 1, 2]),
        "raster_order": pick(["along_m", "along_n"]),
    }
