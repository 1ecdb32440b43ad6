"""`python -m tutorials.ladder STEP [FILE]` exits with 0 for a pass, 1 for not yet, 2 for misuse."""

from pathlib import Path
from typing import Annotated

import typer

from tiletwin.reference import TiletwinError

from .grading import grade

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(no_args_is_help=True)
def main(
    step: Annotated[str, typer.Argument(help="The step's number, or its folder.")],
    file: Annotated[Path | None, typer.Argument(help="By default, the step's kernel.cu.")] = None,
) -> None:
    """Grade your kernel for one step of the ladder."""
    try:
        result = grade(step, file)
    except TiletwinError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(result)
    raise typer.Exit(not result.passed)


if __name__ == "__main__":
    app(prog_name="python -m tutorials.ladder")
