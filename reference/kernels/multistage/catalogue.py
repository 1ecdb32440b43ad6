"""`MatmulKernels`: the named configs of the multistage kernel, and a rule that picks among them."""

import os
from dataclasses import dataclass, replace
from typing import Any

from tiletwin.reference.base.arguments import as_integer, as_triple
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.config import MatmulConfig

MAX_K_PARTITIONS = 8
MIN_PARTITION_DEPTH = 1024
MAX_WAVES_TO_SPLIT = 3  # with more waves than this, the GPU is busy enough already

_TUNING_DEFAULTS = {
    "TUNE_BM": 128,
    "TUNE_BN": 128,
    "TUNE_BK": 32,
    "TUNE_WM": 64,
    "TUNE_WN": 64,
    "TUNE_NUM_STAGES": 4,
    "TUNE_NUM_K_PARTITIONS": 1,
    "TUNE_NUM_WARP_K_PARTITIONS": 1,
}


@dataclass(frozen=True)
class MatmulKernels:
    """The catalogue for some types. Names read architecture_BNxBM_stages: N comes first.

    >>> MatmulKernels(a_type="float32").ampere_256x128_3.block_tile_shape
    (128, 256, 32)
    """

    a_type: Any = "bfloat16"
    b_type: Any = None  # by default, a_type
    c_type: Any = None  # by default a_type, or bfloat16 for FP8
    transpose_b: bool = False

    def __post_init__(self) -> None:
        config = self._config()
        for field in ("a_type", "b_type", "c_type"):
            object.__setattr__(self, field, getattr(config, field))

    @property
    def ampere_128x128_4(self) -> MatmulConfig:
        return self._config(block_tile_shape=(128, 128, self._bk_base))

    @property
    def hopper_128x128_4(self) -> MatmulConfig:
        """The same as `ampere_128x128_4`: it is an `mma_shape` that selects wgmma."""
        return self.ampere_128x128_4

    @property
    def ampere_256x64_4(self) -> MatmulConfig:
        return self._config(block_tile_shape=(64, 256, self._bk_base))

    @property
    def ampere_256x128_3(self) -> MatmulConfig:
        return self._config(block_tile_shape=(128, 256, 2 * self._bk_base), num_pipeline_stages=3)

    @property
    def presets(self) -> dict[str, MatmulConfig]:
        """The fixed entries, by name."""
        names = ("ampere_128x128_4", "ampere_256x64_4", "ampere_256x128_3", "hopper_128x128_4")
        return {name: getattr(self, name) for name in names}

    def tuning_config(self, **values: int) -> MatmulConfig:
        """Build a config from `TUNE_*` values: an argument, else the environment, else a default.

        The names are TUNE_BM, TUNE_BN, TUNE_BK, TUNE_WM, TUNE_WN, TUNE_NUM_STAGES,
        TUNE_NUM_K_PARTITIONS and TUNE_NUM_WARP_K_PARTITIONS.

        >>> MatmulKernels().tuning_config(TUNE_BN=256, TUNE_NUM_STAGES=3).name
        'kernel_bfloat16_bfloat16_256x128_3_NN'
        """
        if unknown := sorted(values.keys() - _TUNING_DEFAULTS.keys()):
            raise InvalidValueError(
                f"{unknown[0]} is not a tuning value. Use {', '.join(_TUNING_DEFAULTS)}."
            )
        # A stage must hold two instructions, and FP8's are 32 deep.
        defaults = _TUNING_DEFAULTS | {"TUNE_BK": max(_TUNING_DEFAULTS["TUNE_BK"], self._bk_base)}
        tune = {
            name: as_integer(values[name], name)
            if name in values
            else _from_environment(name, default)
            for name, default in defaults.items()
        }
        return self._config(
            block_tile_shape=(tune["TUNE_BM"], tune["TUNE_BN"], tune["TUNE_BK"]),
            warp_tile_shape=(tune["TUNE_WM"], tune["TUNE_WN"], tune["TUNE_BK"]),
            num_pipeline_stages=tune["TUNE_NUM_STAGES"],
            num_k_partitions=tune["TUNE_NUM_K_PARTITIONS"],
            num_warp_k_partitions=tune["TUNE_NUM_WARP_K_PARTITIONS"],
        )

    @property
    def _bk_base(self) -> int:
        """The depth that makes a row of a tile 64 bytes."""
        return 64 // int(self.a_type.itemsize)

    def _config(self, **fields: Any) -> MatmulConfig:
        return MatmulConfig(
            a_type=self.a_type,
            b_type=self.b_type,
            c_type=self.c_type,
            transpose_b=self.transpose_b,
            **fields,
        )


def select_config(
    m: int,
    n: int,
    k: int,
    *,
    a_type: Any = "bfloat16",
    b_type: Any = None,
    c_type: Any = None,
    transpose_b: bool = False,
    gpu: str | Gpu = "h100",
) -> MatmulConfig:
    """Pick the preset and the split of K that leave the busiest SM the least to do.

    A split changes the order of summation, so with this config a row's bits depend on M. That is
    why no call uses it unless you pass it.

    >>> select_config(128, 4096, 8192, gpu="a100").name
    'kernel_bfloat16_bfloat16_128x128_4_k3_NN'
    """
    if min(as_triple((m, n, k), "the shape")) < 0:
        raise InvalidValueError(f"the shape is {m} × {n} × {k}, but no size may be negative.")
    gpu = find_gpu(gpu)
    kernels = MatmulKernels(a_type, b_type, c_type, transpose_b)
    presets = [(kernels.ampere_128x128_4, 1), (kernels.ampere_256x64_4, 1)]
    if gpu.capability == 80:
        presets.append((kernels.ampere_256x128_3, 2))  # it is only ever chosen with a split

    candidates = []
    for preset, fewest_partitions in presets:
        if preset.shared_mem_usage > gpu.shared_bytes_per_cta:
            continue
        bm, bn, _ = preset.block_tile_shape
        blocks = cdiv(m, bm) * cdiv(n, bn)
        unsplit_waves = cdiv(blocks, gpu.sm_count)
        most_partitions = MAX_K_PARTITIONS if unsplit_waves <= MAX_WAVES_TO_SPLIT else 1
        for partitions in range(fewest_partitions, most_partitions + 1):
            waves = cdiv(partitions * blocks, gpu.sm_count)
            if k // partitions >= MIN_PARTITION_DEPTH and waves <= 2 * unsplit_waves:
                cost = bm * bn * (k // partitions) * waves
                candidates.append(((cost, waves), replace(preset, num_k_partitions=partitions)))
    if not candidates:
        return kernels.ampere_128x128_4
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    try:
        return int(text)
    except ValueError:
        raise InvalidValueError(
            f"the environment's {name} is {text!r}, but must be an integer such as {default}."
        ) from None
