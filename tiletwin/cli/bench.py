"""`tiletwin bench`: measure what docs/performance.md reports."""

import json
import statistics
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tiletwin import hw
from tiletwin.cli.display import duration, print_table, progress_bar

if TYPE_CHECKING:
    from tiletwin.bench.matmul import Suite
    from tiletwin.bench.reference import ReferenceFigure


class Part(StrEnum):
    MATMUL = "matmul"
    LAYERS = "layers"
    GROUPS = "groups"
    MULTISTAGE = "multistage"
    QUANTIZE = "quantize"
    REFERENCE = "reference"
    SIMULATOR = "simulator"
    CPU = "cpu"
    CALIBRATE = "calibrate"


def bench(
    parts: Annotated[
        list[Part] | None, typer.Argument(show_default="all that this machine can run")
    ] = None,
) -> None:
    """Time tiletwin against its peers. The parts from matmul to quantize need a GPU and torch.

    `calibrate` measures this GPU for `tiletwin profile`, and prints the table as JSON.
    """
    for part in parts or [part for part in Part if part != Part.CALIBRATE]:
        typer.echo(f"\n# {part.value}", err=part == Part.CALIBRATE)
        try:
            _PARTS[part]()
        except hw.UnavailableError as error:
            if parts:
                raise
            typer.echo(f"Not measured: {error}")


def _name_the_gpu() -> None:
    from tiletwin.bench.timing import require_torch
    from tiletwin.hw.runtime.driver import current_device

    typer.echo(f"{current_device().product}, torch {require_torch().__version__}")


def _shape(sizes: tuple[int, ...]) -> str:
    return " × ".join(map(str, sizes))


def _race_suites(suites: Iterable["Suite"]) -> None:
    _name_the_gpu()
    for suite in suites:
        timings = []
        with progress_bar(suite.work) as progress:
            for case in suite.cases:
                timings.append(case())
                progress(len(timings) / len(suite.cases))
        mean = statistics.geometric_mean(timing.ratio for timing in timings)
        worst = min(timing.ratio for timing in timings)
        typer.echo(f"\n{suite.work}: {mean:.3f}× {suite.peer}, and {worst:.3f}× at worst")
        rows = [
            (
                *(t.case, _shape(t.shape), duration(t.seconds), f"{t.flops / 1e12:.0f}"),
                *(duration(t.peer_seconds), f"{t.ratio:.3f}"),
            )
            for t in timings
        ]
        print_table(("case", "shape", "time", "TFLOP/s", "peer", "ratio"), rows)


def _matmul() -> None:
    from tiletwin.bench.matmul import host_seconds, suites

    _race_suites(suites())
    ours, theirs = host_seconds()
    typer.echo(f"\nHost time of a warm call: {duration(ours)}, {ours / theirs:.2f}× torch.mm's")


def _layers() -> None:
    from tiletwin.bench.layers import suites

    _race_suites(suites())


def _groups() -> None:
    from tiletwin.bench.groups import suites

    _race_suites(suites())


def _multistage() -> None:
    from tiletwin.bench.multistage import measure

    _name_the_gpu()
    rates = measure()
    rows = [(name, f"{x:.0f}", f"{x / rates['triton']:.2f}") for name, x in rates.items()]
    print_table(("kernel", "TFLOP/s", "ratio"), rows)


def _quantize() -> None:
    from tiletwin.bench.quantize import measure_quantize

    _name_the_gpu()
    rows = [
        (row.format, row.recipe, duration(row.seconds), f"{row.share_of_copy:.0%}")
        for row in measure_quantize()
    ]
    print_table(("format", "recipe", "time", "of a copy's bandwidth"), rows)


def _reference() -> None:
    from tiletwin.bench.reference import THREADS, measure_reference

    typer.echo(f"{THREADS} threads")
    _print_figures(measure_reference())


def _simulator() -> None:
    from tiletwin.bench.simulator import measure_simulator

    _print_figures(measure_simulator())


def _print_figures(figures: Iterable["ReferenceFigure"]) -> None:
    for row in figures:  # each can take a minute, so none waits for a table
        typer.echo(f"{row.work}: {row.measured}.")


def _cpu() -> None:
    from tiletwin.bench import cpu

    typer.echo(cpu.describe())
    rows = [
        (
            row.case,
            _shape(row.shape),
            str(threads),
            f"{row.giga_ops:.1f}",
            f"{row.ratio:.2f}× {row.peer}",
        )
        for threads in (1, 2)
        for row in cpu.measure(threads)
    ]
    print_table(("case", "shape", "threads", "GOP/s", "ratio"), rows)


def _calibrate() -> None:
    from tiletwin.bench.calibrate import calibrate

    typer.echo(json.dumps(calibrate(), indent=1))


_PARTS: dict[Part, Callable[[], None]] = {
    Part.MATMUL: _matmul,
    Part.LAYERS: _layers,
    Part.GROUPS: _groups,
    Part.MULTISTAGE: _multistage,
    Part.QUANTIZE: _quantize,
    Part.REFERENCE: _reference,
    Part.SIMULATOR: _simulator,
    Part.CPU: _cpu,
    Part.CALIBRATE: _calibrate,
}
