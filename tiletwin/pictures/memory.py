"""A config's shared memory and tensor memory, to scale."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import COLOURS, DARK, PALE, Picture
from tiletwin.reference.base.errors import InvalidTypeError
from tiletwin.reference.base.gpus import Gpu, find_gpu
from tiletwin.reference.kernels.blackwell.choice import plan_for
from tiletwin.reference.kernels.blackwell.config import Tcgen05Config
from tiletwin.reference.kernels.blackwell.tensor_memory import COLUMNS, LANES, TensorMemoryPlan
from tiletwin.reference.kernels.config import MatmulConfig
from tiletwin.reference.kernels.stages import shared_memory_plan
from tiletwin.reference.layouts.shared_memory import Buffer, SharedMemoryPlan

KIB = 1024
LEAST_TILE_BYTES = 256  # smaller buffers are barriers and the like, and share one entry of the key


def memory_map(config: MatmulConfig | Tcgen05Config, *, gpu: str | Gpu | None = None) -> Picture:
    """Draw every stage of every buffer, within what one CTA may have on `gpu`.

    By default that is an H100, or for Blackwell's configs a B200, whose tensor memory is drawn too.
    """
    if isinstance(config, MatmulConfig):
        picture = canvas.new_picture(2.1)
        (axes,) = canvas.panels(picture)
        _draw_shared(axes, shared_memory_plan(config), find_gpu(gpu or "h100"), {})
    elif isinstance(config, Tcgen05Config):
        picture, plan = canvas.new_picture(4.2), plan_for(config)
        above, below = canvas.panels(picture, 2)
        colours: dict[str, str] = {}  # scales are in both memories, and keep their colour
        _draw_shared(above, plan.shared_memory, find_gpu(gpu or "b200"), colours)
        _draw_tensor_memory(below, plan.tensor_memory, colours)
    else:
        raise InvalidTypeError(
            f"config is a {type(config).__name__}, but must be a MatmulConfig, a "
            "BlockScaledMatmulConfig or a FusedSwiGLUMatmulConfig. Of a plan, pass its `config`."
        )
    return picture


def _draw_shared(axes: Axes, plan: SharedMemoryPlan, gpu: Gpu, colours: dict[str, str]) -> None:
    room = gpu.shared_bytes_per_cta
    tiles = [buffer for buffer in plan if buffer.stage_bytes >= LEAST_TILE_BYTES]
    _draw_buffers(axes, tiles, room, KIB, " KiB", colours)
    if small := [buffer for buffer in plan if buffer not in tiles]:
        label = f"barriers etc.: {sum(buffer.size for buffer in small)} bytes"
        axes.vlines(small[0].offset / KIB, 0, 1, DARK, linewidth=2, label=label)
    if plan.total_bytes > room:
        axes.axvline(room / KIB, color="black", linestyle="--", label="the limit")
    title = f"Shared memory: {plan.total_bytes:,} of the {gpu.name.upper()}'s {room:,} bytes"
    _finish(axes, title, "KiB")


def _draw_tensor_memory(axes: Axes, plan: TensorMemoryPlan, colours: dict[str, str]) -> None:
    parts = [
        ("accumulator", 0, plan.accumulators, plan.accumulator_columns),
        ("sfa", plan.sfa_column(0), plan.stages, plan.sfa_columns),
        ("sfb", plan.sfb_column(0), plan.stages, plan.sfb_columns),
    ]
    buffers = [
        Buffer(name=name, offset=offset, stages=stages, stage_bytes=columns)
        for name, offset, stages, columns in parts
        if columns
    ]
    _draw_buffers(axes, buffers, COLUMNS, 1, " columns", colours)
    title = f"Tensor memory: {plan.total_columns} of {COLUMNS} columns"
    _finish(axes, title, f"column, of {LANES} cells of 32 bits")


def _draw_buffers(
    axes: Axes,
    buffers: Sequence[Buffer],
    room: int,
    unit: int,
    suffix: str,
    colours: dict[str, str],
) -> None:
    """A buffer that reuses another's bytes goes on a row below."""
    end = max(room, *(buffer.end for buffer in buffers))
    canvas.box(axes, (0, 0), (room / unit, 1), PALE)
    reached: dict[int, int] = {}  # where each row's last buffer ends
    for buffer in buffers:
        row = next(row for row in itertools.count() if reached.get(row, 0) <= buffer.offset)
        reached[row] = buffer.end
        colour = colours.setdefault(buffer.name, COLOURS[len(colours) % len(COLOURS)])
        share = buffer.stage_bytes / end
        is_legible = share > len(str(buffer.stages - 1)) / 60
        width = buffer.stage_bytes / unit
        label = (
            f"{buffer.name}: {buffer.stages} × {width:g}{suffix}"
            + bool(row) * ", reusing the above"
        )
        for stage in range(buffer.stages):
            canvas.box(
                axes,
                (buffer.stage_offset(stage) / unit, row),
                (width, 1),
                colour,
                str(stage) if is_legible else "",
                linewidth=min(1, 50 * share),  # a full edge would hide a thin stage
                label=None if stage else label,
            )
    axes.set(xlim=(0, end / unit), ylim=(len(reached), 0))


def _finish(axes: Axes, title: str, unit: str) -> None:
    axes.set(title=title, xlabel=unit, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
