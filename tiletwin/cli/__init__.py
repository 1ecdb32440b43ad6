"""The `tiletwin` command. It exits with 1 for a mismatch or a finding, and with 2 for bad input."""

import typer

from tiletwin.cli import (
    bench,
    check,
    compare,
    info,
    inspect,
    plan,
    profile,
    quantize,
    record,
    run,
    tune,
)
from tiletwin.reference.base.errors import TiletwinError

app = typer.Typer(
    help="One matmul, three ways, the same bits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=run.RunCommand)(run.run)
for command in (
    compare.compare,
    info.info,
    plan.plan,
    check.check,
    profile.profile,
    inspect.inspect,
    quantize.quantize,
    tune.tune,
    bench.bench,
    record.record,
):
    app.command()(command)


def main() -> None:
    """Run a command, and turn a refusal into its message alone."""
    try:
        app(prog_name="tiletwin")
    except TiletwinError as error:
        typer.echo(f"error: {error}", err=True)
        raise SystemExit(2) from None
