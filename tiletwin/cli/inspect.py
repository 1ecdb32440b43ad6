"""`tiletwin inspect`: what a checkpoint holds, and what is wrong with it."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tiletwin.cli.tensor_table import print_tensor_table, printable

Fuse = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULES",
        help="More modules that an engine fuses, such as q_proj,k_proj,v_proj. May be repeated.",
    ),
]


def inspect(
    file: Annotated[
        Path, typer.Argument(help="A .safetensors file, a shard index, or a model's folder.")
    ],
    fuse: Fuse = None,
) -> None:
    """Name each weight's format, and flag scales that are bad, missing or unequal where fused.

    Exits with 1 if anything is flagged.
    """
    from tiletwin.checkpoints import inspect_checkpoint

    reports = inspect_checkpoint(file, fuse=fuse or ())
    print_tensor_table(
        ["format", "dialect", "check"],
        [
            (r.name, r.shape, [r.format, r.dialect or "", "FLAGGED" if r.problems else ""])
            for r in reports
        ],
    )
    problems = [(report.name, problem) for report in reports for problem in report.problems]
    for name, problem in problems:
        typer.echo(f"{printable(name)}: {problem}")
    formats = Counter(report.format for report in reports)
    counts = ", ".join(f"{count} {format}" for format, count in formats.most_common())
    typer.echo(f"Tensors: {counts or 'none'}. Problems: {len(problems) or 'none'}.")
    if problems:
        raise typer.Exit(1)
