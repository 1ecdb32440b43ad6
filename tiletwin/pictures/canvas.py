"""What the pictures share: a figure that shows itself, colours, and grids of labelled cells."""

import io
import math
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MultipleLocator
from PIL import Image

from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, YELLOW, VERMILION, DARK = "#56B4E9", "#F0E442", "#D55E00", "#333333"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, VERMILION, DARK)
GREY, PALE = "#999999", "#E8E8E8"

WIDTH = 9.0  # inches, which at DPI fills a notebook's column
DPI = 100


class Picture(Figure):
    """A matplotlib figure that shows itself in Jupyter, with no backend to choose."""

    def _repr_png_(self) -> bytes:
        """A palette makes the image a third of the size, and notebooks keep their images."""
        full, small = io.BytesIO(), io.BytesIO()
        self.savefig(full, format="png")
        image = Image.open(full).convert("RGB")
        image.quantize(255, Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
        return small.getvalue()


def new_picture(height: float, width: float = WIDTH) -> Picture:
    return Picture(figsize=(width, height), dpi=DPI, layout="constrained", facecolor="white")


def panels(picture: Picture, rows: int = 1, columns: int = 1, **options: Any) -> list[Axes]:
    """Divide a picture into axes, and return them in reading order."""
    found: list[Axes] = list(picture.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in found:
        axes.spines[["top", "right"]].set_visible(False)
    return found


def literal(text: object) -> str:
    """Keep a caller's text as it is. Matplotlib typesets $...$, and keeps _names out of a key."""
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * escaped.startswith("_") + escaped


def ink_on(colour: Any) -> str:
    """Choose black or white, whichever is easier to read on a colour."""
    return "black" if np.dot(to_rgb(colour), (0.299, 0.587, 0.114)) > 0.5 else "white"


def box(
    axes: Axes,
    corner: tuple[float, float],
    size: tuple[float, float],
    colour: Any,
    text: str = "",
    *,
    fontsize: float = 9,
    **style: Any,
) -> None:
    """Draw a filled rectangle, with text in its middle."""
    axes.add_patch(Rectangle(corner, *size, facecolor=colour, **{"edgecolor": "white", **style}))
    if text:
        x, y = corner[0] + size[0] / 2, corner[1] + size[1] / 2
        axes.text(x, y, text, ha="center", va="center", fontsize=fontsize, color=ink_on(colour))


def outline(
    axes: Axes, corner: tuple[float, float], size: tuple[float, float], colour: str = "black"
) -> None:
    frame = Rectangle(corner, *size, fill=False, edgecolor=colour, linewidth=2)
    axes.add_patch(frame).set(clip_on=False, zorder=3)


def cells(axes: Axes, colours: Array, labels: Array | None = None, fontsize: float = 8) -> None:
    """Draw a matrix of RGB colours, with cell (row, column) centred on those coordinates."""
    axes.imshow(colours, aspect="auto", interpolation="nearest")
    whole_ticks(axes)
    if labels is None:
        return
    rows, columns = labels.shape
    axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, "white", linewidth=0.6)
    axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, "white", linewidth=0.6)
    for (row, column), label in np.ndenumerate(labels):
        ink = ink_on(colours[row, column])
        axes.text(column, row, str(label), ha="center", va="center", fontsize=fontsize, color=ink)


def whole_ticks(axes: Axes) -> None:
    """Tick what has been drawn at a power of two, which is where the edges of tiles fall."""
    for axis in (axes.xaxis, axes.yaxis):
        span = float(np.ptp(axis.get_view_interval()))
        axis.set_major_locator(MultipleLocator(2 ** math.ceil(math.log2(max(span / 8, 1)))))


def coloured(numbers: Array, colours: tuple[str, ...] = COLOURS) -> Array:
    """Give each whole number a colour, going round them as often as it takes."""
    return np.asarray(ListedColormap(colours)(numbers % len(colours)))[..., :3]


def legend(picture: Picture, entries: Mapping[str, str | dict[str, Any]], columns: int = 8) -> None:
    """Put a key under the picture. Each entry is a colour, or the keywords of a patch."""
    patches = [
        Patch(label=label, **({"facecolor": style} if isinstance(style, str) else style))
        for label, style in entries.items()
    ]
    picture.legend(
        handles=patches,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
    )


def require_type(value: object, kind: type, what: str, source: str) -> None:
    if not isinstance(value, kind):
        raise InvalidTypeError(
            f"{what} is a {type(value).__name__}, but must be a {kind.__name__}, as from {source}."
        )


def require_names(named: object, most: int, what: str) -> None:
    if not isinstance(named, Mapping):
        raise InvalidTypeError(
            f"{what} is a {type(named).__name__}, but must be a dict that gives each one a name."
        )
    require_count(named, most, what)


def require_count(things: Sized, most: int, what: str) -> None:
    if not 1 <= len(things) <= most:
        raise InvalidValueError(
            f"there are {len(things)} {what}, but a picture has room for 1 to {most}."
        )
