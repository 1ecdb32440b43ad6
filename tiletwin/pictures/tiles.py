"""Where a tile's elements live: in which banks of shared memory, and in which threads."""

from numbers import Integral

import numpy as np
from matplotlib import colormaps

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import COLOURS, Picture
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts import Fragment, Layout
from tiletwin.reference.layouts.banks import bank
from tiletwin.reference.layouts.fragments import WARP_THREADS

BANKS_A_COLOUR = 4  # 16 bytes: what ldmatrix reads of a row, and what a swizzle moves
MAX_ELEMENTS = 1 << 18
MAX_FRAGMENT_COLUMNS = 32  # as many as have room for a label. Wider fragments repeat these


def banks(*layouts: Layout) -> Picture:
    """Colour tiles by bank, side by side. A column in one colour is read with conflicts."""
    canvas.require_count(layouts, 4, "layouts")
    for layout in layouts:
        canvas.require_type(layout, Layout, "a layout", "layouts.Layout.row_major(8, 64)")
        if len(layout.sizes) != 2 or np.prod(layout.sizes) > MAX_ELEMENTS:
            raise InvalidValueError(
                f"a layout has sizes {layout.sizes}, but must have two axes and at most "
                f"{MAX_ELEMENTS} elements. Draw one tile."
            )
    picture = canvas.new_picture(1.5 + 0.25 * min(16, max(x.sizes[0] for x in layouts)))
    for axes, layout in zip(canvas.panels(picture, 1, len(layouts)), layouts, strict=True):
        groups = bank(layout.addresses()) // BANKS_A_COLOUR
        canvas.cells(axes, canvas.coloured(groups))
        runs = [np.flatnonzero(np.diff(row, prepend=-1, append=-1)) for row in groups]
        across = (max(map(len, runs)) - 1) * len(layouts)
        if len(runs) <= 16 and across <= 32:
            for row, edges in enumerate(runs):
                for start, length in zip(edges, np.diff(edges), strict=False):
                    group = groups[row, start]
                    corner = (start - 0.5, row - 0.5)
                    text = _name(group) if across <= 16 else str(group * BANKS_A_COLOUR)
                    canvas.box(axes, corner, (length, 1), COLOURS[group], text, fontsize=8)
        axes.set(xlabel="column", ylabel="row", title=_title(layout))
    canvas.legend(picture, {f"banks {_name(i)}": colour for i, colour in enumerate(COLOURS)}, 4)
    return picture


def _title(layout: Layout) -> str:
    if layout.swizzle:
        return f"{layout.swizzle}-byte swizzle"
    return "padded" if layout.nbytes > np.prod(layout.sizes) * layout.itemsize else "no swizzle"


def _name(group: int) -> str:
    return f"{group * BANKS_A_COLOUR}–{(group + 1) * BANKS_A_COLOUR - 1}"


def fragment(dealt: Fragment, *, thread: int | None = None) -> Picture:
    """Colour a matrix by the thread that holds each element, and outline those of one `thread`.

    Of a wide matrix, the first 32 columns are drawn.
    """
    canvas.require_type(dealt, Fragment, "the fragment", "layouts.mma_accumulator_fragment()")
    (rows, columns), threads = dealt.shape, len(dealt.row)
    if thread is not None and not (isinstance(thread, Integral) and 0 <= thread < threads):
        raise InvalidValueError(f"thread is {thread!r}, but must be from 0 to {threads - 1}.")
    holders = dealt.thread[:, :MAX_FRAGMENT_COLUMNS]
    shown = holders.shape[1]
    picture = canvas.new_picture(min(9, 1 + 0.22 * rows), min(canvas.WIDTH, 3.5 + 0.25 * shown))
    (axes,) = canvas.panels(picture)
    colours = colormaps["cividis"](holders / (threads - 1))[..., :3]
    canvas.cells(axes, colours, holders, 8 if rows <= 32 else 6)
    holder = "lane" if threads == WARP_THREADS else "thread"
    title = f"The {holder} that holds each element"
    if thread is not None:
        title += f"; {thread} is outlined"
        for row, column in np.argwhere(holders == thread):
            canvas.outline(axes, (column - 0.5, row - 0.5), (1, 1), canvas.VERMILION)
    cut = f" (the first {shown} of {columns})" if shown < columns else ""
    axes.set(xlabel=f"column{cut}", ylabel="row")
    axes.set_title(title, fontsize=11)
    return picture
