"""Pipelines over time: a ring's ideal schedule, and what the warps of a simulated run did."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from tiletwin.pictures import canvas
from tiletwin.pictures.canvas import COLOURS, DARK, GREY, PALE, VERMILION, Picture
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.layouts.rings import Schedule
from tiletwin.simulator import Event, Finding, Run

MAX_EVENTS = 1000  # beyond this, bars are thinner than a pixel
MAX_STAGES = 8  # a track has a strip for each, and then starts again at the top
STAGE_COLOURS = COLOURS[:6]  # vermilion is kept for faults
WARPGROUP_WARPS = 4

_WAITS = ("wait", "stuck")
_STAGE = re.compile(r"(?:stage |\[)(\d+)")
_BARRIER = re.compile(r"mbarrier (\w+)")
_WAITING: dict[str, Any] = {"facecolor": PALE, "edgecolor": GREY}
_STUCK: dict[str, Any] = {"facecolor": "white", "edgecolor": VERMILION, "hatch": "xxx"}
_SUSPECT: dict[str, Any] = {"facecolor": VERMILION, "alpha": 0.18, "linewidth": 0}
_LABEL: dict[str, Any] = {
    "color": VERMILION,
    "weight": "bold",
    "va": "center",
    "bbox": {"facecolor": "white", "edgecolor": VERMILION, "boxstyle": "round,pad=0.25"},
}


class _Bar(NamedTuple):
    """Events that overlap on one strip, such as a stage's copies, drawn as one."""

    events: list[Event]
    row: int
    top: float
    height: float

    @property
    def start(self) -> int:
        return self.events[0].start

    @property
    def end(self) -> int:
        return max(event.end for event in self.events)

    @property
    def middle(self) -> float:
        return self.top + self.height / 2


def schedule(*schedules: Schedule) -> Picture:
    """Draw when each step is loaded and multiplied, for one or more rings on one time axis."""
    canvas.require_count(schedules, 6, "schedules")
    for one in schedules:
        canvas.require_type(one, Schedule, "a schedule", "reference.Ring(...).schedule(...)")
        canvas.require_count(one.issued, 64, "steps")
    heights = [one.stages + 1 for one in schedules]
    picture = canvas.new_picture(0.5 + sum(0.45 + 0.24 * height for height in heights))
    every = canvas.panels(picture, len(schedules), sharex=True, height_ratios=heights)
    end = max(one.total_time for one in schedules)
    for axes, one in zip(every, schedules, strict=True):
        times = zip(one.issued, one.landed, one.started, one.finished, strict=True)
        for step, (issued, landed, started, finished) in enumerate(times):
            stage = step % one.stages
            for row, start, stop in [(stage, issued, landed), (one.stages, started, finished)]:
                text = str(step) if stop - start > end / 45 else ""
                canvas.box(axes, (start, row - 0.4), (stop - start, 0.8), _colour(stage), text)
        loads = [f"load into stage {stage}" for stage in range(one.stages)]
        axes.set_yticks(range(one.stages + 1), [*loads, "multiply"], fontsize=9)
        axes.set(xlim=(0, end), ylim=(one.stages + 0.6, -0.6))
        stages = f"{one.stages} stage{'s' * (one.stages > 1)}"
        title = f"{stages}: the tensor cores work {one.utilization:.0%} of the time"
        axes.set_title(title, fontsize=11)
    every[-1].set_xlabel("time (a bar is numbered by its step along K)")
    return picture


def timeline(
    run: Run,
    *,
    roles: Mapping[str, Iterable[int]] | None = None,
    cta: tuple[int, int, int] = (0, 0, 0),
    only: str | Iterable[str] | None = None,
) -> Picture:
    """Draw one CTA's waits, arrivals and asynchronous work by role and stage.

    The run's first race or deadlock is marked. `roles` names groups of warps, and leaves the other
    warps out. By default, warps that do the same kinds of thing form a role. `only` keeps the
    tracks whose activity holds one of some words, such as "TMA". A long run is cut to the 1000
    events around its fault, or else to its first 1000.
    """
    canvas.require_type(run, Run, "run", "simulator.launch, or the `runs` of simulator.matmul")
    events = [event for event in run.events if event.cta == tuple(cta) and _activity(event)]
    role_of = _roles(events) if roles is None else _by_warp(roles)
    events = [event for event in events if event.warp in role_of]
    if not events:
        raise InvalidValueError(
            f"those warps of CTA {cta} wait on no mbarrier and start no asynchronous work, so "
            "there is nothing to draw. Check `cta` and `roles`, or print the run."
        )
    if only is not None:
        events = _named(events, [only] if isinstance(only, str) else list(only))
    fault = next((error for error in run.errors if error.kind in ("race", "deadlock")), None)
    clash = _clash(fault, events) if fault and fault.kind == "race" else None
    shown, first, last = _window(events, fault, clash)
    tracks = _tracks(shown, role_of)
    stages = {stage % MAX_STAGES for event in shown if (stage := _stage(event)) is not None}
    strips = max(stages, default=0) + 1

    track_inches = max(0.3, min(0.26 + 0.05 * max(strips, 3), 5 / len(tracks)))
    picture = canvas.new_picture(1.2 + track_inches * len(tracks) + 0.5 * bool(fault))
    (axes,) = canvas.panels(picture)
    is_stuck = any(event.kind == "stuck" for event in shown)
    right = last + 1 + (last - first) * (0.2 if is_stuck else 0.01)
    axes.set(xlim=(first - 1, right), ylim=(len(tracks) - 0.5, -0.5))
    bars = [bar for row, track in enumerate(tracks.values()) for bar in _bars(track, row, strips)]
    for bar in bars:
        _draw_bar(axes, bar)
    _label_tracks(axes, list(tracks))
    cut = f"; {len(shown)} of {len(events)} events" if len(shown) < len(events) else ""
    axes.set_xlabel(f"order of events in the simulator (not time{cut})")

    key: dict[str, Any] = {f"stage {stage}": _colour(stage) for stage in sorted(stages)}
    if any(_stage(event) is None and event.kind not in _WAITS for event in shown):
        key["outside the ring"] = DARK
    if any(event.kind == "wait" for event in shown):
        key["waiting"] = _WAITING
    if is_stuck:
        key["waiting forever"] = _STUCK
    if fault:
        *_, line = fault.where.chain()
        title = textwrap.fill(f"{fault.kind} at {line}: {fault.message}", 104, max_lines=4)
        picture.suptitle(canvas.literal(title), fontsize=10, color=VERMILION, weight="bold")
        if clash:
            _mark_clash(axes, clash, bars)
            key["both under way"] = _SUSPECT
        elif fault.kind == "race" and (rows := _rows_at(fault, bars)):
            for row in rows:
                axes.axhspan(row - 0.5, row + 0.5, zorder=0, **_SUSPECT)
            key["at a line of the race"] = _SUSPECT
    canvas.legend(picture, key, columns=len(key) if len(key) <= 7 else (len(key) + 1) // 2)
    return picture


# ---- Which events go where


def _activity(event: Event) -> str:
    """Name an event's track. Waits on anything but an mbarrier have none, unless they never end."""
    if event.kind not in (*_WAITS, "arrive"):
        return "" if event.kind == "phase" else event.kind
    verb = "arrive on" if event.kind == "arrive" else "wait for"
    if barrier := _BARRIER.match(event.name):
        return f"{verb} {barrier[1]}"
    return f"{verb} {event.name}" if event.kind == "stuck" else ""


def _named(events: Sequence[Event], words: Sequence[str]) -> list[Event]:
    activities = sorted(set(map(_activity, events)))
    kept = {activity for activity in activities if any(word in activity for word in words)}
    if not kept:
        raise InvalidValueError(
            f"only is {words}, which leaves no track. There are: {', '.join(activities)}."
        )
    return [event for event in events if _activity(event) in kept]


def _stage(event: Event) -> int | None:
    """The slots that results leave from are numbered too, but they are no part of the ring."""
    found = _STAGE.search(event.name)
    return int(found[1]) if found and event.kind != "TMA store" else None


def _colour(stage: int | None) -> str:
    return DARK if stage is None else STAGE_COLOURS[stage % len(STAGE_COLOURS)]


def _by_warp(roles: Mapping[str, Iterable[int]]) -> dict[int, str]:
    return {warp: name for name, warps in roles.items() for warp in warps}


def _roles(events: Sequence[Event]) -> dict[int, str]:
    """Group warps by the work that they start. Their waits depend on the seed, so do not count."""
    work: dict[int, set[str]] = {warp: set() for warp in sorted({e.warp for e in events})}
    for event in events:
        if event.kind not in _WAITS:
            # A wgmma is listed under its warpgroup's first warp.
            team = WARPGROUP_WARPS if event.kind == "wgmma" else 1
            for warp in work.keys() & range(event.warp, event.warp + team):
                work[warp].add(_activity(event))
    groups = [list(warps) for _, warps in itertools.groupby(work, work.get)]
    return _by_warp({f"warps {g[0]}–{g[-1]}" if len(g) > 1 else f"warp {g[0]}": g for g in groups})


def _tracks(
    events: Sequence[Event], role_of: Mapping[int, str]
) -> dict[tuple[str, str], list[Event]]:
    """Sort events by role, and within a role in the order of the kernel's lines."""
    tracks: dict[tuple[str, str], list[Event]] = {}
    for event in events:
        tracks.setdefault((role_of[event.warp], _activity(event)), []).append(event)
    roles = list(dict.fromkeys(role_of.values()))

    def place(track: tuple[str, str]) -> tuple[int, list[int]]:
        calls = [line.line for line in tracks[track][0].where.chain()]
        return roles.index(track[0]), calls[::-1]

    return {track: tracks[track] for track in sorted(tracks, key=place)}


def _window(
    events: Sequence[Event], fault: Finding | None, clash: Sequence[Event] | None
) -> tuple[list[Event], int, int]:
    """Choose the events to draw, and the ends of the axis."""
    if clash:
        focus = events.index(clash[1])
    else:
        focus = len(events) if fault and fault.kind == "deadlock" else 0
    start = max(0, min(focus - MAX_EVENTS // 2, len(events) - MAX_EVENTS))
    chosen = events[start : start + MAX_EVENTS]
    first, last = chosen[0].start, max(event.end for event in chosen)
    if start + MAX_EVENTS < len(events):
        last = chosen[-1].start
    still_going = [event for event in events[:start] if event.end >= first]
    return [*still_going, *chosen], first, last


def _bars(track: Sequence[Event], row: int, strips: int) -> list[_Bar]:
    """Give each stage the same strip in every track. An event with no stage takes the middle."""
    height = 0.84 / max(strips, 2)
    bars: list[_Bar] = []
    latest: dict[tuple[str, float], _Bar] = {}
    for event in track:
        stage = _stage(event)
        strip = (strips - 1) / 2 if stage is None else stage % MAX_STAGES
        bar = latest.get((event.kind, strip))
        if bar and event.start <= bar.end:
            bar.events.append(event)
        else:
            bars.append(_Bar([event], row, row + (strip - strips / 2) * height, height))
            latest[event.kind, strip] = bars[-1]
    return bars


# ---- Drawing


def _draw_bar(axes: Axes, bar: _Bar) -> None:
    event, (left, right) = bar.events[0], axes.get_xlim()
    colour, corner = _colour(_stage(event)), (bar.start, bar.top)
    if event.kind == "stuck":
        size = (right - bar.start, bar.height)
        canvas.box(axes, corner, size, "white", edgecolor=VERMILION, hatch=_STUCK["hatch"])
        phase = "" if event.phase is None else f", phase {event.phase}"
        text = canvas.literal(event.name.removeprefix("mbarrier ") + phase)
        axes.text(right - (right - left) / 60, bar.middle, text, ha="right", fontsize=8, **_LABEL)
        return
    size = (max(bar.end - bar.start, (right - left) / 250), bar.height)
    if event.kind == "wait":
        canvas.box(axes, corner, size, PALE, edgecolor=GREY, linewidth=0.6)
    else:
        canvas.box(axes, corner, size, colour, linewidth=0)


def _label_tracks(axes: Axes, tracks: Sequence[tuple[str, str]]) -> None:
    labels = [canvas.literal(f"{role}: {activity}") for role, activity in tracks]
    axes.set_yticks(range(len(tracks)), labels, fontsize=9)
    axes.tick_params(axis="y", length=0)
    for row, (above, below) in enumerate(itertools.pairwise(tracks)):
        colour = PALE if above[0] == below[0] else DARK
        axes.axhline(row + 0.5, color=colour, linewidth=0.8, zorder=0)


# ---- Races


def _clash(race: Finding, events: Sequence[Event]) -> tuple[Event, Event] | None:
    """Find work at the race's two lines that was under way on one stage at once, in that order.

    A race needs no such pair: this seed may have kept the two apart.
    """
    lines = (race.where, race.parties[-1])
    pairs: list[tuple[Event, Event]] = []
    last_to_end: dict[tuple[object, ...], Event] = {}  # by line and stage
    for event in events:
        if event.where not in lines:
            continue
        stage, opposite = _STAGE.findall(event.name), lines[event.where == lines[0]]
        rival = last_to_end.get((opposite, *stage))
        if rival and rival.end > event.start:
            pairs.append((rival, event))
        if event.end > last_to_end.setdefault((event.where, *stage), event).end:
            last_to_end[event.where, *stage] = event
    # Repeats of a race are merged, and its message names the stage of the first.
    named = (pair for pair in pairs if any(event.name in race.message for event in pair))
    return next(itertools.chain(named, pairs), None)


def _mark_clash(axes: Axes, clash: tuple[Event, Event], bars: Sequence[_Bar]) -> None:
    upper, lower = sorted(
        (next(bar for bar in bars if event in bar.events) for event in clash),
        key=lambda bar: bar.top,
    )
    for bar in (upper, lower):
        canvas.outline(axes, (bar.start, bar.top), (bar.end - bar.start, bar.height))
    start, end = max(upper.start, lower.start), min(upper.end, lower.end)
    axes.axvspan(start, end, zorder=0, **_SUSPECT)
    x, top, bottom = (start + end) / 2, upper.top + upper.height, lower.top
    if upper is not lower:
        arrow = {"arrowstyle": "<|-|>", "color": VERMILION, "linewidth": 2}
        axes.annotate("", (x, top), (x, bottom), arrowprops={**arrow, "shrinkA": 0, "shrinkB": 0})
    axes.text(x, (top + bottom) / 2, "race", ha="center", fontsize=10, zorder=4, **_LABEL)


def _rows_at(race: Finding, bars: Sequence[_Bar]) -> set[int]:
    return {bar.row for bar in bars for event in bar.events if event.where in race.parties}
