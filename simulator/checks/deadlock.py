"""Say who waits for what, once nothing can run."""

from collections.abc import Iterable

from tiletwin.simulator.core.findings import Related, SourceLine
from tiletwin.simulator.core.lanes import lanes_of, numbered
from tiletwin.simulator.core.paths import Path
from tiletwin.simulator.core.views import MachineView, WarpView
from tiletwin.simulator.core.waits import Obstacle


def report_deadlock(machine: MachineView) -> None:
    """Make a finding for each line at which warps are stuck, the likeliest cause first."""
    stuck: dict[SourceLine, list[tuple[WarpView, Path]]] = {}
    for warp in machine.warps:
        for path in warp.paths:
            where = warp.step_of(path).where
            stuck.setdefault(where, []).append((warp, path))
            if wait := path.wait:
                machine.timeline.span(
                    "stuck", warp, where, wait.subject, path.slept_since, wait.phase
                )
    obstacles = {where: _obstacle(*paths[0]) for where, paths in stuck.items()}
    # A wait whose suppliers are themselves stuck is more likely an effect than a cause.
    for where in sorted(stuck, key=lambda where: any(w.live for w in obstacles[where].suppliers)):
        obstacle, (first, first_path) = obstacles[where], stuck[where][0]
        alike = [
            warp
            for warp, path in stuck[where]
            if warp.cta is first.cta and _subject(path) is _subject(first_path)
        ]
        waiters = name_warps(alike)
        if len(set(alike)) == 1 and first_path.lanes.bits != first.live:
            waiters = f"{first_path.lanes} of {waiters}"
        verb = "wait" if waiters.startswith(("warps", "lanes")) else "waits"
        others = len({warp for warp, _ in stuck[where]} - set(alike))
        also = f" Other warps stuck at this line: {others}." if others else ""
        machine.findings.add(
            "deadlock",
            "error",
            where,
            f"{waiters} {verb} here forever for {obstacle.what}. {obstacle.why}".strip() + also,
            related=[*obstacle.related, *whereabouts(obstacle.suppliers, where)],
            fix=obstacle.fix,
            is_final=True,
        )


def name_warps(warps: Iterable[WarpView]) -> str:
    by_cta: dict[str, list[int]] = {}
    for warp in warps:
        by_cta.setdefault(str(warp.cta), []).append(warp.index)
    return " and ".join(f"{numbered('warp', indices)} of {cta}" for cta, indices in by_cta.items())


def whereabouts(warps: Iterable[WarpView], besides: SourceLine) -> list[Related]:
    """Quote where each of the warps that could have helped is stuck, or where it exited."""
    places: dict[tuple[str, SourceLine], list[WarpView]] = {}
    for warp in warps:
        for path in warp.paths or [warp.path]:
            state = "stuck" if warp.live else "exited"
            places.setdefault((state, warp.step_of(path).where), []).append(warp)
    return [
        (f"{name_warps(there)}, {state} at", where)
        for (state, where), there in places.items()
        if where != besides
    ]


def _subject(path: Path) -> object:
    return path.wait.signal if path.wait else None


def _obstacle(warp: WarpView, path: Path) -> Obstacle:
    if path.wait is not None:
        return path.wait.explain()
    step = warp.step_of(path)
    assert step.members is not None
    absent = lanes_of(step.members(warp, path.lanes) & warp.live & ~path.lanes.bits)
    return Obstacle(
        f"{absent}, which must run this {step.instruction.opcode} too",
        fix="Move it out of the divergent branch, or name only the lanes that run it in its mask.",
        suppliers=[warp],
    )
