"""Orders of work: a packed B, the CPU's loops, and the output tiles of a GPU."""

import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import BLUE, COLOURS, PALE, Picture
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.integers import round_up
from tiletwin.reference.cpu import InnerKernelID, KernelConfig, TileStep
from tiletwin.reference.cpu.packing import pack_panels

MAX_CALLS = 200
MAX_ROWS_OF_CALLS = 25


def packed_b(
    k: int, n: int, *, config: KernelConfig, kernel_id: InnerKernelID = InnerKernelID.DEFAULT
) -> Picture:
    """Number a small [K, N] tile's elements by their place in memory, before and after packing."""
    canvas.require_type(config, KernelConfig, "config", "reference.KernelConfig(...)")
    canvas.require_type(kernel_id, InnerKernelID, "kernel_id", "reference.InnerKernelID.DEFAULT")
    width, interleave = config.kernel_cols // kernel_id.rows_per_vector, kernel_id.interleave
    rows, columns = round_up(k, interleave), round_up(n, config.kernel_cols)
    if not (0 < rows <= 16 and 0 < columns <= 16):
        raise InvalidValueError(
            f"padded, the tile is {rows} × {columns}, but a picture has room for 1 to 16 each way. "
            "Use a toy config, with kernel_cols=4, say."
        )
    names = np.arange(rows * columns).reshape(rows, columns)
    packed = pack_panels(names, columns, rows, width, interleave)
    place = np.argsort(packed, axis=None).reshape(rows, columns)
    colours = canvas.coloured(names % columns // width)
    colours[k:] = colours[:, n:] = canvas.coloured(np.array(0), (PALE,))

    picture = canvas.new_picture(1.4 + 0.3 * rows)
    left, right = canvas.panels(picture, 1, 2, width_ratios=(max(n, 4), columns))
    canvas.cells(left, colours[:k, :n], np.arange(k * n).reshape(k, n))
    canvas.cells(right, colours, place)
    left.set(title="Place in memory: as given", xlabel="n", ylabel="k", ylim=right.get_ylim())
    right.set(title="packed", xlabel="n", ylabel="k")
    key = {f"panel {i}": COLOURS[i % len(COLOURS)] for i in range(columns // width)}
    canvas.legend(picture, key | {"zeros": PALE}, 9)
    return picture


def loop_order(steps: Iterable[TileStep]) -> Picture:
    """Number the microkernel calls of `TiledMatmul(...).steps()` on the blocks of C."""
    steps = list(steps)
    for step in steps:
        canvas.require_type(step, TileStep, "a step", "reference.TiledMatmul(...).steps()")
    calls = [step for step in steps if step.kind == "microkernel"]
    canvas.require_count(calls, MAX_CALLS, "microkernel calls")
    depths = sorted({(call.offset.K, call.shape.K) for call in calls})
    canvas.require_count(depths, 4, "tiles of K")
    canvas.require_count({call.offset[1:] for call in calls}, len(COLOURS), "tiles of B")
    rows = {call.offset.M for call in calls}
    canvas.require_count(rows, MAX_ROWS_OF_CALLS, "blocks of rows")

    picture = canvas.new_picture(max(3.2, 1 + 0.3 * len(rows)))
    every = dict(zip(depths, canvas.panels(picture, 1, len(depths), sharey=True), strict=True))
    by_tile = itertools.groupby(enumerate(calls), lambda call: call[1].offset[1:])
    for tile, (_, numbered) in enumerate(by_tile):
        for number, (_, offset, shape, _) in numbered:
            colour, axes = COLOURS[tile % len(COLOURS)], every[offset.K, shape.K]
            canvas.box(axes, (offset.N, offset.M), (shape.N, shape.M), colour, str(number))
    for (k, depth), axes in every.items():
        axes.autoscale(tight=True)
        canvas.whole_ticks(axes)
        axes.set(title=f"adding k = {k} to {k + depth - 1}", xlabel="column of C")
    every[depths[0]].set_ylabel("row of C")
    every[depths[0]].invert_yaxis()
    picture.supxlabel("Calls of one colour read the same packed tile of B.", fontsize=10)
    return picture


def tile_order(orders: Mapping[str, Sequence[tuple[int, int]]], *, in_flight: int) -> Picture:
    """Number output tiles, given as (row, column) in order, and colour the first `in_flight`."""
    canvas.require_names(orders, 3, "orders")
    if not isinstance(in_flight, Integral) or in_flight < 1:
        raise InvalidValueError(f"in_flight is {in_flight!r}, but must be a count of 1 or more.")
    picture = canvas.new_picture(4)
    for axes, name in zip(canvas.panels(picture, 1, len(orders)), orders, strict=True):
        canvas.require_count(orders[name], 1 << 16, "tiles")
        tiles = np.asarray(orders[name])
        if tiles.shape[1:] != (2,) or tiles.dtype.kind not in "iu":
            raise InvalidValueError(f"the order {name!r} must be pairs of integers: (row, column).")
        rows, columns = tiles.T
        shape = (rows.max() + 1, columns.max() + 1)
        if min(rows.min(), columns.min()) < 0 or not (
            len(rows) == len(set(zip(rows, columns, strict=True))) == np.prod(shape)
        ):
            raise InvalidValueError(f"the order {name!r} must list each tile of a grid once.")
        turn = np.empty(shape, int)
        turn[rows, columns] = range(len(rows))
        is_legible = shape[0] <= 16 and shape[1] <= 32 // len(orders)
        colours = canvas.coloured((turn < in_flight).astype(int), (PALE, BLUE))
        canvas.cells(axes, colours, turn if is_legible else None)
        strips = f"{len(set(rows[:in_flight]))} of A and {len(set(columns[:in_flight]))} of B"
        title = textwrap.fill(canvas.literal(name), 84 // len(orders))
        axes.set_title(f"{title}\nstrips read: {strips}", fontsize=10)
        axes.set(xlabel="tile along N", ylabel="tile along M")
    canvas.legend(picture, {f"the first {in_flight}, in flight together": BLUE, "later": PALE})
    return picture
