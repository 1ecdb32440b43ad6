"""Write a run's events in the Chrome trace format."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.simulator.core.accesses import cta_name
from tiletwin.simulator.core.timeline import Event

TRACE_VERSION = 1
_OWN_KINDS = (
    "wait",
    "stuck",
    "arrive",
    "phase",
)  # the rest is asynchronous work, which may overlap


def write_trace(path: str | os.PathLike[str], events: Sequence[Event], is_complete: bool) -> None:
    """A CTA becomes a process. Each warp gets a track, and its async work as many as it needs."""
    processes: dict[object, int] = {}
    tracks: dict[tuple[int, str], int] = {}
    busy_until: dict[tuple[int, str], list[int]] = {}
    records: list[dict[str, Any]] = []
    for event in events:
        if event.cta not in processes:
            processes[event.cta] = len(processes) + 1
            name = f"{cta_name(event.cta)} (the axis is order, not time)"
            records.append(_name("process_name", name, processes[event.cta], 0))
        process = processes[event.cta]
        track = f"warp {event.warp}" + ("" if event.kind in _OWN_KINDS else f": {event.kind}")
        if row := _free_row(busy_until.setdefault((process, track), []), event):
            track += f" ({row + 1})"
        if (process, track) not in tracks:
            tracks[process, track] = len(tracks) + 1
            records.append(_name("thread_name", track, process, tracks[process, track]))
        records.append(
            {
                "ph": "X",
                "name": f"{event.kind} {event.name}",
                "cat": event.kind,
                "pid": process,
                "tid": tracks[process, track],
                "ts": event.start,
                "dur": max(event.end - event.start, 1),
                "args": {
                    "line": str(event.where),
                    "source": event.where.text,
                    "phase": event.phase,
                },
            }
        )
    about = {
        "tiletwin_trace_version": TRACE_VERSION,
        "axis": "order of events in the simulator, not cycles",
        "complete": is_complete,
    }
    try:
        Path(path).write_text(json.dumps({"traceEvents": records, "otherData": about}))
    except OSError as error:
        raise InvalidValueError(f"cannot write {path}: {error.strerror}. Check the path.") from None


def _name(kind: str, name: str, process: int, track: int) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": process, "tid": track, "args": {"name": name}}


def _free_row(busy_until: list[int], event: Event) -> int:
    """Slices on one track may not overlap, so put an event on the first row that is free."""
    row = next((i for i, end in enumerate(busy_until) if end <= event.start), len(busy_until))
    busy_until[row : row + 1] = [max(event.end, event.start + 1)]
    return row
