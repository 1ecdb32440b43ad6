"""`tiletwin check`: run a kernel in the simulator, and print its findings as a compiler would."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tiletwin.cli import launch_options as shared

if TYPE_CHECKING:
    from tiletwin.simulator import Run


def check(
    kernel: shared.Kernel,
    entry: shared.Entry = None,
    grid: shared.Grid = None,
    block: shared.Block = None,
    cluster: shared.Cluster = None,
    shared_bytes: shared.SharedBytes = None,
    args: shared.Args = None,
    launch: shared.LaunchFile = None,
    defines: shared.Defines = None,
    include_dirs: shared.IncludeDirs = None,
    ctas: Annotated[
        list[str] | None, Option("--cta", help="Run only this CTA, such as 7,0.")
    ] = None,
    gpu: shared.Gpu = None,
    seed: Annotated[int | None, Option(help="Decides the interleaving.", show_default="0")] = None,
    max_steps: Annotated[int | None, Option(help="The instructions that a CTA may run.")] = None,
    waive: Annotated[
        list[str] | None, Option(metavar="KIND[:FILE][:LINE]", help="Leave out these findings.")
    ] = None,
    trace: Annotated[
        Path | None, Option(help="Save a Chrome trace of the order of events.")
    ] = None,
) -> None:
    """Find a kernel's races, hangs, stray accesses and bank conflicts. Needs no GPU.

    Exits with 1 if there is an error among them.

    Example: tiletwin check scale.cu --grid 2 --block 64 --arg float32:128 --arg float32=0.5
    """
    from tiletwin import simulator
    from tiletwin.cli.check_launch import read_sizes
    from tiletwin.cli.display import progress_bar
    from tiletwin.cli.files import check_output

    source = shared.read_kernel(kernel, defines or [], include_dirs or [])
    if trace:
        check_output(trace, "--trace", ".json", shared.input_files(source, args, launch))
    options = shared.read_launch(
        source,
        launch,
        args,
        {"grid": grid, "block": block, "cluster": cluster},
        entry=entry,
        shared_bytes=shared_bytes,
        ctas=[read_sizes(cta, "--cta") for cta in ctas] if ctas else None,
        gpu=gpu,
        seed=seed,
        max_steps=max_steps,
        waive=waive or None,
    )
    with progress_bar("Simulating") as show:
        run = simulator.launch(source, **options, progress=show)
    _report(run)
    if trace:
        run.save_trace(trace)
        typer.echo(f"Open {trace} at ui.perfetto.dev. It shows order, not cycles.")
    if run.errors:
        raise typer.Exit(1)


def _report(run: "Run") -> None:
    from tiletwin.simulator.core.findings import summary

    if run.output:
        typer.echo(run.output.removesuffix("\n"))
    for finding in run.findings:
        typer.echo(f"{finding}\n")
    tally = summary(run.findings, run.waived).capitalize()
    typer.echo(f"{tally} in {run.steps:,} warp instructions.")
    for caveat in [] if run.errors else run.caveats:
        typer.echo(caveat)
