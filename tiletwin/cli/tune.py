"""`tiletwin tune`: time the configs for one shape on this GPU, or predict their times."""

import dataclasses
from typing import Annotated, Any

import numpy as np
import typer

from tiletwin.cli.display import duration, print_table, progress_bar

Size = Annotated[int, typer.Argument(min=1)]


def tune(
    m: Size,
    n: Size,
    k: Size,
    dtype: Annotated[str, typer.Option(help="A's element type or block format.")] = "bfloat16",
    b_dtype: Annotated[str | None, typer.Option(help="B's.", show_default="as A")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, help="Try this many, likeliest first.", show_default="40, or 10 with no GPU"
        ),
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(help="Predict for this GPU, and measure nothing.")
    ] = None,
) -> None:
    """Check and time the valid configs for M × N × K, with B as [N, K], and print the best.

    Timing needs a GPU and torch. With no GPU, the configs are ranked by their predicted times on
    an H100. Exits with 1 if any config gives other bits than the reference.
    """
    from tiletwin import hw
    from tiletwin.bench.tuning import rank_shape, tune_shape

    b_dtype = b_dtype or ("fp8_128x128" if dtype.lower() == "fp8_1x128" else dtype)
    try:
        if gpu is None:
            hw.current_gpu()
    except hw.UnavailableError:
        gpu = "h100"
    with progress_bar("tuning") as progress:
        if gpu is None:
            trials = tune_shape((m, n, k), (dtype, b_dtype), limit or 40, progress)
        else:
            trials = rank_shape((m, n, k), (dtype, b_dtype), gpu, limit or 10, progress)
    rows = [
        (
            trial.summary + (" (default)" if trial is trials[0] else ""),
            duration(trial.seconds),
            f"{2 * m * n * k / trial.seconds / 1e12:.0f}",
            {True: "equal", False: "DIFFERENT", None: "not run"}[trial.same_bits],
        )
        for trial in sorted(trials, key=lambda trial: trial.seconds)
    ]
    print_table(("config", f"predicted for {gpu}" if gpu else "time", "TFLOP/s", "bits"), rows)
    if any(trial.same_bits is False for trial in trials):
        raise typer.Exit(1)
    typer.echo(f"\nThe best:\n{_as_python(min(trials, key=lambda trial: trial.seconds).config)}")


def _as_python(config: Any) -> str:
    lines = [f"reference.{type(config).__name__}("]
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        value = value.name if isinstance(value, np.dtype) else value
        if field.init and value != field.default:
            lines.append(f"    {field.name}={value!r},")
    return "\n".join([*lines, ")"])
