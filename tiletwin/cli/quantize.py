"""`tiletwin quantize`: write a quantized copy of a checkpoint."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from tiletwin.cli.display import progress_bar
from tiletwin.cli.inspect import Fuse
from tiletwin.cli.tensor_table import print_tensor_table, printable

LOG_EVERY_SECONDS = 5


def quantize(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="IN", help="A .safetensors file, a shard index, or a model's folder."
        ),
    ],
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="A .safetensors file, or else a new folder of shards."),
    ],
    format: Annotated[
        str,
        typer.Option(
            help="fp8_128x128, fp8_row, mxfp8, nvfp4, mxfp4, int4_1x32, int4_1x64 or int4_1x128."
        ),
    ],
    dialect: Annotated[
        str | None,
        typer.Option(
            help="compressed_tensors holds every format. deepseek is the default for "
            "fp8_128x128, and modelopt also holds nvfp4."
        ),
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="How scales are chosen. By default, as the dialect does.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(help="Leave tensors that match this pattern as they are. May be repeated."),
    ] = None,
    fuse: Fuse = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file OUT, unless it is the input.")
    ] = False,
) -> None:
    """Quantize a checkpoint's linear weights, and report each one's error."""
    from tiletwin.checkpoints import quantize_checkpoint

    with progress_bar("Quantizing") as bar:
        reports = quantize_checkpoint(
            source,
            out,
            format,
            dialect=dialect,
            recipe=recipe,
            keep=keep or (),
            fuse=fuse or (),
            overwrite=overwrite,
            progress=bar if sys.stderr.isatty() else _progress_log(),
        )
    rows = []
    for report in reports:
        errors = [f"{report.relative_error:.2%}", f"{report.largest_error:.3g}"]
        cells = [f"kept: {report.kept_because}", ""] if report.kept_because else errors
        rows.append((report.name, report.shape, cells))
    print_tensor_table(["relative error", "largest error"], rows)
    count = sum(report.kept_because is None for report in reports)
    typer.echo(
        f"Wrote {out}, with {count} of {len(reports)} tensors in {format.lower()}: "
        f"{reports.quantized_share:.1%} of the input's bytes."
    )
    if reports.left_out:
        names = ", ".join(map(printable, reports.left_out))
        typer.echo(f"Not copied, as they hold or describe the wide weights: {names}.")
    if reports.now_bfloat16:
        typer.echo("The config's dtype is now bfloat16, to which the loader decodes this format.")
    if reports.untried_because:
        typer.echo(f"This output is untried in a loader: {reports.untried_because}.")


def _progress_log() -> Callable[[float], None]:
    """A file or a pipe cannot show a bar, so it gets a line now and then."""
    last = time.monotonic()

    def log(fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            typer.echo(f"Quantizing: {fraction:.0%}", err=True)

    return log
