"""Measured speeds: side by side, and against what the hardware could do at best."""

from collections.abc import Iterable, Mapping

import numpy as np

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import BLUE, COLOURS, DARK, GREY, Picture
from tiletwin.reference.base.errors import InvalidValueError

TERA = 1e12
_MARKERS = "osD^vPX*"


def bars(values: Mapping[str, float], *, unit: str, peer: str | None = None) -> Picture:
    """Draw a labelled bar for each value. The one named `peer` is grey, and ruled across all."""
    canvas.require_count(values, 40, "values")
    _require_positive(values.values(), "each value")
    if peer is not None and peer not in values:
        raise InvalidValueError(f"peer is {peer!r}, but must be one of {', '.join(values)}.")
    picture = canvas.new_picture(0.8 + 0.3 * len(values), 8)
    (axes,) = canvas.panels(picture)
    colours = [GREY if name == peer else BLUE for name in values]
    drawn = axes.barh(list(map(canvas.literal, values)), list(values.values()), color=colours)
    if peer is not None:
        axes.axvline(values[peer], color=GREY, linestyle="--", zorder=0)
    texts = [f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in values.values()]
    axes.bar_label(drawn, texts, padding=4, bbox={"color": "white", "pad": 1})
    axes.margins(x=0.1, y=0.02)
    axes.invert_yaxis()
    axes.set_xlabel(canvas.literal(unit))
    return picture


def roofline(
    calls: Mapping[str, tuple[float, float, float]],
    *,
    peak_flops: float,
    bandwidth: float,
    title: str = "",
) -> Picture:
    """Place calls under the two limits on speed: the memory's bandwidth and the arithmetic's peak.

    A call is (operations, bytes that it must move, seconds). `peak_flops` is in operations a
    second, and `bandwidth` in bytes a second.
    """
    canvas.require_count(calls, len(COLOURS), "calls")
    _require_positive([peak_flops, bandwidth], "each of peak_flops and bandwidth")
    for name, call in calls.items():
        if np.shape(call) != (3,):
            raise InvalidValueError(f"{name!r} is {call}, not (operations, bytes, seconds).")
        _require_positive(call, f"each number of {name!r}")
    ridge = peak_flops / bandwidth
    intensities = [operations / size for operations, size, _ in calls.values()]
    x = np.array([min(*intensities, ridge / 8) / 2, ridge, max(*intensities, 4 * ridge) * 2])

    picture = canvas.new_picture(4.2)
    (axes,) = canvas.panels(picture)
    label = f"the roof: {bandwidth / TERA:g} TB/s, then {peak_flops / TERA:g} TFLOP/s"
    axes.loglog(x, np.minimum(x * bandwidth, peak_flops) / TERA, color=DARK, label=label)
    for name, intensity, colour, marker in zip(calls, intensities, COLOURS, _MARKERS, strict=False):
        operations, _, seconds = calls[name]
        rate, roof = operations / seconds, min(intensity * bandwidth, peak_flops)
        label = f"{canvas.literal(name)}: {rate / TERA:.0f} TFLOP/s, {rate / roof:.0%} of the roof"
        axes.plot(intensity, rate / TERA, marker, color=colour, ms=8, mec="black", label=label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.grid(color=canvas.PALE)
    axes.set(xlabel="operations for each byte moved", ylabel="TFLOP/s", xlim=(x[0], x[-1]))
    axes.set_title(canvas.literal(title))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return picture


def _require_positive(numbers: Iterable[float], what: str) -> None:
    for number in numbers:
        if not 0 < number < np.inf:
            raise InvalidValueError(f"{what} must be positive and finite, and one is {number}.")
