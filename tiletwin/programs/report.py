"""What `tiletwin run` says at the end: a table of launches, a verdict, and the same as JSON."""

import os
from typing import Any

from tiletwin.programs.session import INCOMPLETE, Row, Session
from tiletwin.simulator import Finding, SourceLine
from tiletwin.simulator.core.findings import summary as count_findings
from tiletwin.simulator.timing.report import duration

JSON_VERSION = 1
MAX_ROWS = 20
_NAME_WIDTH = 40


def unmatched(session: Session) -> list[str]:
    """The patterns of `--kernel` that checked nothing."""
    return [pattern for pattern in session.patterns if pattern not in session.matched]


def summary(session: Session) -> str:
    session.show_new_findings()
    rows = list(session.rows.values())
    lines = _table(rows[:MAX_ROWS]) if rows else []
    if len(rows) > MAX_ROWS:
        lines.append(f"... and {len(rows) - MAX_ROWS} more, which --json lists.")
    lines += [f"tiletwin: no kernel matches {x!r}, so it checked none." for x in unmatched(session)]

    found = count_findings(session.findings, session.device.waived)
    ways = session.ways
    verdict = f"tiletwin: {found} in {ways.total()} launch{'es' * (ways.total() != 1)}"
    unchecked = sum(count for way, count in ways.items() if way.startswith("unchecked"))
    left_out = f", of which {unchecked} ran unchecked" * bool(unchecked)
    lines.append(f"{verdict} on a simulated {session.device.gpu.name}{left_out}.")
    if session.is_incomplete:
        lines.append(f"tiletwin: {INCOMPLETE}")
    return "\n".join(lines)


def as_json(session: Session, exit_code: int) -> dict[str, Any]:
    return {
        "tiletwin_run_version": JSON_VERSION,
        "gpu": session.device.gpu.name,
        "exit_code": exit_code,
        "outputs_are_complete": not session.is_incomplete,
        "findings": list(map(_finding, session.findings)),
        "waived": list(map(_finding, session.device.waived)),
        "launches": [
            {"name": row.name, "shape": row.shape, **_line(row.where), "count": dict(row.ways)}
            | {"predicted_seconds": row.seconds}
            for row in session.rows.values()
        ],
        "remarks": session.remarks,
    }


def _table(rows: list[Row]) -> list[str]:
    cells = [("kernel", "size", "first at", "launches", "predicted", "simulated in")]
    for row in rows:
        ways = ", ".join(f"{count} {way}" for way, count in row.ways.items())
        where = f"{os.path.basename(row.where.file)}:{row.where.line}" if row.where.line else ""
        times = duration(row.seconds) if row.seconds else "none", f"{row.host_seconds:.1f} s"
        cells.append((row.name[:_NAME_WIDTH], row.shape, where, ways, *times))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def _line(where: SourceLine) -> dict[str, Any]:
    return {"file": where.file, "line": where.line}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "severity": finding.severity,
        "kind": finding.kind,
        "message": finding.message,
        **_line(finding.where),
        "text": finding.where.text,
        "callers": [_line(caller) for caller in list(finding.where.chain())[1:]],
        "related": [{"what": label, **_line(where)} for label, where in finding.related],
        "fix": finding.fix,
        "count": finding.count,
    }
