"""The seeded problems whose digests are recorded. Each is a function of the side that runs it."""

import hashlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tiletwin.reference import Epilogue, MatmulConfig, MatmulKernels
from tiletwin.reference.base.element_types import FLOAT32, Array, as_dtype

Runner = Callable[[ModuleType], Array]

COMPARE = "compare"  # the problem of `tiletwin compare`


def seeded(name: str, shape: tuple[int, ...], dtype: Any = "bfloat16", spread: int = 0) -> Array:
    """Return bell-shaped values, each times a power of two up to `spread` binades either way.

    They come from a hash of `name`, because numpy's generators may change between releases.
    """
    stream = hashlib.shake_128(name.encode()).digest(10 * math.prod(shape))
    *uniform, power = np.frombuffer(stream, "<u2").astype(np.int32).reshape(5, *shape)
    values = np.ldexp(np.sum(uniform, axis=0) / 2**15 - 4, power % (2 * spread + 1) - spread)
    with np.errstate(over="ignore"):
        result: Array = values.astype(np.float32).astype(as_dtype(dtype, "dtype"))
    return result


def compare_operands() -> tuple[Array, Array]:
    return seeded("a", (256, 512)), seeded("b", (512, 192))


def _matmul(dtype: str, shape: tuple[int, int, int], spread: int = 0, **keywords: Any) -> Runner:
    m, n, k = shape
    transposed = keywords.get("transpose_b")

    def run(side: ModuleType) -> Any:
        a = seeded("a", (m, k), dtype, spread)
        b = seeded("b", (n, k) if transposed else (k, n), dtype, spread)
        return side.matmul(a, b, **keywords)

    return run


def _operands(side: ModuleType, a_format: str | None, b_format: str | None) -> list[Any]:
    """Quantize on the side itself, so that the digest covers its quantizers too."""
    arrays = seeded("x", (24, 400), spread=2), seeded("w", (144, 400), spread=2)
    pairs = zip(arrays, (a_format, b_format), strict=True)
    return [side.quantize(x, format) if format else x for x, format in pairs]


def _scaled(a_format: str | None, b_format: str) -> Runner:
    def run(side: ModuleType) -> Any:
        return side.matmul(*_operands(side, a_format, b_format), transpose_b=True, out_dtype="f32")

    return run


def _swiglu(order: str, a_format: str | None = None, b_format: str | None = None) -> Runner:
    def run(side: ModuleType) -> Any:
        x, w = _operands(side, a_format, b_format)
        return side.swiglu(x, w, seeded("bias", (144,)), order=order, out_dtype="f32")

    return run


def _with_epilogue(side: ModuleType) -> Any:
    bias, residual = seeded("bias", (72,), "float32"), seeded("residual", (70, 72))
    epilogue = Epilogue(scale=0.3, bias=bias, relu=True, residual=residual)
    return side.matmul(seeded("a", (70, 136)), seeded("b", (136, 72)), epilogue=epilogue)


_RAGGED = (70, 90, 301)
_CLUSTERED = MatmulConfig(
    mma_shape=(64, 64, 16), num_consumer=2, cluster_shape=(2, 1, 1), partitioned_multicast=True
)
_SPLIT = MatmulConfig(
    c_type=FLOAT32, block_tile_shape=(64, 64, 32), num_k_partitions=3, num_warp_k_partitions=2
)

PROBLEMS: dict[str, Runner] = {
    COMPARE: lambda side: side.matmul(*compare_operands(), out_dtype="float32"),
    "bfloat16, ragged": _matmul("bfloat16", _RAGGED, 8, out_dtype="float32"),
    "bfloat16, overflowing": _matmul("bfloat16", (40, 48, 24), 68, transpose_b=True),
    "bfloat16, cluster": _matmul("bfloat16", (200, 64, 320), config=_CLUSTERED),
    "bfloat16, epilogue": _with_epilogue,
    "float16, with subnormals": _matmul("float16", _RAGGED, 12, out_dtype="float32"),
    "float16, narrowed": _matmul("float16", (64, 64, 128), 7),
    "tf32": _matmul("float32", _RAGGED, 8),
    "e4m3, promoted": _matmul("e4m3", _RAGGED, 4, out_dtype="float32"),
    "e4m3, fast": _matmul("e4m3", _RAGGED, 4, out_dtype="float32", use_fast_accum=True),
    "e5m2, promoted": _matmul("e5m2", _RAGGED, 8, transpose_b=True),
    "mma.sync, split K": _matmul("bfloat16", _RAGGED, 4, config=_SPLIT),
    **{
        f"mma.sync, {dtype}": _matmul(
            dtype, (70, 90, 150), 4, config=MatmulKernels(dtype, c_type="float32").ampere_128x128_4
        )
        for dtype in ("bfloat16", "float32", "e4m3")
    },
    "blockwise FP8": _scaled("fp8_1x128", "fp8_128x128"),
    **{name: _scaled(name, name) for name in ("mxfp8", "mxfp6_e2m3", "mxfp4", "nvfp4")},
    **{f"{name} weights": _scaled(None, name) for name in ("mxfp8", "mxfp4", "nvfp4")},
    **{f"swiglu, {order}": _swiglu(order) for order in ("interleaved", "gate_up", "up_gate")},
    "swiglu, blockwise FP8": _swiglu("gate_up", "fp8_1x128", "fp8_128x128"),
    "swiglu, nvfp4 weights": _swiglu("gate_up", None, "nvfp4"),
}
