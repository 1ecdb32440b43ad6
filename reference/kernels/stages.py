"""For any `MatmulConfig`: its map of shared memory, and the exact bytes that a stage holds."""

from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.reference.base.integers import cdiv
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.hopper.plan import WgmmaPlan
from tiletwin.reference.kernels.multistage.plan import MultistagePlan
from tiletwin.reference.layouts import Layout, cut_tile, operand_tile
from tiletwin.reference.layouts.shared_memory import SharedMemoryPlan
from tiletwin.reference.layouts.swizzle import CHUNK_BYTES, LINE_BYTES


def shared_memory_plan(config: MatmulConfig) -> SharedMemoryPlan:
    """Return each buffer's offset, size, alignment, swizzle and stages.

    >>> shared_memory_plan(MatmulConfig())["b"].stage_offset(1)
    40960
    """
    _check_is_config(config)
    return (WgmmaPlan if config.uses_wgmma else MultistagePlan)(config).shared_memory


def stage_layouts(config: MatmulConfig, n: int | None = None) -> dict[str, Layout]:
    """Return where element [row, k] lives in a stage of the buffers "a" and "b".

    With `AB_swapped`, the buffer "a" holds the caller's b. `n` matters only to the wgmma kernel,
    which transposes a [K, N] matrix first if its rows are not whole 16-byte chunks.

    >>> print(stage_layouts(MatmulConfig())["a"])
    (128,(32,1)):(32,(1,4096)) with a 64-byte swizzle
    """
    _check_is_config(config)
    if not config.uses_wgmma:
        plan = MultistagePlan(config)
        return {"a": plan.a.layout, "b": plan.b.layout}
    return {name: _wgmma_layout(config, axis, n) for axis, name in enumerate("ab")}


def stage_bytes(
    config: MatmulConfig, a: AnyArray, b: AnyArray, *, tile: tuple[int, int] = (0, 0), step: int = 0
) -> dict[str, Array]:
    """Return the bytes of one stage of "a" and of "b", once the operands' tiles have landed.

    `tile` counts output tiles along (BM, BN), and `step` counts stages along K. Whatever hangs
    over an edge is zero.
    """
    _check_is_config(config)
    x, w = to_numpy(a, "a"), to_numpy(b, "b")
    w = w if config.transpose_b else w.T
    if (x.dtype, w.dtype) != (config.a_type, config.b_type):
        raise InvalidTypeError(
            f"a is {x.dtype} and b is {w.dtype}, but the config multiplies {config.a_type} by "
            f"{config.b_type}. Convert them, or set a_type and b_type."
        )
    if not (x.ndim == w.ndim == 2 and x.shape[1] == w.shape[1]):
        raise InvalidValueError(
            f"a has shape {x.shape} and b has shape {tuple(b.shape)}, but they must be [M, K] and "
            f"{'[N, K]' if config.transpose_b else '[K, N]'}, as the config's transpose_b says."
        )
    layouts = stage_layouts(config, len(w))
    operands = (w, x) if config.AB_swapped else (x, w)
    stage = {}
    for (name, layout), operand, index in zip(layouts.items(), operands, tile, strict=True):
        rows, depth = layout.sizes
        tiles, steps = cdiv(len(operand), rows), cdiv(x.shape[1], depth)
        if not (0 <= index < tiles and 0 <= step < steps):
            raise InvalidValueError(
                f"tile is {tile} and step is {step}, but the buffer {name} sees {tiles} tiles of "
                f"{steps} steps each. Count from 0, below those."
            )
        stage[name] = layout.to_bytes(cut_tile(operand, (index * rows, step * depth), layout.sizes))
    return stage


def _wgmma_layout(config: MatmulConfig, axis: int, n: int | None) -> Layout:
    """Only 16-bit tiles in whole panels can stay MN-major. All others are transposed beforehand."""
    rows, bk, size = (
        config.block_tile_shape[axis],
        config.block_tile_shape[2],
        config.a_type.itemsize,
    )
    stored_k_by_n = (axis == 1) != config.AB_swapped and not config.transpose_b
    readable = rows * size % LINE_BYTES == 0 and (n or 0) * size % CHUNK_BYTES == 0
    mn_major = stored_k_by_n and size == 2 and readable
    tile = operand_tile(rows, bk, size, "mn" if mn_major else "k", LINE_BYTES)
    # A stage is `k_group_size` such tiles, one after another.
    shape = (tile.shape[0], (tile.shape[1], config.k_group_size))
    return Layout(shape, (tile.stride[0], (tile.stride[1], rows * bk)), size, LINE_BYTES)


def _check_is_config(config: object) -> None:
    if not isinstance(config, MatmulConfig):
        raise InvalidTypeError(
            f"config is a {type(config).__name__}, but must be a MatmulConfig. For Blackwell's "
            "configs, use BlockScaledSmem or SwiGLUKernelConstants."
        )
