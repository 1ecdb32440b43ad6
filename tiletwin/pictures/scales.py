"""Block scaling: which elements share a scale, where a scale is stored, and what is lost."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import COLOURS, Picture
from tiletwin.reference.base.arrays import AnyArray, to_numpy
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.scale_tiles import TILE_BYTES, TILE_COLUMNS, TILE_ROWS, tiled_offset
from tiletwin.reference.scaling.quantized import Quantized

_LINE_BYTES = 16


def scale_blocks(q: Quantized) -> Picture:
    """Draw the top left corner of a matrix: its stored elements, and the scale of each block."""
    _require_quantized(q)
    if len(q.shape) != 2 or 0 in q.shape:
        raise InvalidValueError(f"q has shape {q.shape}, but must be a matrix that is not empty.")
    format = q.block_format
    down, across = 16 if format.block_rows == 1 else 2, 4
    block = format.block or q.shape[1]
    elements = q.elements()[: down * format.block_rows, : across * block].astype(float)
    scales = q.block_scales()[:down, :across].astype(float)

    picture = canvas.new_picture(4)
    left, right = canvas.panels(picture, 1, 2, width_ratios=(3, 2))
    image = left.imshow(np.abs(elements), cmap="cividis", aspect="auto", interpolation="nearest")
    image.set_clim(0, 15 if format.is_int4 else format.element_range[1])
    picture.colorbar(image, label="magnitude")
    rows, columns = elements.shape
    left.vlines(np.arange(0, columns, block) - 0.5, -0.5, rows - 0.5, "white", linewidth=3)
    left.hlines(
        np.arange(0, rows, rows if format.per_tensor else format.block_rows) - 0.5,
        -0.5,
        columns - 0.5,
        "white",
    )
    canvas.whole_ticks(left)
    title = f"{format.name}: elements, with a scale for each {format.block_name}"
    left.set(title=title, xlabel="k", ylabel="row")

    usable = scales[np.isfinite(scales) & (scales > 0)]
    shade = LogNorm(usable.min(), 2 * usable.max()) if usable.size else LogNorm(1, 2)
    colours = colormaps["Blues"](0.1 + 0.8 * shade(scales).filled(0))[..., :3]
    canvas.cells(right, colours, np.char.mod("%.3g", scales))
    right.set(title="one scale for each block", xlabel="block along K", ylabel="row of blocks")
    return picture


def scale_atom() -> Picture:
    """Draw where the 4 scales of each of 128 rows lie in the 512 bytes that Blackwell reads."""
    row, column = np.indices((TILE_ROWS, TILE_COLUMNS))
    stored_row = np.empty(TILE_BYTES, int)
    stored_row[tiled_offset(row, column, TILE_COLUMNS)] = row
    lines = stored_row.reshape(-1, _LINE_BYTES)

    picture = canvas.new_picture(5.6, 7.5)
    left, right = canvas.panels(picture, 1, 2, width_ratios=(1, 4))
    canvas.cells(left, canvas.coloured(row // len(lines)))
    left.set(title="128 × 4 scales", xlabel="block along K", ylabel="row")
    left.set_yticks(range(0, TILE_ROWS, len(lines)))
    names = np.char.mod("row %d", lines[:, ::TILE_COLUMNS])
    canvas.cells(right, canvas.coloured(lines[:, ::TILE_COLUMNS] // len(lines)), names)
    starts = range(0, _LINE_BYTES, TILE_COLUMNS)
    right.set_xticks(range(len(starts)), [f"{x}–{x + TILE_COLUMNS - 1}" for x in starts])
    right.set(title="as stored: 32 lines of 16 bytes", xlabel="bytes of the line", ylabel="line")
    return picture


def quantization_error(x: AnyArray, versions: Mapping[str, Quantized]) -> Picture:
    """Draw the error of some quantized versions of `x`: in all, and by the size of the value."""
    canvas.require_names(versions, 6, "versions")
    values = to_numpy(x, "x").astype(float)
    if not (np.isfinite(values).all() and values.any()):
        raise InvalidValueError("x must be finite and not all zero, or it has no relative error.")
    errors = {
        textwrap.fill(canvas.literal(name), 24): _error(values, name, q)
        for name, q in versions.items()
    }
    # A bin is a power of two. Those far below the largest hold too little to matter.
    exponents = np.frexp(values[values != 0])[1] - 1
    bins = [e for e in np.unique(exponents) if e > exponents.max() - 14]

    picture = canvas.new_picture(3.6)
    left, right = canvas.panels(picture, 1, 2, width_ratios=(2, 3))
    totals = [100 * np.linalg.norm(error) / np.linalg.norm(values) for error in errors.values()]
    bars = left.barh(list(errors), totals, color=COLOURS[: len(errors)])
    left.bar_label(bars, fmt="%.1f%%", padding=3)
    left.set_xlim(0, 1.3 * max(totals) or 1)
    left.invert_yaxis()
    left.set(title="The whole tensor", xlabel="‖error‖ / ‖x‖, in %")
    for (name, error), colour, marker in zip(errors.items(), COLOURS, "osD^vP", strict=False):
        relative = np.abs(error[values != 0] / values[values != 0])
        means = [100 * relative[exponents == e].mean() for e in bins]
        right.plot(
            2.0 ** np.array(bins), means, color=colour, marker=marker, label=name, clip_on=False
        )
    right.set_xscale("log", base=2)
    right.set_ylim(bottom=0)
    right.set(title="By the size of the value", xlabel="|x|", ylabel="mean of |error / x|, in %")
    right.legend(frameon=False, fontsize=9)
    return picture


def _error(values: Array, name: str, q: Quantized) -> Array:
    _require_quantized(q)
    if q.shape != values.shape:
        raise InvalidValueError(f"{name!r} has shape {q.shape}, but x has shape {values.shape}.")
    error = np.asarray(to_numpy(q.dequantize()) - values)
    if not np.isfinite(error).all():
        raise InvalidValueError(f"{name!r} holds NaN or infinity, so it has no error to draw.")
    return error


def _require_quantized(q: object) -> None:
    canvas.require_type(q, Quantized, "the tensor", "reference.quantize")
