"""Run `tiletwin check` in this process, with its refusals left as exceptions."""

import typer
from typer.testing import CliRunner

from tiletwin.cli.check import check


def run_check(*arguments):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
