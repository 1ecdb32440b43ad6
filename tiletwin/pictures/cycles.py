"""A profile's timeline: what each warp of one CTA waits for, cycle by cycle."""

from collections import defaultdict

from matplotlib.patches import Patch

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import (
    BLUE,
    DARK,
    GREEN,
    GREY,
    ORANGE,
    PALE,
    PINK,
    SKY,
    VERMILION,
    YELLOW,
    Picture,
)
from tiletwin.reference.base.errors import InvalidTypeError, InvalidValueError
from tiletwin.simulator import Profile
from tiletwin.simulator.timing.report import MAX_SPANS

_COLOURS = {
    "long scoreboard": VERMILION,
    "short scoreboard": ORANGE,
    "barrier": PINK,
    "mbarrier": YELLOW,
    "GMMA": SKY,
    "math pipe throttle": SKY,
    "tensor cores": GREEN,
    "TMA": BLUE,
    "cp.async": BLUE,
    "MIO throttle": DARK,
    "LG throttle": "#7A4B00",
}


def cycles(profile: Profile, start: float = 0, end: float | None = None) -> Picture:
    """Draw the first CTA's warps from cycle `start` to `end`. Pale is where a warp is issuing."""
    if not isinstance(profile, Profile):
        raise InvalidTypeError(
            f"profile is a {type(profile).__name__}, but must come from simulator.profile."
        )
    end = max((span.end for span in profile.timeline), default=1) if end is None else end
    if not 0 <= start < end:
        raise InvalidValueError(f"start is {start} and end is {end}, but need 0 <= start < end.")
    bars = defaultdict(list)
    for span in profile.timeline:
        if span.end > start and span.start < end:
            bars[span.warp, span.is_work, span.what].append((span.start, span.end - span.start))
    rows = sorted({(warp, is_work) for warp, is_work, _ in bars})
    picture = canvas.new_picture(1.8 + 0.2 * len(rows))
    (axes,) = canvas.panels(picture)
    lives = {span.warp: span.end for span in profile.timeline if not span.is_work}
    for row, (warp, is_work) in enumerate(rows):
        if not is_work:
            axes.broken_barh([(0, lives[warp])], (row - 0.4, 0.8), color=PALE)
    for (warp, is_work, what), spans in bars.items():
        place = rows.index((warp, is_work)) - 0.4, 0.8
        axes.broken_barh(spans, place, facecolor=_COLOURS.get(what, GREY), linewidth=0)
    labels = [f"warp {warp}'s async work" if is_work else f"warp {warp}" for warp, is_work in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set(xlim=(start, end), ylim=(max(len(rows), 1) - 0.5, -0.5), xlabel="cycles")
    names = sorted({what for _, _, what in bars})
    key = [Patch(color=_COLOURS.get(name, GREY), label=name) for name in names]
    key.append(Patch(color=PALE, label="issuing"))
    picture.legend(handles=key, loc="outside lower center", ncols=5, frameon=False)
    title = f"{profile.kernel}: the limit is {profile.limit}"
    if len(profile.timeline) == MAX_SPANS:
        title += f" (only the first {MAX_SPANS:,} stalls are kept)"
    picture.suptitle(canvas.literal(title))
    return picture
