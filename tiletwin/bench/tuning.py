"""Check and time many configs of one matmul."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from tiletwin import hw, reference
from tiletwin.bench.operands import has_reference_bits, normal
from tiletwin.bench.timing import require_torch, time_on_gpu
from tiletwin.planning import placeholder, predicted_seconds
from tiletwin.reference.base.progress import Progress
from tiletwin.reference.calls.checking import check_matmul
from tiletwin.reference.kernels.family import Config, Product
from tiletwin.reference.kernels.hopper.choice import build, ranked_tilings
from tiletwin.reference.kernels.registry import configure, family_of


@dataclass(frozen=True)
class Trial:
    config: Config
    seconds: float
    same_bits: bool | None  # None where the time is only predicted

    @property
    def summary(self) -> str:
        config = self.config
        tile, cluster = (
            "×".join(map(str, x)) for x in (config.block_tile_shape, config.cluster_shape)
        )
        more = ", swapped" if config.AB_swapped else ""
        if isinstance(config, reference.MatmulConfig) and config.tile_schedule != "cooperative":
            more += f", {config.tile_schedule}"
        return f"tile {tile}, {config.num_pipeline_stages} stages, cluster {cluster}{more}"


def tune_shape(
    shape: tuple[int, int, int], kinds: tuple[str, str], limit: int, progress: Progress
) -> list[Trial]:
    """Return a trial for each config, with the default first."""
    gpu, torch, (m, n, k) = hw.current_gpu(), require_torch(), shape
    a, b = normal(kinds[0], m, k), normal(kinds[1], n, k)
    product = check_matmul(a, b, gpu=gpu, transpose_b=True)
    configs = _configs(product, limit)
    calls = {str(index): partial(hw.matmul, a, b, config) for index, config in enumerate(configs)}

    # The reference vouches for a corner. Configs that share an instruction must agree on the rest.
    default = calls["0"]().view(torch.uint8)
    verdicts = []
    for config, call in zip(configs, calls.values(), strict=True):
        result = call()
        same = has_reference_bits(result, partial(reference.matmul, config=config), a, b)
        if family_of(config) is product.family:
            same = same and torch.equal(result.view(torch.uint8), default)
        verdicts.append(same)
        progress(len(verdicts) / (len(configs) + 1))
    times = time_on_gpu(calls, rounds=10).values()
    return [Trial(*trial) for trial in zip(configs, times, verdicts, strict=True)]


def rank_shape(
    shape: tuple[int, int, int], kinds: tuple[str, str], gpu: str, limit: int, progress: Progress
) -> list[Trial]:
    """The same with no GPU, by the timing model."""
    m, n, k = shape
    a, b = placeholder(kinds[0], (m, k)), placeholder(kinds[1], (n, k), "--b-dtype")
    product, trials = check_matmul(a, b, gpu=gpu, transpose_b=True), []
    configs = _configs(product, limit)
    for config in configs:
        seconds = predicted_seconds(configure(product.problem, config), a, b, None)
        trials.append(Trial(config, seconds, None))
        progress(len(trials) / len(configs))
    return trials


def _configs(product: Product[Any], limit: int) -> list[Config]:
    return list(islice(dict.fromkeys([product.config, *_candidates(product, limit)]), limit))


def _candidates(product: Product[Any], limit: int) -> Iterator[Config]:
    """None splits K, so none changes a bit of its instruction's result."""
    problem = product.problem
    if product.instruction == "wgmma":
        yield from (build(problem, tiling) for tiling in islice(ranked_tilings(problem), limit))
        return
    kernels = reference.MatmulKernels(problem.a_type, problem.b_type, problem.out_type, True)
    for preset in kernels.presets.values():
        for stages in (2, 3, 4, 5):
            for swapped in (False, True):
                config = replace(preset, num_pipeline_stages=stages, AB_swapped=swapped)
                try:
                    configure(problem, config)
                except reference.InvalidValueError:
                    continue  # it does not fit this GPU
                yield config
