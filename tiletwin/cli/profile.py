"""`tiletwin profile`: predict a kernel's time, and say what limits it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tiletwin.cli import launch_options as shared
from tiletwin.reference.base.errors import InvalidValueError

_KEYWORDS = ("entry", "grid", "block", "args", "shared_bytes", "cluster", "gpu")


def profile(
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
    gpu: shared.Gpu = None,
    calibration: Annotated[
        Path | None, Option(help="A table from `tiletwin bench calibrate`.")
    ] = None,
    lines: Annotated[int, Option(min=0, help="How many source lines to show.")] = 3,
    json: Annotated[Path | None, Option(help="Save every figure.")] = None,
    trace: Annotated[Path | None, Option(help="Save the timeline for ui.perfetto.dev.")] = None,
    picture: Annotated[Path | None, Option(help="Draw the timeline as a .png.")] = None,
) -> None:
    """Predict a launch's time at its real size, and say what limits it. Needs no GPU.

    Example: tiletwin profile scale.cu --grid 256 --block 256 --arg float32:65536 --arg float32=2
    """
    from tiletwin import simulator
    from tiletwin.cli.files import check_output

    source = shared.read_kernel(kernel, defines or [], include_dirs or [])
    inputs = [*shared.input_files(source, args, launch), *filter(None, [calibration])]
    for path, option, suffix in [
        (json, "--json", ".json"),
        (trace, "--trace", ".json"),
        (picture, "--picture", ".png"),
    ]:
        if path:
            check_output(path, option, suffix, inputs)
    if json and trace and json.resolve() == trace.resolve():
        raise InvalidValueError(f"--json and --trace are both {json}. Give each its own file.")
    sizes = {"grid": grid, "block": block, "cluster": cluster}
    options = shared.read_launch(
        source, launch, args, sizes, entry=entry, shared_bytes=shared_bytes, gpu=gpu
    )
    keywords = {name: options[name] for name in _KEYWORDS if name in options}
    found = simulator.profile(source, **keywords, calibration=calibration)
    typer.echo(found.report(lines))
    if json:
        json.write_text(found.as_json(), encoding="utf-8")
    if trace:
        found.save_trace(trace)
    if picture:
        from tiletwin import pictures

        pictures.cycles(found).savefig(picture, format="png")
